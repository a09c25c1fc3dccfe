"""What `train` says that it found in the series, with alike ones on one line."""

from collections.abc import Iterator, Sequence

import numpy as np

from tsmend.durations import format_duration
from tsmend.kernels import Record, Records
from tsmend.readings import MONTH
from tsmend.series.kinds import is_held, only_rises
from tsmend.series.limits import resting_levels
from tsmend.series.profile import CROWDED, DAILY, KINDS, ON_CHANGE, PERIODIC, WRAPS
from tsmend.series.quiet import quiet_hours
from tsmend.training.history import Panel

_NAMED = 4  # series on a line
_LINES = 40


def rhythm_text(rhythm: Record) -> str:
    mode, period = rhythm["mode"], int(rhythm["period"])
    if mode != PERIODIC:
        return {ON_CHANGE: "on change", CROWDED: "several to a timestamp"}.get(mode, "with no steady period")
    return f"every {format_duration(period)}" if period % MONTH else f"every {period // MONTH} calendar month(s)"


def sort_text(profile: Record) -> str:
    return f"{KINDS[profile['kind']]}, {rhythm_text(profile['rhythm'])}"


def _description(profile: Record) -> str:
    parts, resets = [sort_text(profile)], profile["resets"]
    if hours := quiet_hours(profile["rhythm"]):
        parts += [f"silent for about {round(hours / 4) * 4} hours a week"] * (hours >= 4)
    if only_rises(profile["kind"]) and resets["how"] in (DAILY, WRAPS):
        parts.append("reset daily" if resets["how"] == DAILY else f"wrapping at {resets['level']:g}")
    return ", ".join(parts)


def _names(cells: list[tuple[int, int]], panel: Panel, channels: Sequence[str], present: np.ndarray) -> str:
    """A channel stands for all its series, if they are all here."""
    whole = np.bincount([c for _, c in cells], minlength=len(channels)) == present.sum(axis=0)
    each = (
        "/".join(filter(None, (panel.names[g], channels[c] * (len(channels) > 1)))) for g, c in cells if not whole[c]
    )
    names = [*(name for c, name in enumerate(channels) if whole[c] and present[:, c].any()), *each]
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def describe_series(panel: Panel, profiles: Records, channels: Sequence[str]) -> Iterator[str]:
    present = panel.trusted_points() > 0
    sorts: dict[str, list[tuple[int, int]]] = {}
    rests: dict[str, list[tuple[int, int]]] = {}
    for g, c in np.argwhere(present).tolist():
        sorts.setdefault(_description(profiles[g, c]), []).append((g, c))
        for end, level in zip(("lower", "upper"), resting_levels(profiles[g, c]), strict=True):
            if level == level and not is_held(profiles["kind"][g, c]):
                limit = f"{level:g}" if level in (0, 100) else f"their {end} limit"
                rests.setdefault(f"resting on {limit}", []).append((g, c))
    for found in (sorts, rests):
        for text, cells in sorted(found.items(), key=lambda item: -len(item[1]))[:_LINES]:
            yield f"{len(cells):,} series: {text} ({_names(cells, panel, channels, present)})"
    if len(sorts) > _LINES:
        yield f"Other series are of {len(sorts) - _LINES:,} more sorts."
    for c in np.flatnonzero(~present.any(axis=0)).tolist():
        yield f"{channels[c]} has no trusted value in this history."


def describe_peers(peers: Records, across_sensors: bool) -> list[str]:
    counts = peers["count"][peers["count"] > 0]
    where = "on other sensors too" if across_sensors else "all on their own sensors"
    return [f"{len(counts):,} series have peers, {counts.mean():.0f} on average, {where}."] if len(counts) else []
