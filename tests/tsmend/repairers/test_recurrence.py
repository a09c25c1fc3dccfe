"""The gradients that are written out are those that torch works out."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

from tsmend.repairers.recurrence import carry_on, sweep

WAVES = [[3], [5, 5, 3, 2, 2, 1]]


@pytest.mark.parametrize("waves", WAVES)
def test_the_gru_of_training_has_the_outputs_and_gradients_of_torchs_own(waves):
    torch.manual_seed(0)
    gru = torch.nn.GRU(4, 6).double()
    inputs, first = (
        torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((sum(waves), 4), (waves[0], 6))
    )
    weights, sources = torch.randn(sum(waves), 6), [inputs, first, *gru.parameters()]
    ours, our_last = sweep(gru, inputs, waves, first)
    theirs, their_last = gru(PackedSequence(inputs, torch.tensor(waves)), first[None])
    torch.testing.assert_close((ours, our_last), (theirs.data, their_last[0]))
    torch.testing.assert_close(*(torch.autograd.grad((out * weights).sum(), sources) for out in (ours, theirs.data)))


@pytest.mark.parametrize("waves", WAVES)
def test_the_gradient_of_carrying_on_is_the_numerical_one(waves):
    torch.manual_seed(0)
    inputs = [torch.randn(size, dtype=torch.double, requires_grad=True) for size in (waves[0], sum(waves), sum(waves))]
    assert torch.autograd.gradcheck(lambda *tensors: carry_on(*tensors, waves, None), inputs)
