"""The offsets of a stream. Each holds until the next reference has been compared with the readings.

A reference that lies ahead is compared once a few readings have followed it. One that lies behind, as when its row was
added later, is compared at the series' next reading, with what the engine still holds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from tsmend.drift.gauge import Gauge, decimals_of
from tsmend.drift.known import rules_by_series
from tsmend.drift.level import LEAST_LASTING, Times, Values
from tsmend.drift.offsets import Correction, Curve, Offsets, take_off
from tsmend.drift.recent import recent_values
from tsmend.drift.references import Reference, References, read_references
from tsmend.engine.state import State
from tsmend.errors import ModelError
from tsmend.kernels import NEVER
from tsmend.readings import Mark, Readings
from tsmend.selection import Series
from tsmend.series.rules import Rule, Rules
from tsmend.tables.mapping import Mapping as TableMapping
from tsmend.tables.opening.sources import Source
from tsmend.tables.side import describe

if TYPE_CHECKING:
    from tsmend.model import Model

VERSION = 1
_KEY = "drift"
_FOLLOWING = 4  # readings from a reference on, before it is compared
_STEPS_KEPT = 64

Tell = Callable[[str], object]


@dataclass(frozen=True, slots=True)
class Given:
    """The references as they were last read. All of a daemon's streams share them."""

    references: References
    rules: Mapping[Series, Rule]
    channels: Sequence[str]

    @classmethod
    def read(cls, source: Source | None, model: Model, rules: Rules, mapping: TableMapping, open_ended: bool) -> Self:
        """`open_ended` says that the data may bring channels which the model lacks."""
        known = model.channels if model.is_trained or not open_ended else ()
        references = {} if source is None else read_references(source, mapping, known, open_ended)
        return cls(references, rules_by_series(references, rules, model), model.channels)


class _Track(msgspec.Struct):
    """What a stream knows of one series' drift."""

    sensor: str
    channel: str
    decimals: int = 0
    compared: dict[str, float | None] = {}  # each reference's offset, or None if it could not be compared
    steps: list[tuple[int, float]] = []  # since when each offset has been applied

    def hold(self, offset: float, since: int) -> bool:
        """Returns whether that is a change."""
        latest, held = self.steps[-1] if self.steps else (NEVER, 0.0)
        if offset != held:
            self.steps = [*self.steps[-_STEPS_KEPT:], (max(since, latest), offset)]
        return offset != held

    def curve(self, rule: Rule) -> Curve:
        times, offsets = ([step[part] for step in self.steps] for part in (0, 1))
        return Curve(np.repeat(times, 2), np.repeat([0, *offsets], 2)[1:-1], self.decimals, rule)


class _Stored(msgspec.Struct):
    version: int
    tracks: list[_Track]


