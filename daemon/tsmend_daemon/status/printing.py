"""Series as a table for a terminal. A name cannot move the cursor or forge a line."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len

from tsmend.durations import format_duration
from tsmend.printable import printable
from tsmend.readings import MONTH, SECOND
from tsmend_daemon.status.records import Profile, Series, Shadow

_HEADINGS = ("SENSOR", "CHANNEL", "CAUSE", "SINCE", "LAST GOOD")
_MORE_HEADINGS = ("KIND", "RHYTHM", "STEP", "SPREAD", "LIMITS", "SHADOW", "POINTS")
_WIDEST = 60  # a longer cell pushes its own row out, and no other
_NOTHING = "-"


def table(series: Sequence[Series], *, with_profiles: bool) -> Iterator[str]:
    rows = [_HEADINGS + _MORE_HEADINGS * with_profiles]
    for one in series:
        rows.append(_health(one) + (_profile(one.profile) + _shadow(one.shadow) if with_profiles else ()))
    columns = [_padded(column) for column in zip(*rows, strict=True)]
    return ("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def summary(series: Sequence[Series]) -> str:
    if not series:
        return "No daemon has reported a series yet."
    if unhealthy := sum(one.event is not None for one in series):
        return f"{unhealthy:,} of {len(series):,} series {'is' if unhealthy == 1 else 'are'} unhealthy."
    return f"All {len(series):,} series are healthy." if len(series) > 1 else "The one series is healthy."


def _padded(column: Sequence[str]) -> list[str]:
    texts = {cell: printable(cell) for cell in set(column)}
    widths = {cell: len(text) if text.isascii() else cell_len(text) for cell, text in texts.items()}
    widest = min(max(widths.values()), _WIDEST)
    padded = {cell: text + " " * (widest - widths[cell]) for cell, text in texts.items()}
    return list(map(padded.__getitem__, column))


def _health(series: Series) -> tuple[str, ...]:
    if not (event := series.event):
        return series.sensor, series.channel, _NOTHING, _NOTHING, _NOTHING
    return series.sensor, series.channel, event.cause, _time(event.since), _number(event.last_good_value, 15)


def _profile(profile: Profile) -> tuple[str, ...]:
    ends = (("min", profile.low), ("max", profile.high))
    limits = ", ".join(f"{end} {_number(level, 15)}" for end, level in ends if level is not None)
    rhythm = _period(round(profile.period * SECOND)) if profile.period else profile.rhythm
    return profile.kind, rhythm, _number(profile.step, 3), _number(profile.spread, 3), limits or _NOTHING


def _shadow(shadow: Shadow | None) -> tuple[str, ...]:
    if not shadow:
        return _NOTHING, "0"
    return _NOTHING if shadow.ratio is None else f"{shadow.ratio:.2f}", str(shadow.points)


def _period(length: int) -> str:
    return format_duration(length) if length % MONTH else f"{length // MONTH} month(s)"


def _number(value: float | None, digits: int) -> str:
    return _NOTHING if value is None else f"{float(f'{value:.{digits}g}'):.15g}"


def _time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
