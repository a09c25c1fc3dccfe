"""Stretches of the history with faults injected, as streams for the engine's own scan.

Training draws a bounded number of blocks at a time, so its cost does not grow with the history.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.catalog import Catalog, Key
from tsmend.kernels import Records
from tsmend.model import Model
from tsmend.readings import Mark, Readings, marks_of
from tsmend.series import kinds as series_kinds
from tsmend.series.profile import ANALOG, CROWDED, PERIODIC, UNKNOWN
from tsmend.training.faults import KINDS, MEDIAN_LENGTH, TRAINED_KINDS, Span, inject
from tsmend.training.history import Panel, Rows
from tsmend.windows.long_ring import finest_cell, span_of
from tsmend.windows.rings import RING

_ROWS = 1280
_WIDEST_HOLE = 6  # slots that a hole counts for, in the length of an injected run
_COLD, _LATE_FLAG, _LABELLED = 0.06, 0.04, 0.03  # shares of blocks with no past, and of runs that begin so
_DISGUISED = 0.2  # of the blocks of a channel of mixed tags, which teach the adapter that its new series get
_LIKE_HISTORY = 0.5  # of the blocks
_RESCALED, _GAIN = 0.6, 0.25  # the share of unflagged blocks that are rescaled, and by how much
_UNFLAGGED, _SHARP = 0.04, 0.005  # shares of runs that are only suspect, and of real moves that may be
# These two are for the detector. They make the generator wary of offsets, which cost 6% on smooth data.
_REPAIRED_KINDS = tuple(kind for kind in TRAINED_KINDS if kind not in ("burst", "settling"))
_LONG_KINDS = tuple(kind for kind in _REPAIRED_KINDS if kind != "spike")
_MORE_LONG = 0.1  # of the points, since a block's end cuts long runs short
_STRANGER, _UNADAPTED = "\0", "\1"  # before a sensor's name


class TrainingCatalog(Catalog):
    """Knows each trained sensor in two disguises too: as a stranger, and with its channel's adapter for its own."""

    def profiles(self, keys: Sequence[Key], columns: NDArray[np.int64]) -> Records:
        names = list(map(str, keys))
        own = super().profiles([name.lstrip(_STRANGER + _UNADAPTED) for name in names], columns)
        found = own.copy()
        strangers = np.array([name.startswith(_STRANGER) for name in names])
        found[strangers], found["rhythm"] = self.model.profiles[-1, columns[strangers]], own["rhythm"]
        found["adapter"] = np.where([name.startswith(_UNADAPTED) for name in names], columns, found["adapter"])
        found["rhythm"]["mode"][own["rhythm"]["mode"] == CROWDED] = UNKNOWN  # the panel has set its times apart
        return found


