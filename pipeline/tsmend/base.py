"""The base model, which ships in the package. It has learnt from generated signals alone, and knows no series.

It has two adapters. One serves series whose profiles come from the stream. Training starts from the other.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import structs
from numpy.typing import NDArray

from tsmend.features.table import (
    FIRST_LINEAR,
    MAX_CANDIDATES,
    RUN_CANDIDATES,
    RUN_CONTEXT,
    SIBLING_CANDIDATES,
    SIBLING_CONTEXT,
    context_width,
)
from tsmend.model import Model
from tsmend.series.rules import Rules
from tsmend.windows.dynamics import MAX_SIBLINGS

PATH = Path(__file__).with_name("base.safetensors")
FOR_TRAINING, FOR_STREAMS = range(2)
"""The adapters."""
DETECTOR_FIELDS = ("regression", "scorer_bias", "sequence_weights", "sequence_bias")
"""Of an adapter."""

_CONTEXT = context_width(MAX_SIBLINGS)


@cache
def stored_base() -> Model:
    """With room for the most siblings. It is shared, so nothing may change it."""
    return Model.load(PATH)


def base_model(
    channels: Sequence[str],
    *,
    timezone: str = "UTC",
    rules: Rules = (),
    mapping: dict[str, Any] | None = None,
    base: Model | None = None,
) -> Model:
    """A model for these channels that needs no training. There must be at least one."""
    base = base or stored_base()
    sizes = structs.replace(base.settings.sizes, siblings=min(len(channels) - 1, MAX_SIBLINGS))
    own = {"channels": tuple(channels), "timezone": timezone, "rules": rules, "mapping": mapping or {}}
    model = Model.blank(structs.replace(base.settings, sizes=sizes, base_id=base.id, **own))
    model.adapters[:] = base.adapters
    copy_networks(base, model, np.arange(sizes.adapters))
    copy_scorers(base, model, np.arange(sizes.adapters))
    model.profiles["adapter"] = FOR_STREAMS
    return model


def copy_networks(base: Model, model: Model, adapters: NDArray[np.int64]) -> None:
    """Gives a model the base's generator and reviser, less the weights of the siblings that it lacks.

    `adapters` says which of the base's each of its own starts from.
    """
    by_adapter = {weights.data_ptr() for weights in base.networks.by_adapter()}
    blocks, weights = _sibling_blocks(base), {}
    for name, tensor in base.networks.state_dict().items():
        own = tensor.numpy()[adapters if tensor.data_ptr() in by_adapter else slice(None)]
        weights[name] = torch.tensor(_narrowed(own, model, *blocks[name]) if name in blocks else own)
    model.networks.load_state_dict(weights)
    kept = _narrowed(base.adapters["expectation"][adapters], model, 2, [_candidates_to(MAX_CANDIDATES)])
    model.adapters["expectation"] = 0
    model.adapters["expectation"][:, :, : kept.shape[2]] = kept


def copy_scorers(base: Model, model: Model, adapters: NDArray[np.int64]) -> None:
    """The same for the detector."""
    for name in DETECTOR_FIELDS:
        model.adapters[name] = base.adapters[name][adapters]
    model.causal[:], model.two_sided[:] = base.causal, base.two_sided
    blocks = [(_CONTEXT, SIBLING_CONTEXT), _candidates_to(_CONTEXT + MAX_CANDIDATES)]
    kept = _narrowed(base.causal["first"], model, 1, blocks)
    model.causal["first"][:, : kept.shape[1]] = kept


type _Block = tuple[int, int]
"""Where the siblings' weights end along an axis, and how many each sibling has there."""


def _candidates_to(end: int) -> _Block:
    return end, SIBLING_CANDIDATES


def _narrowed(weights: NDArray[Any], model: Model, axis: int, blocks: list[_Block]) -> NDArray[Any]:
    lacking = MAX_SIBLINGS - model.settings.sizes.siblings
    return np.delete(weights, [i for end, each in blocks for i in range(end - lacking * each, end)], axis)


def _sibling_blocks(base: Model) -> dict[str, tuple[int, list[_Block]]]:
    """For each of the networks' weights that has any: the axis, and the blocks along it."""
    of_run, linear = RUN_CANDIDATES + MAX_CANDIDATES, MAX_CANDIDATES - FIRST_LINEAR
    inputs = {
        "generator": _CONTEXT + np.cumsum([MAX_CANDIDATES, MAX_CANDIDATES]),
        "reviser": _CONTEXT + RUN_CONTEXT + np.cumsum([of_run, of_run, MAX_CANDIDATES]),
    }
    found = {}
    for name, ends in inputs.items():
        found[f"{name}.input.linear.weight"] = 1, [(_CONTEXT, SIBLING_CONTEXT), *map(_candidates_to, ends.tolist())]
        outputs = [_candidates_to(getattr(base.networks, name).head.parts[0] + linear)]
        found |= {f"{name}.head.linear.{part}": (0, outputs) for part in ("weight", "bias")}
        found[f"{name}.head.adapter.weight"] = 1, outputs
        found[f"{name}.head.regression"] = 2, [_candidates_to(linear)]
    return found
