"""What the scorers read, and that each one's kernel gives what its torch twin does."""

import copy

import numpy as np
import pytest
import torch

from tests.support.engine import faulty, small_model
from tests.support.streams import gusty_history
from tests.support.tags import profiled
from tsmend.engine.catalog import Catalog
from tsmend.engine.engine import Scanner
from tsmend.features.table import Sequence, causal_width, sequence_width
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


def test_the_two_sided_scorer_reads_how_far_a_series_is_from_its_peers():
    history = gusty_history(12)
    model, stream = profiled(history.take(slice(12 * 2200))), history.take(np.arange(12 * 2200, 12 * 2400))
    stream.values.reshape(-1, 12, 3)[120:150, 11, 0] += 4
    scanner, read = Scanner(Catalog(model, (), "repair"), RepairOptions(detect="repair"), keep_sequences=True), []
    scanner.scan(
        [(state := scanner.new_state(), stream)],
        lambda out: read.extend(out.sequences[: out.counts["sequences"]].copy()),
    )
    *_, last = (own for own in read if own["row"] == state.table[state.rows[stream.sensors[11]], 0])
    off, during = last["features"][:, Sequence.OFF_PEERS], np.isin(last["times"], stream.times[12 * 120 : 12 * 150])
    assert during.sum() == 30
    assert off[during].min() > np.abs(off[~during]).max() > 0
