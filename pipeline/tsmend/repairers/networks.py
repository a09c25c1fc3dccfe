"""The generator, which repairs live, and the reviser, which repairs a closed run from both sides.

Neither outputs a value directly. Each weighs a point's candidates (features/table.py): it picks among whole guesses,
such as the IMR estimate, and adds a linear combination of the rest. That keeps them right at any scale.

Shapes: N points, B runs. All values are in the series' unit. `adapter` (N,) picks the weights of each point's family.
"""

from itertools import pairwise
from typing import NamedTuple, cast

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from tsmend.features import table
from tsmend.features.table import (
    FIRST_LINEAR,
    OUTLOOK_INPUTS,
    OUTLOOK_PARTS,
    RAW,
    Candidate,
    Context,
    EndCandidate,
    Estimate,
    Evidence,
    OutlookCandidate,
    RunCandidate,
    RunContext,
    Window,
)
from tsmend.repairers.recurrence import carry_on, last_of_runs, sweep
from tsmend.schema import BANDS
from tsmend.windows.rings import RECENT

_WINDOW_WIDTH = 16
_TAUGHT = 3.0  # the lean towards carrying on an error that a reference has just measured
_SCALES, _PULLS, _RUN_GUESSES = (
    slice(found[0], found[-1] + 1)
    for found in (Context.tagged(table.SCALE), Candidate.tagged(table.PULL), RunCandidate.tagged(table.GUESS))
)
_RAW_GUESSES = (
    Candidate.RAW_STEP,
    Candidate.RAW_CARRIED,
    Candidate.RAW_SCALED,
    Candidate.RAW_VALUE,
    Candidate.RAW_UNJUMPED,
    Candidate.LAST_SUSPECT,
)


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    adapters: int
    siblings: int
    embedding: int = 96
    grus: tuple[int, ...] = (48, 48)
    dense: tuple[int, ...] = (64,)
    reviser: tuple[int, ...] = (128, 96)
    dropout: float = 0.0
    raw_values: bool = True

    @property
    def context(self) -> int:
        return table.context_width(self.siblings)

    @property
    def candidates(self) -> int:
        return table.candidate_width(self.siblings)


class Guess(NamedTuple):
    value: Tensor  # (N,)
    log_width: Tensor  # (N,) of the expected absolute error


class Outlook(NamedTuple):
    """The last part of some rows."""

    evidence: Tensor
    misfits: Tensor
    candidates: Tensor
    estimates: Tensor
    end: Tensor  # empty in a live row

    @classmethod
    def of(cls, columns: Tensor, raw_values: bool) -> Outlook:
        found = cls(*columns.split([*OUTLOOK_PARTS, columns.shape[1] - table.OUTLOOK], 1))
        if raw_values:
            return found
        evidence, estimates = _without_raw(found.evidence, Evidence), _without_raw(found.estimates, Estimate)
        return found._replace(evidence=evidence, misfits=0 * found.misfits, estimates=estimates)

    def inputs(self, context: Tensor, raw_values: bool) -> list[Tensor]:
        """The other estimates are read as their differences from the expected value."""
        expected = self.estimates[:, : Estimate.EXPECTED + 1]
        others = self.estimates[:, Estimate.EXPECTED + 1 :] - expected * raw_values
        values = torch.cat([self.candidates, expected, others, self.end], 1)
        return [self.evidence, self.misfits, *_both_scales(values, context)]


def _count(features: slice) -> int:
    return int(features.stop - features.start)


def _without_raw(features: Tensor, group: type[table.Feature]) -> Tensor:
    return features.index_fill(1, torch.tensor(group.tagged(RAW), device=features.device), 0)


def _squash(x: Tensor) -> Tensor:
    return x.abs().add_(1).log_().copysign_(x)


def _both_scales(candidates: Tensor, context: Tensor) -> list[Tensor]:
    """Candidates against the recent step and against the series' spread."""
    return [
        candidates / (2 * context[:, Context.STEP, None]).clamp(min=1e-6),
        2 * candidates / context[:, Context.SPREAD, None].clamp(min=1e-6),
    ]


class InputLayer(nn.Module):
    """The first layer. Each family scales and shifts it in its own way."""

    def __init__(self, adapters: int, inputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, width)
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
        blend = self.blend[adapter, band]
        value = blend[:, 0] * guess.value + blend[:, 1] * (self.regression[adapter, band] * candidates).sum(1)
        return value, self.stretch[adapter, band] * guess.log_width.exp()


