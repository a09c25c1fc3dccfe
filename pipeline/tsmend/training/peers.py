"""Chooses each series' peers among all the series of a history, and fits how they go together."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Floats, Record, Records
from tsmend.peers.sampling import COLUMN, sample, warp_all
from tsmend.peers.table import CHANGE_TAPS, KNOTS, LAGS, LEVEL_TAPS, PEERING, matrices_of, size_of
from tsmend.series.kinds import has_level
from tsmend.series.profile import ANALOG, ON_CHANGE, PERIODIC
from tsmend.training.history import Panel, Rows
from tsmend.windows.run_memory import MAX_PEERS

Array = NDArray[np.float64]

_QUANTILES = np.array([0.005, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 0.995])
_NORMAL_STEPS = np.diff([NormalDist().inv_cdf(share) for share in _QUANTILES])
_WARP = 0.4  # the share of the way to a normal distribution
_BRIDGED = 4  # rows of a hole that a straight line stands in for
_CHANGE, _SLOW_CHANGE = 8, 96  # slots
_POINTS_A_PEER, _FEWEST_POINTS = 60, 120
_SAMPLES, _FEWEST_ROWS, _MOST_ROWS = 4_000_000, 768, 6144  # over all series, and for each
_SHORTLIST, _AT_ONCE = 64, 512
_REDUNDANCY = 0.02  # noise that the choice adds to each peer, so that it takes spares
_ASTRAY_SHARE, _ASTRAY_MARGIN, _LEAST_ASTRAY = 0.999, 1.25, 6.0
_LEAST_GAIN, _RIDGE = 0.001, 5e-4


class PeerFit:
    """The series that could be peers, warped. `table` has a row for each, and `groups` its group in the panel."""

    def __init__(self, panel: Panel, profiles: Records) -> None:
        mode, points = profiles["rhythm"]["mode"], panel.trusted_points()
        usable = has_level(profiles["kind"]) & ((mode == PERIODIC) | (mode == ON_CHANGE)) & (points >= _FEWEST_POINTS)
        self.groups, channels = np.nonzero(usable)
        own, self._times, self._points = profiles[self.groups, channels], panel.times, points[self.groups, channels]
        self._periods, self._wanted = own["rhythm"]["period"], own["kind"] == ANALOG
        self.table, self._columns = np.zeros(len(own), PEERING), np.zeros(len(own), COLUMN)
        self.table["column"], lengths = channels, np.diff(panel.bounds)[self.groups]
        self._columns["first_row"], self._columns["length"] = panel.bounds[self.groups], lengths
        self._columns["first_value"] = np.cumsum(lengths) - lengths
        self._columns["period"] = self._periods * (own["rhythm"]["mode"] == PERIODIC)
        self._values = np.zeros(lengths.sum(), np.float32)
        self._rows = int(np.clip(_SAMPLES // max(len(own), 1), _FEWEST_ROWS, _MOST_ROWS))
        for number, (group, channel) in enumerate(zip(self.groups, channels, strict=True)):
            values = panel.values[panel.bounds[group] : panel.bounds[group + 1], channel]
            _fit_warp(_thinned(values[np.isfinite(values)], _MOST_ROWS), self.table[number])
            warp_all(self.table, number, _bridged(values), self._own(number)[1])

    def _own(self, number: int) -> tuple[Rows, Floats]:
        row, value, length, _ = self._columns[number].tolist()
        return self._times[row : row + length], self._values[value : value + length]

    def _sample(self, numbers: Rows | slice, times: Rows, lags: Sequence[int], period: int) -> Floats:
        columns = self._columns[numbers]
        out = np.empty((len(columns), len(lags), len(times)), np.float32)
        sample(columns, self._times, self._values, times.copy(), np.array(lags), int(period), out)
        return out

    def choose(self, wanted: bool = True) -> None:
        """Gives each series its peers, and drops those that neither have one nor are one."""
        alike = defaultdict(list)
        for number in np.flatnonzero(self._wanted & wanted).tolist():
            alike[round(math.log2(self._periods[number]))].append(number)
        for numbers in alike.values():
            for number, peers in self._choose(np.array(numbers)):
                self.table["count"][number], self.table["peers"][number, : len(peers)] = len(peers), peers
        kept = self.table["count"] > 0
        kept[self.table["peers"][np.arange(MAX_PEERS) < self.table["count"][:, None]]] = True
        self.table["peers"] = np.maximum(np.cumsum(kept) - 1, 0)[self.table["peers"]]
        self.table, self.groups, self._columns = self.table[kept], self.groups[kept], self._columns[kept]
        self._periods, self._points, self._wanted = self._periods[kept], self._points[kept], self._wanted[kept]
        self.table["start"] = np.cumsum(size_of(self.table["count"])) - size_of(self.table["count"])

    def _choose(self, numbers: Rows) -> Iterator[tuple[int, Rows]]:
        """For series of about one period. Only a likeness of changes counts as evidence: levels agree by chance."""
        columns, rng = self._columns[numbers], np.random.default_rng(0)
        drawn = rng.choice(columns, self._rows // 2, p=columns["length"] / columns["length"].sum())
        times = np.unique(self._times[drawn["first_row"] + rng.integers(drawn["length"])])
        found = self._sample(slice(None), times, (0, _CHANGE, _SLOW_CHANGE), int(np.median(self._periods[numbers])))
        views = (found[:, 0], found[:, 0] - found[:, 1], found[:, 0] - found[:, 2])
        present, (levels, fast, slow) = np.isfinite(views[0]), map(_standard, views)
        by_chance = 2 * math.log(len(self.table)) + 6
        for some in np.array_split(numbers, -(-len(numbers) // _AT_ONCE)):
            counts = [
                np.minimum(present[some].sum(axis=1), self._points[some] / lag) for lag in (_CHANGE, _SLOW_CHANGE)
            ]
            fast_fit, slow_fit = (np.square(view[some] @ view.T) for view in (fast, slow))
            related = (fast_fit * counts[0][:, None] > by_chance) | (slow_fit * counts[1][:, None] > by_chance)
            related[np.arange(len(some)), some] = False
            for place, number in enumerate(some.tolist()):
                listed = np.flatnonzero(related[place])
                listed = listed[np.argsort(-(fast_fit[place, listed] + slow_fit[place, listed]))[:_SHORTLIST]]
                if len(listed):
                    rows = [view[np.r_[number, listed]] * present[number] for view in (levels, fast)]
                    yield number, listed[_forward(rows, min(MAX_PEERS, self._points[number] // _POINTS_A_PEER)) - 1]

    def fit(self, number: int, precisions: Floats, unseen: tuple[int, int] = (0, -1)) -> None:
        """Writes a series' matrices. The history between the `unseen` times is left out, unless little else is left."""
        own, (times, values) = self.table[number], self._own(number)
        count, known = int(own["count"]), np.isfinite(values)
        seen = known & ((times < unseen[0]) | (times > unseen[1]))
        times = _thinned(times[seen if seen.sum() >= known.sum() / 4 else known], self._rows)
        found = self._sample(np.r_[number, own["peers"][:count]], times, [*range(LAGS), _CHANGE], self._periods[number])
        weights = (1 + 30 * np.isnan(found).any(axis=1).sum(axis=0, dtype=np.float32)) ** -2
        taps = np.concatenate(
            [found[1:, : LEVEL_TAPS - 1], found[1:, None, LEVEL_TAPS - 1 : LAGS].mean(axis=2)], axis=1
        )
        levels = np.concatenate([found[0, :1], taps.reshape(-1, len(times))])
        changes = found[:, :CHANGE_TAPS] - found[:, LAGS:]
        changes = np.concatenate([changes[0, :1], changes[1:].reshape(-1, len(times))])
        out = matrices_of(precisions, int(own["start"]), count)
        out.variances[0], out.means[:], out.levels[:] = _robust_precision(levels, weights, centred=True)
        out.astray[0] = _astray(out.levels.reshape(len(levels), -1), (levels - out.means[:, None])[:, weights == 1])
        out.variances[1], _, out.changes[:] = _robust_precision(changes, weights, centred=False)

    def fit_all(self) -> Floats:
        precisions = np.zeros(size_of(self.table["count"]).sum(), np.float32)
        for number in np.flatnonzero(self.table["count"]).tolist():
            self.fit(number, precisions)
        return precisions


