"""The trial of a GPU at start-up: it does the same made-up passes as the CPU, and both are timed."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.features.table import Evidence, final_width, generator_width, live_width, reviser_width
from tsmend.kernels import Floats
from tsmend.repairers.networks import Networks
from tsmend.repairers.passes import Backend, Carries, FinalPass, LivePass, Pass
from tsmend.repairers.points import LANE
from tsmend.schema import BANDS

SIZES = (1, 16, 256, 4096)
"""Points in the passes that are timed."""
TOLERANCE = 0.005
"""Between the two results: in the series' unit, or as a share of a result that is larger than that."""
_REPEATS = 3


class Timing(NamedTuple):
    points: int
    cpu: float  # seconds, like the next
    gpu: float


class Trial(NamedTuple):
    difference: float
    live: list[Timing]
    final: list[Timing]


def threshold(timings: Sequence[Timing]) -> float:
    """The fewest points from which the GPU is the quicker, or infinity. Between two timings, time runs straight."""
    won = list(takewhile(lambda timing: timing.gpu < timing.cpu, reversed(timings)))
    if not won or len(won) == len(timings):
        return timings[0].points if won else math.inf
    around = timings[-len(won) - 1], won[-1]
    return math.ceil(np.interp(0, [timing.cpu - timing.gpu for timing in around], [timing.points for timing in around]))


def made_up_live(networks: Networks, lengths: NDArray[np.int64]) -> LivePass:
    """Runs of these lengths, of which one in four is fresh. The same arguments give the same pass."""
    rng, siblings = np.random.default_rng(0), networks.generator.sizes.siblings
    lanes, lane = np.zeros(len(lengths), LANE), np.repeat(np.arange(len(lengths)), lengths)
    lanes["row"], lanes["length"], lanes["kept"], lanes["fresh"][1::4] = np.arange(len(lanes)), lengths, True, True
    lanes["window"] = rng.random(lanes["window"].shape, np.float32)
    wave = np.arange(len(lane)) - (lengths.cumsum() - lengths)[lane]
    carries = Carries(rng.random((len(lanes), networks.generator.carry), np.float32) - np.float32(0.5))
    rows = _made_up_rows(networks, len(lane), generator_width(siblings), live_width(siblings))
    return LivePass(*rows, lane, wave, lanes, [carries])


def made_up_final(networks: Networks, points: int) -> FinalPass:
    siblings = networks.reviser.sizes.siblings
    return _made_up_rows(networks, points, reviser_width(siblings), final_width(siblings))


def _made_up_rows(networks: Networks, points: int, width: int, outlook: int) -> FinalPass:
    rng = np.random.default_rng(1)
    rows = rng.random((points, width), np.float32) + np.float32(0.1)
    rows[:, outlook + Evidence.BAND] = rng.integers(BANDS, size=points)
    return FinalPass(rows, rng.integers(networks.generator.sizes.adapters, size=points))


def try_out(networks: Networks, cpu: Backend, gpu: Backend) -> Trial:
    """Raises RuntimeError if the GPU's results are not the CPU's."""
    lengths = np.concatenate([np.arange(1, 24), np.ones(100, np.int64)])
    pairs = zip(_results(networks, cpu, lengths), _results(networks, gpu, lengths), strict=True)
    difference = float(np.max([np.max(np.abs(ours - theirs) / np.maximum(np.abs(ours), 1)) for ours, theirs in pairs]))
    if not difference <= TOLERANCE:
        raise RuntimeError(f"its results differ from the CPU's by {difference:.2g}")

    def timings(make: Callable[[int], Pass]) -> list[Timing]:
        return [Timing(size, *(_seconds(backend, make(size)) for backend in (cpu, gpu))) for size in SIZES]

    live = timings(lambda size: made_up_live(networks, np.ones(size, np.int64)))
    return Trial(difference, live, timings(lambda size: made_up_final(networks, size)))


def _results(networks: Networks, backend: Backend, lengths: NDArray[np.int64]) -> list[Floats]:
    """The second live pass goes on from the carries of the first."""
    live, final = made_up_live(networks, lengths), made_up_final(networks, len(lengths))
    return [backend.run(live), backend.run(live), live.carries[0].values, backend.run(final)]


def _seconds(backend: Backend, work: Pass) -> float:
    least = math.inf
    for _ in range(_REPEATS):
        began = time.perf_counter()
        backend.run(work)
        least = min(least, time.perf_counter() - began)
    return least
