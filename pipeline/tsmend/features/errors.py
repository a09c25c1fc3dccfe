"""Tracks the faulty values' slow error against the expected ones, and takes it out.

An offset, a drift and a gain each give an estimate. How far each has lain from the expected values says which it is.
"""

from tsmend.features.table import FIRST_RAW_ESTIMATE, Estimate, Evidence
from tsmend.kernels import Floats, Record, clip, kernel
from tsmend.windows.run_memory import RAW_ESTIMATES

_RECENT, _LATELY = 8.0, 64.0  # points in the moving averages


@kernel
def forget_errors(track: Record) -> None:
    track.count = track.age = track.age_squared = track.error = track.age_by_error = 0.0
    track.expected_squared = track.expected_by_raw = track.recent = track.lately = 0.0
    for k in range(RAW_ESTIMATES):
        track.misfits[k] = 0.0


@kernel
def _gain(expected: float, raw: float) -> float:
    return clip(expected / raw, 0.2, 5.0) if raw else 1.0


@kernel
def _estimate(track: Record, raw: float, age: float, base: float, estimates: Floats) -> None:
    """`raw` and the estimates are changes from `base`."""
    mean_age, mean = track.age / track.count, track.error / track.count
    slope = (track.age_by_error - mean_age * track.error) / (track.age_squared - mean_age * track.age + 1.0)
    estimates[Estimate.LESS_FIRST], estimates[Estimate.LESS_MEAN] = raw - track.first, raw - mean
    estimates[Estimate.LESS_RECENT], estimates[Estimate.LESS_LATELY] = raw - track.recent, raw - track.lately
    estimates[Estimate.LESS_DRIFT] = raw - age * track.age_by_error / track.age_squared
    estimates[Estimate.LESS_LINE] = raw - mean - slope * (age - mean_age)
    estimates[Estimate.BY_FIRST_GAIN] = (base + raw) * track.first_gain - base
    estimates[Estimate.BY_GAIN] = (base + raw) * _gain(track.expected_squared, track.expected_by_raw) - base


@kernel
def track_error(track: Record, raw: float, age: float, base: float, estimates: Floats) -> None:
    """Takes in one point. Each estimate is judged on it before it learns from it."""
    expected = estimates[Estimate.EXPECTED]
    error = raw - expected
    if track.count:
        _estimate(track, raw, age, base, estimates)
        for k in range(RAW_ESTIMATES):
            track.misfits[k] += (abs(estimates[FIRST_RAW_ESTIMATE + k] - expected) - track.misfits[k]) / track.count
    else:
        track.first, track.first_gain = error, _gain(base + expected, base + raw)
    track.count += 1.0
    track.age, track.age_squared = track.age + age, track.age_squared + age * age
    track.error, track.age_by_error = track.error + error, track.age_by_error + age * error
    track.expected_squared += (base + expected) ** 2
    track.expected_by_raw += (base + expected) * (base + raw)
    track.recent += (error - track.recent) / min(track.count, _RECENT)
    track.lately += (error - track.lately) / min(track.count, _LATELY)


@kernel
def describe_errors(
    track: Record,
    raw: float,
    age: float,
    base: float,
    step: float,
    evidence: Floats,
    misfits: Floats,
    estimates: Floats,
) -> None:
    """All values are in the series' unit."""
    _estimate(track, raw, age, base, estimates)
    usual = 1e-6 * step
    for k in range(RAW_ESTIMATES):
        usual += track.misfits[k] / RAW_ESTIMATES
    least = usual
    for k in range(RAW_ESTIMATES):
        least = min(least, track.misfits[k])
    for k in range(RAW_ESTIMATES):
        misfits[k] = 3.0 * (track.misfits[k] - least) / (least + 0.5 * step)
    evidence[Evidence.TRACKED], evidence[Evidence.MISFIT_IN_STEPS] = track.count / _RECENT, least / step
    evidence[Evidence.MISFIT] = 8.0 * least