def _thinned(values: NDArray[np.generic], most: int) -> NDArray:  # type: ignore[type-arg]
    """In uneven steps, so that they do not fall on one time of day."""
    if len(values) <= most:
        return values
    return values[((np.arange(most) + np.random.default_rng(0).random(most)) * len(values) / most).astype(np.int64)]


def _bridged(values: Array) -> Array:
    rows, known = np.arange(len(values)), np.flatnonzero(np.isfinite(values))
    if len(known) == len(values):
        return values.copy()
    after = np.searchsorted(known, rows).clip(1, len(known) - 1)
    short = (known[after] - known[after - 1] <= _BRIDGED + 1) & (known[0] < rows) & (rows < known[-1])
    return np.where(short, np.interp(rows, known, values[known]), values)


def _fit_warp(values: Array, peering: Record) -> None:
    """Skewed values, such as concentrations, are far closer to a straight line in each other once they are warped."""
    spread = float(values.std()) or 1e-6 * abs(float(values[0])) or 1.0
    knots = np.sort(values)[(_QUANTILES * len(values)).astype(np.int64)]
    knots = knots + np.arange(KNOTS) * max(1e-6 * spread, 1e-14 * np.abs(knots).max())
    steps = np.diff(knots) / spread
    warped = np.r_[0, np.cumsum(steps * np.clip(_NORMAL_STEPS / steps, 0.1, 10) ** _WARP)]
    bent = np.interp(values, knots, warped) + (values - values.clip(knots[0], knots[-1])) / spread
    scale = float(bent.std()) or 1.0
    peering["knots"], peering["warped"] = knots, (warped - bent.mean()) / scale
    peering["outer_slope"] = 1 / spread / scale


