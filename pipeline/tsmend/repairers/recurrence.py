"""The generator's two recurrences over packed runs, with their gradients written out.

Points come wave after wave, the longest run first in each. torch's own gradient of a packed GRU takes time as the
square of the runs' length on the CPU, and records a dozen operations for each wave.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def _before(outputs: Tensor, first: Tensor, waves: list[int]) -> Tensor:
    """For each point, the output of the point before it in its run."""
    return torch.cat([first, *(wave[:count] for wave, count in zip(outputs.split(waves), waves[1:], strict=False))])


def last_points(waves: list[int]) -> Tensor:
    """The place of each run's last point."""
    sizes, runs = np.array(waves), np.arange(waves[0])
    lengths = np.searchsorted(-sizes, -runs)
    return torch.from_numpy((sizes.cumsum() - sizes)[lengths - 1] + runs)


def _recur(read: Tensor, first: Tensor, weight: Tensor, bias: Tensor, waves: list[int]) -> tuple[Tensor, ...]:
    """A GRU's outputs, and the gates behind them. `read` is what the inputs add to the reset, update and new gates."""
    width, state, by_state = first.shape[1], first, weight.T.contiguous()
    sums, outputs = read + bias, read.new_empty(len(read), first.shape[1])
    sums[:, 2 * width :] = bias[2 * width :]
    new = read[:, 2 * width :].clone(memory_format=torch.contiguous_format)
    parts = (part.split(waves) for part in (sums, sums[:, : 2 * width], *sums.chunk(3, 1), new, outputs))
    for count, total, gates, reset, update, recalled, fresh, output in zip(waves, *parts, strict=True):
        state = state if state.shape[0] == count else state[:count]
        total.addmm_(state, by_state)
        gates.sigmoid_()
        state = torch.lerp(fresh.addcmul_(reset, recalled).tanh_(), state, update, out=output)
    return outputs, sums, new


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, read: Tensor, first: Tensor, weight: Tensor, bias: Tensor, waves: list[int]) -> Tensor:
        outputs, sums, new = _recur(read, first, weight, bias, waves)
        ctx.save_for_backward(sums, new, _before(outputs, first, waves), weight)
        ctx.waves = waves
        return outputs

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        (sums, new, before, weight), waves = ctx.saved_tensors, ctx.waves
        reset, update, recalled = sums.chunk(3, 1)
        of_new = (1 - update) * (1 - new * new)
        of_sums = torch.cat(
            [of_new * recalled * reset * (1 - reset), (before - new) * update * (1 - update), of_new * reset], 1
        )
        of_outputs, of_first = given[0].clone(), new.new_zeros(waves[0], new.shape[1])
        parts = (of_sums, of_sums.unflatten(1, (3, -1)), of_outputs, of_outputs[:, None], update)
        steps = zip(*(part.split(waves) for part in parts), (of_first, *of_outputs.split(waves)), strict=False)
        for total, gates, output, column, kept, earlier in reversed(list(steps)):
            gates.mul_(column)
            earlier[: len(total)].addmm_(total, weight).addcmul_(output, kept)
        of_read = torch.cat([of_sums[:, : 2 * new.shape[1]], of_new * of_outputs], 1)
        return of_read, of_first, of_sums.T @ before, of_sums.sum(0), None


def sweep(gru: nn.GRU, inputs: Tensor, waves: list[int], first: Tensor) -> Tensor:
    """A GRU's output for each point."""
    from_inputs, from_state, input_bias, state_bias = gru.all_weights[0]
    if len(waves) == 1:
        return torch.gru_cell(inputs, first, from_inputs, from_state, input_bias, state_bias)
    given = functional.linear(inputs, from_inputs, input_bias), first, from_state, state_bias, waves
    outputs: Tensor = _Gru.apply(*given) if inputs.requires_grad else _recur(*given)[0]
    return outputs


def _carried(first: Tensor, kept: Tensor, change: Tensor, waves: list[int]) -> Tensor:
    outputs, last = change.clone(), first
    for count, output, keep in zip(waves, outputs.split(waves), kept.split(waves), strict=True):
        last = output.addcmul_(keep, last if last.shape[0] == count else last[:count])
    return outputs


class _Carry(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, kept: Tensor, change: Tensor, waves: list[int]) -> Tensor:
        outputs = _carried(first, kept, change, waves)
        ctx.save_for_backward(kept, _before(outputs, first, waves))
        ctx.waves = waves
        return outputs

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        (kept, before), waves, of_outputs = ctx.saved_tensors, ctx.waves, given[0].clone()
        of_first, by_wave = kept.new_zeros(waves[0]), of_outputs.split(waves)
        for output, keep, earlier in reversed(
            list(zip(by_wave, kept.split(waves), (of_first, *by_wave), strict=False))
        ):
            earlier[: len(output)].addcmul_(output, keep)
        return of_first, of_outputs * before, of_outputs, None


def carry_on(first: Tensor, kept: Tensor, change: Tensor, waves: list[int], truth: Tensor | None) -> Tensor:
    """output = kept × the run's last output + change. Given `truth`, that stands for the last output."""
    if truth is not None:
        return torch.addcmul(change, kept, _before(truth, first, waves))
    if not change.requires_grad:
        return _carried(first, kept, change, waves)
    outputs: Tensor = _Carry.apply(first, kept, change, waves)
    return outputs
