"""Injects faults into healthy series.

Real faults come in more shapes and sizes than any list, so the sizes here span two orders of magnitude and more.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.windows.rings import REACH

Array = NDArray[np.float64]
Span = tuple[int, int] | None

TRAINED_KINDS = {
    "spike": 0.13,
    "burst": 0.02,
    "offset": 0.16,
    "drift": 0.09,
    "gain": 0.09,
    "stuck": 0.08,
    "noise": 0.025,
    "level": 0.025,
    "decay": 0.015,
    "settling": 0.015,
    "wander": 0.02,
    "false alarm": 0.015,
    "hole": 0.16,
    "outage": 0.16,
}
"""Each kind's share of the faulty points. An outage takes all of a sensor's channels."""
UNTRAINED_KINDS = ("hum", "lag")
"""Never injected in training, so that they can test how a model meets a fault that is new to it."""
KINDS = ("", *TRAINED_KINDS, *UNTRAINED_KINDS)

MEDIAN_LENGTH = 12
_LENGTH_SPREAD, _MEAN_LENGTH = 0.9, 1.46  # of the logarithm, and in medians
_SHORT = {"spike": (1, 1), "burst": (2, 4), "settling": (3, 12)}  # the least and most slots
_STALE = 0.15  # of outages, after which a sensor repeats its last values for a while


class Faults(NamedTuple):
    """All are (slots, C)."""

    values: Array  # NaN in holes and outages
    flags: NDArray[np.bool_]  # True at every faulty point that has a value
    kinds: NDArray[np.uint8]  # indices into KINDS; 0 where healthy or where there was no value


def _log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> Array:
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def _place_runs(
    size: int, rate: float, shares: Mapping[str, float], median: int, rng: np.random.Generator, span: Span = None
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The starts, lengths and kinds of runs that cover about `rate` of a line, and do not touch."""
    if rate <= 0 or not shares:
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64)
    usual = np.geomspace(*span).mean() if span else _MEAN_LENGTH * median
    odds = np.array([share / np.mean(_SHORT.get(kind, usual)) for kind, share in shares.items()])
    mean_length = sum(shares.values()) / odds.sum()
    count = int(1.3 * size * rate / mean_length) + 8
    kinds = rng.choice([KINDS.index(kind) for kind in shares], count, p=odds / odds.sum())
    lengths = np.clip(np.rint(rng.lognormal(np.log(median), _LENGTH_SPREAD, count)), 2, REACH).astype(np.int64)
    lengths = np.rint(_log_uniform(rng, *span, count)).astype(np.int64) if span else lengths
    for kind, (least, most) in _SHORT.items():
        lengths = np.where(kinds == KINDS.index(kind), rng.integers(least, most + 1, count), lengths)
    starts = np.cumsum(rng.geometric(min(1.0, rate / (mean_length * (1 - rate))), count) + lengths) - lengths
    inside = starts < size
    return starts[inside], np.minimum(lengths, size - starts)[inside], kinds[inside]


def _fading(k: NDArray[np.int64], length: NDArray[np.int64]) -> Array:
    """The share of an error that is left at a run's k-th point: all of it, and then less in the run's second half."""
    left: Array = np.minimum(2 * (length - k) / (length + 1), 1)
    return left


def _distort(
    truth: Array,
    slots: int,
    at: NDArray[np.int64],
    lengths: NDArray[np.int64],
    kinds: NDArray[np.int64],
    size: Array,
    rng: np.random.Generator,
) -> Array:
    """The faulty value of each point `at` in the flat series. A channel has `slots` of them; the rest are by run."""
    count = len(lengths)
    run = np.repeat(np.arange(count), lengths)
    k = np.arange(len(at)) - (np.cumsum(lengths) - lengths)[run]
    value, error, along, dice = truth[at], size[run], (k + 1) / lengths[run], rng.random(count)[run]
    noise = rng.standard_normal(len(at))
    walk = np.cumsum(noise)
    gain = np.exp(rng.choice([-1, 1], count) * _log_uniform(rng, 0.05, 1.0, count))
    first = at - at % slots  # of the channel
    before = np.maximum(at - k - 1, first)
    shapes = {
        "spike": value + 2 * error,
        "burst": value + 2 * error * noise,
        "offset": value + error,
        "drift": value + error * along ** np.where(dice < 0.8, 1, 2),
        "gain": value * gain[run],
        "stuck": np.where(dice < 0.7, truth[before], truth[at - k]),
        "noise": value + 0.5 * error * noise,
        "level": np.where(dice < 0.5, 0.0, truth[at - k] + 3 * error),
        "decay": value + error * np.exp(-3 * along),
        "settling": value + error * _fading(k, lengths[run]),
        "wander": value + error * (1 + 0.1 * (walk - walk[np.arange(len(at)) - k])),
        "false alarm": value,
        "hum": value + error * np.sin((k + 1) * (0.5 + 2 * dice)),
        "lag": truth[np.maximum(at - 3 - (20 * dice).astype(np.int64), first)],
    }
    return np.select([kinds[run] == KINDS.index(kind) for kind in shapes], list(shapes.values()), np.nan)


