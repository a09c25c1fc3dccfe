"""Stretches of the history with faults injected, as streams for the engine's own scan.

Training draws a bounded number of blocks at a time, so its cost does not grow with the history.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tsmend.model.model import Model
from tsmend.readings import Mark, Readings, marks_of
from tsmend.training.faults import KINDS, MEDIAN_LENGTH, TRAINED_KINDS, inject
from tsmend.training.history import Series
from tsmend.windows.layout import ANGLE, LEVEL, RING

_ROWS = 1280
_WIDEST_HOLE = 6  # slots that a hole counts for, in the length of an injected run
_COLD, _LATE_FLAG, _LABELLED = 0.06, 0.04, 0.03  # shares of blocks with no past, and of runs that begin so
_RESCALED, _GAIN = 0.6, 0.25  # the share of unflagged blocks that are rescaled, and by how much
_UNFLAGGED, _SHARP = 0.04, 0.005  # shares of runs that are only suspect, and of real moves that may be
# These two are for the detector. They make the generator wary of offsets, which cost 6% on smooth data.
_REPAIRED_KINDS = tuple(kind for kind in TRAINED_KINDS if kind not in ("burst", "settling"))


@dataclass(frozen=True, slots=True)
class Block:
    readings: Readings
    spread: NDArray[np.float64]  # (C,) the sensor's
    times: NDArray[np.int64]  # (rows,) of the rows that are scored,
    truth: NDArray[np.float64]  # (rows, C) their true values,
    dirty: NDArray[np.float64]  # and their values in the stream

    def as_stranger(self) -> "Block":
        """The same readings from a sensor that the model has no traits of."""
        return replace(self, readings=replace(self.readings, sensors=["\0"] * len(self.readings)))

    def rows_at(self, times: NDArray[np.int64], period: int) -> NDArray[np.int64]:
        """The scored row in the same slot as each time, or -1."""
        rows = np.minimum(np.searchsorted(self.times, times - period // 2), len(self.times) - 1)
        exact = np.minimum(np.searchsorted(self.times, times), len(self.times) - 1)
        rows = np.where(self.times[exact] == times, exact, rows)
        return np.where(np.abs(self.times[rows] - times) <= period // 2, rows, -1)

    def truth_at(self, times: NDArray[np.int64], channel: NDArray[np.int32], period: int) -> NDArray[np.float64]:
        rows = self.rows_at(times, period)
        return np.where(rows >= 0, self.truth[rows, channel], np.nan)


@dataclass(frozen=True, slots=True)
class Part:
    """The training or the validation part: for each sensor, its first and last row."""

    series: Series
    model: Model
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def __len__(self) -> int:
        return int((self.ends - self.starts).sum())

    def stretches(self, rows: int, rng: np.random.Generator, length: int = _ROWS) -> list[tuple[int, int, int]]:
        """About `rows` rows, as (sensor, start, end). No row comes again until all have come."""
        counts = -(-(self.ends - self.starts) // length)
        sensors = np.repeat(np.arange(len(counts)), counts)
        number = np.arange(len(sensors)) - (np.cumsum(counts) - counts)[sensors]
        starts = self.starts[sensors] + (self.ends - self.starts)[sensors] * number // counts[sensors]
        ends = self.starts[sensors] + (self.ends - self.starts)[sensors] * (number + 1) // counts[sensors]
        order = np.concatenate([rng.permutation(len(sensors)) for _ in range(min(rows // max(len(self), 1) + 1, 64))])
        order = order[: np.searchsorted(np.cumsum((ends - starts)[order]), rows) + 1]
        return list(zip(sensors[order].tolist(), starts[order].tolist(), ends[order].tolist(), strict=True))

    def spread(self, sensor: int) -> NDArray[np.float64]:
        usual = self.model.facts["spread"]
        spread: NDArray[np.float64] = np.maximum(self.model.traits["spread"][sensor], 0.05 * usual)
        return np.where(self.model.traits["spread"][sensor] > 0, spread, usual)

    def past(self, sensor: int, start: int) -> NDArray[np.int64]:
        """The rows before `start` that the rings would hold: the short ring's, and one for each long cell."""
        times, grid, first = self.series.times, self.model.frame.grid, int(self.series.bounds[sensor])
        cells = np.arange(times[start] - grid["span"] - RING * grid["period"], times[start], grid["cell"])
        rows = first + np.searchsorted(times[first:start], cells)
        return np.union1d(rows[rows < start], np.arange(max(first, start - RING // 4), start))

    def block(
        self,
        sensor: int,
        past: NDArray[np.int64],
        rows: slice,
        truth: NDArray[np.float64],
        dirty: NDArray[np.float64],
        marks: NDArray[np.uint8],
    ) -> Block:
        """The arrays cover the past and the rows. A row with no point at all is left out, as a gap."""
        times = np.concatenate([self.series.times[past], self.series.times[rows]])
        sent = np.flatnonzero((marks != Mark.ABSENT).any(axis=1))
        names = [self.series.names[sensor]] * len(sent)
        readings = Readings(names, times[sent], dirty[sent], marks[sent], None, sent > len(past))
        return Block(readings, self.spread(sensor), times[len(past) :], truth[len(past) :], dirty[len(past) :])

    def healthy(self, rows: int, rng: np.random.Generator) -> list[Block]:
        blocks = []
        for sensor, start, end in self.stretches(min(rows, len(self)), rng, 4 * _ROWS):
            past = self.past(sensor, start)
            values = np.concatenate([self.series.values[past], self.series.values[start:end]])
            blocks.append(self.block(sensor, past, slice(start, end), values, values, _reported(values)))
        return blocks

    def faulty(
        self,
        rows: int,
        rng: np.random.Generator,
        *,
        unflagged: float = 0.0,
        varied: bool = True,
        kinds: Sequence[str] = _REPAIRED_KINDS,
        lead_in: bool = True,
        median: int = MEDIAN_LENGTH,
    ) -> list[Block]:
        """Blocks with faults, of which the share `unflagged` has no flags.

        `varied` adds the rarer situations, and `lead_in` the past that fills the rings.
        """
        return [
            self._faulty(*stretch, rng, rng.random() < unflagged, varied, kinds, lead_in, median)
            for stretch in self.stretches(rows, rng)
        ]

    def _faulty(
        self,
        sensor: int,
        start: int,
        end: int,
        rng: np.random.Generator,
        unflagged: bool,
        varied: bool,
        kinds: Sequence[str],
        lead_in: bool,
        median: int,
    ) -> Block:
        cold = varied and rng.random() < _COLD
        past = self.past(sensor, start)[: 0 if cold or not lead_in else None]
        truth = np.concatenate([self.series.values[past], self.series.values[start:end]])
        if varied and unflagged and rng.random() < _RESCALED:
            truth = _rescaled(truth, self.model, rng)
        rate = rng.uniform(0.05, 0.4) if varied else 0.2
        slots = np.r_[np.ones(len(past), np.int64), self.series.steps[start:end].clip(1, _WIDEST_HOLE)]
        faults = inject(truth.repeat(slots, axis=0), self.spread(sensor), rate, rng, kinds, median)
        dirty, flags, kind = (array[np.cumsum(slots) - 1] for array in faults)
        dirty = _as_sent(dirty, flags, self.model)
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
        marks[outage & (np.cumsum(~outage) % 2 == 0)] = Mark.ABSENT  # every other outage is a gap
        block = self.block(sensor, past, slice(start, end), truth, dirty, marks)
        sent = (marks != Mark.ABSENT).any(axis=1)
        labelled = begins & (1 - dice < _LABELLED) & (marks == Mark.FLAGGED) & varied
        block = replace(block, readings=replace(block.readings, truths=np.where(labelled, truth, np.nan)[sent]))
        return block.as_stranger() if cold and rng.random() < 0.5 else block


def _rescaled(truth: NDArray[np.float64], model: Model, rng: np.random.Generator) -> NDArray[np.float64]:
    """The same stretch in another season, so that the detector expects larger events than its history had."""
    least, gain = model.facts["least"], np.exp(_GAIN * (rng.normal() + rng.normal(size=truth.shape[1])))
    return np.where(model.facts["kind"] == LEVEL, least + (truth - least) * gain, truth)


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


def _as_sent(dirty: NDArray[np.float64], flags: NDArray[np.bool_], model: Model) -> NDArray[np.float64]:
    """A faulty angle still lies within its turn."""
    turned = model.facts["floor"].clip(-180, 0)
    return np.where(flags & (model.facts["kind"] == ANGLE), turned + (dirty - turned) % 360, dirty)


def split(series: Series, model: Model, validation: float) -> tuple[Part, Part]:
    """Each sensor's rows in time order: the training part, then the validation part."""
    starts, ends = series.bounds[:-1], series.bounds[1:]
    middles = ends - np.ceil((ends - starts) * validation).astype(np.int64)
    return Part(series, model, starts, middles), Part(series, model, middles, ends)
