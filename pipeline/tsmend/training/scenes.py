"""Scenes: the blocks of one stretch of time, together with their peers, as one stream.

Peers' matrices are fitted afresh without the scene's own stretch, and for validation without any of that part. The
networks then meet guesses that are only as good as they will be on new readings.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from tsmend.kernels import Floats
from tsmend.peers.table import size_of
from tsmend.readings import WEEK, Mark, Readings
from tsmend.series.profile import PERIODIC
from tsmend.training.blocks import Block, Part
from tsmend.training.faults import Span
from tsmend.training.history import Rows
from tsmend.training.peers import PeerFit
from tsmend.windows.rings import REACH

_ROWS, _LONG_ROWS, _FEWEST_ROWS = 640, 3072, 3 * REACH
_SERIES = 96  # that a scene learns from, at most
_LONGEST, _BURST = 2400, 32  # rows of a long run, and rows that are kept together where a stretch is thinned
_APART, _BLACKOUT = 0.25, 0.2  # shares of scenes whose sensors are split among daemons, and that all fail at once
_FOLDS, _REMEMBERED = 12, 8192

type Damage = Callable[..., Block]
"""Is called as `Part.damaged` is."""


@dataclass(frozen=True, slots=True)
class Scene:
    blocks: Sequence[Block]  # whose repairs are learnt from
    readings: Readings
    precisions: Sequence[tuple[int, Floats]] = ()  # parts of the model's, and where each starts


class Stage:
    """Draws scenes from the parts of one history. Without `refit` all use the model's matrices, which is quicker."""

    def __init__(self, peers: PeerFit, times: Rows, refit: bool = True) -> None:
        self._refit = refit
        self._peers, self._first, self._fold = peers, int(times.min()), int(np.ptp(times)) // _FOLDS + 1
        self._series: dict[int, list[int]] = {}
        for number in np.flatnonzero(peers.table["count"]).tolist():
            self._series.setdefault(int(peers.groups[number]), []).append(number)
        self._fitted = lru_cache(_REMEMBERED)(self._fit)

    def _fit(self, number: int, first_fold: int, last_fold: int) -> tuple[int, Floats]:
        start, count = self._peers.table[["start", "count"]][number].tolist()
        unseen = self._first + first_fold * self._fold, self._first + (last_fold + 1) * self._fold
        self._peers.fit(number, precisions := np.empty(start + size_of(count), np.float32), unseen)
        return start, precisions[start:].copy()

    def _neighbours(self, group: int) -> list[int]:
        rows = self._peers.table[self._series.get(group, [])]
        found = chain.from_iterable(self._peers.groups[row["peers"][: row["count"]]].tolist() for row in rows)
        return list(dict.fromkeys(found))

    def _cast(self, part: Part, group: int) -> tuple[list[int], list[int]]:
        """The groups of the same rhythm that are linked to this one, and the other groups that they read."""
        rhythms, learnt, others = part.panel.rhythms, [group], dict[int, None]()
        room = _SERIES // int(part.panel.members[group].sum())
        for member in learnt:
            for other in self._neighbours(member):
                if other not in learnt and len(learnt) < room and rhythms[other] == rhythms[group]:
                    learnt.append(other)
                others[other] = None
        return learnt, [other for other in others if other not in learnt]

    def draw(
        self,
        part: Part,
        points: float,
        rng: np.random.Generator,
        varied: bool,
        long: bool,
        damage: Damage = Part.damaged,
    ) -> Iterator[Scene]:
        """About so many points. A group that came along in another's scene gives up a turn of its own."""
        owed, share = Counter[int](), 2 if long else 4
        for group, start, end in part.stretches(part.rows_for(points), rng, _LONG_ROWS if long else _ROWS):
            if owed[group]:
                owed[group] -= 1
                continue
            most = max((part.panel.bounds[group + 1] - part.panel.bounds[group]) // share, _FEWEST_ROWS)
            start = int(rng.integers(start, end - most + 1)) if group in self._series and end - start > most else start
            rows, span = np.arange(start, min(end, start + most) if group in self._series else end), None
            if long:
                rows, span = _long_stretch(part, group, rows, most, rng)
                if span is None:
                    continue
            learnt, others = self._cast(part, group)
            owed.update(learnt[1:])
            yield from self._scenes(part, learnt, others, part.panel.times[rows], span, varied, rng, damage)

    def _scenes(
        self,
        part: Part,
        learnt: list[int],
        others: list[int],
        times: Rows,
        span: Span,
        varied: bool,
        rng: np.random.Generator,
        damage: Damage,
    ) -> Iterator[Scene]:
        period, panel, blocks = part.panel.rhythms[learnt[0]].period, part.panel, {}
        for group in learnt:
            rows = _rows_during(part, group, times, period)
            if len(rows := rows[(part.starts[group] <= rows) & (rows < part.ends[group])]) > 1:
                blocks[group] = damage(part, group, rows, rng, varied=varied, span=span)
        streams = {group: block.readings for group, block in blocks.items()}
        asked = np.unique(np.concatenate([times, *(block.times for block in blocks.values())]))
        for group in others:
            if len(rows := _rows_during(part, group, asked, period)) > 1:
                streams[group] = _as_peer(part.damaged(group, rows, rng, varied=False, span=span).readings)
        daemons = int(rng.choice([2, 2**16])) if varied and rng.random() < _APART else 1
        daemon = {name: rng.integers(daemons) for name in dict.fromkeys(panel.names[group] for group in streams)}
        unseen = times[[0, -1]] if varied else panel.times[[part.starts[learnt[0]], part.ends[learnt[0]] - 1]]
        folds = ((unseen - self._first) // self._fold).tolist()
        blackout = len(streams) > 1 and varied and rng.random() < _BLACKOUT
        for place in dict.fromkeys(daemon[panel.names[group]] for group in blocks):
            here = [group for group in streams if daemon[panel.names[group]] == place]
            readings = _merged([streams[group] for group in here], rng)
            own = [group for group in here if group in blocks]
            numbers = [number for group in own for number in self._series.get(group, []) if self._refit]
            fitted = [self._fitted(number, *folds) for number in numbers]
            readings = _blacked_out(readings, times, span, rng) if blackout else readings
            yield Scene([blocks[group] for group in own], readings, fitted)


def _long_stretch(part: Part, group: int, rows: Rows, most: int, rng: np.random.Generator) -> tuple[Rows, Span]:
    """Rows for runs of up to a week, and how many of them a run may take.

    Where a week has too many rows, bursts of them are taken from a longer stretch.
    """
    mode, period = part.panel.rhythms[group]
    if mode != PERIODIC or len(rows) < _FEWEST_ROWS:
        return rows, None
    first, last, week = part.starts[group], part.ends[group], int(1.3 * WEEK // period)
    widest = max(min(week / _LONGEST, min(most, last - first) / len(rows)), 1)
    stride = int(np.exp(rng.uniform(0, np.log(int(widest) + 1))))
    bursts, within = np.divmod(np.arange(len(rows)), _BURST)
    spread = bursts * _BURST * stride + within
    rows = max(min(rows[0], last - 1 - spread[-1]), first) + spread
    return rows[rows < last], (REACH + 1, int(np.clip(week, 2 * REACH, min(_LONGEST, 0.8 * len(rows)))))


def _rows_during(part: Part, group: int, times: Rows, period: int) -> Rows:
    """A group's rows that cover these times. Where it is much faster, each comes with the row before it."""
    first, own = part.panel.bounds[group], part.panel.times[part.panel.bounds[group] : part.panel.bounds[group + 1]]
    start, end = np.searchsorted(own, [times[0] - period // 2, times[-1] + period // 2 + 1])
    if end - start <= 2 * len(times):
        return np.arange(first + start, first + end)
    its_period = part.panel.rhythms[group].period
    rows = np.searchsorted(own, times + min(period, its_period) // 2, "right") - 1
    rows = np.union1d(rows, rows - 1) if its_period < period else np.unique(rows)
    return np.asarray(first + rows[rows >= 0])


def _as_peer(readings: Readings) -> Readings:
    """Its faults are left out, so that no time goes on their repair."""
    marks = np.where(readings.marks == Mark.GOOD, readings.marks, np.uint8(Mark.ABSENT))
    return replace(readings, marks=marks, fillable=np.zeros(len(readings), np.bool_))


def _merged(streams: list[Readings], rng: np.random.Generator) -> Readings:
    """By time. Sensors that report at the same time come in an order of their own."""
    streams = [streams[i] for i in rng.permutation(len(streams))]
    sensors = list(chain.from_iterable(stream.sensors for stream in streams))
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(stream, name) for stream in streams])
        for name in ("times", "values", "marks", "truths", "fillable")
    }
    return Readings(sensors, **columns).take(np.argsort(columns["times"], kind="stable"))


def _blacked_out(readings: Readings, times: Rows, span: Span, rng: np.random.Generator) -> Readings:
    """With a few stretches in which no sensor has a value."""
    lengths = rng.integers(*span, 1) if span else rng.integers(2, REACH // 2, len(times) // (2 * REACH) + 1)
    starts = rng.integers(len(times), size=len(lengths))
    ends = np.minimum(starts + lengths, len(times) - 1)
    out = ((readings.times[:, None] > times[starts]) & (readings.times[:, None] <= times[ends])).any(axis=1)
    lost = out[:, None] & (readings.marks != Mark.ABSENT)
    marks = np.where(lost, np.uint8(Mark.MISSING), readings.marks)
    return replace(readings, values=np.where(lost, np.nan, readings.values), marks=marks)
