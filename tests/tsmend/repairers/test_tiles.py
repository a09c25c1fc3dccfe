"""The GPU's backend gives the CPU's results. Without a GPU, the steps that one would capture run on the CPU."""

import numpy as np
import pytest
import torch
from msgspec import structs
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tests.support.devices import needs_cuda
from tests.support.engine import small_model
from tsmend.repairers.networks import Networks
from tsmend.repairers.passes import Carries
from tsmend.repairers.steps import CELLS, Steps
from tsmend.repairers.tiles import MOST_RUNS, Tiled
from tsmend.repairers.trial import made_up_final, made_up_live
from tsmend.repairers.waves import Eager

SIZES = {"default": {}, "three layers, no raw values": {"grus": (8, 32, 16), "dropout": 0.2, "raw_values": False}}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])])
def device(request):
    return torch.device(request.param)


def random_networks(**changes):
    torch.manual_seed(0)
    networks = Networks(structs.replace(small_model().settings.sizes, **changes)).eval()
    for network in networks.children():
        torch.nn.init.normal_(network.head.linear.weight, std=0.2)
    return networks


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("changes", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize(
    "lengths",
    [[1], [1] * 71, [1] * 72, [96, 17, 16, 5, 4], [2] * 600 + [30], [1] * (MOST_RUNS - 1) + [3]],
    ids=lambda lengths: f"{len(lengths)} runs",
)
def test_tiles_give_the_values_and_carries_of_packed_waves(device, changes, lengths):
    networks = random_networks(**changes)
    ours, theirs = (made_up_live(networks, np.array(lengths)) for _ in range(2))
    assert_close(Tiled(networks, device).run(ours), Eager(networks).run(theirs))
    assert_close(ours.carries[0].values, theirs.carries[0].values)


def test_a_final_pass_may_be_larger_than_a_tile(device):
    work = made_up_final(networks := random_networks(), CELLS + 5)
    assert_close(Tiled(networks, device).run(work), Eager(networks).run(work))


def test_carries_stay_right_as_passes_change_backend_and_the_ring_goes_round(device):
    rng, networks = np.random.default_rng(0), random_networks()
    cpu, first, second = Eager(networks), Tiled(networks, device, ring=40), Tiled(networks, device, ring=40)
    ours, theirs = ([Carries(np.zeros((6, networks.generator.carry), np.float32)) for _ in range(3)] for _ in range(2))
    for backend in rng.choice([cpu, first, second], 120, p=[0.1, 0.85, 0.05]):
        work = made_up_live(networks, rng.integers(1, 4, count := rng.integers(1, 12)))
        work.lanes["part"], work.lanes["row"] = np.divmod(rng.permutation(18)[:count], 6)
        work.lanes["kept"], work.lanes["fresh"] = rng.random(count) < 0.8, rng.random(count) < 0.2
        assert_close(backend.run(work._replace(carries=ours)), cpu.run(work._replace(carries=theirs)))
    assert_close([carries.values for carries in ours], [carries.values for carries in theirs])


def test_a_carry_on_the_device_is_not_read_from_the_host(device):
    networks = random_networks()
    pairs = [(backend, made_up_live(networks, np.full(9, 2))) for backend in (Tiled(networks, device), Eager(networks))]
    for backend, work in pairs:
        backend.run(work)
    pairs[0][1].carries[0].values[:] = np.nan
    assert_close(*(backend.run(work) for backend, work in pairs))


class Placement(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.devices = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.devices |= {leaf.device.type for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)}
        return result


@pytest.mark.parametrize("changes", SIZES.values(), ids=SIZES)
def test_a_step_touches_no_tensor_on_the_host_and_reads_no_value(changes):
    """A graph could capture neither. A tensor on the meta device has no values, so to read one is an error."""
    steps = Steps(random_networks(**changes), 10, torch.device("meta"))
    for step in (*list(steps.live.values())[::5], steps.final[CELLS]):
        step()
        with Placement() as seen:
            step()
        assert seen.devices == {"meta"}
