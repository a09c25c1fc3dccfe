"""The generator, which repairs live, and the reviser, which repairs a closed run from both sides.

Neither outputs a value directly. Each weighs a point's candidates (features/table.py): it picks among whole guesses,
such as the IMR estimate, and adds a linear combination of the rest. That keeps them right at any scale.

Shapes: N points, B runs. All values are in the series' unit. `adapter` (N,) picks the weights of each point's family.
"""

from itertools import pairwise
from typing import cast

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from tsmend.features import table
from tsmend.features.table import (
    FIRST_LINEAR,
    OUTLOOK_INPUTS,
    Candidate,
    Context,
    EndCandidate,
    Estimate,
    Evidence,
    OutlookCandidate,
    RunCandidate,
    RunContext,
)
from tsmend.repairers.columns import Outlook, Scales, index_of, stretch_of, without_raw
from tsmend.repairers.layers import Guess, InputLayer, MixtureHead, TemporalAttention, dense_layers
from tsmend.repairers.recurrence import carry_on, last_points, sweep

__all__ = ["Generator", "Guess", "Networks", "Reviser", "Sizes", "deliver"]

_TAUGHT = 3.0  # the lean towards carrying on an error that a reference has just measured
_PULLS, _RUN_GUESSES = stretch_of(Candidate, table.PULL), stretch_of(RunCandidate, table.GUESS)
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


def _usual_error(context: Tensor, age: Tensor) -> Tensor:
    return torch.minimum(context[:, Context.STEP] * age.sqrt(), context[:, Context.SPREAD]).clamp(min=1e-6).log()


class Generator(nn.Module):
    """Temporal attention, stacked GRUs and dense layers, run recursively along each run."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        inputs = sizes.context + 2 * sizes.candidates + OUTLOOK_INPUTS
        self.input = InputLayer(sizes.adapters, inputs, sizes.embedding)
        self.attention = TemporalAttention(sizes.embedding, sum(sizes.grus))
        self.grus = nn.ModuleList(nn.GRU(*pair) for pair in pairwise((sizes.embedding, *sizes.grus)))
        self.dense = dense_layers((sizes.grus[-1] + sizes.embedding, *sizes.dense), sizes.dropout)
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
            return without_raw(context, Context), without_raw(candidates, Candidate)
        return context, candidates

    def outlook(self, rows: Tensor) -> Outlook:
        return Outlook.of(rows[:, table.live_width(self.sizes.siblings) :], self.sizes.raw_values)

    def linear_candidates(self, rows: Tensor) -> Tensor:
        return self._linear_candidates(self.split(rows)[1], self.outlook(rows))

    def _linear_candidates(self, candidates: Tensor, outlook: Outlook) -> Tensor:
        return torch.cat([candidates[:, FIRST_LINEAR:], outlook.candidates], 1)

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
        last: Tensor | None = None,
    ) -> tuple[Guess, Tensor]:
        """Wave k repairs the k-th point of every run, and each output is an input of the next wave.

        `rows` holds wave after wave, the longest run first in each. `carry` (B, carry) is each run's state so far,
        except for the `fresh` ones, which start from their `windows`. Given `truth`, that is fed back instead.
        If the runs are padded, `last` (B,) names the last real point of each, whose state is the one to carry.

        A CUDA graph captures this, so nothing in it may depend on a tensor's values or make a tensor on the host.
        """
        (context, candidates), outlook = self.split(rows), self.outlook(rows)
        scales = Scales.of(context)
        read = self.input(scales.both(candidates) + outlook.inputs(scales, self.sizes.raw_values), context, adapter)
        if len(fresh):
            carry = carry.index_copy(0, fresh, functional.pad(self.attention(windows, read[fresh]), (0, 1)))
        *states, previous = carry.split([*self.sizes.grus, 1], 1)
        layers = [read]
        for gru, state in zip(self.grus, states, strict=True):
            layers.append(sweep(cast(nn.GRU, gru), layers[-1], waves, state))
        dense = self.dense(torch.cat([layers[-1], read], 1))
        taught = (
            1 + _RAW_GUESSES.index(Candidate.RAW_CARRIED),
            _TAUGHT * context[:, Context.FOLLOWS_REFERENCE] * context[:, Context.HAS_RAW],
        )
        shares, change, width = self.head(dense, adapter, self._linear_candidates(candidates, outlook), taught)
        # Two guesses build on the last output: itself, and the online IMR estimate, which carries its correction
        # on to this raw value.
        guesses = torch.cat([candidates.index_select(1, index_of(_RAW_GUESSES, rows.device)), outlook.estimates], 1)
        kept, change = shares[:, 0] + shares[:, 1], change + (shares[:, 1:] * guesses).sum(1)
        value = carry_on(previous[:, 0], kept, change, waves, truth)
        guess = Guess(value, width + _usual_error(context, context[:, Context.AGE]))
        last = last_points(waves).to(rows.device) if last is None else last
        return guess, torch.cat([part.detach().index_select(0, last) for part in (*layers[1:], value[:, None])], 1)


class Reviser(nn.Module):
    """Dense layers on a point and on both ends of its run. It outputs the change from the line between them."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        inputs = sizes.context + len(RunContext) + 2 * len(RunCandidate) + 3 * sizes.candidates
        inputs += OUTLOOK_INPUTS + 2 * len(EndCandidate)
        self.input = InputLayer(sizes.adapters, inputs, sizes.reviser[0])
        self.dense = dense_layers(sizes.reviser, sizes.dropout)
        pulls, guesses = len(Candidate.tagged(table.PULL)), len(RunCandidate.tagged(table.GUESS)) + len(Estimate) + 1
        linear = sizes.candidates - FIRST_LINEAR + pulls + 2 + len(OutlookCandidate) + len(EndCandidate)
        self.head = MixtureHead(sizes.adapters, sizes.reviser[-1], guesses, linear)
        self.head.start_from([1.0, -1.0, -1.0, -3.0, 0.0, *[-1.0] * 8, *[-1.5] * (len(Estimate) - 2), 1.0])

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The context, the candidates, those less their share of the end's, the end's, and the run's two parts."""
        widths = [self.sizes.context, self.sizes.candidates, self.sizes.candidates, len(RunCandidate), len(RunContext)]
        context, candidates, at_end, run, run_context = rows[:, : sum(widths)].split(widths, 1)
        if not self.sizes.raw_values:
            context, run_context = without_raw(context, Context), without_raw(run_context, RunContext)
            candidates, at_end = without_raw(candidates, Candidate), without_raw(at_end, Candidate)
            run = without_raw(run, RunCandidate)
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
        scales, outlook = Scales.of(context), self.outlook(rows)
        inputs = [run_context, *scales.both(torch.cat([run, bridged], 1)), at_end / scales.spread]
        hidden = self.dense(self.input(inputs + outlook.inputs(scales, self.sizes.raw_values), context, adapter))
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


def deliver(network: Generator | Reviser, guess: Guess, rows: Tensor, adapter: Tensor) -> Tensor:
    """(N, 3): each point's value, half its interval, and its band."""
    band = network.band(rows)
    return torch.stack([*network.head.deliver(guess, network.linear_candidates(rows), adapter, band), band], 1)
