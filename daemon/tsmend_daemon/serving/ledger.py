"""What `OUT.series` says of one partition's series, and the records that would bring it up to date.

It lives on the engine's thread. After a failure, the topic itself says what has landed.
"""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend import repairs
from tsmend.engine.catalog import Catalog
from tsmend.engine.causes import CAUSES, HEALTHY, MOST_DECIMALS, SILENT
from tsmend.engine.health import EVENT, RHYTHMS, SUMMARY, Monitor, Name
from tsmend.engine.state import Rows, State
from tsmend.kernels import NEVER, Records
from tsmend.readings import SECOND, TIME_RANGE
from tsmend.series.profile import KINDS
from tsmend_daemon.codecs.messages import Message
from tsmend_daemon.serving.moves import Moves
from tsmend_daemon.status.records import VERSION, Event, Profile, Series, Shadow, encode, key_of

_ENTRY = np.dtype(
    [
        ("listed", "?"),  # the topic has a record of it, which says:
        ("event", EVENT),
        ("summary", SUMMARY),
        ("points", "f8"),
        ("shadow", "f8", 3),  # as it is now: points, and their summed errors under the model and under holding
    ]
)
_SCALE_CHANGE = 2  # times
_SHADOW_MEMORY = 256  # points
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Change(NamedTuple):
    name: Name
    before: Event | None
    after: Event | None


