"""How many faults the engine finds when nobody flags them, and how often it marks the test part as it came."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.engine import Engine
from tsmend.evaluation.contenders import with_model
from tsmend.evaluation.metrics import coded, groups
from tsmend.evaluation.trials import LONG_KINDS, Holdout, Trial, injected_trial, long_trial
from tsmend.readings import WEEK, Mark, marks_of
from tsmend.repairers.classical import Rows
from tsmend.training.faults import KINDS

RATE = 0.05
_WITH_VALUES = tuple(kind for kind in KINDS if kind not in ("", "false alarm", "hole", "outage"))

Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Recall:
    """A fault is found if any of its points is marked or replaced."""

    faults: int
    points: int
    fault_recall: float
    point_recall: float

    @classmethod
    def of(cls, fault: Rows, found: Mask) -> Self:
        faults = len(np.unique(fault))
        return cls(faults, len(found), len(np.unique(fault[found])) / faults, float(found.mean()))


@dataclass(frozen=True, slots=True)
class FalseAlarms:
    """An alarm is a stretch of marked or replaced points. The history's own hidden faults count too."""

    points: int
    share: float
    alarms: int
    per_series_week: float | None


@dataclass(frozen=True, slots=True)
class Detection:
    """A figure is None where there was nothing to measure it on."""

    recall: Recall | None
    recall_of_lasting: Recall | None  # of the short faults but spikes, which outnumber all others
    recall_of_long: Recall | None
    recall_by_kind: dict[str, Recall]
    recall_by_sensor: dict[str, Recall]
    false_alarms: FalseAlarms | None
    false_alarms_by_sensor: dict[str, FalseAlarms]


class _Faulty(NamedTuple):
    """The points whose value an injected fault changed."""

    fault: Rows
    found: Mask
    kind: NDArray[np.uint8]
    sensor: NDArray[np.object_]

    def recall(self, but: str = "") -> Recall | None:
        chosen = self.kind != KINDS.index(but)
        return Recall.of(self.fault[chosen], self.found[chosen]) if chosen.any() else None

    def recalls(self, by: dict[str, Rows]) -> dict[str, Recall]:
        return {name: Recall.of(self.fault[chosen], self.found[chosen]) for name, chosen in by.items()}


def try_detection(engine: Engine, test: Holdout, seed: int) -> Detection:
    short = _without_flags(engine, injected_trial(test, RATE, seed, _WITH_VALUES))
    long_kinds = [kind for kind in LONG_KINDS if kind in _WITH_VALUES]
    long = _without_flags(engine, long_trial(test, np.random.default_rng(seed), long_kinds))
    counts = _alarm_counts(engine, injected_trial(test, 0.0, seed), test.test_from)
    return Detection(
        recall=short.recall(),
        recall_of_lasting=short.recall(but="spike"),
        recall_of_long=long.recall(),
        recall_by_kind=short.recalls(groups(KINDS, short.kind)),
        recall_by_sensor=short.recalls(groups(*coded(short.sensor))),
        false_alarms=_false_alarms(*np.sum(list(counts.values()), axis=0)) if counts else None,
        false_alarms_by_sensor={sensor: _false_alarms(*own) for sensor, own in counts.items()},
    )


def _distrusted(engine: Engine, trial: Trial) -> Mask:
    """The points that the engine marks or changes when it is given no flags."""
    raw, marks = trial.readings.values, trial.readings.marks
    unflagged = replace(trial.readings, marks=np.where(marks == Mark.ABSENT, marks, marks_of(raw)))
    repaired = with_model(engine, unflagged)
    distrusted: Mask = repaired.suspects | (repaired.live.value != raw) | (repaired.final.value != raw)
    return distrusted


def _without_flags(engine: Engine, trial: Trial) -> _Faulty:
    raw = trial.readings.values
    cells = np.nonzero((trial.kinds > 0) & np.isfinite(raw) & (raw != trial.truth))
    sensors = trial.named([each.sensor for each in trial.timelines], cells)
    return _Faulty(trial.fault_numbers()[cells], _distrusted(engine, trial)[cells], trial.kinds[cells], sensors)


def _alarm_counts(engine: Engine, untouched: Trial, test_from: int) -> dict[str, NDArray[np.float64]]:
    """For each sensor, summed over its series: the points, those marked, the alarms and the weeks."""
    counts: dict[str, NDArray[np.float64]] = {}
    distrusted, times = _distrusted(engine, untouched), untouched.readings.times
    for series in untouched.timelines:
        if len(rows := series.rows[times[series.rows] >= test_from]):
            marked = distrusted[rows, series.channel]
            alarms = np.count_nonzero(np.diff(marked, prepend=False) & marked)
            own = np.array([len(rows), marked.sum(), alarms, np.ptp(times[rows]) / WEEK])
            counts[series.sensor] = counts.get(series.sensor, 0) + own
    return counts


def _false_alarms(points: float, marked: float, alarms: float, weeks: float) -> FalseAlarms:
    return FalseAlarms(int(points), float(marked / points), int(alarms), float(alarms / weeks) if weeks else None)
