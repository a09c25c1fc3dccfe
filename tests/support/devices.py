"""A stand-in for a GPU, which is the GPU's own backend on the CPU, and the GRU that ours is compared with."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

from tsmend.repairers import runner, trial
from tsmend.repairers.tiles import Tiled
from tsmend.repairers.waves import Eager

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def torch_sweep(gru, inputs, waves, first):
    """`recurrence.sweep` by torch's own GRU, which on a GPU is cuDNN's."""
    return gru(PackedSequence(inputs, torch.tensor(waves)), first[None].contiguous())[0].data


class StandIn(Tiled):
    def __init__(self, networks, device):
        super().__init__(networks, torch.device("cpu"))
        self.sizes = []  # of its passes

    def run(self, work):
        self.sizes.append(len(work.rows))
        return super().run(work)


def lend_gpu(monkeypatch, make=StandIn, seconds=lambda points: 0.0):
    """Returns the backends as they are made. In the trial the CPU takes 1 ms a point, and the GPU takes `seconds`."""
    made = []

    def timed(backend, work):
        return len(work.rows) / 1000 if isinstance(backend, Eager) else seconds(len(work.rows))

    monkeypatch.setattr(runner, "choose_device", lambda name: torch.device("cpu" if name == "cpu" else "cuda"))
    monkeypatch.setattr(runner, "Tiled", lambda *given: made.append(make(*given)) or made[-1])
    monkeypatch.setattr(trial, "_seconds", timed)
    return made
