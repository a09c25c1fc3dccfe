"""Picks the repairs that a report plots: of each kind of fault, the one with the median error and the worst."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.evaluation.contenders import ModelValues
from tsmend.evaluation.trials import Spreads, Trial
from tsmend.repairers.classical import Values

_KINDS = ("flagged", "missing", "not flagged", "spike", "offset", "drift", "gain", "stuck", "outage")
_LENGTH = 6  # a run this long shows a shape
_AROUND = 24  # points on each side, at least


@dataclass(frozen=True, slots=True)
class Example:
    sensor: str
    channel: str
    kind: str
    times: NDArray[np.int64]
    truth: Values
    raw: Values
    values: ModelValues


class Pick(NamedTuple):
    """One fault, which is the example's points from `first` to `last`."""

    example: Example
    first: int
    last: int
    live_error: float  # the mean, in the channel's own units
    final_error: float
    scaled_error: float  # the live one, in standard deviations


class Pair(NamedTuple):
    kind: str  # empty for all kinds together
    typical: Pick
    worst: Pick


@dataclass
class Picker:
    """Keeps each trial's median and worst fault. The typical one is the median of those medians."""

    channels: Sequence[str]
    spreads: Spreads
    by_kind: bool
    found: dict[str, list[Pair]] = field(default_factory=dict)

    def add(self, trial: Trial, values: ModelValues) -> None:
        faults = self._faults(trial, values)
        for kind in _KINDS if self.by_kind else ("",):
            if len(alike := faults.filter(kind=kind) if kind else faults):
                shapely = alike.filter(pl.col("points") >= pl.col("points").max().clip(upper_bound=_LENGTH))
                chosen = shapely.row(len(shapely) // 2), alike.row(-1)
                self.found.setdefault(kind, []).append(Pair(kind, *(self._pick(trial, values, *row) for row in chosen)))

    def pairs(self) -> list[Pair]:
        def ranked(picks: list[Pick]) -> list[Pick]:
            return sorted(picks, key=lambda pick: pick.scaled_error)

        return [
            Pair(kind, ranked([p.typical for p in pairs])[len(pairs) // 2], ranked([p.worst for p in pairs])[-1])
            for kind in (*_KINDS, "")
            if (pairs := self.found.get(kind))
        ]

    def _faults(self, trial: Trial, values: ModelValues) -> pl.DataFrame:
        """A row for each, from the best repaired to the worst. One of several kinds counts as the commonest."""
        live, final = np.abs(trial.errors(values.live)), np.abs(trial.errors(values.final))
        cells = np.nonzero((trial.kinds > 0) & np.isfinite(live + final))
        tables = {"fault": trial.fault_numbers(), "live": live, "final": final, "unit": trial.units(self.spreads)}
        points = pl.DataFrame({name: table[cells] for name, table in tables.items()}).with_columns(
            kind=pl.Series(trial.kind_names).gather(trial.kinds[cells]), row=cells[0], channel=cells[1]
        )
        faults = points.group_by("fault", maintain_order=True).agg(
            pl.col("kind").mode().min(),
            pl.first("channel", "row"),
            pl.mean("live", "final"),
            scaled=(pl.col("live") / pl.col("unit")).mean(),
            last_row=pl.last("row"),
            points=pl.len(),
        )
        return faults.drop("fault").sort("scaled", maintain_order=True)

    def _pick(self, trial: Trial, values: ModelValues, kind: str, channel: int, row: int, *figures: float) -> Pick:
        sensor, (live, final, scaled, last_row, _) = trial.readings.sensors[row], figures
        rows = next(each.rows for each in trial.timelines if (each.sensor, each.channel) == (sensor, channel))
        first, last = np.searchsorted(rows, [row, last_row]).tolist()
        around = max(_AROUND, (last - first) // 4)
        rows = rows[(start := max(first - around, 0)) : last + around + 1]
        truth, raw, *repaired = (table[rows, channel] for table in (trial.truth, trial.readings.values, *values))
        times = trial.readings.times[rows]
        example = Example(sensor, self.channels[channel], kind, times, truth, raw, ModelValues(*repaired))
        return Pick(example, first - start, last - start, live, final, scaled)
