"""What a series' dynamics say of a faulty point: how far such a series moves, and which guesses have served it."""

import math

from tsmend.features.siblings import describe_siblings
from tsmend.features.study import explained_by, slope_of
from tsmend.features.table import Candidate, Context, Evidence, OutlookCandidate
from tsmend.kernels import Floats, Record, clip, kernel
from tsmend.windows.dynamics import DAY_LAGS, LAGS, PAIRS, SIBLING_LAGS
from tsmend.windows.rings import Store

_PRIOR, _USUAL_GROWTH = 6.0, 1.35  # changes' worth of evidence that twice the lag brings so much more change
_WELL_STUDIED = 256.0  # changes


@kernel
def describe_dynamics(
    layout: Record, store: Store, anchor: Record, row: Floats, evidence: Floats, candidates: Floats, scratch: Record
) -> None:
    """`row` is the point's live row."""
    dynamics, own, age = store.series[anchor.rows[0]].dynamics, row[layout.context :], row[Context.AGE]
    _from_moves(dynamics, row, own, evidence, candidates)
    late = _lateness(age, DAY_LAGS[0], DAY_LAGS[1])
    soon, later = dynamics.days[0], dynamics.days[1]
    by_days = clip((1.0 - late) * slope_of(soon) + late * slope_of(later), 0.0, 1.5)
    evidence[Evidence.DAYS_EXPLAIN] = 4.0 * explained_by(soon)
    evidence[Evidence.DAYS_EXPLAIN_SLOW] = 4.0 * explained_by(later)
    evidence[Evidence.DAYS_STUDIED] = min(later[PAIRS] / 64.0, 1.0)
    candidates[OutlookCandidate.BY_DAYS] = by_days * own[Candidate.DAILY]
    late = _lateness(age, SIBLING_LAGS[0], SIBLING_LAGS[1])
    describe_siblings(layout, store, anchor, late, by_days, row, evidence, candidates, scratch)


@kernel
def _lateness(age: float, soon: int, later: int) -> float:
    return clip((age - soon) / (later - soon), 0.0, 1.0)


@kernel
def _from_moves(dynamics: Record, row: Floats, own: Floats, evidence: Floats, candidates: Floats) -> None:
    """How the change grows with the lag tells noise from a walk, and a walk from a smooth curve."""
    step, spread, age, count = row[Context.STEP], row[Context.SPREAD], row[Context.AGE], dynamics.counts[0]
    move = at_age = (dynamics.moves[0] + _PRIOR * step) / (count + _PRIOR)
    evidence[Evidence.MOVES_STUDIED], evidence[Evidence.USUAL_STEP] = (
        min(count / _WELL_STUDIED, 1.0),
        2.0 * move / step - 2.0,
    )
    evidence[Evidence.TAILS] = (
        math.sqrt((dynamics.squares + _PRIOR * (1.5 * step) ** 2) / (count + _PRIOR)) / move - 1.5
    )
    for k in range(1, LAGS):
        further = (dynamics.moves[k] + _PRIOR * _USUAL_GROWTH * move) / (dynamics.counts[k] + _PRIOR)
        evidence[Evidence.GROWTH_TO_2 + k - 1] = 4.0 * (further / move - _USUAL_GROWTH)
        at_age, move = at_age + (further - move) * _lateness(age, 1 << (k - 1), 1 << k), further
    evidence[Evidence.MOVE_IN_STEPS], evidence[Evidence.MOVE] = at_age / step - 1.0, 4.0 * at_age / spread
    noise = clip(2.0 - (_USUAL_GROWTH + evidence[Evidence.GROWTH_TO_2] / 4.0) ** 2, 0.0, 1.0)
    smoothness = clip(0.5 * (_USUAL_GROWTH + evidence[Evidence.GROWTH_TO_8] / 4.0) ** 2 - 1.0, 0.0, 1.0)
    candidates[OutlookCandidate.DENOISED] = noise * own[Candidate.MEAN_OF_4]
    candidates[OutlookCandidate.CARRIED_ON] = smoothness * own[Candidate.TREND_OF_4]
    candidates[OutlookCandidate.REVERTED] = min((at_age / spread) ** 2, 1.0) * own[Candidate.TO_ALIKE]
