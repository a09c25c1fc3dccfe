"""Training as a whole: repeatable, resumable, within its budget, and safe when the loss diverges."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.support.engine import at, faulty, mean_error, run, series
from tests.support.models import CHANNELS, synthetic
from tests.support.tags import merged, seconds_of, tag, values_of, without
from tsmend.base import stored_base
from tsmend.errors import InputError
from tsmend.options import TrainOptions
from tsmend.readings import Mark
from tsmend.training import recipes
from tsmend.training.trainer import fit

OPTIONS = TrainOptions(steps=40, device="cpu")
KILLED_HALFWAY = """
import os, sys
from pathlib import Path
from tests.support.models import CHANNELS, synthetic
from tsmend.options import TrainOptions
from tsmend.training.trainer import fit
die = lambda *_: os.kill(os.getpid(), 9)
fit(synthetic(2, 600), CHANNELS, TrainOptions(steps=40, device="cpu"), checkpoint=Path(sys.argv[1]), progress=die)
"""


@cache
def unbroken():
    return fit(synthetic(2, 600), CHANNELS, OPTIONS)


def test_a_run_that_is_killed_and_resumed_ends_with_the_same_weights(tmp_path, pytestconfig):
    path = tmp_path / "checkpoint"
    assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY, path], cwd=pytestconfig.rootpath).returncode == -9
    kept = path.read_bytes()
    resumed = fit(synthetic(2, 600), CHANNELS, OPTIONS, checkpoint=path)
    assert any("Resumed" in line for line in resumed.report.findings)
    assert resumed.model.id == unbroken().model.id
    assert resumed.report.curves == unbroken().report.curves
    assert not path.exists()
    path.write_bytes(kept)
    other = fit(synthetic(2, 600, seed=1), CHANNELS, replace(OPTIONS, steps=1), checkpoint=path)
    assert not any("Resumed" in line for line in other.report.findings)


def test_a_two_sided_scorer_that_has_not_learnt_does_not_give_faults_back():
    model = fit(synthetic(2, 1500), CHANNELS, replace(OPTIONS, steps=1)).model
    values = synthetic(1, 400, seed=5).values
    values[300, 0] += 8
    assert run(series(values), model=model, detect="repair").final[at(300)].value < values[300, 0] - 6


def test_the_blend_in_use_is_never_worse_than_its_parts():
    assert len(unbroken().report.comparison) == 2 * len(CHANNELS)
    for row in unbroken().report.comparison:
        assert row["blend in use"] <= 1.005 * min(row["hold or interpolate"], row["linear model"], row["network"])


def test_flagged_history_is_not_learnt():
    models = []
    for wrong in (-50, 4000):
        readings = synthetic(2, 300)
        readings.values[100:160, 0], readings.marks[100:160, 0] = wrong, Mark.FLAGGED
        models.append(fit(readings, CHANNELS, replace(OPTIONS, steps=3)).model)
    assert models[0].id == models[1].id


def test_a_diverging_loss_ends_with_the_best_checkpoint(monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "default", replace(recipes.RECIPES["default"], learning_rate=1e30))
    trained = fit(synthetic(2, 300), CHANNELS, OPTIONS)
    assert any("diverged" in line for line in trained.report.findings)
    assert all(np.isfinite(p.value) for p in run(faulty(1, 300, seed=2)[0], model=trained.model).fills.values())


def test_the_time_budget_ends_a_long_training():
    trained = fit(synthetic(2, 300), CHANNELS, TrainOptions(steps=10**7, max_minutes=0.05))
    assert trained.report.steps < 10**7
    assert any("time budget" in line for line in trained.report.findings)


def test_the_paper_recipe_has_its_sizes_and_trains_the_critic():
    trained = fit(synthetic(2, 300), CHANNELS, TrainOptions(recipe="paper", steps=3, hours=2, days=0, weeks=0))
    assert trained.model.settings.sizes.grus == (8, 256, 128)
    assert trained.report.curves["critic"]
    assert run(faulty(1, 300, seed=2)[0], model=trained.model).repairs


def test_too_little_history_is_refused():
    with pytest.raises(InputError, match="too little history"):
        fit(series(np.arange(10)), ["x"])


def test_mixed_tags_train_in_families_and_each_is_repaired_at_its_own_scale_and_period():
    rng, slots = np.random.default_rng(0), np.arange(2500)
    truths = {
        "level": (50 + 30 * np.sin(slots / 30) + rng.normal(0, 0.2, 2500)).round(1),
        "pascals": (101_325 + rng.normal(0, 300, 2500)).round(),
        "energy": (4e6 + np.cumsum(rng.uniform(1, 2, 2500))).round(1),
    }
    periods = {"level": 1, "pascals": 10, "energy": 60}
    lost = np.flatnonzero(slots % 40 > 36)[:-3]
    history = merged(*(without(tag(values, periods[name], sensor=name), lost) for name, values in truths.items()))
    trained = fit(history, CHANNELS, OPTIONS)
    assert len({row["channel"] for row in trained.report.comparison} - {"a"}) == 3
    fills = run(history, model=trained.model).fills
    for name, values in truths.items():
        own = {key: point for key, point in fills.items() if key[0] == name}
        assert seconds_of(own) == (lost * periods[name]).tolist()
        assert np.abs(values_of(own) - values[lost]).mean() < 2 * np.abs(np.diff(values)).mean()


def test_a_history_of_states_alone_gives_a_model_that_holds_them():
    modes = np.tile(np.repeat([0.0, 10, 40, 70], 25), 4)
    trained = fit(tag(modes, 10), CHANNELS, OPTIONS)
    modes[120:130] = np.nan
    assert values_of(run(tag(modes, 10), model=trained.model).final) == [0] * 10


def test_where_tuning_only_does_harm_the_base_models_weights_are_kept(monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "default", replace(recipes.RECIPES["default"], learning_rate=3.0))
    trained = fit(synthetic(2, 300), CHANNELS, replace(OPTIONS, steps=4))
    assert sum("did not beat the base model's" in line for line in trained.report.findings) >= 2
    for name in ("generator", "reviser"):
        ours, its = (model.networks.get_submodule(name).dense[0].weight for model in (trained.model, stored_base()))
        assert (ours == its).all()


def test_a_few_steps_from_the_base_model_beat_as_many_from_nothing(monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "default", replace(recipes.RECIPES["default"], from_base=False))
    readings, truth = faulty(2, 900, seed=8)
    fresh = fit(synthetic(2, 600), CHANNELS, OPTIONS).model
    monkeypatch.undo()
    ours, its = (mean_error(run(readings, model=model).final, truth) for model in (unbroken().model, fresh))
    assert ours < 0.9 * its