class Ledger:
    def __init__(self, state: State, partition: int) -> None:
        self.unhealthy: dict[Name, Event] = {}
        self.state, self._partition, self._monitor = state, partition, Monitor(state)
        self._entries: Records = np.zeros(0, _ENTRY)
        self._summaries: Records = np.zeros(0, SUMMARY)
        self._announced: Records = np.zeros(0, EVENT)  # as in `unhealthy`
        self._strays: dict[Name, Series] = {}  # records of series that the state does not hold
        self._retired: dict[Name, None] = {}  # and those whose records are to be deleted
        self._due: Rows = np.zeros(0, np.int64)
        self._catalog: Catalog | None = None  # whose rules the strays have been tried against
        self._model_id, self._has_recalled = state.catalog.model_id, False

    @property
    def has_records(self) -> bool:
        return bool(len(self._due) or self._retired)

    def recall(self, records: Iterable[Series]) -> None:
        """Takes all that the topic holds. The first time, its open events become ours."""
        for name in self._strays:
            self.unhealthy.pop(name, None)
        self._strays = {(one.sensor, one.channel): one for one in records if one.partition == self._partition}
        self._entries["listed"], self._due, self._catalog = False, self._due[:0], None
        self._match(np.flatnonzero(self._monitor.held), resume=not self._has_recalled)
        self._has_recalled = True
        self.unhealthy |= {name: one.event for name, one in self._strays.items() if one.event}

    def review(
        self, shadows: Sequence[repairs.Shadow], listened: float, behind: bool, moves: Moves | None
    ) -> list[Change]:
        """Finds the records that are due. While `behind` the input, those are changes of health alone."""
        self._follow()
        self._add_shadows(shadows)
        self._monitor.review(listened, behind=behind)
        if moves:
            self._excuse(moves)
        entries, events = self._entries, self._monitor.events
        urgent = np.where(entries["listed"], _differ(events, entries["event"]), events["cause"] != HEALTHY)
        self._due = np.flatnonzero(urgent)
        if not behind or len(self._due):
            self._summaries = self._monitor.summaries()
        if not behind:
            self._due = np.append(self._due, np.flatnonzero(self._monitor.held & ~urgent & self._is_stale()))
        return self._announce(np.flatnonzero(_differ(events, self._announced)))

    def take(self, most: int, partitions: int) -> list[Message]:
        """The next records, which count as written from here on. The topic has this many `partitions`."""
        key = partial(key_of, partition=self._partition if self._partition >= partitions else None)
        rows, self._due = self._due[:most], self._due[most:]
        retired = [self._retired.popitem()[0] for _ in range(min(most - len(rows), len(self._retired)))]
        entries, now = self._entries, time.time_ns() // 10**6
        entries["listed"][rows], entries["event"][rows] = True, self._monitor.events[rows]
        entries["summary"][rows], shadows = self._summaries[rows], self._take_shadows(rows)
        profiles, heard = _profiles(self._summaries[rows]), _times(self._monitor.heard[rows])
        messages = [Message(0, now, key(*name), None) for name in retired]
        for name, when, profile, shadow in zip(self._names(rows), heard, profiles, shadows, strict=True):
            event = self.unhealthy.get(name)
            series = Series(
                VERSION, *name, self._partition, when, "unhealthy" if event else "healthy", event, profile, shadow
            )
            messages.append(Message(0, now, key(*name), encode(series)))
        return messages

    def _names(self, rows: Rows) -> list[Name]:
        return list(map(self._monitor.names.__getitem__, rows.tolist()))  # type: ignore[arg-type]

    def _follow(self) -> None:
        """A series that is evicted, or that a rule passes, loses its record.

        So does a healthy one that a restore did not bring back. An unhealthy one may be silent, and keeps it.
        """
        gone, new = self._monitor.follow()
        if more := len(self._monitor.names) - len(self._entries):
            self._entries = np.concatenate([self._entries, np.zeros(more, _ENTRY)])
            self._announced = np.concatenate([self._announced, np.zeros(more, EVENT)])
        for row, name in gone:
            self.unhealthy.pop(name, None)
            if self._entries["listed"][row]:
                self._retired[name] = None
            self._entries[row], self._announced[row] = np.zeros((), _ENTRY), np.zeros((), EVENT)
        self._match(new, resume=True)
        if self._catalog is not self.state.catalog:
            self._catalog = self.state.catalog
            self._retire([name for name, one in self._strays.items() if not one.event or self._monitor.passes(name)])

    def _retire(self, strays: list[Name]) -> None:
        for name in strays:
            del self._strays[name]
            self.unhealthy.pop(name, None)
            self._retired[name] = None

    def _excuse(self, moves: Moves) -> None:
        """A series that has gone to another partition is not silent."""
        rows, has_left = (
            np.flatnonzero(self._monitor.events["cause"] == SILENT),
            partial(moves.has_left, self._partition),
        )
        left = map(has_left, self._names(rows), (self._monitor.heard[rows] / SECOND).tolist(), strict=True)
        self._monitor.excuse(rows[np.fromiter(left, np.bool_)])
        self._retire([name for name, one in self._strays.items() if has_left(name, one.heard.timestamp())])

    def _match(self, rows: Rows, *, resume: bool) -> None:
        """Pairs series with the records that the topic has of them."""
        names = self._names(rows) if self._strays or self._retired else []
        for name in self._retired.keys() & names:
            del self._retired[name]
        found = {row: one for row, name in zip(rows, names, strict=False) if (one := self._strays.pop(name, None))}
        if not found:
            return
        rows, entries = np.array(list(found)), self._entries
        entries["listed"][rows] = True
        entries["event"][rows] = np.array([_event_row(one.event) for one in found.values()], EVENT)
        entries["summary"][rows] = np.array([_summary_row(one.profile) for one in found.values()], SUMMARY)
        if resume:
            unhealthy = rows[entries["event"]["cause"][rows] != HEALTHY]
            self._announced[unhealthy] = entries["event"][unhealthy]
            self._monitor.resume(unhealthy, self._announced[unhealthy])
            self.unhealthy |= {(one.sensor, one.channel): one.event for one in found.values() if one.event}
            entries["shadow"][rows] = [_shadow_row(one.shadow, self._model_id) for one in found.values()]
        entries["points"][rows] = [one.shadow.points if one.shadow else 0 for one in found.values()]

    def _add_shadows(self, shadows: Sequence[repairs.Shadow]) -> None:
        """The errors of one model say nothing of the next."""
        if self._model_id != self.state.catalog.model_id:
            self._model_id, self._entries["shadow"] = self.state.catalog.model_id, 0
        elif shadows:
            rows, *errors = map(np.concatenate, zip(*((s.series, s.error, s.hold_error) for s in shadows), strict=True))
            sums = np.column_stack([np.ones(len(rows)), *errors])
            usable = np.isfinite(sums).all(axis=1) & self._monitor.held[rows]
            np.add.at(self._entries["shadow"], rows[usable], sums[usable])

    def _is_stale(self) -> NDArray[np.bool_]:
        """A scale counts as changed once it has doubled or halved, and the shadow once its points have doubled."""
        said, now, points = self._entries["summary"], self._summaries, self._entries["shadow"][:, 0]
        stale: NDArray[np.bool_] = ~self._entries["listed"] | (points < self._entries["points"])
        stale |= (points > 0) & (points >= 2 * self._entries["points"])
        for name in ("kind", "rhythm", "decimals", "period"):
            stale |= said[name] != now[name]
        for name in ("step", "spread"):
            stale |= (said[name] / _SCALE_CHANGE > now[name]) | (now[name] / _SCALE_CHANGE > said[name])
        for name in ("low", "high"):
            stale |= (said[name] != now[name]) & ~(np.isnan(said[name]) & np.isnan(now[name]))
        return stale

    def _take_shadows(self, rows: Rows) -> list[Shadow | None]:
        """Past _SHADOW_MEMORY points, the older ones lose weight."""
        sums = self._entries["shadow"][rows]
        sums *= _SHADOW_MEMORY / np.maximum(sums[:, :1], _SHADOW_MEMORY)
        sums[:, 0] = sums[:, 0].round()
        self._entries["shadow"][rows], self._entries["points"][rows] = sums, sums[:, 0]
        return [
            Shadow(self._model_id, int(n), error / n, hold / n, error / hold if hold else None) if n else None
            for n, error, hold in sums.tolist()
        ]

    def _announce(self, rows: Rows) -> list[Change]:
        self._announced[rows] = events = self._monitor.events[rows]
        changes = []
        for name, event in zip(self._names(rows), _events(events), strict=True):
            changes.append(Change(name, self.unhealthy.pop(name, None), event))
            if event:
                self.unhealthy[name] = event
        return changes


