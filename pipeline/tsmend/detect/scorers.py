"""The detector's networks. All of it is plain CPU arithmetic in a fixed order, so verdicts are the same anywhere."""

import numpy as np

from tsmend.detect.layers import dense, rectify, score, tanh
from tsmend.kernels import Floats, Record, kernel, record
from tsmend.schema import SCORER_WAIST, SCORER_WIDTH, SEQUENCE_STATE, SEQUENCE_WIDTH, Schema
from tsmend.windows.rings import RING

LAYERS = record(
    hidden=("f4", SCORER_WIDTH),
    waist=("f4", SCORER_WAIST),
    read=("f4", (RING, SEQUENCE_WIDTH)),
    seen=("f4", SEQUENCE_WIDTH + SEQUENCE_STATE),
    gates=("f4", 4 * SEQUENCE_STATE),
    cells=("f4", SEQUENCE_STATE),
    swept=("f4", (RING, 2 * SEQUENCE_STATE)),
)
"""The networks' activations."""


@kernel
def score_point(schema: Schema, adapter: int, features: Floats, layers: Record) -> float:
    scorer = schema.causal
    dense(features, scorer.first, schema.adapters[adapter].scorer_bias, layers.hidden)
    rectify(layers.hidden)
    return score(layers.hidden, scorer.head, layers.waist)


@kernel
def score_sequence(schema: Schema, adapter: int, features: Floats, width: int, layers: Record, scores: Floats) -> None:
    """The two-sided scorer, on the first `width` of a short ring's `features`."""
    own = schema.adapters[adapter]
    for i in range(RING):
        dense(features[i, :width], own.sequence_weights, own.sequence_bias, layers.read[i])
        rectify(layers.read[i])
    for way in range(2):
        _sweep(schema.two_sided, way, layers)
    for i in range(RING):
        scores[i] = score(layers.swept[i], schema.two_sided.head, layers.waist)


@kernel
def _sweep(scorer: Record, way: int, layers: Record) -> None:
    """The LSTM forwards or backwards. A gate's sigmoid is (1 + tanh(x / 2)) / 2, with the halving in its weights."""
    seen, gates, cells, half, one = layers.seen, layers.gates, layers.cells, np.float32(0.5), np.float32(1)
    admit, keep, new, emit = 0, SEQUENCE_STATE, 2 * SEQUENCE_STATE, 3 * SEQUENCE_STATE
    for j in range(SEQUENCE_STATE):
        seen[SEQUENCE_WIDTH + j] = cells[j] = 0.0
    for count in range(RING):
        i = RING - 1 - count if way else count
        for j in range(SEQUENCE_WIDTH):
            seen[j] = layers.read[i, j]
        dense(seen, scorer.gates[way], scorer.gates_bias[way], gates)
        for j in range(4 * SEQUENCE_STATE):
            gates[j] = tanh(gates[j])
        for j in range(SEQUENCE_STATE):
            cells[j] = half * ((one + gates[keep + j]) * cells[j] + (one + gates[admit + j]) * gates[new + j])
            seen[SEQUENCE_WIDTH + j] = half * (one + gates[emit + j]) * tanh(cells[j])
        for j in range(SEQUENCE_STATE):
            layers.swept[i, way * SEQUENCE_STATE + j] = seen[SEQUENCE_WIDTH + j]
