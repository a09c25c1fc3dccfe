"""The generator, which repairs live, and the reviser, which repairs a closed run from both sides.

Neither outputs a value directly. Each weighs a point's terms (windows/features.py): it picks among whole guesses,
such as the IMR estimate, and adds a linear combination of the rest. That keeps them right at any scale.

Shapes: N points, B runs, T terms, C channels. All values are in the channel's spread.
"""

from itertools import pairwise
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from tsmend.windows import bridge, layout
from tsmend.windows import features as f

_BANDS = (2.0, 12.0)
_WINDOW_WIDTH = 16
_TAUGHT = 3.0  # the lean towards carrying on an error that a reference has just measured
_RAW_GUESSES = (f.RAW_STEP, f.RAW_CARRIED, f.RAW_SCALED, f.RAW, f.RAW_UNJUMPED, f.RAW_DOUBTED)


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    channels: int
    facts: int
    terms: int
    embedding: int = 96
    grus: tuple[int, ...] = (48, 48)
    dense: tuple[int, ...] = (64,)
    reviser: tuple[int, ...] = (128, 96)
    dropout: float = 0.0
    raw_values: bool = True


class Guess(NamedTuple):
    value: Tensor  # (N,)
    log_width: Tensor  # (N,) of the expected absolute error


def band_of(age: Tensor) -> Tensor:
    return (age > _BANDS[0]).long() + (age > _BANDS[1]).long()


def _squash(x: Tensor) -> Tensor:
    return x.abs().add_(1).log_().copysign_(x)


def _both_scales(terms: Tensor, facts: Tensor) -> list[Tensor]:
    """Terms against the recent step and against the sensor's spread."""
    return [terms / (2 * facts[:, f.STEP, None]).clamp(min=1e-6), 2 * terms / facts[:, f.SPREAD, None].clamp(min=1e-6)]


class Reader(nn.Module):
    """The first layer. Each channel scales and shifts it in its own way."""

    def __init__(self, channels: int, inputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, width)
        self.own = nn.Embedding(channels, 2 * width)
        nn.init.normal_(self.own.weight, std=0.2)

    def forward(self, inputs: list[Tensor], facts: Tensor, channel: Tensor) -> Tensor:
        scales = facts[:, : f.SPREAD + 1].clamp(min=1e-6).log() / 2
        gain, shift = self.own(channel).chunk(2, 1)
        read = self.linear(torch.cat([_squash(torch.cat([facts, *inputs], 1)), scales], 1))
        return functional.silu(torch.addcmul(shift, read, 1 + gain))