def _differ(one: Records, other: Records) -> NDArray[np.bool_]:
    differ: NDArray[np.bool_] = (one["cause"] != other["cause"]) | (one["since"] != other["since"])
    return differ


def _times(times: NDArray[np.int64]) -> list[datetime]:
    return [_EPOCH + time * _MICROSECOND for time in np.clip(times, TIME_RANGE[0], TIME_RANGE[1] - 1).tolist()]


def _numbers(values: NDArray[np.float64], usable: NDArray[np.bool_] | bool = True) -> list[Any]:
    numbers = values.astype(object)
    numbers[~(np.isfinite(values) & usable)] = None
    return list(numbers)


def _events(events: Records) -> list[Event | None]:
    columns = events["cause"].tolist(), _times(events["since"]), _numbers(events["value"])
    rows = zip(*columns, _numbers(events["good_value"]), _times(events["good_time"]), strict=True)
    return [
        Event(CAUSES[cause], since, value, good, None if good is None else good_time) if cause != HEALTHY else None
        for cause, since, value, good, good_time in rows
    ]


def _profiles(found: Records) -> Iterable[Profile]:
    kinds, rhythms = map(KINDS.__getitem__, found["kind"].tolist()), map(RHYTHMS.__getitem__, found["rhythm"].tolist())
    period = _numbers(found["period"] / SECOND, found["period"] > 0)
    step, spread, low, high = (_numbers(found[name]) for name in ("step", "spread", "low", "high"))
    decimals = _numbers(found["decimals"], found["decimals"] >= 0)
    return map(Profile, kinds, rhythms, period, step, spread, decimals, low, high, strict=True)


def _place(word: str, words: Sequence[str]) -> int:
    """A word of another release matches nothing that we would say, so its record is written again."""
    return words.index(word) if word in words else len(words)


def _microseconds(time: datetime | None) -> int:
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MICROSECOND if time else NEVER


def _event_row(event: Event | None) -> tuple[Any, ...]:
    if not event:
        return HEALTHY, 0, 0, 0, 0
    cause = CAUSES.index(event.cause) if event.cause in CAUSES[1:] else len(CAUSES) - 1
    return cause, _microseconds(event.since), event.value, event.last_good_value, _microseconds(event.last_good_time)


def _summary_row(profile: Profile) -> tuple[Any, ...]:
    decimals = profile.decimals if profile.decimals in range(MOST_DECIMALS + 1) else -1
    period = min(max(round((profile.period or 0) * SECOND), 0), -NEVER)
    words = _place(profile.kind, KINDS), _place(profile.rhythm, RHYTHMS)
    return *words, decimals, period, profile.step, profile.spread, profile.low, profile.high


def _shadow_row(shadow: Shadow | None, model_id: str) -> tuple[float, float, float]:
    if not shadow or shadow.model != model_id:
        return 0, 0, 0
    return shadow.points, (shadow.error or 0) * shadow.points, (shadow.hold_error or 0) * shadow.points
