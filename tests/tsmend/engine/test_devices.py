"""The choice of device, the GPU's results, and what happens when it fails."""

import math
import subprocess
import sys
from functools import cache

import pytest
import torch

from tests.support.devices import StandIn, lend_gpu, needs_cuda
from tests.support.engine import assert_same, faulty, feed, run, small_model
from tests.support.models import CHANNELS, synthetic
from tsmend.engine import handover
from tsmend.engine.engine import Engine
from tsmend.errors import SettingError
from tsmend.options import RepairOptions, TrainOptions
from tsmend.repairers import runner
from tsmend.repairers.devices import choose_device
from tsmend.repairers.trial import Timing, threshold
from tsmend.training.trainer import fit
from tsmend_daemon.checking.device import judge_device

READINGS = faulty(4, 400, seed=1)[0]
BOUNDS = [*range(0, 900, 30), len(READINGS)]


@cache
def on_the_cpu():
    return run(READINGS)


def engine_on(device):
    return Engine(small_model(), RepairOptions(device=device))


def assert_repairs_as_the_cpu_does(engine):
    assert_same(feed(engine, engine.new_state(), READINGS, BOUNDS), on_the_cpu())


def report_of(engine):
    return [" ".join(str(finding).split()) for finding in judge_device(engine._runner)]


@pytest.fixture(params=["stand-in", pytest.param("real", marks=[pytest.mark.cuda, needs_cuda])])
def gpu(request, monkeypatch):
    if request.param == "stand-in":
        lend_gpu(monkeypatch)


@pytest.mark.parametrize("name", ["tpu", "meta", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(SettingError, match="device"):
        choose_device(name)


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_the_gpu_gives_the_repairs_of_the_cpu(gpu, device):
    assert_repairs_as_the_cpu_does(engine := engine_on(device))
    assert (engine.device_failures, engine.device) == (0, "cuda")


@pytest.mark.parametrize(("before", "after"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_open_runs_go_on_from_a_snapshot_of_either_device(gpu, before, after):
    first, second = engine_on(before), engine_on(after)
    feed(first, state := first.new_state(), READINGS, BOUNDS[:20])
    assert state.series["primed"].any()
    restored = second.restore(*handover.export(state))
    assert_same(feed(second, restored, READINGS, BOUNDS[19:]), on_the_cpu().since(BOUNDS[19]))


def raising(error):
    def make(*_):
        raise error

    return make


def wrong_by(amount):
    def make(networks, device):
        backend = StandIn(networks, device)
        backend.steps.networks.generator.grus[0].bias_hh_l0 += amount
        return backend

    return make


@pytest.mark.parametrize("device", ["cuda", "auto"])
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (raising(torch.OutOfMemoryError("CUDA out of memory")), "CUDA out of memory"),
        (raising(RuntimeError("CUDA error: no kernel image\nFor debugging, consider...")), "no kernel image"),
        (raising(torch.cuda.DeferredCudaCallError("CUDA call failed lazily")), "failed lazily"),
        (wrong_by(0.1), "differ from the CPU's"),
        (wrong_by(math.nan), "differ from the CPU's by nan"),
    ],
)
def test_a_gpu_that_fails_its_trial_leaves_the_cpu_and_one_log_line(monkeypatch, caplog, device, make, said):
    lend_gpu(monkeypatch, make)
    assert_repairs_as_the_cpu_does(engine := engine_on(device))
    (line,), (finding,) = "\n".join(caplog.messages).splitlines(), report_of(engine)
    assert (engine.device, said in line, said in finding, finding[:18]) == ("cpu", True, True, "warning device cpu")


@pytest.mark.parametrize("fetches", [0, 21, 22, 23, 24])
def test_a_gpu_that_fails_in_the_midst_of_a_pass_loses_nothing(monkeypatch, fetches):
    def fetch(*given):
        if next(left, None) is None:
            raise torch.AcceleratorError("CUDA error: unspecified launch failure")
        return StandIn._fetch(made[0], *given)

    made, left = lend_gpu(monkeypatch), iter(range(fetches))
    engine = engine_on("cuda")
    made[0]._fetch = fetch
    assert_repairs_as_the_cpu_does(engine)
    assert (engine.device_failures, engine.device) == (1, "cpu")


@pytest.mark.parametrize(
    ("gpu", "least"), [([0.5, 1, 2], 1), ([5, 5, 5], 5), ([0.5, 20, 20], 20), ([0.5, 1, 200], math.inf)]
)
def test_the_threshold_is_where_the_gpu_becomes_the_quicker_for_good(gpu, least):
    assert threshold([Timing(size, size, seconds) for size, seconds in zip([1, 10, 100], gpu, strict=True)]) == least


@pytest.mark.parametrize(("device", "takes_small_passes"), [("auto", False), ("cuda", True)])
def test_auto_takes_its_threshold_from_the_trial(monkeypatch, device, takes_small_passes):
    made = lend_gpu(monkeypatch, seconds=lambda points: 0.0195)
    engine = engine_on(device)
    made[0].sizes.clear()
    assert_repairs_as_the_cpu_does(engine)
    assert (min(made[0].sizes) < 20) == takes_small_passes


def test_auto_leaves_a_slow_gpu_alone(monkeypatch):
    lend_gpu(monkeypatch, seconds=lambda points: 10.0)
    engine = engine_on("auto")
    assert (engine.device_failures, engine.device) == (0, "cpu")
    assert "ok device --device auto makes live repairs on the CPU" in report_of(engine)


def test_a_pass_with_more_runs_than_a_tile_holds_goes_to_the_cpu(monkeypatch):
    made = lend_gpu(monkeypatch)
    engine = engine_on("cuda")
    monkeypatch.setattr(runner, "MOST_RUNS", 0)
    made[0].steps.live.clear()
    assert_repairs_as_the_cpu_does(engine)


def with_a_broken_context():
    """A kernel's failed assertion spoils every later CUDA call of the process."""
    engine = engine_on("cuda")
    feed(engine, state := engine.new_state(), READINGS, BOUNDS[:20])
    torch.zeros(1, device="cuda")[torch.ones(1, dtype=torch.long, device="cuda")]
    assert_same(feed(engine, state, READINGS, BOUNDS[19:]), on_the_cpu().since(BOUNDS[19]))
    assert (engine.device_failures, engine.device, engine_on("auto").device) == (1, "cpu", "cpu")


def with_no_memory():
    torch.cuda.set_per_process_memory_fraction(2**25 / torch.cuda.mem_get_info()[1])
    assert_repairs_as_the_cpu_does(engine := engine_on("auto"))
    assert (engine.device, "out of memory" in engine._runner.failure) == ("cpu", True)


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize("scene", [with_a_broken_context, with_no_memory])
def test_a_process_outlives_a_real_failure(pytestconfig, scene):
    script = f"import runpy; runpy.run_path({__file__!r})[{scene.__name__!r}]()"
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True, timeout=300)


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_model_trained_on_the_gpu_learns_and_runs_on_the_cpu(recipe):
    trained = fit(synthetic(4, 2000), CHANNELS, TrainOptions(steps=100, device="cuda", recipe=recipe))
    errors = [error for _, error in trained.report.curves["validation"]]
    assert min(errors) < errors[0]
    assert run(faulty(2, 300, seed=3)[0], model=trained.model).repairs