class Weigher(nn.Module):
    """The last layer: from a hidden vector to a value and its likely error."""

    regression: Tensor
    blend: Tensor
    stretch: Tensor

    def __init__(self, channels: int, width: int, guesses: int, terms: int) -> None:
        super().__init__()
        self.parts = [guesses + 1, terms, 1, 1]
        self.linear = nn.Linear(width, sum(self.parts))
        self.own = nn.Embedding(channels, sum(self.parts))  # alone, this is a linear model for each channel
        for weights in (self.linear.weight, self.linear.bias, self.own.weight):
            nn.init.zeros_(weights)
        # Fitted on validation data: a linear model, the shares of the network and of that model, and the interval.
        self.register_buffer("regression", torch.zeros(channels, layout.AGE_BANDS, terms))
        self.register_buffer("blend", torch.tensor([1.0, 0.0]).repeat(channels, 1))
        self.register_buffer("stretch", torch.full((channels, layout.AGE_BANDS), 2.3))

    def start_from(self, leaning: list[float]) -> None:
        """Sets the first weights of no change and of each guess."""
        with torch.no_grad():
            self.linear.bias[: len(leaning)] = torch.tensor(leaning)

    def forward(
        self, hidden: Tensor, channel: Tensor, terms: Tensor, hint: tuple[int, Tensor] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The share of each guess (N, guesses), the weighed terms (N,), and the log of the likely error (N,).

        A hint names a guess, and for each point how strongly to lean to that guess alone.
        """
        outputs = self.linear(hidden) + self.own(channel)
        if hint:
            outputs[:, 1 + hint[0]] += hint[1]
            outputs[:, -2] -= hint[1]
        choice, weights, gate, width = outputs.split(self.parts, 1)
        return (2 * choice).softmax(1)[:, 1:], (2 * gate[:, 0]).sigmoid() * (weights * terms).sum(1), width[:, 0]

    def deliver(self, guess: Guess, terms: Tensor, channel: Tensor, age: Tensor) -> tuple[Tensor, Tensor]:
        """The blended value and half its 90% interval. The rest of the blend is holding, or the straight line."""
        band, blend = band_of(age), self.blend[channel]
        value = blend[:, 0] * guess.value + blend[:, 1] * (self.regression[channel, band] * terms).sum(1)
        return value, self.stretch[channel, band] * guess.log_width.exp()


def _dense(widths: tuple[int, ...], dropout: float) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.SiLU(), nn.Dropout(dropout))[: 2 + (dropout > 0)] for pair in pairwise(widths)]
    return nn.Sequential(*(part for layer in layers for part in layer))


def _usual_error(facts: Tensor, age: Tensor) -> Tensor:
    return torch.minimum(facts[:, f.STEP] * age.sqrt(), facts[:, f.SPREAD]).clamp(min=1e-6).log()


class TemporalAttention(nn.Module):
    """Reads the recent window into the GRUs' first state. The run's first point is the query."""

    def __init__(self, query: int, state: int) -> None:
        super().__init__()
        self.keys = nn.Linear(layout.WINDOW_FEATURES, _WINDOW_WIDTH)
        self.positions = nn.Parameter(0.3 * torch.randn(layout.RECENT, _WINDOW_WIDTH))
        self.query = nn.Linear(query, _WINDOW_WIDTH)
        self.state = nn.Linear(_WINDOW_WIDTH + query, state)

    def forward(self, windows: Tensor, first: Tensor) -> Tensor:
        keys = (self.keys(_squash(windows / 2)) + self.positions).tanh()  # (B, RECENT, width)
        weights = (keys * self.query(first)[:, None]).sum(2, keepdim=True).softmax(1)
        state: Tensor = self.state(torch.cat([(weights * keys).sum(1), first], 1))
        return state.tanh()


class Generator(nn.Module):
    """Temporal attention, stacked GRUs and dense layers, run recursively along each run."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.reader = Reader(sizes.channels, sizes.facts + 2 * sizes.terms + 2, sizes.embedding)
        self.attention = TemporalAttention(sizes.embedding, sum(sizes.grus))
        self.grus = nn.ModuleList(nn.GRU(*pair) for pair in pairwise((sizes.embedding, *sizes.grus)))
        self.dense = _dense((sizes.grus[-1] + sizes.embedding, *sizes.dense), sizes.dropout)
        self.weigher = Weigher(sizes.channels, sizes.dense[-1], 1 + len(_RAW_GUESSES), sizes.terms - layout.RAW_TERMS)
        self.weigher.start_from([0.5, 0.5, -1.0, -1.0, -1.0, -3.0, -2.0, -2.0])

    @property
    def carry(self) -> int:
        """The size of a run's state: the GRUs', and its last output."""
        return sum(self.sizes.grus) + 1

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        facts, terms = rows[:, : self.sizes.facts], rows[:, self.sizes.facts : self.sizes.facts + self.sizes.terms]
        if not self.sizes.raw_values:
            facts, terms = facts.clone(), terms.clone()
            facts[:, f.RAW_FACTS] = terms[:, : f.RAW_SLOPE + 1] = 0
        return facts, terms

    def linear_terms(self, rows: Tensor) -> Tensor:
        return self.split(rows)[1][:, layout.RAW_TERMS :]

    def age(self, rows: Tensor) -> Tensor:
        return rows[:, f.AGE]

    def forward(
        self,
        rows: Tensor,
        channel: Tensor,
        waves: list[int],
        carry: Tensor,
        fresh: Tensor,
        windows: Tensor,
        truth: Tensor | None = None,
    ) -> tuple[Guess, Tensor]:
        """Wave k repairs the k-th point of every run, and each output is an input of the next wave.

        `rows` holds wave after wave, the longest run first in each. `carry` (B, carry) is each run's state so far,
        except for the `fresh` ones, which start from their `windows`. Given `truth`, that is fed back instead.
        """
        facts, terms = self.split(rows)
        read = self.reader(_both_scales(terms, facts), facts, channel)
        if len(fresh):
            carry = carry.index_copy(0, fresh, functional.pad(self.attention(windows, read[fresh]), (0, 1)))
        *states, previous = carry.split([*self.sizes.grus, 1], 1)
        hidden = read
        for layer, gru in enumerate(self.grus):
            hidden, states[layer] = _sweep(gru, hidden, torch.tensor(waves), states[layer][None].contiguous())
        dense = self.dense(torch.cat([hidden, read], 1))
        taught = 1 + _RAW_GUESSES.index(f.RAW_CARRIED), _TAUGHT * facts[:, f.LABELLED] * facts[:, f.HAS_RAW]
        shares, change, width = self.weigher(dense, channel, terms[:, layout.RAW_TERMS :], taught)
        # Two guesses build on the last output: itself, and the online IMR estimate, which carries its correction
        # on to this raw value.
        kept, change = shares[:, 0] + shares[:, 1], change + (shares[:, 1:] * terms[:, _RAW_GUESSES]).sum(1)
        value, previous = _recur(previous[:, 0], kept, change, waves, truth)
        guess = Guess(value, width + _usual_error(facts, facts[:, f.AGE]))
        return guess, torch.cat([*states, previous[:, None]], 1)


def _sweep(gru: nn.Module, inputs: Tensor, waves: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """A GRU's output for each point, and each run's last.

    On the CPU, the gradient of packed runs takes time as the square of their length, so training pads them.
    """
    if not inputs.requires_grad:
        packed, state = gru(PackedSequence(inputs, waves), state)
        return packed.data, state[0]
    runs = state.shape[1]
    present = (torch.arange(runs) < waves[:, None]).to(inputs.device)
    places = present.flatten().nonzero()[:, 0]
    padded = inputs.new_zeros(present.numel(), inputs.shape[1]).index_copy_(0, places, inputs)
    outputs = gru(padded.unflatten(0, present.shape), state)[0]
    return outputs.flatten(0, 1).index_select(0, places), outputs[present.sum(0) - 1, torch.arange(runs)]


def _recur(last: Tensor, kept: Tensor, change: Tensor, waves: list[int], truth: Tensor | None) -> tuple[Tensor, Tensor]:
    """output = kept × the run's last output + change, wave after wave. Also returns each run's last output."""
    outputs, ended = [], []
    truths = None if truth is None else truth.split(waves)
    for wave, (keep, add) in enumerate(zip(kept.split(waves), change.split(waves), strict=True)):
        if waves[wave] < len(last):
            last, done = last.split([waves[wave], len(last) - waves[wave]])
            ended.append(done)
        outputs.append(torch.addcmul(add, keep, last))
        last = outputs[-1] if truths is None else truths[wave]
    return torch.cat(outputs), torch.cat([last, *reversed(ended)])


class Reviser(nn.Module):
    """Dense layers on a point and on both ends of its run. It outputs the change from the line between them."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        inputs = sizes.facts + layout.RUN_FACTS + 2 * layout.RUN_TERMS + 3 * sizes.terms + 2
        self.reader = Reader(sizes.channels, inputs, sizes.reviser[0])
        self.dense = _dense(sizes.reviser, sizes.dropout)
        linear = sizes.terms - layout.RAW_TERMS + len(f.LEVEL_TERMS) + 2
        self.weigher = Weigher(sizes.channels, sizes.reviser[-1], bridge.GUESSES, linear)
        self.weigher.start_from([1.5, -1.0, -1.0, -3.0, 0.0, -1.0, -1.0, -1.0, -1.0, -1.0, -1.0])

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The facts, the terms, those less their share of the end's, the end's, and the run's terms and facts."""
        widths = [self.sizes.facts, self.sizes.terms, self.sizes.terms, layout.RUN_TERMS, layout.RUN_FACTS]
        facts, terms, at_end, run, run_facts = rows[:, : sum(widths)].split(widths, 1)
        if not self.sizes.raw_values:
            facts, terms, at_end, run, run_facts = (x.clone() for x in (facts, terms, at_end, run, run_facts))
            facts[:, f.RAW_FACTS] = terms[:, : f.RAW_SLOPE + 1] = at_end[:, : f.RAW_SLOPE + 1] = 0
            run[:, bridge.AS_IT_CAME : bridge.RISE] = run[:, bridge.RISE + 1 :] = run_facts[:, 3:] = 0
        return facts, terms, terms - run_facts[:, :1] * at_end, at_end, run, run_facts

    def linear_terms(self, rows: Tensor) -> Tensor:
        return self._linear_terms(*self.split(rows))

    def _linear_terms(self, *parts: Tensor) -> Tensor:
        _, terms, bridged, _, run, run_facts = parts
        share = run_facts[:, :1]
        risen, taper = share * run[:, bridge.RISE, None], 4 * share * (1 - share)
        levels = terms[:, f.LEVEL_TERMS[0] : layout.OWN_TERMS] - risen
        return torch.cat([bridged[:, layout.RAW_TERMS :], levels * taper, risen * (1 - share), risen * taper], 1)

    def age(self, rows: Tensor) -> Tensor:
        """Slots to the nearer end."""
        return torch.minimum(rows[:, f.AGE], rows[:, self.sizes.facts + 2 * self.sizes.terms + bridge.LEFT])

    def forward(self, rows: Tensor, channel: Tensor) -> Guess:
        facts, _, bridged, at_end, run, run_facts = parts = self.split(rows)
        misses = _both_scales(at_end, facts)[1]
        inputs = [run_facts, *_both_scales(torch.cat([run, bridged], 1), facts), misses]
        hidden = self.dense(self.reader(inputs, facts, channel))
        shares, change, width = self.weigher(hidden, channel, self._linear_terms(*parts))
        return Guess(change + (shares * run[:, : bridge.GUESSES]).sum(1), width + _usual_error(facts, self.age(rows)))
