"""Repairs a whole table without a model, series by series. Every value is final, and none is rounded."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tsmend.errors import SettingError
from tsmend.evaluation.timeline import Timeline, find_timelines, rows_by_sensor
from tsmend.options import RepairOptions
from tsmend.paper.imr import check_settings
from tsmend.readings import Mark, Readings
from tsmend.repairers.classical import Estimate, Interpolator, Rows, Values
from tsmend.repairers.gap_slots import Gaps, find_gaps
from tsmend.repairs import Cause, Method, Note, Points, Reason, Result, Shadow
from tsmend.series.kinds import is_held
from tsmend.series.profile import PERIODIC
from tsmend.series.rules import Rules, apply_rules
from tsmend.training.findings import sort_text

Classical = Literal["hold", "linear", "imr"]

_GAP = max(Mark) + 1  # the mark of a point whose reading never came
_SORTS_SHOWN = 12
_POINT = np.dtype(
    [(name, "i8") for name in ("reading", "time", "channel", "reason", "method", "spelling")]
    + [(name, "f8") for name in ("raw", "value", "low", "high")]
)


@dataclass(frozen=True, slots=True)
class _Repairer:
    method: Classical
    imr_order: int
    imr_threshold: float | None
    imr_clip: bool

    def repair(
        self, series: Interpolator, raw: Values, marks: NDArray[np.uint8], truths: Values
    ) -> tuple[Rows, NDArray[Any]]:
        """The points of one series that get a new value, and their positions in it."""
        referenced = np.isfinite(truths)
        faulty = (marks != Mark.GOOD) & (marks != Mark.UNSURE)
        trusted = np.where(referenced, truths, np.where(marks == Mark.GOOD, raw, np.nan))
        estimate = series.hold(trusted) if self.method == "hold" else series.line(trusted)
        if self.method == "imr" and not is_held(series.kind):
            estimate, trusted = self._imr(series, raw, truths, trusted)
        rows = np.flatnonzero(faulty | np.where(referenced, truths != raw, estimate.method == Method.IMR))
        exact, value = referenced[rows], series.bounded(estimate.value[rows], trusted)
        points = np.zeros(len(rows), _POINT)
        found = value, *series.interval(trusted, rows, value, estimate.reach[rows])
        points["raw"] = raw[rows]
        points["value"], points["low"], points["high"] = np.where(exact, truths[rows], found)
        points["method"] = np.select([exact, np.isnan(value)], [Method.REFERENCE, Method.NONE], estimate.method[rows])
        points["reason"] = np.select(
            [exact, marks[rows] == _GAP, marks[rows] == Mark.MISSING, faulty[rows]],
            [Reason.REFERENCE, Reason.GAP, Reason.MISSING, Reason.FLAGGED],
            Reason.DETECTED,
        )
        return rows, points

    def _imr(self, series: Interpolator, raw: Values, truths: Values, trusted: Values) -> tuple[Estimate, Values]:
        """A faulty point that IMR has no correction for must not pass, so it gets the line between its neighbours."""
        usable = np.where(np.isfinite(raw) & ~series.rule.broken_by(raw), raw, np.nan)
        repaired = series.imr(usable, truths, self.imr_order, self.imr_threshold, self.imr_clip)
        moved = np.isfinite(repaired) & (repaired != raw) & np.isnan(truths)
        trusted = np.where(moved, repaired, trusted)
        line, between_labels = series.line(trusted), series.line(truths)
        method = np.where(moved, np.uint8(Method.IMR), line.method)
        return Estimate(line.value, method, np.where(moved, between_labels.reach, line.reach)), trusted


def repair_classically(
    readings: Readings,
    channels: Sequence[str],
    method: Classical,
    *,
    rules: Rules = (),
    timezone: str = "UTC",
    found: Callable[[str], object] = lambda _: None,
    max_gap: int = RepairOptions().max_gap,
    imr_order: int = 1,
    imr_threshold: float | None = None,
    imr_clip: bool = True,
) -> Result:
    """Repairs flagged and missing points and fills gaps. A reference replaces its point, and a state is held.

    IMR takes the references as its labels, and may change any other point. Its threshold is in the channel's units,
    and by default a twentieth of each series' standard deviation. `found` is told the series' kinds and rhythms.
    """
    if method not in ("hold", "linear", "imr"):
        raise SettingError(f"the method must be hold, linear or imr, not {method!r}")
    check_settings(imr_order, 1.0 if imr_threshold is None else imr_threshold)
    readings, repairer = apply_rules(readings, rules, channels), _Repairer(method, imr_order, imr_threshold, imr_clip)
    timelines = [each for each in find_timelines(readings, channels, rules, timezone) if _has_a_value(readings, each)]
    for sort, count in Counter(sort_text(each.profile) for each in timelines).most_common(_SORTS_SHOWN):
        found(f"{count:,} series: {sort}")
    parts, too_long, rows_of = [np.zeros(0, _POINT)], np.zeros(len(readings), np.int64), rows_by_sensor(readings)
    for timeline in timelines:
        gaps = _gaps(readings, timeline, max_gap, timezone)
        too_long[timeline.rows] = np.maximum(too_long[timeline.rows], gaps.too_long)
        points = _repair_series(repairer, readings, timeline, gaps)
        parts.append(points if readings.long_form else _among(readings, rows_of[timeline.sensor], timeline, points))
    points = np.concatenate(parts)
    points = points[np.lexsort([points["channel"], points["time"], points["reading"]])]
    filled = points["reason"] == Reason.GAP
    repairs, fills, revisions = (_columns(readings, part) for part in (points[~filled], points[filled], points[:0]))
    suspects = readings.marks == Mark.UNSURE
    suspects[repairs.reading, repairs.channel] = False
    notes = np.where(too_long > 0, np.uint8(Note.LONG_GAP), np.uint8(Note.NONE))
    return Result(
        repairs,
        fills,
        revisions,
        suspects,
        notes,
        too_long,
        Shadow(np.zeros(0), np.zeros(0)),
        suspects * np.uint8(Cause.QUALITY),
    )


def _truths(readings: Readings, timeline: Timeline) -> Values:
    return np.full(len(timeline.rows), np.nan) if readings.truths is None else readings.truths[timeline.cells]


def _has_a_value(readings: Readings, timeline: Timeline) -> bool:
    """A channel that a sensor never has a value for is not one of its own."""
    return not (np.isnan(readings.values[timeline.cells]) & np.isnan(_truths(readings, timeline))).all()


def _gaps(readings: Readings, timeline: Timeline, max_gap: int, timezone: str) -> Gaps:
    rows, declared = timeline.rows, timeline.rule.period_length > 0
    if timeline.profile["rhythm"]["mode"] != PERIODIC:
        return Gaps(rows[:0], rows[:0], np.zeros_like(rows))
    fillable = np.ones(len(rows), np.bool_) if readings.fillable is None else readings.fillable[rows]
    return find_gaps(readings.times[rows], timeline.period, declared, fillable, max_gap, timezone)


def _repair_series(repairer: _Repairer, readings: Readings, timeline: Timeline, gaps: Gaps) -> NDArray[Any]:
    def with_gaps(column: NDArray[Any], in_gaps: Any) -> NDArray[Any]:
        return np.insert(column, gaps.ends, in_gaps)

    marks, truths = readings.marks[timeline.cells], _truths(readings, timeline)
    if not len(gaps.times) and (marks == Mark.GOOD).all() and np.isnan(truths).all():
        return np.zeros(0, _POINT)
    times, raw = with_gaps(readings.times[timeline.rows], gaps.times), readings.values[timeline.cells]
    columns = with_gaps(raw, np.nan), with_gaps(marks, _GAP), with_gaps(truths, np.nan)
    rows, points = repairer.repair(timeline.interpolator(times), *columns)
    points["reading"], points["time"] = with_gaps(timeline.rows, timeline.rows[gaps.ends])[rows], times[rows]
    points["channel"] = timeline.channel
    points["spelling"] = timeline.profile["habits"]["spelling"]
    return points


def _among(readings: Readings, rows: Rows, timeline: Timeline, points: NDArray[Any]) -> NDArray[Any]:
    """Fits fills among all of the sensor's `rows`. Where one of those left the channel out, it stays absent."""
    if len(rows) == len(timeline.rows):
        return points
    times, filled = readings.times[rows], points["reason"] == Reason.GAP
    following = np.minimum(np.searchsorted(times, points["time"] - timeline.period // 2, "right"), len(rows) - 1)
    points["reading"][filled] = rows[following[filled]]
    return np.compress(~filled | (times[following] >= points["time"] + timeline.period // 2), points)


def _columns(readings: Readings, points: NDArray[Any]) -> Points:
    return Points(
        sensor=list(map(readings.sensors.__getitem__, points["reading"].tolist())),
        channel=points["channel"].astype(np.int32),
        reason=points["reason"].astype(np.uint8),
        method=points["method"].astype(np.uint8),
        spelling=points["spelling"].astype(np.uint8),
        label=None,
        peers=None,
        **{name: points[name].copy() for name in ("reading", "time", "raw", "value", "low", "high")},
    )