def inject(
    values: Array,
    spread: Array,
    rate: float,
    rng: np.random.Generator,
    kinds: Sequence[str] = tuple(TRAINED_KINDS),
    median: int = MEDIAN_LENGTH,
    span: Span = None,
) -> Faults:
    """Makes about `rate` of one sensor's points faulty. `values` is (slots, C), and `spread` their deviations.

    `median` is the median length of a lasting fault in one channel. `span` gives the least and most slots instead.
    """
    slots, channels = values.shape
    shares = {kind: TRAINED_KINDS.get(kind, 0.1) for kind in kinds}
    outage_rate = rate * shares.get("outage", 0) / sum(shares.values())
    shares.pop("outage", None)
    truth = values.T.ravel()
    own_rate = (rate - outage_rate) / (1 - outage_rate)
    starts, lengths, run_kinds = _place_runs(len(truth), own_rate, shares, median, rng, span)
    lengths = np.minimum(lengths, slots - starts % max(slots, 1))
    size = spread[starts // max(slots, 1)] * _sizes(values, spread, starts // max(slots, 1), rng)
    at = _spans(starts, lengths)
    dirty, marked = truth.copy(), np.zeros(len(truth), np.uint8)
    dirty[at] = _distort(truth, max(slots, 1), at, lengths, run_kinds, size, rng)
    marked[at] = np.repeat(run_kinds, lengths)
    faulty, kind = dirty.reshape(channels, slots).T.copy(), marked.reshape(channels, slots).T.copy()
    kind[np.isnan(faulty) & (kind > 0)] = KINDS.index("hole")
    starts, lengths, _ = _place_runs(slots, outage_rate, {"outage": 1.0}, min(median, MEDIAN_LENGTH), rng, span)
    if "settling" in shares:
        _leave_stale(values, faulty, kind, starts, starts + lengths, rng)
    out = _spans(starts, lengths)
    faulty[out], kind[out] = np.nan, KINDS.index("outage")
    faulty[np.isnan(values)], kind[np.isnan(values)] = np.nan, 0
    return Faults(faulty, (kind > 0) & ~np.isnan(faulty), kind)


def _leave_stale(
    values: Array,
    faulty: Array,
    kind: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    rng: np.random.Generator,
) -> None:
    """Some outages end with the values from before them, which then settle to the truth."""
    lengths = np.minimum(rng.integers(2, 9, len(ends)), len(values) - ends) * (rng.random(len(ends)) < _STALE)
    at, run = _spans(ends, lengths), np.repeat(np.arange(len(ends)), lengths)
    stale = np.nan_to_num(values[np.maximum(starts[run] - 1, 0)] - values[at])
    faulty[at] = values[at] + stale * _fading(at - ends[run], lengths[run])[:, None]
    kind[at] = KINDS.index("settling")


def _sizes(values: Array, spread: Array, channel: NDArray[np.int64], rng: np.random.Generator) -> Array:
    """Signed sizes in spreads. Some, and more on a smooth channel, are set against the usual step."""
    steps = np.abs(np.diff(values, axis=0))
    step = np.nansum(steps, axis=0) / np.maximum(np.isfinite(steps).sum(axis=0), 1) / spread
    large, small = _log_uniform(rng, 0.25, 6, len(channel)), _log_uniform(rng, 1.5, 30, len(channel)) * step[channel]
    size: Array = np.where(
        rng.random(len(channel)) < np.where(step < 0.02, 0.55, 0.8)[channel], large, small
    ) * rng.choice([-1, 1], len(channel))
    return size


def _spans(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    points: NDArray[np.int64] = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    return points
