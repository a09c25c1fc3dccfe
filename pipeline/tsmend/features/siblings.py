"""The change that a series' siblings imply together, by a regression that the stream itself has taught.

Each series keeps its correlation with each of its siblings, so the siblings' dynamics say how they go with each other.
"""

import math

from tsmend.features.study import bent, correlation_of, unbent
from tsmend.features.table import (
    Context,
    Evidence,
    OutlookCandidate,
    SiblingCandidate,
    SiblingContext,
    candidate_width,
    context_width,
)
from tsmend.kernels import Floats, Record, clip, kernel, record
from tsmend.windows.dynamics import MAX_SIBLINGS, OTHER_SQUARE, OWN_SQUARE
from tsmend.windows.rings import Store

_LEAST_NEW, _MOST_EXPLAINED = 0.03, 0.9  # of a further sibling's variance, and of what is left of the series'
_REACH = 2.5  # times the largest of the siblings' changes

REGRESSION = record(
    present=("i8", MAX_SIBLINGS),  # their places among the siblings
    system=("f8", (MAX_SIBLINGS, MAX_SIBLINGS + 1)),  # their correlations with each other, and then with the series
    fits=("f8", MAX_SIBLINGS),
    weights=("f8", MAX_SIBLINGS),
)


@kernel
def _correlation(series: Record, m: int, late: float) -> float:
    sums = series.dynamics.siblings[m]
    return (1.0 - late) * correlation_of(sums[0]) + late * correlation_of(sums[1])


@kernel
def _between(one: Record, row: int, late: float, otherwise: float) -> float:
    """A series that is not among one's siblings is taken to be less close to it than the last of them."""
    for m in range(MAX_SIBLINGS):
        if one.siblings[m] == row:
            return _correlation(one, m, late)
    most = abs(_correlation(one, MAX_SIBLINGS - 1, late)) ** 2 if one.siblings[MAX_SIBLINGS - 1] >= 0 else 1.0
    return clip(otherwise, -most, most)


@kernel
def _solve(store: Store, series: Record, count: int, late: float, out: Record) -> float:
    """Sets the weights of the present siblings, and returns the share of the series' changes that they explain."""
    system, fits, explained = out.system, out.fits, 0.0
    for i in range(count):
        system[i, i], system[i, count] = 1.0, fits[i]
        for j in range(i):
            alike = fits[i] * fits[j] / max(abs(fits[i]), abs(fits[j]), 1e-9)
            one = store.series[series.siblings[out.present[j]]]
            system[j, i] = _between(one, series.siblings[out.present[i]], late, alike)
    for k in range(count):
        # The correlations are of different stretches, so they may contradict each other. No step explains too much.
        if k:
            needed = system[k, count] ** 2 / (_MOST_EXPLAINED * (1.0 - explained) + 1e-9)
            system[k, k] = max(system[k, k] + 0.3 * _LEAST_NEW, -10.0 * system[k, k], _LEAST_NEW, needed)
        explained += system[k, count] ** 2 / system[k, k]
        for i in range(k + 1, count):
            factor = system[k, i] / system[k, k]
            for j in range(i, count + 1):
                system[i, j] -= factor * system[k, j]
    for k in range(count - 1, -1, -1):
        rest = system[k, count]
        for j in range(k + 1, count):
            rest -= system[k, j] * out.weights[j]
        out.weights[k] = rest / system[k, k]
    return clip(explained, 0.0, 1.0)


@kernel
def describe_siblings(
    layout: Record,
    store: Store,
    anchor: Record,
    late: float,
    by_days: float,
    row: Floats,
    evidence: Floats,
    candidates: Floats,
    scratch: Record,
) -> None:
    """`late` is the weight of the longer lag, and `by_days` how far the series follows its past days."""
    series, count = store.series[anchor.rows[0]], 0
    for m in range(layout.siblings):
        if row[context_width(m) + SiblingContext.IS_PRESENT]:
            scratch.present[count], scratch.fits[count] = m, _correlation(series, m, late)
            count += 1
    explained = _solve(store, series, count, late, scratch)
    own, base = series.profile, anchor.base[0]
    moved = from_mean = daily = 0.0
    reach = row[Context.STEP]
    for i in range(count):
        m = scratch.present[i]
        sums, its = series.dynamics.siblings[m], row[layout.context + candidate_width(m) :]
        other, start = store.series[anchor.rows[m + 1]].profile, anchor.base[m + 1]
        soon, later = _ratio(sums[0]), _ratio(sums[1])
        ratio = soon + late * (later - soon)
        weight = scratch.weights[i] * ratio
        size = own.scale.unit * anchor.spread[m + 1] / anchor.spread[0]  # of 1 in the sibling's candidates
        now, off_daily = start + size * its[SiblingCandidate.CHANGE], size * its[SiblingCandidate.OFF_DAILY_CHANGE]
        its_move = bent(other, now, start)
        moved, reach = moved + weight * its_move, max(reach, _REACH * abs(ratio * its_move))
        from_mean += weight * bent(other, now, start + anchor.recent_mean[m + 1])
        daily += weight * bent(other, now - off_daily, start) if off_daily else 0.0
    moved, from_mean, daily = clip(moved, -reach, reach), clip(from_mean, -reach, reach), clip(daily, -reach, reach)
    evidence[Evidence.SIBLINGS_EXPLAIN] = 2.0 * explained / (1.01 - explained)
    candidates[OutlookCandidate.BY_SIBLINGS] = unbent(own, moved, base)
    from_mean = unbent(own, from_mean, base + anchor.recent_mean[0]) + anchor.recent_mean[0] / own.scale.unit
    candidates[OutlookCandidate.BY_SIBLINGS_FROM_MEAN] = explained * (from_mean - unbent(own, moved, base))
    implied = by_days * unbent(own, daily, base)
    candidates[OutlookCandidate.DAYS_BEYOND_SIBLINGS] = candidates[OutlookCandidate.BY_DAYS] - implied


@kernel
def _ratio(sums: Floats) -> float:
    """Of the series' changes to the sibling's, in size."""
    return math.sqrt(sums[OWN_SQUARE] / sums[OTHER_SQUARE]) if sums[OTHER_SQUARE] > 0.0 else 0.0
