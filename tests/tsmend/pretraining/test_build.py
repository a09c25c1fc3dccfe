"""The generated signals, and the command that makes the base model from them."""

import numpy as np
import pytest
import torch

from tests.support.engine import faulty, mean_error, run
from tests.support.models import CHANNELS
from tsmend.base import base_model
from tsmend.model import Model
from tsmend.pretraining.build import Build
from tsmend.pretraining.signals import generate
from tsmend.readings import DAY, SECOND, Mark


def test_a_seed_gives_the_same_site_and_sites_differ_widely():
    sites = [generate(np.random.default_rng(seed), 1) for seed in range(40)]
    again = generate(np.random.default_rng(7), 1)
    assert np.array_equal(again.values, sites[7].values, equal_nan=True)
    assert all(np.isfinite(site.values[site.marks == Mark.GOOD]).all() for site in sites)
    periods = {int(np.diff(site.times).min()) for site in sites}
    assert min(periods) <= SECOND
    assert max(periods) >= DAY // 24
    series = [column[np.isfinite(column)] for site in sites for column in site.values.T if np.isfinite(column).any()]
    roughness = [np.abs(np.diff(values)).mean() / values.std() for values in series]
    assert min(roughness) < 0.01 < 0.4 < max(roughness)
    assert any(np.mean(values == 0) > 0.4 for values in series)


def test_a_build_that_is_stopped_resumes_and_records_where_it_came_from(tmp_path):
    origin, said = {"command": "a test", "seed": "3", "commit": "none"}, []

    def stop_after_two_stages(line):
        if line.startswith("stage 2"):
            raise KeyboardInterrupt

    def build(say):
        return Build(tmp_path / "base", origin, 3, 2e-5, torch.device("cpu"), 1, say).run()

    with pytest.raises(KeyboardInterrupt):
        build(stop_after_two_stages)
    build(said.append)
    assert said[0] == "resumed after stage 2"
    assert [path.name for path in tmp_path.iterdir()] == ["base"]
    built = Model.load(tmp_path / "base")
    assert built.settings.origin == origin
    readings, truth = faulty(1, 800, seed=1)
    assert mean_error(run(readings, model=base_model(CHANNELS, base=built)).live, truth) < 0.4

    further = Build(tmp_path / "more", origin, 4, 2e-5, torch.device("cpu"), 1, said.append, built, ["causal"]).run()
    before = Model.load(tmp_path / "base")
    assert further.causal.tobytes() != before.causal.tobytes()
    assert further.two_sided.tobytes() == before.two_sided.tobytes()
