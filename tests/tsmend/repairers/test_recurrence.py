"""The gradients that are written out are those that torch works out."""

import pytest
import torch

from tests.support.devices import torch_sweep
from tsmend.repairers.recurrence import carry_on, last_points, sweep

WAVES = [[3], [5, 5, 3, 2, 2, 1]]


@pytest.mark.parametrize("waves", WAVES)
def test_the_gru_of_training_has_the_outputs_and_gradients_of_torchs_own(waves):
    torch.manual_seed(0)
    gru = torch.nn.GRU(4, 6).double()
    inputs, first = (
        torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((sum(waves), 4), (waves[0], 6))
    )
    weights, sources = torch.randn(sum(waves), 6), [inputs, first, *gru.parameters()]
    ours, theirs = (function(gru, inputs, waves, first) for function in (sweep, torch_sweep))
    with torch.no_grad():
        served = sweep(gru, inputs.detach(), waves, first)
    torch.testing.assert_close((ours, served), (theirs, theirs))
    torch.testing.assert_close(*(torch.autograd.grad((out * weights).sum(), sources) for out in (ours, theirs)))


def test_each_runs_last_point_is_found():
    assert last_points([5, 5, 3, 2, 2, 1]).tolist() == [17, 16, 12, 8, 9]


@pytest.mark.parametrize("waves", WAVES)
def test_the_gradient_of_carrying_on_is_the_numerical_one(waves):
    torch.manual_seed(0)
    inputs = [torch.randn(size, dtype=torch.double, requires_grad=True) for size in (waves[0], sum(waves), sum(waves))]
    assert torch.autograd.gradcheck(lambda *tensors: carry_on(*tensors, waves, None), inputs)
