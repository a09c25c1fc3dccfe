"""The generator on a GPU, against the same networks in eager PyTorch with cuDNN's GRU."""

import copy
import statistics
import time
from unittest.mock import patch

import numpy as np
import torch

from tests.benchmarks.loads import model_path
from tests.support.devices import torch_sweep
from tsmend.engine.buffers import ROOM
from tsmend.model import Model
from tsmend.repairers.networks import deliver
from tsmend.repairers.tiles import Tiled, tiles_of
from tsmend.repairers.trial import made_up_live
from tsmend.repairers.waves import Eager, pack

SHAPES = [(16, 1), (256, 1), (4096, 1), (65_536, 1), (16, 16), (256, 16)]
"""Open runs, and the points that each has in a step."""


def millis(function, parts, repeats):
    """The median time for all the parts. The first round warms up."""
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        for part in parts:
            function(part)
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - began))
    return statistics.median(times[1:])


def resident(generator, work):
    """The eager generator, on inputs that already lie on the GPU."""
    packing, fresh = pack(work.lane, work.wave, work.lanes["length"]), np.flatnonzero(work.lanes["fresh"])
    arrays = work.rows[packing.points], work.adapter, work.carries[0].values, fresh, work.lanes["window"][fresh]
    rows, adapter, *start = (torch.from_numpy(array).cuda() for array in arrays)
    return lambda _: deliver(generator, generator(rows, adapter, packing.waves, *start)[0], rows, adapter)


@torch.inference_mode()
def compare(networks, repeats):
    """A step is cut into passes as the engine cuts it."""
    on_gpu, tiled = copy.deepcopy(networks).cuda(), Tiled(networks, torch.device("cuda"))
    for runs, waves in SHAPES:
        passes = [made_up_live(networks, np.full(min(runs, ROOM), waves)) for _ in range(max(runs // ROOM, 1))]
        graphs = [tiled.steps.live[tile[1:]] for work in passes for tile in tiles_of([len(work.lanes)] * waves)]
        cpu = millis(Eager(networks).run, passes, 3)
        with patch("tsmend.repairers.networks.sweep", torch_sweep):
            eager = millis(Eager(on_gpu).run, passes, repeats)
            eager_alone = millis(resident(on_gpu.generator, passes[0]), passes, repeats)
        ours, alone = millis(tiled.run, passes, repeats), millis(lambda graph: graph(), graphs, repeats)
        yield {
            "Open runs": f"{runs:,}",
            "Waves": waves,
            "CPU, ms": f"{cpu:.2f}",
            "Eager cuDNN, ms": f"{eager:.2f}",
            "tsmend, ms": f"{ours:.2f}",
            "Times as fast": f"{eager / ours:.1f}",
            "With no copies": f"{eager_alone / alone:.1f}",
        }


def table(bench):
    if not torch.cuda.is_available():
        yield {"Skipped": "There is no GPU."}
        return
    for recipe in ("default", "paper"):
        networks = Model.load(model_path(bench.folder, recipe=recipe)).networks
        yield from ({"Model": recipe} | row for row in compare(networks, bench.scaled(30, least=3)))