@dataclass(frozen=True, slots=True)
class Block:
    readings: Readings
    profiles: Records  # (C,) the sensor's
    period: int  # 0 if the group has none
    times: NDArray[np.int64]  # (rows,) of the rows that are scored,
    truth: NDArray[np.float64]  # (rows, C) their true values,
    dirty: NDArray[np.float64]  # and their values in the stream

    @property
    def spread(self) -> NDArray[np.float64]:
        spread: NDArray[np.float64] = self.profiles["scale"]["unit"]
        return spread

    def disguised(self, disguise: str = _STRANGER) -> Block:
        """By default, the same readings from a sensor that the model was not trained on."""
        names = [disguise + name for name in self.readings.sensors[:1]] * len(self.readings)
        return replace(self, readings=replace(self.readings, sensors=names))

    def rows_at(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The scored row in the same slot as each time, or -1."""
        rows = np.minimum(np.searchsorted(self.times, times - self.period // 2), len(self.times) - 1)
        exact = np.minimum(np.searchsorted(self.times, times), len(self.times) - 1)
        rows = np.where(self.times[exact] == times, exact, rows)
        return np.where(np.abs(self.times[rows] - times) <= self.period // 2, rows, -1)

    def truth_at(self, times: NDArray[np.int64], channel: NDArray[np.int32]) -> NDArray[np.float64]:
        rows = self.rows_at(times)
        return np.where(rows >= 0, self.truth[rows, channel], np.nan)


@dataclass(frozen=True, slots=True)
class Part:
    """The training or the validation part: for each group, its first and last row."""

    panel: Panel
    model: Model
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    hole: int = 0  # unless 0, some blocks get nothing but holes and gaps of about this length

    def __len__(self) -> int:
        return int((self.ends - self.starts).sum())

    def rows_for(self, points: float) -> int:
        """About how many rows hold so many points."""
        lengths = self.ends - self.starts
        return int(points * lengths.sum() / max(lengths @ self.panel.members.sum(axis=1), 1)) + 1

    def stretches(self, rows: int, rng: np.random.Generator, length: int = _ROWS) -> list[tuple[int, int, int]]:
        """About `rows` rows, as (group, start, end). No row comes again until all have come."""
        counts = -(-(self.ends - self.starts) // length)
        groups = np.repeat(np.arange(len(counts)), counts)
        number = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
        starts = self.starts[groups] + (self.ends - self.starts)[groups] * number // counts[groups]
        ends = self.starts[groups] + (self.ends - self.starts)[groups] * (number + 1) // counts[groups]
        order = np.concatenate([rng.permutation(len(groups)) for _ in range(min(rows // max(len(self), 1) + 1, 64))])
        order = order[: np.searchsorted(np.cumsum((ends - starts)[order]), rows) + 1]
        return list(zip(groups[order].tolist(), starts[order].tolist(), ends[order].tolist(), strict=True))

    def profiles(self, group: int) -> Records:
        return self.model.profiles[self.model.trained_sensors[self.panel.names[group]]]

    def past(self, group: int, start: int) -> NDArray[np.int64]:
        """The rows before `start` that the rings would hold: the short ring's, and one for each long cell."""
        times, first, (mode, period) = self.panel.times, int(self.panel.bounds[group]), self.panel.rhythms[group]
        recent = np.arange(max(first, start - RING // 4), start)
        if mode != PERIODIC:
            return recent
        span = span_of(self.model.longest_lag, period)
        cells = np.arange(times[start] - span - RING * period, times[start], finest_cell(span, period))
        rows = first + np.searchsorted(times[first:start], cells)
        return np.union1d(rows[rows < start], recent)

    def block(
        self,
        group: int,
        past: NDArray[np.int64],
        rows: Rows,
        truth: NDArray[np.float64],
        dirty: NDArray[np.float64],
        marks: NDArray[np.uint8],
    ) -> Block:
        """The arrays cover the past and the rows. A row with no point at all is left out, as a gap."""
        times = np.concatenate([self.panel.times[past], self.panel.times[rows]])
        sent = np.flatnonzero((marks != Mark.ABSENT).any(axis=1))
        names = [self.panel.names[group]] * len(sent)
        follows = np.r_[np.zeros(len(past) + 1, np.bool_), np.diff(rows) == 1]
        readings = Readings(names, times[sent], dirty[sent], marks[sent], None, follows[sent])
        mode, period = self.panel.rhythms[group]
        scored = times[len(past) :], truth[len(past) :], dirty[len(past) :]
        return Block(readings, self.profiles(group), period * (mode == PERIODIC), *scored)

    def healthy(self, rows: int, rng: np.random.Generator) -> list[Block]:
        blocks = []
        for group, start, end in self.stretches(min(rows, len(self)), rng, 4 * _ROWS):
            past = self.past(group, start)
            values = np.concatenate([self.panel.values[past], self.panel.values[start:end]])
            blocks.append(self.block(group, past, np.arange(start, end), values, values, _reported(values)))
        return blocks

    def faulty(
        self, rows: int, rng: np.random.Generator, *, unflagged: float = 0.0, kinds: Sequence[str] = _REPAIRED_KINDS
    ) -> list[Block]:
        """Blocks with faults, of which the share `unflagged` has no flags."""
        return [
            self.damaged(
                group, np.arange(start, end), rng, unflagged=rng.random() < unflagged, varied=True, kinds=kinds
            )
            for group, start, end in self.stretches(rows, rng)
        ]

    def damaged(
        self,
        group: int,
        rows: Rows,
        rng: np.random.Generator,
        *,
        varied: bool,
        unflagged: bool = False,
        kinds: Sequence[str] = _REPAIRED_KINDS,
        lead_in: int | None = None,
        median: int = MEDIAN_LENGTH,
        span: Span = None,
    ) -> Block:
        """Some rows with faults, after the past that fills the rings or at most `lead_in` rows of it.

        `varied` adds the rarer situations, and `span` gives the least and most rows of long runs.
        """
        profiles = self.profiles(group)
        if span:
            kinds = _LONG_KINDS
        elif self.hole and kinds is _REPAIRED_KINDS and rng.random() < _LIKE_HISTORY:
            kinds, median = ("hole", "outage"), self.hole
        cold = varied and rng.random() < _COLD
        past = self.past(group, int(rows[0]))
        past = past[max(len(past) - (0 if cold else len(past) if lead_in is None else lead_in), 0) :]
        truth = self.panel.values[np.r_[past, rows]]
        if varied and unflagged and rng.random() < _RESCALED:
            truth = _rescaled(truth, profiles, rng)
        rate = rng.uniform(0.05, 0.4) if varied else 0.2
        slots = np.r_[np.ones(len(past), np.int64), self.panel.steps[rows].clip(1, _WIDEST_HOLE)]
        slots = slots[len(past) :] if span else slots
        damaged = truth[-len(slots) :].repeat(slots, axis=0)
        faults = inject(damaged, profiles["scale"]["unit"], rate + _MORE_LONG * bool(span), rng, kinds, median, span)
        dirty, flags, kind = truth.copy(), np.zeros(truth.shape, np.bool_), np.zeros(truth.shape, np.uint8)
        dirty[-len(slots) :], flags[-len(slots) :], kind[-len(slots) :] = (a[np.cumsum(slots) - 1] for a in faults)
        dirty = _as_sent(dirty, flags, profiles)
        begins = flags & (kind != np.roll(kind, 1, axis=0))
        dice = rng.random(flags.shape) if varied else np.ones(flags.shape)
        marks = marks_of(
            dirty, None if unflagged else flags & ~(begins & (dice < _LATE_FLAG) & np.roll(flags, -1, axis=0))
        )
        if varied and not unflagged:
            marks[_doubted(truth, flags, begins & (np.abs(dice - 0.5) < _UNFLAGGED / 2), marks, rng)] = Mark.UNSURE
        marks[np.isnan(truth)] = Mark.ABSENT
        marks[: len(past)][kind[: len(past)] > 0] = Mark.ABSENT
        outage = (kind == KINDS.index("outage")).any(axis=1)
        marks[outage & (np.cumsum(~outage) % 2 == 0) & (not span)] = Mark.ABSENT  # every other outage is a gap
        block = self.block(group, past, rows, truth, dirty, marks)
        sent = (marks != Mark.ABSENT).any(axis=1)
        labelled = begins & (1 - dice < _LABELLED) & (marks == Mark.FLAGGED) & varied
        block = replace(block, readings=replace(block.readings, truths=np.where(labelled, truth, np.nan)[sent]))
        if cold and rng.random() < 0.5:
            return block.disguised()
        adapted = (profiles["adapter"] >= len(profiles))[self.panel.members[group]].any()
        return (
            block.disguised(_STRANGER if rng.random() < 0.5 else _UNADAPTED)
            if adapted and rng.random() < _DISGUISED
            else block
        )


def _rescaled(truth: NDArray[np.float64], profiles: Records, rng: np.random.Generator) -> NDArray[np.float64]:
    """The same stretch in another season, so that the detector expects larger events than its history had."""
    least, gain = profiles["scale"]["least"], np.exp(_GAIN * (rng.normal() + rng.normal(size=truth.shape[1])))
    return np.where(profiles["kind"] == ANALOG, least + (truth - least) * gain, truth)


def _doubted(
    truth: NDArray[np.float64],
    flags: NDArray[np.bool_],
    unflagged: NDArray[np.bool_],
    marks: NDArray[np.uint8],
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """Suspects as a detector gives them: the faults that begin at `unflagged`, and some of the sharpest real moves."""
    moves, rows = np.nan_to_num(np.abs(np.diff(truth, axis=0, prepend=np.nan))), np.arange(len(truth))[:, None]
    sharp = (moves > np.quantile(moves, 1 - _SHARP, axis=0)) & (rng.random(moves.shape) < 0.5)
    real = np.maximum.accumulate(np.where(sharp, rows + rng.geometric(0.3, moves.shape), 0)) > rows
    began, ended = (np.maximum.accumulate(np.where(at, rows, -1)) for at in (unflagged, ~flags))
    doubted: NDArray[np.bool_] = (began > ended) | (real & (marks == Mark.GOOD))
    return doubted


def _reported(values: NDArray[np.float64]) -> NDArray[np.uint8]:
    return np.where(np.isnan(values), np.uint8(Mark.ABSENT), np.uint8(Mark.GOOD))


def _as_sent(dirty: NDArray[np.float64], flags: NDArray[np.bool_], profiles: Records) -> NDArray[np.float64]:
    """A faulty angle still lies within its turn."""
    turned = series_kinds.within_turn(dirty, series_kinds.turn_start(profiles["low"]["edge"]))
    return np.where(flags & series_kinds.is_circular(profiles["kind"]), turned, dirty)


def split(panel: Panel, model: Model, validation: float, hole: int = 0) -> tuple[Part, Part]:
    """Each group's rows in time order: the training part, then the validation part. Groups of states are left out."""
    kinds = model.profiles["kind"][[model.trained_sensors[name] for name in panel.names]]
    valued = panel.trusted_points() > 0
    starts, ends = (
        panel.bounds[:-1],
        np.where((valued & ~series_kinds.is_held(kinds)).any(axis=1), panel.bounds[1:], panel.bounds[:-1]),
    )
    middles = ends - np.ceil((ends - starts) * validation).astype(np.int64)
    return Part(panel, model, starts, middles, hole), Part(panel, model, middles, ends, hole)
