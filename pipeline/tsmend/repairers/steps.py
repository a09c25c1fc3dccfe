"""The networks' steps over tensors of a fixed size, which a GPU captures as CUDA graphs.

A step takes one *tile*: `depth` waves of `width` runs. It reads and writes only the tensors that are made here. Row 0
of each is a spare, and so is a tile's first run. So the index 0 masks a cell: what it reads and writes is never used.
"""

import copy
import gc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tsmend.features.table import Window, generator_width, reviser_width
from tsmend.repairers.networks import Generator, Networks, Reviser, deliver
from tsmend.windows.rings import RECENT

CELLS = 9216
"""Of the largest tile. A full scan's points fit."""
WIDTHS = tuple(CELLS // parts for parts in (128, 16, 4, 2, 1))
DEPTHS = (1, 4, 16)
SOURCE, TARGET, WINDOW, POINTS = range(4)
"""The rows of a tile's plan, which has a column for each run. They say where its carry is read from and where it is
written to, which window starts it if it is fresh, and then which point it has in each wave."""

type Step = Callable[[], None]


class Tensors(NamedTuple):
    live: Tensor  # (CELLS, columns), like the next
    final: Tensor
    adapter: Tensor  # (CELLS,)
    windows: Tensor  # (CELLS, RECENT, features)
    plan: Tensor  # flat, since its shape is the tile's
    out: Tensor  # (CELLS, 3)
    carries: Tensor

    @classmethod
    def make(cls, generator: Generator, carries: int, device: torch.device, pinned: bool = False) -> Tensors:
        zeros, siblings = partial(torch.zeros, device=device, pin_memory=pinned), generator.sizes.siblings
        return cls(
            live=zeros(CELLS, generator_width(siblings)),
            final=zeros(CELLS, reviser_width(siblings)),
            adapter=zeros(CELLS, dtype=torch.long),
            windows=zeros(CELLS, RECENT, len(Window)),
            plan=zeros((POINTS + 1) * CELLS, dtype=torch.long),
            out=zeros(CELLS, 3),
            carries=zeros(carries, generator.carry),
        )


def _live_step(generator: Generator, tensors: Tensors, depth: int, width: int) -> None:
    plan = tensors.plan[: (POINTS + depth) * width].view(-1, width)
    points, runs = plan[POINTS:].flatten(), torch.arange(width, device=plan.device)
    rows, adapter = tensors.live.index_select(0, points), tensors.adapter.index_select(0, points)
    carry, windows = tensors.carries.index_select(0, plan[SOURCE]), tensors.windows.index_select(0, plan[WINDOW])
    fresh, last = runs * (plan[WINDOW] > 0), runs + width * (plan[POINTS + 1 :] > 0).sum(0)
    guess, carry = generator(rows, adapter, [width] * depth, carry, fresh, windows, last=last)
    tensors.out.index_copy_(0, points, deliver(generator, guess, rows, adapter))
    tensors.carries.index_copy_(0, plan[TARGET], carry)


def _final_step(reviser: Reviser, tensors: Tensors, width: int) -> None:
    rows, adapter = tensors.final[:width], tensors.adapter[:width]
    tensors.out[:width] = deliver(reviser, reviser(rows, adapter), rows, adapter)


class Steps:
    """A copy of the networks on a device, with a step for each shape of tile. On a GPU each step is one launch."""

    def __init__(self, networks: Networks, carries: int, device: torch.device) -> None:
        self.networks = own = copy.deepcopy(networks).requires_grad_(False).to(device)
        self.tensors = Tensors.make(own.generator, carries, device)
        shapes = [(depth, width) for depth in DEPTHS for width in WIDTHS if depth * width <= CELLS]
        self.live: dict[tuple[int, int], Step] = {
            shape: partial(_live_step, own.generator, self.tensors, *shape) for shape in shapes
        }
        self.final: dict[int, Step] = {
            width: partial(_final_step, own.reviser, self.tensors, width) for width in WIDTHS
        }
        if device.type == "cuda":
            self._capture(device)

    def _capture(self, device: torch.device) -> None:
        """The graphs share their memory, since one runs at a time."""
        gc.collect()  # to free an earlier engine's graph during a capture would spoil it
        stream, pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            self.live = {shape: _captured(step, pool) for shape, step in reversed(self.live.items())}
            self.final = {width: _captured(step, pool) for width, step in reversed(self.final.items())}
        stream.synchronize()


def _captured(step: Step, pool: torch.cuda._POOL_HANDLE) -> Step:
    step()  # loads its kernels
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool, capture_error_mode="thread_local")  # during a reload, another engine is at work
    try:
        step()
    finally:
        graph.capture_end()
    return graph.replay
