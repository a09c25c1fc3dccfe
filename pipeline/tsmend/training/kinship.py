"""How far each past day can stand for the present one, at each time of the week.

Last Sunday says little about a Monday's traffic, and yesterday says more about a river than last week does. Measuring
it needs no calendar, and works in any time zone.
"""

import numpy as np
from numpy.typing import NDArray

from tsmend.model.model import Model
from tsmend.readings import WEEK
from tsmend.training.channels import wrapped
from tsmend.training.history import Series
from tsmend.windows.grid import local_times
from tsmend.windows.layout import ANGLE, LEVEL, MAX_SEGMENTS, WEEK_BINS

_SAMPLE = 100_000
_AHEAD = 24  # rows over which a change is compared
_PRIOR = 100  # points' worth of pull towards a segment's misfit over the whole week


def segment_kinship(series: Series, model: Model) -> NDArray[np.float32]:
    """(C, WEEK_BINS, MAX_SEGMENTS) weights, 1 for the segment whose changes best match the present's."""
    grid, facts = model.frame.grid, model.facts
    sensor = np.repeat(np.arange(len(series.names)), np.diff(series.bounds))
    rows = np.flatnonzero(sensor[_AHEAD:] == sensor[:-_AHEAD])[:: len(sensor) // _SAMPLE + 1] + _AHEAD
    bins = local_times(series.times[rows], model.timezone) % WEEK * WEEK_BINS // WEEK
    line = _one_line(series, int(grid["span"]))
    misfit = np.full((len(facts), WEEK_BINS, MAX_SEGMENTS), np.nan)
    for s, lag in enumerate(grid["lags"][: grid["segments"]]):
        now, before = (
            series.values[at] - _values_at(series, line, line[at] - lag, model.period) for at in (rows, rows - _AHEAD)
        )
        apart = wrapped(now - before, np.where(facts["kind"] == ANGLE, ANGLE, LEVEL)) / facts["spread"]
        for c, squares in enumerate(np.minimum(apart.T**2, 9)):
            if (known := np.isfinite(squares)).sum() > _PRIOR:
                sums, counts = (np.bincount(bins[known], w, WEEK_BINS) for w in (squares[known], None))
                misfit[c, :, s] = (sums + _PRIOR * squares[known].mean() + 1e-12) / (counts + _PRIOR)
    best = np.fmin.reduce(misfit, axis=2, keepdims=True)
    kinship: NDArray[np.float32] = np.nan_to_num((best / misfit) ** 3, nan=0.5).clip(0.01, 1).astype(np.float32)
    return kinship


def _one_line(series: Series, apart: int) -> NDArray[np.float64]:
    """Every row's time on one rising line, with each sensor beyond the reach of the one before."""
    return np.cumsum(np.where(series.steps > 0, np.diff(series.times, prepend=0), 2.0 * apart))


def _values_at(
    series: Series, line: NDArray[np.float64], times: NDArray[np.float64], period: int
) -> NDArray[np.float64]:
    rows = np.searchsorted(line, times - period / 2)
    return np.where((np.abs(line[rows] - times) <= period)[:, None], series.values[rows], np.nan)
