"""Each scorer's kernel gives what its torch twin does."""

import copy

import numpy as np
import pytest
import torch

from tests.support.engine import faulty, small_model
from tsmend.engine.catalog import Catalog
from tsmend.engine.engine import Scanner
from tsmend.features.table import causal_width, sequence_width
from tsmend.options import RepairOptions
from tsmend.training.detector import CausalScorer
from tsmend.training.two_sided import TwoSidedScorer


def scanned(network, **config):
    """A scanner that has run with the network, whose weights are made random."""
    model = copy.deepcopy(small_model())
    torch.manual_seed(0)
    for weights in network.requires_grad_(False).parameters():
        weights.copy_(0.25 * torch.randn_like(weights))
    network.store(model)
    scanner = Scanner(Catalog(model, (), "repair"), RepairOptions(detect="repair"), **config)
    scanner.scan([(scanner.new_state(), faulty(1, 300, seed=4, flagged=0)[0])], lambda *_: None)
    return scanner


def twin(network, features, adapter):
    return network(torch.from_numpy(features.copy()), torch.from_numpy(adapter.astype(np.int64))).numpy()


def test_the_causal_scorer():
    network = CausalScorer(small_model())
    output = scanned(network, keep_scored=True).output
    seen = output.scored[: output.counts["scored"]]
    assert len(set(seen["adapter"])) == 3
    assert seen["score"].std() > 0.02
    assert seen["score"] == pytest.approx(
        twin(network, seen["features"][:, : causal_width(2)], seen["adapter"]), abs=1e-4
    )


def test_the_two_sided_scorer():
    scanner = scanned(network := TwoSidedScorer(small_model()))
    last = scanner.output.sequences[:1]
    scores, inputs = scanner.scratch.audits["scores"][last["adapter"]], last["features"][:, :, : sequence_width(2)]
    assert scores.std() > 0.02
    assert inputs[:, :, -1].any()
    assert scores == pytest.approx(twin(network, inputs, last["adapter"]), abs=0.002)
