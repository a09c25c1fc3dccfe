"""Which series of a state are unhealthy, why, and since when.

A monitor reads its state between steps and never changes it, so no repair depends on anything here. An event opens
once it has lasted, and holds until the series itself shows that it is over, whatever the engine has come to trust.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.state import Rows, State
from tsmend.kernels import NEVER, Record, Records
from tsmend.readings import DAY, HOUR, SECOND, WEEK
from tsmend.series.calendar import local_times
from tsmend.series.kinds import is_held, only_rises
from tsmend.series.limits import resting_levels
from tsmend.series.profile import OFF, OWN, PASS, PERIODIC, PROFILE, REPLACE, TRAINED, WEEK_PARTS
from tsmend.series.quiet import QUIET
from tsmend.series.scale import NO_REPEATS
from tsmend.windows import rings
from tsmend.windows.rings import RECENT, RING

CAUSES = ("", "silent", "flat", "flagged", "missing", "suspect", "range")
HEALTHY, SILENT, FLAT, FLAGGED, MISSING, SUSPECT, RANGE = range(len(CAUSES))
"""From FLAGGED on, an event is a run."""
RHYTHMS = ("unknown", "periodic", "on-change", "crowded")

EVENT = np.dtype([("cause", "u1"), ("since", "i8"), ("value", "f8"), ("good_value", "f8"), ("good_time", "i8")])
"""`value` is the raw value when it opened. The last good point has NaN and NEVER if there was none."""
SUMMARY = np.dtype(
    [("kind", "u1"), ("rhythm", "u1"), ("decimals", "i2"), ("period", "i8")]
    + [(name, "f8") for name in ("step", "spread", "low", "high")]
)
"""Of a profile. Where there is none, `period` is 0, `decimals` is -1, and the limits that it rests on are NaN."""
MOST_DECIMALS = 15

_MEMORY = np.dtype(
    [
        ("held", "?"),
        ("event", EVENT),
        ("flat", EVENT),  # kept while another cause hides it
        ("heard", "i8"),  # its newest reading, by its own clock,
        ("heard_at", "f8"),  # and how long we had listened by then
        ("overdue", "i8"),  # when its silence has lasted, given its quiet times; NEVER until that is needed
        ("lag", "i8"),  # by which its clock has proved to trail its sensor's
        ("judged_value", "f8"),  # a repeated value that is not flat,
        ("judged_until", "i8"),  # before this slot
        ("usual_repeats", "f8"),
        ("limits", "f8", 2),
        ("limit_hits", "i2", 2),  # the power of two when the limits were last read
    ],
    align=True,
)

_POINTS = 12  # make an event, or else as few as
_FEWEST_POINTS = 3  # that span an hour
_SHORTEST = 10 * SECOND
_GRACE = 1.5  # seconds in which the rest of an upload may still come
_LONG_WAIT = 300  # seconds, after which silence needs no other sensor to prove that time has passed
_LONGER = 4  # times a series' usual stretch of equal values, for it to be flat
_MOVES = 16  # show what is usual
_AT_ONCE = 4096  # series whose rings are copied
_FLATS_A_REVIEW = 256
_PART = WEEK // WEEK_PARTS
_GOOD = (rings.TRUSTED, rings.SUSPECT, rings.UNSURE)  # cells that no source called faulty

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
        points = np.clip(-(-HOUR // period), np.where(periodic, _FEWEST_POINTS, _POINTS), _POINTS)
        now, was_heard = self._listen(period, listened)
        silent = self._find_silent(now, np.maximum(points * period, _SHORTEST), periodic, listened, behind)
        found, ongoing = self._find_runs(now, points, periodic)
        flat = self._find_flat(periodic)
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
        enough = (series["slot"] - series["anchor_slot"] >= points) & (series["time"] - begun >= _SHORTEST)
        for rows in _pieces(~ongoing & (far | (is_open & (enough | lasted)))):
            of_run = _cause_of_run(series, rows, points[rows], lasted[rows], self._suspects_count(rows))
            causes = np.where(far[rows], RANGE, of_run)
            rows, causes = rows[causes != HEALTHY], causes[causes != HEALTHY]
            found[rows] = self._events(rows, causes, begun[rows])
        return found, ongoing

    def _watched(self) -> Mask:
        watched: Mask = self._state.catalog.rules["detect"][self._series["rule"]] != OFF
        return watched

    def _suspects_count(self, rows: Rows) -> Mask:
        """The detector often doubts a series that it was not calibrated on. That matters only if it replaces values."""
        counts: Mask = self._series["profile"]["scale"]["source"][rows] != OWN
        counts |= self._state.catalog.rules["detect"][self._series["rule"][rows]] == REPLACE
        return counts

    def _find_flat(self, periodic: Mask) -> Mask:
        series, memory, flats = self._series, self._memory, self._memory["flat"]
        kind, repeats = series["profile"]["kind"].copy(), series["repeats"].astype(np.int64)
        may_be = self.held & self._watched() & periodic & ~is_held(kind) & ~only_rises(kind)
        rows = np.flatnonzero(flats["cause"])
        is_good = np.isin(series["states"][rows, series["slot"][rows] % RING], _GOOD)
        flats["cause"][rows[~may_be[rows] | (is_good & (series["last"][rows] != flats["value"][rows]))]] = HEALTHY
        enough = repeats + 1 >= np.clip(_LONGER / 2 * memory["usual_repeats"], _POINTS, RING)
        rows = np.flatnonzero(may_be & enough & (flats["cause"] == HEALTHY))
        judged = series["last"][rows] == memory["judged_value"][rows]
        rows = rows[~judged | (series["slot"][rows] >= memory["judged_until"][rows])]
        for row in rows[np.argsort(-repeats[rows], kind="stable")[:_FLATS_A_REVIEW]].tolist():
            _judge_flat(series[row], self._state.long[row], memory[row])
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
    keeps: Mask = regular.sum(axis=1) >= 0.75 * np.maximum(rhythms["held"], _POINTS / 2)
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


def _cause_of_run(series: Records, rows: Rows, points: Times, lasted: Mask, suspects: Mask) -> NDArray[np.uint8]:
    """The commonest fault in each open run, or HEALTHY if it has too few. One fault is enough where it has `lasted`.

    Suspects in or soon after a stretch of equal values do not count, since any move looks large beside it.
    """
    slots = series["slot"][rows, None] + np.arange(1 - RING, 1)
    cells, in_run = (rows[:, None], slots % RING), slots > series["anchor_slot"][rows, None]
    states, values = series["states"][cells] * in_run, series["values"][cells]
    repeats = np.cumsum(values[:, 1:] == values[:, :-1], axis=1)
    stuck = repeats[:, _POINTS - 2 :] - repeats[:, : 2 - _POINTS] == _POINTS - 2
    excused = (stuck & (slots[:, _POINTS - 1 :] >= series["anchor_slot"][rows, None] - RECENT)).any(axis=1)
    flagged, missing = (
        np.isin(states, (rings.FLAGGED, rings.DROPPED)).sum(axis=1),
        (states == rings.MISSING).sum(axis=1),
    )
    unsure, suspect = (
        (states == rings.UNSURE).sum(axis=1),
        (states == rings.SUSPECT).sum(axis=1) * (suspects & ~excused),
    )
    counts = np.column_stack([flagged, missing, unsure + suspect])
    is_event = (counts.sum(axis=1) >= points) | (lasted & (flagged + missing + unsure > 0))
    return np.where(is_event, FLAGGED + counts.argmax(axis=1), HEALTHY).astype(np.uint8)


def _past(series: Record, long: NDArray[np.float32]) -> tuple[Times, NDArray[np.float32], NDArray[np.float64]]:
    """The good points of both rings, oldest first: times, values around the long ring's centre, and slots for each."""
    ring, order = series["long"], (series["slot"] + 1 + np.arange(RING)) % RING
    order = order[np.isin(series["states"][order], _GOOD)]
    times, cells = series["times"][order], ring["newest"] + np.arange(1 - len(long), 1)
    cells = cells[np.isfinite(long[cells % len(long)]) & (cells * ring["cell"] + ring["cell"] // 2 <= times[0])]
    with np.errstate(over="ignore"):
        values = (series["values"][order] - np.nan_to_num(ring["centre"])).astype(np.float32)
    slots = np.repeat([ring["cell"] / ring["period"], 1], [len(cells), len(order)])
    return np.append(cells * ring["cell"], times), np.append(long[cells % len(long)], values), slots


def _judge_flat(series: Record, long: NDArray[np.float32], memory: Record) -> None:
    """A series is flat if its value has stood far longer than it usually does, and not where it is known to rest."""
    value, profile, period = series["last"], series["profile"], series["long"]["period"]
    memory["judged_value"], memory["judged_until"] = value, series["slot"] + _POINTS
    if series["states"][series["slot"] % RING] not in _GOOD:
        return
    times, values, slots = _past(series, long)
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    lengths, first = np.add.reduceat(slots, starts) - slots[starts] + 1, starts[-1]
    earlier = values[:first].astype(np.float64) + np.nan_to_num(series["long"]["centre"])
    unseen = 0 if series["repeats"] < RING else RING + slots[0]  # of the stretch, at most
    if _rests(profile, value, earlier, (series["time"] - times[first]) / period + unseen):
        memory["judged_until"] = -NEVER
    elif usual := _usual_repeats(profile, lengths[:-1]):
        lacking = max(_LONGER * usual, _POINTS, _SHORTEST / period) - lengths[-1]
        memory["usual_repeats"], memory["judged_until"] = usual, series["slot"] + math.ceil(lacking)
        if lacking <= 0:
            good = round(earlier[-1], min(profile["precision"]["decimals"], MOST_DECIMALS)) if first else math.nan
            memory["flat"] = FLAT, times[first], value, good, times[first - 1] if first else NEVER
    else:
        memory["judged_until"] = series["slot"] + RING


def _rests(profile: Record, value: float, earlier: NDArray[np.float64], repeats: float) -> bool:
    """On a limit that it had before these `repeats`, on 100%, or on a zero that is near its other values."""
    on_limit = any(end["level"] == value and end["repeats"] > repeats + 3 for end in (profile["low"], profile["high"]))
    on_zero = value == 0 and (not len(earlier) or np.abs(earlier).min() <= np.ptp(earlier))
    return bool(on_limit or on_zero or value == 100 == profile["high"]["edge"])


def _usual_repeats(profile: Record, lengths: NDArray[np.float64]) -> float:
    """How many equal values in a row are ordinary, or 0 if the series is not known to move.

    The two longest stretches are passed over, since they may have been faults.
    """
    scale, seen = profile["scale"], profile["seen"]
    in_history = float(scale["repeats"]) if scale["source"] != OWN and scale["repeats"] < NO_REPEATS else 0.0
    if len(lengths) >= _MOVES:
        return max(float(np.sort(lengths)[-3]), in_history)
    if scale["source"] == TRAINED and 0 < in_history <= _POINTS / 2:
        return float(lengths.max(initial=in_history))
    moved = (1 - seen["still"]) * min(seen["count"], 8 * RING) >= RING / 2  # between the cells of a coarse long ring
    return float(lengths.max(initial=RING / _LONGER)) if moved else 0.0
