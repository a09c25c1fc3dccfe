"""The paper's four metrics and the intervals' coverage, overall and for each way of grouping the points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsmend.evaluation.contenders import HOLD, Contender, Estimates
from tsmend.evaluation.trials import Spreads, Trial
from tsmend.repairers.classical import Rows, Values
from tsmend.training.findings import sort_text

METRICS = {"rmse": "RMSE", "mae": "MAE", "mape": "MAPE, %", "mse": "MSE"}
_RUN_EDGES = (1, 2, 5, 13, 49)
_RUN_NAMES = ("no run", "1", "2 to 4", "5 to 12", "13 to 48", "49 and more")
_LONG_EDGES = (250, 500, 1000)
_LONG_NAMES = ("100 to 249", "250 to 499", "500 to 999", "1,000 and more")
_NO_INTERVAL = -1

Covered = NDArray[np.int8]


@dataclass(frozen=True, slots=True)
class Score:
    """Over the points that a method gave a value for. MAPE is in percent, and unavailable where a truth is zero."""

    points: int
    rmse: float | None = None
    mae: float | None = None
    mape: float | None = None
    mse: float | None = None
    coverage: float | None = None  # the share of the truths that lie in the method's interval, if it gives one

    @classmethod
    def of(cls, error: Values, truth: Values, unit: Values | float = 1.0, covered: Covered | None = None) -> Self:
        given = np.isfinite(error)
        if not given.any():
            return cls(0)
        scaled = np.abs(error / unit)[given]
        mse = float(np.mean(scaled**2))
        mape = float(100 * np.mean(np.abs(error[given] / truth[given]))) if truth[given].all() else None
        coverage = None if covered is None or covered[0] == _NO_INTERVAL else float(covered[given].mean())
        return cls(len(scaled), mse**0.5, float(scaled.mean()), mape, mse, coverage)


Scores = dict[str, Score]
"""By method."""


@dataclass(frozen=True, slots=True)
class Scoreboard:
    """Errors are in each series' standard deviations, except by channel, where they are in the channel's own units."""

    overall: Scores
    by_rate: dict[str, Scores]
    by_kind: dict[str, Scores]
    by_channel: dict[str, Scores]
    by_run_length: dict[str, Scores]
    by_profile: dict[str, Scores]  # the kind and rhythm of the series
    by_sensor: dict[str, Scores]
    faults: int

    def breakdowns(self) -> dict[str, dict[str, Scores]]:
        tables = {
            "by fault rate": self.by_rate,
            "by run length, in points": self.by_run_length,
            "by fault kind": self.by_kind,
            "by kind and rhythm of series": self.by_profile if len(self.by_profile) > 1 else {},
            "by channel, in its own units": self.by_channel,
        }
        return {title: table for title, table in tables.items() if table}


class Errors(NamedTuple):
    """The scored points of one or more trials. The last axis is the point."""

    error: Values  # (methods, points)
    covered: Covered  # (methods, points)
    truth: Values
    unit: Values
    rate: NDArray[np.int64]  # the trial's number
    kind: NDArray[np.uint8]
    channel: NDArray[np.int64]
    run_length: NDArray[np.int64]
    profile: NDArray[np.object_]
    sensor: NDArray[np.object_]
    fault: NDArray[np.int64]  # its number in the trial


def errors_of(
    trial: Trial,
    number: int,
    values: dict[Contender, Values],
    spreads: Spreads,
    intervals: Mapping[Contender, Estimates] | None = None,
) -> Errors:
    """Leaves out the points with no trusted value before them, which no live method could repair."""
    cells = np.nonzero((trial.kinds > 0) & ~np.isnan(values[HOLD]))
    errors = {contender: trial.errors(table)[cells] for contender, table in values.items()}
    return Errors(
        error=np.stack(list(errors.values())),
        covered=np.stack([_covered((intervals or {}).get(each), cells, error) for each, error in errors.items()]),
        truth=trial.truth[cells],
        unit=trial.units(spreads)[cells],
        rate=np.full(len(cells[0]), number),
        kind=trial.kinds[cells],
        channel=cells[1],
        run_length=trial.run_lengths()[cells],
        profile=trial.named([sort_text(each.profile) for each in trial.timelines], cells),
        sensor=trial.named([each.sensor for each in trial.timelines], cells),
        fault=trial.fault_numbers()[cells],
    )


def _covered(estimates: Estimates | None, cells: tuple[Rows, ...], error: Values) -> Covered:
    """Measured from the value, since an angle's interval may pass the end of the turn."""
    if estimates is None:
        return np.full(len(error), _NO_INTERVAL, np.int8)
    value, low, high = (table[cells] for table in estimates)
    covered: Covered = ((value - high <= error) & (error <= value - low)).astype(np.int8)
    return covered


def scoreboard(
    parts: Sequence[Errors],
    methods: Sequence[str],
    rates: Sequence[float],
    kinds: Sequence[str],
    channels: Sequence[str],
    long: bool = False,
) -> Scoreboard:
    errors = Errors(*(np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True)))
    run_names, run_edges = (_LONG_NAMES, _LONG_EDGES) if long else (_RUN_NAMES, _RUN_EDGES)

    def scores(chosen: Rows, scaled: bool = True) -> Scores:
        truth, unit = errors.truth[chosen], errors.unit[chosen] if scaled else 1.0
        rows = zip(methods, errors.error, errors.covered, strict=True)
        return {name: Score.of(error[chosen], truth, unit, covered[chosen]) for name, error, covered in rows}

    def by(names: Sequence[str], codes: NDArray[np.integer], scaled: bool = True) -> dict[str, Scores]:
        return {name: scores(chosen, scaled) for name, chosen in groups(names, codes).items()}

    return Scoreboard(
        overall=scores(np.arange(len(errors.truth))),
        by_rate=by([f"{100 * rate:g}%" for rate in rates], errors.rate),
        by_kind=by(kinds, errors.kind),
        by_channel=by(channels, errors.channel, scaled=False),
        by_run_length=by(run_names, np.digitize(errors.run_length, run_edges)),
        by_profile=by(*coded(errors.profile)),
        by_sensor=by(*coded(errors.sensor)),
        faults=sum(len(np.unique(part.fault)) for part in parts),
    )


def coded(labels: NDArray[np.object_]) -> tuple[list[str], Rows]:
    """The distinct labels in order, and each label's place among them."""
    places = {name: place for place, name in enumerate(sorted(set(labels)))}
    return list(places), np.fromiter(map(places.__getitem__, labels), np.int64, len(labels))


def groups(names: Sequence[str], codes: NDArray[np.integer]) -> dict[str, Rows]:
    """The positions of each name's code, for the names that have any."""
    order = np.argsort(codes, kind="stable")
    bounds = np.searchsorted(codes[order], np.arange(len(names) + 1)).tolist()
    return {name: order[start:end] for name, start, end in zip(names, bounds, bounds[1:], strict=False) if end > start}


def spell(value: float | None) -> str:
    """Three significant digits, with no exponent for ordinary sizes."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 99.95 <= value < 1e7 else f"{value:#.3g}"