def _dense(widths: tuple[int, ...], dropout: float) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.SiLU(), nn.Dropout(dropout))[: 2 + (dropout > 0)] for pair in pairwise(widths)]
    return nn.Sequential(*(part for layer in layers for part in layer))


def _usual_error(context: Tensor, age: Tensor) -> Tensor:
    return torch.minimum(context[:, Context.STEP] * age.sqrt(), context[:, Context.SPREAD]).clamp(min=1e-6).log()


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


class Generator(nn.Module):
    """Temporal attention, stacked GRUs and dense layers, run recursively along each run."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        inputs = sizes.context + 2 * sizes.candidates + OUTLOOK_INPUTS + _count(_SCALES)
        self.input = InputLayer(sizes.adapters, inputs, sizes.embedding)
        self.attention = TemporalAttention(sizes.embedding, sum(sizes.grus))
        self.grus = nn.ModuleList(nn.GRU(*pair) for pair in pairwise((sizes.embedding, *sizes.grus)))
        self.dense = _dense((sizes.grus[-1] + sizes.embedding, *sizes.dense), sizes.dropout)
        guesses, linear = 1 + len(_RAW_GUESSES) + len(Estimate), sizes.candidates - FIRST_LINEAR + len(OutlookCandidate)
        self.head = MixtureHead(sizes.adapters, sizes.dense[-1], guesses, linear)
        self.head.start_from([0.0, 0.0, -1.0, -1.0, -1.0, -3.0, -2.0, -2.0, 0.7, -1.0, *[-1.5] * (len(Estimate) - 2)])

    @property
    def carry(self) -> int:
        """The size of a run's state: the GRUs', and its last output."""
        return sum(self.sizes.grus) + 1

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        context, candidates = (
            rows[:, : self.sizes.context],
            rows[:, self.sizes.context : self.sizes.context + self.sizes.candidates],
        )
        if not self.sizes.raw_values:
            return _without_raw(context, Context), _without_raw(candidates, Candidate)
        return context, candidates

    def outlook(self, rows: Tensor) -> Outlook:
        return Outlook.of(rows[:, table.live_width(self.sizes.siblings) :], self.sizes.raw_values)

    def linear_candidates(self, rows: Tensor) -> Tensor:
        return torch.cat([self.split(rows)[1][:, FIRST_LINEAR:], self.outlook(rows).candidates], 1)

    def band(self, rows: Tensor) -> Tensor:
        return rows[:, table.live_width(self.sizes.siblings) + Evidence.BAND].long()

    def span(self, rows: Tensor) -> Tensor:
        return rows[:, Context.AGE]

    def forward(
        self,
        rows: Tensor,
        adapter: Tensor,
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
        (context, candidates), outlook = self.split(rows), self.outlook(rows)
        inputs = _both_scales(candidates, context) + outlook.inputs(context, self.sizes.raw_values)
        read = self.input(inputs, context, adapter)
        if len(fresh):
            carry = carry.index_copy(0, fresh, functional.pad(self.attention(windows, read[fresh]), (0, 1)))
        *states, previous = carry.split([*self.sizes.grus, 1], 1)
        hidden = read
        for layer, gru in enumerate(self.grus):
            hidden, states[layer] = sweep(cast(nn.GRU, gru), hidden, waves, states[layer])
        dense = self.dense(torch.cat([hidden, read], 1))
        taught = (
            1 + _RAW_GUESSES.index(Candidate.RAW_CARRIED),
            _TAUGHT * context[:, Context.FOLLOWS_REFERENCE] * context[:, Context.HAS_RAW],
        )
        shares, change, width = self.head(dense, adapter, self.linear_candidates(rows), taught)
        # Two guesses build on the last output: itself, and the online IMR estimate, which carries its correction
        # on to this raw value.
        guesses = torch.cat([candidates[:, _RAW_GUESSES], outlook.estimates], 1)
        kept, change = shares[:, 0] + shares[:, 1], change + (shares[:, 1:] * guesses).sum(1)
        value = carry_on(previous[:, 0], kept, change, waves, truth)
        guess = Guess(value, width + _usual_error(context, context[:, Context.AGE]))
        return guess, torch.cat([*states, last_of_runs(value.detach(), waves)[:, None]], 1)


class Reviser(nn.Module):
    """Dense layers on a point and on both ends of its run. It outputs the change from the line between them."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        inputs = sizes.context + len(RunContext) + 2 * len(RunCandidate) + 3 * sizes.candidates + _count(_SCALES)
        inputs += OUTLOOK_INPUTS + 2 * len(EndCandidate)
        self.input = InputLayer(sizes.adapters, inputs, sizes.reviser[0])
        self.dense = _dense(sizes.reviser, sizes.dropout)
        linear = sizes.candidates - FIRST_LINEAR + _count(_PULLS) + 2 + len(OutlookCandidate) + len(EndCandidate)
        self.head = MixtureHead(sizes.adapters, sizes.reviser[-1], _count(_RUN_GUESSES) + len(Estimate) + 1, linear)
        self.head.start_from([1.0, -1.0, -1.0, -3.0, 0.0, *[-1.0] * 8, *[-1.5] * (len(Estimate) - 2), 1.0])

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The context, the candidates, those less their share of the end's, the end's, and the run's two parts."""
        widths = [self.sizes.context, self.sizes.candidates, self.sizes.candidates, len(RunCandidate), len(RunContext)]
        context, candidates, at_end, run, run_context = rows[:, : sum(widths)].split(widths, 1)
        if not self.sizes.raw_values:
            context, run_context = _without_raw(context, Context), _without_raw(run_context, RunContext)
            candidates, at_end = _without_raw(candidates, Candidate), _without_raw(at_end, Candidate)
            run = _without_raw(run, RunCandidate)
        return (
            context,
            candidates,
            candidates - run_context[:, RunContext.SHARE, None] * at_end,
            at_end,
            run,
            run_context,
        )

    def outlook(self, rows: Tensor) -> Outlook:
        return Outlook.of(rows[:, table.final_width(self.sizes.siblings) :], self.sizes.raw_values)

    def linear_candidates(self, rows: Tensor) -> Tensor:
        return self._linear_candidates(self.outlook(rows), *self.split(rows))

    def _linear_candidates(self, outlook: Outlook, *parts: Tensor) -> Tensor:
        _, candidates, bridged, _, run, run_context = parts
        share = run_context[:, RunContext.SHARE, None]
        risen, taper = share * run[:, RunCandidate.RISE, None], 4 * share * (1 - share)
        levels = candidates[:, _PULLS] - risen
        own = [bridged[:, FIRST_LINEAR:], levels * taper, risen * (1 - share), risen * taper]
        return torch.cat([*own, outlook.candidates, outlook.end], 1)

    def band(self, rows: Tensor) -> Tensor:
        return rows[:, table.final_width(self.sizes.siblings) + Evidence.BAND].long()

    def age(self, rows: Tensor) -> Tensor:
        """Slots to the nearer end."""
        return torch.minimum(rows[:, Context.AGE], self._run_context(rows)[:, RunContext.LEFT])

    def span(self, rows: Tensor) -> Tensor:
        """The run's length."""
        return self._run_context(rows)[:, RunContext.LENGTH]

    def _run_context(self, rows: Tensor) -> Tensor:
        return rows[:, self.sizes.context + 2 * self.sizes.candidates + len(RunCandidate) :]

    def forward(self, rows: Tensor, adapter: Tensor) -> Guess:
        context, _, bridged, at_end, run, run_context = parts = self.split(rows)
        misses, outlook = _both_scales(at_end, context)[1], self.outlook(rows)
        inputs = [run_context, *_both_scales(torch.cat([run, bridged], 1), context), misses]
        hidden = self.dense(self.input(inputs + outlook.inputs(context, self.sizes.raw_values), context, adapter))
        shares, change, width = self.head(hidden, adapter, self._linear_candidates(outlook, *parts))
        guesses = torch.cat(
            [run[:, _RUN_GUESSES], outlook.estimates, outlook.end[:, EndCandidate.EXPECTED_BRIDGED, None]], 1
        )
        return Guess(change + (shares * guesses).sum(1), width + _usual_error(context, self.age(rows)))


class Networks(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.generator, self.reviser = Generator(sizes), Reviser(sizes)

    def by_adapter(self) -> list[Tensor]:
        """The weights that have a row for each adapter."""
        parts = (self.generator.input, self.generator.head, self.reviser.input, self.reviser.head)
        return [*(part.adapter.weight for part in parts), *self.buffers()]
