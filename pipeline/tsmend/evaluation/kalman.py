"""A vector autoregression, with its exact Kalman filter and smoother.

Every array is (slots, series), centred and scaled, with NaN where a value is unknown. Known values have no noise, so
the filter's state is only the unknown values of the last few slots, and a slot with none nearby costs nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsmend.repairers.classical import Rows, Values

LAGS = 3
_PENALTIES = np.logspace(-8, 0, 9)  # of the ridge, for each slot
_REFITS = 4
_LEAST_NOISE = 1e-8


class _Belief(NamedTuple):
    """About a stretch of the unknown values, in the order of slots and then of series."""

    mean: Values
    covariance: Values


class _Link(NamedTuple):
    """The unknown values from `first` on leave the state. They are `offset + gain @` those that follow them."""

    first: int
    offset: Values
    gain: NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Autoregression:
    weights: Values  # (series, LAGS * series), the oldest slot first
    noise: Values  # (series, series)

    @classmethod
    def fit(cls, values: Values) -> Self:
        """Ridge regression. Every series needs some known values."""
        filled = np.column_stack([_bridged(column) for column in values.T])
        past, known = _windows(filled)[LAGS:], np.isfinite(values[LAGS:])
        weights = _stable(_ridge(past, filled[LAGS:], known))
        misses = np.where(known, filled[LAGS:] - past @ weights.T, 0.0) / np.sqrt(known.sum(axis=0))
        noise, doubt = misses.T @ misses, len(weights) / (len(weights) + len(past))
        return cls(weights, (1 - doubt) * noise + np.diag(doubt * noise.diagonal() + _LEAST_NOISE))

    def estimate(self, values: Values, arrival: Rows) -> tuple[Values, Values]:
        """The filtered values and the smoothed. Of its own slot, a filtered one uses only what arrived no later."""
        count, is_unknown = values.shape[1], np.isnan(values)
        live, final, unknown = values.copy(), values.copy(), np.flatnonzero(is_unknown)
        expected = _windows(np.nan_to_num(values)) @ self.weights.T
        before = np.searchsorted(unknown, np.arange(-LAGS, len(values) + 1) * count)  # unknown values, by slot
        belief, links = _Belief(np.zeros(0), np.zeros((0, 0))), []
        for slot in np.flatnonzero(before[LAGS + 1 :] > before[: -LAGS - 1]).tolist():
            first, staying = before[slot], before[slot + 1]
            weights = self.weights[:, unknown[first : before[slot + LAGS]] - (slot - LAGS) * count]
            belief, live[slot, is_unknown[slot]] = self._step(
                belief, weights, expected[slot], values[slot], arrival[slot]
            )
            if staying > first:
                belief, link = _split(belief, first, staying - first)
                links.append(link)
        final[is_unknown] = _smoothed(len(unknown), belief.mean, links)
        return live, final

    def _step(
        self, belief: _Belief, weights: Values, expected: Values, values: Values, arrival: Rows
    ) -> tuple[_Belief, Values]:
        """Adds a slot's unknown values to the state, and takes in its known ones in the order of their arrival."""
        order = arrival.argsort(kind="stable")
        seen, new = order[~np.isnan(values[order])], np.isnan(values).nonzero()[0]
        held, expected, cross = len(belief.mean), expected + weights @ belief.mean, weights @ belief.covariance
        joint = np.empty((held + len(values),) * 2)
        joint[:held, :held], joint[held:, held:] = belief.covariance, cross @ weights.T + self.noise
        joint[held:, :held], joint[:held, held:] = cross, cross.T
        hidden, of_seen = np.concatenate([np.arange(held), held + new]), joint[held + seen]
        root = np.linalg.cholesky(of_seen[:, held + seen])
        whitened = np.linalg.solve(root, np.column_stack([of_seen[:, hidden], (values - expected)[seen]]))
        gains, surprises = whitened[:, :-1], whitened[:, -1]
        live = expected[new] + surprises @ (gains[:, held:] * (arrival[seen, None] <= arrival[new]))
        mean = np.concatenate([belief.mean, expected[new]]) + surprises @ gains
        covariance = joint[hidden][:, hidden] - gains.T @ gains
        return _Belief(mean, (covariance + covariance.T) / 2), live


def _split(belief: _Belief, first: int, leaving: int) -> tuple[_Belief, _Link]:
    rest = _Belief(belief.mean[leaving:], belief.covariance[leaving:, leaving:])
    gain = np.linalg.solve(rest.covariance, belief.covariance[leaving:, :leaving]).T.astype(np.float32)
    return rest, _Link(first, belief.mean[:leaving] - gain @ rest.mean, gain)


def _smoothed(count: int, last: Values, links: list[_Link]) -> Values:
    values = np.concatenate([np.empty(count - len(last)), last])
    for first, offset, gain in reversed(links):
        following = first + len(offset)
        values[first:following] = offset + gain @ values[following : following + gain.shape[1]]
    return values


def _windows(values: Values) -> Values:
    """Each slot's LAGS slots before it, side by side. Those before the first slot are zero."""
    padded = np.pad(values, ((LAGS, 0), (0, 0)))
    return np.hstack([padded[lag : lag + len(values)] for lag in range(LAGS)])


def _bridged(column: Values) -> Values:
    known = np.flatnonzero(np.isfinite(column))
    return np.interp(np.arange(len(column)), known, column[known])


def _ridge(past: Values, targets: Values, known: NDArray[np.bool_]) -> Values:
    """Generalised cross-validation picks each series' penalty. An unknown target follows the fit, so it has no say."""
    power, axes = np.linalg.eigh(past.T @ past)
    inverse = 1 / (np.maximum(power, 0) + len(past) * _PENALTIES[:, None])  # (penalties, axes)
    freedom = np.maximum(known.sum(axis=0) - (power * inverse).sum(axis=1)[:, None], 1e-3)
    for _ in range(_REFITS):
        along = axes.T @ (past.T @ targets)
        left = (targets**2).sum(axis=0) - (2 * inverse - power * inverse**2) @ along**2
        weights: Values = axes @ (inverse[(np.maximum(left, 1e-9) / freedom**2).argmin(axis=0)].T * along)
        targets = np.where(known, targets, past @ weights)
    return weights.T


def _stable(weights: Values) -> Values:
    """Damps a fit that would grow without end in a long outage."""
    count, width = weights.shape
    growth = np.abs(np.linalg.eigvals(np.vstack([np.eye(width - count, width, count), weights]))).max()
    damped: Values = weights / max(growth, 1.0) ** np.repeat(np.arange(LAGS, 0, -1), count)
    return damped