def _standard(rows: Floats) -> Floats:
    """Each row centred and of length 1, with 0 where unknown. A few huge values do not decide a likeness."""
    known = np.isfinite(rows)
    rows, counts = np.where(known, rows, 0), known.sum(axis=1, keepdims=True, dtype=np.float32) + 1e-9
    rows = (rows - rows.sum(axis=1, keepdims=True) / counts) * known
    bound = 4 * np.sqrt(np.square(rows).sum(axis=1, keepdims=True) / counts)
    rows = rows.clip(-bound, bound)
    standard: Floats = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)
    return standard


def _forward(views: list[Floats], most: int) -> Rows:
    """Forward selection: each next row is the one that explains most of what is left of row 0, in all views."""
    left, chosen = np.array([view @ view.T for view in views], np.float64), [0]
    every = np.arange(left.shape[1])
    left[:, every, every] = left[:, every, every] * (1 + _REDUNDANCY * (every > 0)) + 1e-9
    while len(chosen) <= most:
        explained = left[:, 0] ** 2 / (np.maximum(left[:, every, every], 1e-9) * left[:, 0, :1])
        gains = -np.log1p(-np.minimum(explained, 0.999)).sum(axis=0)
        gains[chosen] = 0
        if gains[best := int(gains.argmax())] < _LEAST_GAIN:
            break
        chosen.append(best)
        left = left - left[:, best, :, None] * (left[:, best] / left[:, best, best, None])[:, None]
    return np.array(chosen[1:], np.int64)


def _astray(precision: Floats, apart: Floats) -> float:
    """As `departure` measures it, from the times at which all peers are present."""
    of_peers = precision[1:, 1:] - np.outer(precision[0, 1:], precision[0, 1:]) / precision[0, 0]
    each = np.eye(len(of_peers) // LEVEL_TAPS, dtype=np.float32).repeat(LEVEL_TAPS, axis=1)
    departures = np.abs(each @ of_peers @ apart[1:]) / np.sqrt((each @ precision[1:, 1:] * each).sum(axis=1))[:, None]
    usual = np.quantile(departures.max(axis=0), _ASTRAY_SHARE) if apart.size else 0
    return max(_ASTRAY_MARGIN * float(usual), _LEAST_ASTRAY)


def _robust_precision(rows: Floats, usable: Floats, centred: bool) -> tuple[float, Floats, Array]:
    """Row 0's variance, the means and the flat precision matrix. Row 0's large misses count less."""
    rows, weights = np.where(np.isnan(rows), 0, rows), usable / usable.sum()
    for _ in range(3):
        means = rows @ weights * centred
        apart = rows - means[:, None]
        covariance = ((apart * weights) @ apart.T).astype(np.float64)
        floor = _RIDGE * (covariance.diagonal() + 0.05 * covariance.diagonal().mean()) + 1e-9
        precision = np.linalg.inv(covariance + np.diag(floor))
        misses = np.abs(precision[0].astype(np.float32) @ apart)
        weights = usable / np.maximum(misses / (misses @ usable / usable.sum() + 1e-12), 1)
        weights /= weights.sum()
    return covariance[0, 0] + floor[0], means, precision.ravel()
