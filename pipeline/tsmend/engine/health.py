"""Which series of a state are unhealthy, why, and since when.

A monitor reads its state between steps and never changes it, so no repair depends on anything here. An event opens
once it has lasted, and holds until the series itself shows that it is over, whatever the engine has come to trust.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.detect import table
from tsmend.engine.causes import (
    EVENT_POINTS,
    FLAGGED,
    FLAT,
    HEALTHY,
    MISSING,
    MOST_DECIMALS,
    RANGE,
    SHORTEST_EVENT,
    SILENT,
)
from tsmend.engine.state import Rows, State
from tsmend.kernels import NEVER, Records
from tsmend.readings import DAY, HOUR, SECOND, WEEK
from tsmend.series.calendar import local_times
from tsmend.series.kinds import is_held
from tsmend.series.limits import resting_levels
from tsmend.series.profile import OFF, PASS, PERIODIC, PROFILE, TRAINED, WEEK_PARTS
from tsmend.series.quiet import QUIET
from tsmend.windows import rings
from tsmend.windows.rings import RECENT, RING

RHYTHMS = ("unknown", "periodic", "on-change", "crowded")

EVENT = np.dtype([("cause", "u1"), ("since", "i8"), ("value", "f8"), ("good_value", "f8"), ("good_time", "i8")])
"""`value` is the raw value when it opened. The last good point has NaN and NEVER if there was none."""
SUMMARY = np.dtype(
    [("kind", "u1"), ("rhythm", "u1"), ("decimals", "i2"), ("period", "i8")]
    + [(name, "f8") for name in ("step", "spread", "low", "high")]
)
"""Of a profile. Where there is none, `period` is 0, `decimals` is -1, and the limits that it rests on are NaN."""

_MEMORY = np.dtype(
    [
        ("held", "?"),
        ("event", EVENT),
        ("flat", EVENT),  # kept while another cause hides it
        ("heard", "i8"),  # its newest reading, by its own clock,
        ("heard_at", "f8"),  # and how long we had listened by then
        ("overdue", "i8"),  # when its silence has lasted, given its quiet times; NEVER until that is needed
        ("lag", "i8"),  # by which its clock has proved to trail its sensor's
        ("limits", "f8", 2),
        ("limit_hits", "i2", 2),  # the power of two when the limits were last read
    ],
    align=True,
)

_FEWEST_POINTS = 3  # make an event if they span an hour
_GRACE = 1.5  # seconds in which the rest of an upload may still come
_LONG_WAIT = 300  # seconds, after which silence needs no other sensor to prove that time has passed
_AT_ONCE = 4096  # series whose rings are copied
_OF_STRETCH = {"since": "since", "value": "value", "good_value": "before", "good_time": "before_time"}
_PART = WEEK // WEEK_PARTS

Name = tuple[str, str]
"""A sensor and a channel."""
Mask = NDArray[np.bool_]
Times = NDArray[np.int64]


class Turnover(NamedTuple):
    gone: list[tuple[int, Name]]
    new: Rows


class Monitor:
    """Its arrays and `names` have the rows of the state's series."""

    def __init__(self, state: State) -> None:
        self.names: list[Name | None] = []
        self._state = state
        self._memory: Records = np.zeros(0, _MEMORY)
        self._evicted, self._catalog = state.evicted, state.catalog

    @property
    def held(self) -> Mask:
        held: Mask = self._memory["held"]
        return held

    @property
    def events(self) -> Records:
        return self._memory["event"]

    @property
    def heard(self) -> Times:
        heard: Times = self._memory["heard"]
        return heard

    @property
    def _series(self) -> Records:
        return self._state.series[: len(self.names)]

    def passes(self, name: Name) -> bool:
        """Whether a rule says to leave this series alone. The state need not hold it."""
        catalog = self._state.catalog
        (row,) = catalog.rule_rows([name], np.zeros(1, np.int64))
        return bool(catalog.rules["kind"][row] == PASS)

    def follow(self) -> Turnover:
        """Takes in the series that have begun, and drops those that the state has. Call it before each review."""
        state = self._state
        if more := state.series_rows - len(self.names):
            self.names += [None] * more
            self._memory = np.concatenate([self._memory, np.zeros(more, _MEMORY)])
        held = (self._series["slot"] > 0) & (state.catalog.rules["kind"][self._series["rule"]] != PASS)
        gone = self.held & ~held
        if state.evicted != self._evicted or state.catalog is not self._catalog:  # rows may have changed hands
            self._evicted, self._catalog, kept = state.evicted, state.catalog, np.flatnonzero(self.held & held)
            gone[kept] = [self.names[row] != name for row, name in zip(kept.tolist(), self._name(kept), strict=True)]
        dropped = [(row, name) for row in np.flatnonzero(gone).tolist() if (name := self.names[row])]
        new = np.flatnonzero(held & (gone | ~self.held))
        for row, _ in dropped:
            self.names[row] = None
        for row, name in zip(new.tolist(), self._name(new), strict=True):
            self.names[row] = name
        self._memory[gone], memory = np.zeros((), _MEMORY), self._memory
        memory["held"][new], memory["heard"][new], memory["limits"][new] = True, NEVER, np.nan
        return Turnover(dropped, new)

    def resume(self, rows: Rows, events: Records) -> None:
        """Takes over the events that an earlier monitor left open. The next review ends those that are over."""
        self.events[rows], flat = events, events["cause"] == FLAT
        self._memory["flat"][rows[flat]] = events[flat]

    def excuse(self, rows: Rows) -> None:
        """Ends these series' silence. No other begins until they have reported again."""
        self.events[rows], self._memory["overdue"][rows] = np.zeros((), EVENT), -NEVER

    def review(self, listened: float, *, behind: bool) -> None:
        """`listened` counts the seconds spent at the end of the stream. While `behind` it, no silence begins."""
        series, events = self._series, self.events
        if not len(series):
            return
        period = np.maximum(series["profile"]["rhythm"]["period"], 1)
        periodic = series["profile"]["rhythm"]["mode"] == PERIODIC
        periodic &= ~self._state.catalog.rules["on_change"][series["rule"]]
        points = np.clip(-(-HOUR // period), np.where(periodic, _FEWEST_POINTS, EVENT_POINTS), EVENT_POINTS)
        now, was_heard = self._listen(period, listened)
        silent = self._find_silent(now, np.maximum(points * period, SHORTEST_EVENT), periodic, listened, behind)
        found, ongoing = self._find_runs(now, points, periodic)
        flat = self._find_flat()
        shown = flat & ~np.isin(found["cause"], (FLAGGED, MISSING, RANGE))
        found[shown] = self._memory["flat"][shown]
        silent |= (events["cause"] == SILENT) & ~was_heard & periodic
        ongoing &= ~shown
        found[ongoing] = events[ongoing]
        rows = np.flatnonzero(silent)
        found[rows] = self._events(rows, SILENT, self.heard[rows])
        changed = (found["cause"] != events["cause"]) | (found["since"] != events["since"])
        changed &= ~(silent & (events["cause"] == SILENT) & ~was_heard)
        events[changed] = found[changed]

    def summaries(self) -> Records:
        profiles, found = self._series["profile"], np.zeros(len(self.names), SUMMARY)
        found["kind"], found["rhythm"] = profiles["kind"], profiles["rhythm"]["mode"]
        found["period"] = profiles["rhythm"]["period"] * (found["rhythm"] == PERIODIC)
        found["step"], found["spread"] = profiles["scale"]["step"], profiles["scale"]["unit"]
        decimals = profiles["precision"]["decimals"]
        found["decimals"] = np.where(decimals <= MOST_DECIMALS, decimals, -1)
        hits = np.frexp(np.column_stack([profiles["low"]["hits"], profiles["high"]["hits"]]) // 4)[1]
        for row in np.flatnonzero((hits != self._memory["limit_hits"]).any(axis=1) & self.held).tolist():
            self._memory["limits"][row] = resting_levels(profiles[row])
        self._memory["limit_hits"] = hits
        found["low"], found["high"] = np.where(is_held(found["kind"]), np.nan, self._memory["limits"].T)
        return found

    def _name(self, rows: Rows) -> list[Name]:
        state = self._state
        pairs = zip(state.keys_of(state.owners[rows]), state.series["column"][rows].tolist(), strict=True)
        channels = state.catalog.model.channels
        return [key if isinstance(key, tuple) else (key, channels[column]) for key, column in pairs]

    def _events(self, rows: Rows, cause: int | NDArray[np.uint8], since: Times) -> Records:
        series, events = self._series, np.zeros(len(rows), EVENT)
        events["cause"], events["since"], events["good_time"] = cause, since, series["anchor_time"][rows]
        events["value"] = np.where(events["cause"] == SILENT, np.nan, series["last"][rows])
        events["good_value"] = np.where(events["good_time"] == NEVER, np.nan, series["anchor"][rows])
        return events

    def _listen(self, period: Times, listened: float) -> tuple[Times, Mask]:
        """The time now by each series' own clock, and which have reported since the last review.

        The partition's clock counts for a sensor only once the others have each reported twice without it.
        """
        state, series, memory = self._state, self._series, self._memory
        clock, sensors, owners = state.clock[0], state.sensor_records, state.owners[: len(series)]
        jump = series["pending_jump"]["time"].copy()
        jumping = (jump != NEVER) & self.held
        heard = np.where(jumping, jump, series["time"] - series["silent"] * period)
        known = np.where(self.events["cause"] == SILENT, self.events["since"], memory["heard"])
        was_heard = np.abs(heard - known) > period // 2
        noted = was_heard | (memory["heard"] == NEVER)
        memory["heard"][noted], memory["heard_at"][noted], memory["overdue"][noted] = heard[noted], listened, NEVER
        passed = clock["time"] - sensors["time"] - sensors["offset"]
        passed = np.where(clock["readings"] - sensors["heard"] >= 2 * clock["voters"], passed, np.minimum(passed, 0))
        now = np.where(np.isin(owners, owners[jumping]), heard, sensors["time"][owners]) + passed[owners]
        trailing, returned = np.maximum(now - heard - period, 0), was_heard & (self.events["cause"] == SILENT)
        memory["lag"] = np.where(returned, trailing, np.minimum(memory["lag"], trailing))
        waited = listened - memory["heard_at"]
        by_waiting = heard + (np.where(waited >= _LONG_WAIT, waited, 0) * SECOND).astype(np.int64)
        return np.maximum(now - memory["lag"], by_waiting), was_heard

    def _find_silent(self, now: Times, patience: Times, periodic: Mask, listened: float, behind: bool) -> Mask:
        series, memory = self._series, self._memory
        late: Mask = (now - self.heard > patience) & (listened - memory["heard_at"] >= _GRACE)
        late &= self.held & periodic & (not behind)
        if late.any():
            keyless = series["passed"] == series["time"]  # its other readings may be on any partition
            late &= series["profile"]["rhythm"]["sure"] & ~keyless
        for rows in _pieces(late & (memory["overdue"] == NEVER)):
            catalog, rhythms = self._state.catalog, series["profile"]["rhythm"][rows]
            quiet = _quiet_within(rhythms, local_times(self.heard[rows], catalog.model.timezone), patience[rows])
            vouched = series["profile"]["scale"]["source"][rows] == TRAINED
            vouched |= catalog.rules["period"][series["rule"][rows]] > 0
            due = self.heard[rows] + patience[rows] + quiet
            memory["overdue"][rows] = np.where(vouched | _keeps_time(rhythms), due, -NEVER)
        late &= now > memory["overdue"]
        return late

    def _find_runs(self, now: Times, points: Times, periodic: Mask) -> tuple[Records, Mask]:
        """Each series' run, if it has lasted, and whether that is the event that is already open."""
        series, events, found = self._series, self.events, np.zeros(len(self.names), EVENT)
        is_open, far = series["open"] & self.held, (series["far"] >= points) & self.held & self._watched()
        unbroken = is_open & (series["anchor_time"] <= events["since"])
        ongoing = (events["cause"] >= FLAGGED) & (unbroken | (far & (events["cause"] == RANGE)))
        found["cause"][ongoing] = events["cause"][ongoing]
        begun = np.where(is_open, series["run_since"], series["time"])
        lasted = ~periodic & (now - begun >= HOUR)  # a tag that reports on change says once that it is bad
        lasted |= unbroken & (events["cause"] != HEALTHY)
        enough = (series["slot"] - series["anchor_slot"] >= points) & (series["time"] - begun >= SHORTEST_EVENT)
        for rows in _pieces(~ongoing & (far | (is_open & (enough | lasted)))):
            of_run = _cause_of_run(series, rows, points[rows], lasted[rows])
            causes = np.where(far[rows], RANGE, of_run)
            rows, causes = rows[causes != HEALTHY], causes[causes != HEALTHY]
            found[rows] = self._events(rows, causes, begun[rows])
        return found, ongoing

    def _watched(self) -> Mask:
        watched: Mask = self._state.catalog.rules["detect"][self._series["rule"]] != OFF
        return watched

    def _find_flat(self) -> Mask:
        """A flat event lasts as long as its value does, even if the state was made anew and has not seen it begin."""
        series, flats, stretch = self._series, self._memory["flat"], self._series["profile"]["stretch"]
        moved = (stretch["value"] != flats["value"]) & (stretch["value"] == stretch["value"])
        flats["cause"][moved | ~self._watched()] = HEALTHY
        rows = np.flatnonzero((stretch["repeats"] >= EVENT_POINTS - 1) & self.held & (flats["cause"] == HEALTHY))
        cells = rows, series["slot"][rows] % RING
        marked = np.isin(series["states"][cells], (rings.SUSPECT, rings.UNSURE))
        marked &= np.isin(series["verdicts"][cells], (table.STOPPED, table.STILL, table.FROZEN))
        rows = rows[marked & (stretch["last"][rows] - stretch["since"][rows] >= SHORTEST_EVENT)]
        flats["cause"][rows] = FLAT
        for name, source in _OF_STRETCH.items():
            flats[name][rows] = stretch[source][rows]
        flat: Mask = flats["cause"] == FLAT
        return flat


def warm_monitor() -> None:
    """Compiles the one kernel that a monitor calls."""
    resting_levels(np.zeros(1, PROFILE)[0])


def _pieces(chosen: Mask) -> list[Rows]:
    rows = np.flatnonzero(chosen)
    return [rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)]


def _keeps_time(rhythms: Records) -> Mask:
    """Whether each series' own intervals show its period. One that borrowed its channel's may report on change."""
    slots = rhythms["intervals"] / rhythms["period"][:, None]
    regular = (np.abs(slots - 1) <= 0.3) | ((slots > 1) & (np.abs(slots - slots.round()) <= 0.15))
    regular &= np.arange(slots.shape[1]) < rhythms["held"][:, None]
    keeps: Mask = regular.sum(axis=1) >= 0.75 * np.maximum(rhythms["held"], EVENT_POINTS / 2)
    return keeps


def _quiet_within(rhythms: Records, start: Times, length: Times) -> Times:
    """How much quiet time passes from a local time on, until `length` of the other time has."""
    marks = (rhythms["misses"][:, :, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3).reshape(-1, WEEK_PARTS)
    quiet = np.where(marks, marks, np.roll(marks, DAY // _PART, axis=1)) >= QUIET - 1  # missed, as in series/quiet.py
    if not quiet.any():
        return np.zeros_like(start)
    quiet |= (np.roll(quiet, 1, axis=1) | np.roll(quiet, -1, axis=1)) & (rhythms["period"] < HOUR)[:, None]
    ahead = (start[:, None] // _PART + np.arange(WEEK_PARTS)) % WEEK_PARTS
    busy, parts = np.cumsum(~np.take_along_axis(quiet, ahead, axis=1), axis=1), (start % _PART + length) // _PART
    weeks, rest = np.divmod(parts, np.maximum(busy[:, -1], 1))
    skipped: Times = weeks * WEEK_PARTS + (busy <= rest[:, None]).sum(axis=1) - parts
    return skipped * _PART


def _cause_of_run(series: Records, rows: Rows, points: Times, lasted: Mask) -> NDArray[np.uint8]:
    """The commonest fault in each open run, or HEALTHY if it has too few. One fault is enough where it has `lasted`.

    Suspects in or soon after a stretch of equal values do not count, since any move looks large beside it.
    """
    slots = series["slot"][rows, None] + np.arange(1 - RING, 1)
    cells, in_run = (rows[:, None], slots % RING), slots > series["anchor_slot"][rows, None]
    states, values = series["states"][cells] * in_run, series["values"][cells]
    repeats = np.cumsum(values[:, 1:] == values[:, :-1], axis=1)
    stuck = repeats[:, EVENT_POINTS - 2 :] - repeats[:, : 2 - EVENT_POINTS] == EVENT_POINTS - 2
    excused = (stuck & (slots[:, EVENT_POINTS - 1 :] >= series["anchor_slot"][rows, None] - RECENT)).any(axis=1)
    flagged, missing = (
        np.isin(states, (rings.FLAGGED, rings.DROPPED)).sum(axis=1),
        (states == rings.MISSING).sum(axis=1),
    )
    unsure, suspect = (
        (states == rings.UNSURE).sum(axis=1),
        (states == rings.SUSPECT).sum(axis=1) * ~excused,
    )
    counts = np.column_stack([flagged, missing, unsure + suspect])
    is_event = (counts.sum(axis=1) >= points) | (lasted & (flagged + missing + unsure > 0))
    return np.where(is_event, FLAGGED + counts.argmax(axis=1), HEALTHY).astype(np.uint8)