class LiveDrift:
    """One stream's offsets. `stored` is a snapshot's text, which may hold what `export` gave."""

    def __init__(self, stored: Mapping[str, str] | None = None) -> None:
        self._tracks = {(track.sensor, track.channel): track for track in _restored((stored or {}).get(_KEY))}
        self._take(Given({}, {}, ()))

    def export(self) -> dict[str, str]:
        stored = _Stored(VERSION, list(self._tracks.values()))
        return {_KEY: msgspec.json.encode(stored).decode()} if self._tracks else {}

    def correct(self, given: Given, state: State, readings: Readings, say: Tell, warn: Tell) -> Correction:
        """Call it just before the engine takes the readings."""
        if given is not self._given:
            self._take(given)
        if self._series and self._compare_due(state, readings, say, warn):
            self._redraw()
        return self._offsets.correct(readings)

    def _compare_due(self, state: State, readings: Readings, say: Tell, warn: Tell) -> bool:
        series = self._offsets.index.of_readings(readings)
        due = (readings.times[:, None] >= self._due[series]) & (readings.marks == Mark.GOOD)
        changed = False
        for number in np.unique(series[due]).tolist():
            own = (series == number) & (readings.marks == Mark.GOOD)
            changed |= self._compare(number, state, readings.times[np.nonzero(own)[0]], readings.values[own], say, warn)
        return changed

    def _take(self, given: Given) -> None:
        self._given, self._series = given, list(dict.fromkeys([*given.references, *self._tracks]))
        self._due = np.append(np.full(len(self._series), NEVER), -NEVER)  # the last is for all other series
        self._redraw()

    def _redraw(self) -> None:
        tracks = ((each, self._tracks.get(each) or _Track(*each)) for each in self._series)
        curves = {each: track.curve(self._given.rules.get(each) or Rule()) for each, track in tracks}
        self._offsets = Offsets(curves, self._given.channels)

    def _compare(self, number: int, state: State, times: Times, values: Values, say: Tell, warn: Tell) -> bool:
        """Takes in the references whose time has come, given the series' new values. True if its offset moved."""
        series = self._series[number]
        references, track = self._given.references.get(series, []), self._tracks.setdefault(series, _Track(*series))
        gauge, newest = self._gauge(number, state, times, values)
        offset, changed, skipped, self._due[number] = 0.0, False, None, -NEVER
        for place, reference in enumerate(references):
            if is_new := (key := repr(reference[:3])) not in track.compared:
                if (since := _in_force_from(gauge, reference)) is None:
                    self._due[number] = reference.time
                    break
                if since > newest:
                    changed |= track.hold(offset, newest + 1)
                track.compared[key], newest = _offset(gauge, place, since > newest), max(newest, since - 1)
            skipped = reference if is_new and track.compared[key] is None else None
            offset = offset if (own := track.compared[key]) is None else own
        if changed := track.hold(offset, newest + 1) or changed:
            say(f"the offset of {describe(*series)} is now {round(offset, track.decimals):g}")
        if skipped:
            warn(f"{skipped.place}: not used, as tsmend holds no trusted reading of {describe(*series)} near that time")
        return changed

    def _gauge(self, number: int, state: State, times: Times, values: Values) -> tuple[Gauge, int]:
        """Of the series' raw values, old and new. Also returns the time of the last that the engine has taken."""
        series = self._series[number]
        references, rule = self._given.references.get(series, []), self._given.rules.get(series) or Rule()
        recent, good = recent_values(state, *series), ~rule.broken_by(values)
        raw = self._offsets.moved(np.full(len(recent.times), number), recent.times, recent.values, take_off)
        times, values = np.append(recent.times, times[good]), np.append(raw, values[good])
        track, order = self._tracks[series], np.argsort(times, kind="stable")
        if references:
            track.decimals = max(track.decimals, decimals_of(values[recent.exact :], references))
        return Gauge(references, rule, times[order], values[order]), recent.newest


def _in_force_from(gauge: Gauge, reference: Reference) -> int | None:
    """None while the readings have not come far enough."""
    following = gauge.times[gauge.times.searchsorted(reference.time) :]
    if reference.raw is not None:
        return reference.time if len(following) else None
    return int(following[_FOLLOWING]) if len(following) > _FOLLOWING else None


def _offset(gauge: Gauge, number: int, is_ahead: bool) -> float | None:
    """It rests on readings that the short ring holds, so it does not depend on how the stream is cut into batches."""
    place = int(gauge.times.searchsorted(gauge.references[number].time))
    window = slice(max(place - LEAST_LASTING, 0), place + (_FOLLOWING if is_ahead else LEAST_LASTING))
    offset = Gauge(gauge.references, gauge.rule, gauge.times[window], gauge.values[window]).offset(number)
    return None if math.isnan(offset) else offset


def _restored(stored: str | None) -> list[_Track]:
    if stored is None:
        return []
    try:
        found = msgspec.json.decode(stored, type=_Stored)
    except msgspec.MsgspecError as error:
        raise ModelError(f"the stored offsets are damaged: {error}") from None
    if found.version != VERSION:
        raise ModelError(f"the stored offsets have format {found.version}; this tsmend reads {VERSION}")
    return found.tracks
