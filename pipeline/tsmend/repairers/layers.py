"""The layers that the generator and the reviser are made of. Shapes: N points, B runs."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsmend.features.table import SCALE, Context, Window
from tsmend.repairers.columns import stretch_of
from tsmend.schema import BANDS
from tsmend.windows.rings import RECENT

_WINDOW_WIDTH = 16
_SCALES = stretch_of(Context, SCALE)


class Guess(NamedTuple):
    value: Tensor  # (N,)
    log_width: Tensor  # (N,) of the expected absolute error


def _squash(x: Tensor) -> Tensor:
    return x.abs().add_(1).log_().copysign_(x)


class InputLayer(nn.Module):
    """The first layer. Each family scales and shifts it in its own way."""

    def __init__(self, adapters: int, inputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs + len(Context.tagged(SCALE)), width)
        self.adapter = nn.Embedding(adapters, 2 * width)
        nn.init.normal_(self.adapter.weight, std=0.2)

    def forward(self, inputs: list[Tensor], context: Tensor, adapter: Tensor) -> Tensor:
        scales = context[:, _SCALES].clamp(min=1e-6).log() / 2
        gain, shift = self.adapter(adapter).chunk(2, 1)
        read = self.linear(torch.cat([_squash(torch.cat([context, *inputs], 1)), scales], 1))
        return functional.silu(torch.addcmul(shift, read, 1 + gain))


class MixtureHead(nn.Module):
    """The last layer: from a hidden vector to a value and its likely error."""

    regression: Tensor
    blend: Tensor
    stretch: Tensor

    def __init__(self, adapters: int, width: int, guesses: int, candidates: int) -> None:
        super().__init__()
        self.parts = [guesses + 1, candidates, 1, 1]
        self.linear = nn.Linear(width, sum(self.parts))
        self.adapter = nn.Embedding(adapters, sum(self.parts))  # alone, this is a linear model for each family
        for weights in (self.linear.weight, self.linear.bias, self.adapter.weight):
            nn.init.zeros_(weights)
        # Fitted on validation data: a linear model, the shares of the network and of that model, and the interval.
        self.register_buffer("regression", torch.zeros(adapters, BANDS, candidates))
        self.register_buffer("blend", torch.tensor([1.0, 0.0]).repeat(adapters, BANDS, 1))
        self.register_buffer("stretch", torch.full((adapters, BANDS), 2.3))

    def start_from(self, first: list[float]) -> None:
        """Sets the first weights of no change and of each guess."""
        with torch.no_grad():
            self.linear.bias[: len(first)] = torch.tensor(first)

    def forward(
        self, hidden: Tensor, adapter: Tensor, candidates: Tensor, hint: tuple[int, Tensor] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The share of each guess (N, guesses), the weighed candidates (N,), and the log of the likely error (N,).

        A hint names a guess, and for each point how strongly to lean to that guess alone.
        """
        outputs = self.linear(hidden) + self.adapter(adapter)
        if hint:
            outputs[:, 1 + hint[0]] += hint[1]
            outputs[:, sum(self.parts[:2])] -= hint[1]  # the gate on the linear part
        choice, weights, gate, width = outputs.split(self.parts, 1)
        return (2 * choice).softmax(1)[:, 1:], (2 * gate[:, 0]).sigmoid() * (weights * candidates).sum(1), width[:, 0]

    def deliver(self, guess: Guess, candidates: Tensor, adapter: Tensor, band: Tensor) -> tuple[Tensor, Tensor]:
        """The blended value and half its 90% interval. The rest of the blend is holding, or the straight line."""
        network, linear = self.blend[adapter, band].unbind(1)
        value = network * guess.value + linear * (self.regression[adapter, band] * candidates).sum(1)
        return value, self.stretch[adapter, band] * guess.log_width.exp()


def dense_layers(widths: tuple[int, ...], dropout: float) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.SiLU(), nn.Dropout(dropout))[: 2 + (dropout > 0)] for pair in pairwise(widths)]
    return nn.Sequential(*(part for layer in layers for part in layer))


class TemporalAttention(nn.Module):
    """Reads the recent window into the GRUs' first state. The run's first point is the query."""

    def __init__(self, query: int, state: int) -> None:
        super().__init__()
        self.keys = nn.Linear(len(Window), _WINDOW_WIDTH)
        self.positions = nn.Parameter(0.3 * torch.randn(RECENT, _WINDOW_WIDTH))
        self.query = nn.Linear(query, _WINDOW_WIDTH)
        self.state = nn.Linear(_WINDOW_WIDTH + query, state)

    def forward(self, windows: Tensor, first: Tensor) -> Tensor:
        keys = (self.keys(_squash(windows / 2)) + self.positions).tanh()  # (B, RECENT, width)
        weights = (keys * self.query(first)[:, None]).sum(2, keepdim=True).softmax(1)
        state: Tensor = self.state(torch.cat([(weights * keys).sum(1), first], 1))
        return state.tanh()
