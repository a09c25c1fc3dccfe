"""From a model file of format 1 to one of format 2.

Format 1 had one period for the model, and one kind and scale for each channel. Each trained series gets those as its
profile, and each channel's own weights become an adapter. The networks have gained inputs, which get no weight,
and they repair no run that is longer than before. Of the two point scorers, only the causal one is kept.
"""

import hashlib
import re
from typing import Any

import msgspec
import numpy as np

from tsmend.features.table import (
    END_CANDIDATES,
    ESTIMATES,
    MAX_CANDIDATES,
    MAX_DETECTOR,
    OUTLOOK_CANDIDATES,
    OUTLOOK_INPUTS,
    OWN_SEQUENCE,
    SCALE,
    Context,
    Sequence,
)
from tsmend.formats.records import Arrays, flatten
from tsmend.kernels import Records
from tsmend.peers.table import PEERING
from tsmend.schema import BANDS, SHAPE_BINS, make_layout
from tsmend.series.habits import borrow_habits, settle_kind
from tsmend.series.kinds import only_rises
from tsmend.series.profile import BORROWED, NO_SHAPE, ON_CHANGE, PERIODIC, TRAINED, blank_profiles
from tsmend.windows.rings import REACH

_SCALE = {"unit": "spread", "width": "scale", "far_low": "wild_low", "far_high": "wild_high"} | {
    name: name for name in ("step", "jitter", "centre", "least", "most", "gate", "repeats", "momentum")
}
_ADAPTER = {"lag_weights": "kinship"} | {
    **{name: name for name in ("regression", "far_shape", "far_memory", "far_width")},
    **{f"sequence_{name}": f"sheet_{name}" for name in ("weights", "bias")},
}
_UNDECLARED = {"kind": "level", "no_data": [], "keep_nulls": False}
_HEAD = {"weights": "second", "bias": "second_bias", "last": "last", "threshold": "threshold"}
_LAYERS = {"reader": "input", "weigher": "head", "own": "adapter"}
_MOST_CAREFUL, _AS_CAREFUL = 4.0, 3.5
"""Format 1's highest threshold for an audit, and one that finds as much under the present checks."""
_NEVER_CHOSEN = -100.0
_BY_CHANNEL = re.compile(r"\.(own\.weight|regression|blend|stretch)$")


def migrate(old: dict[str, Any], tensors: Arrays) -> tuple[dict[str, Any], Arrays]:
    channels, profiles = old["channels"], _profiles(old, tensors)
    settings = {name: old[name] for name in ("channels", "sensors", "timezone", "segments", "mapping")}
    sizes = {name: size for name, size in old["sizes"].items() if name not in ("channels", "facts", "terms")}
    settings["sizes"] = sizes | {"adapters": len(channels) + 1, "siblings": old["partners"]}
    settings["periods"], settings["former_id"] = [old["period"]], _id(old, tensors)
    rules = ({name: part for name, part in rule.items() if part != _UNDECLARED.get(name)} for rule in old["rules"])
    settings["rules"] = [rule | {"channel": name} for name, rule in zip(channels, rules, strict=True) if rule]

    new = flatten("profiles", profiles) | {"siblings": tensors["channels.partners"]}
    new["shapes"] = tensors["traits.shape"].reshape(-1, SHAPE_BINS)
    new |= {f"adapters.{name}": _with_mean(tensors[f"channels.{source}"]) for name, source in _ADAPTER.items()}
    of_peers = [Sequence.PEERS_FIT] * (OWN_SEQUENCE - Sequence.PEERS_FIT)
    new["adapters.sequence_weights"] = np.insert(new["adapters.sequence_weights"], of_peers, 0, axis=1)
    new["adapters.counts"] = _with_mean(1.0 * only_rises(tensors["channels.kind"]))
    layout = make_layout(old["segments"], 0, "UTC")
    too_short = int(np.sum(layout["lags"][: layout["segments"]] < old["period"]))  # format 1 did not list these
    new["adapters.lag_weights"] = np.roll(new["adapters.lag_weights"], too_short, axis=2)
    new["adapters.scorer_bias"] = _with_mean(tensors["channels.leaning"][:, 0])
    new["causal.first"] = tensors["judges.first"][:1, :MAX_DETECTOR]
    new |= {f"two_sided.{name}": tensors[f"auditor.{name}"] for name in ("gates", "gates_bias")}
    for name, source in (("causal", "judges"), ("two_sided", "auditor")):
        new |= {f"{name}.head.{part}": tensors[f"{source}.{field}"][:1] for part, field in _HEAD.items()}
    threshold = new["two_sided.head.threshold"]
    new["two_sided.head.threshold"] = np.where(threshold == _MOST_CAREFUL, _AS_CAREFUL, threshold)
    for name, weights in tensors.items():
        if name.startswith(("generator.", "reviser.")):
            renamed = ".".join(_LAYERS.get(part, part) for part in name.split("."))
            new[renamed] = _with_mean(weights) if _BY_CHANNEL.search(name) else weights
    _add_outlook(new, len(channels) + 1)
    return settings, new


def _add_outlook(new: Arrays, adapters: int) -> None:
    new |= flatten("peers", np.zeros(0, PEERING)) | {"precisions": np.zeros(0, np.float32)}
    new["adapters.expectation"] = np.zeros((adapters, BANDS, MAX_CANDIDATES + OUTLOOK_CANDIDATES))
    new["adapters.reach"], new["adapters.regression"] = np.full(adapters, REACH), _in_bands(new["adapters.regression"])
    for network, ends in (("generator", 0), ("reviser", END_CANDIDATES)):
        first, head, more = f"{network}.input.linear.weight", f"{network}.head.", OUTLOOK_CANDIDATES + ends
        new[first] = np.insert(new[first], [-len(Context.tagged(SCALE))] * (OUTLOOK_INPUTS + 2 * ends), 0, axis=1)
        guesses = [-2 - new[head + "regression"].shape[2]] * (
            ESTIMATES + (ends > 0)
        )  # the gate and the width come last
        for name, axis, unused in (
            ("linear.weight", 0, 0),
            ("linear.bias", 0, _NEVER_CHOSEN),
            ("adapter.weight", 1, 0),
        ):
            new[head + name] = np.insert(np.insert(new[head + name], guesses, unused, axis), [-2] * more, 0, axis)
        new[head + "regression"] = _in_bands(np.pad(new[head + "regression"], ((0, 0), (0, 0), (0, more))))
        new[head + "blend"], new[head + "stretch"] = (
            _in_bands(new[head + "blend"][:, None]),
            _in_bands(new[head + "stretch"]),
        )


def _in_bands(weights: Any) -> Any:
    """The last band stands for the later ones too."""
    return weights[:, np.minimum(np.arange(BANDS), weights.shape[1] - 1)]


def _with_mean(weights: Any) -> Any:
    return np.concatenate([weights, weights.mean(axis=0, keepdims=True)])


def _id(settings: dict[str, Any], tensors: Arrays) -> str:
    """As the snapshots of format 1 name the model."""
    digest = hashlib.sha256(msgspec.json.encode(settings))
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()[:12]


def _profiles(old: dict[str, Any], tensors: Arrays) -> Records:
    mean = tensors["traits.centre"]
    profiles, trained = blank_profiles(mean.shape, old["period"]), np.isfinite(mean)
    scale, rhythm, precision = profiles["scale"], profiles["rhythm"], profiles["precision"]
    profiles["kind"], profiles["adapter"] = tensors["channels.kind"], np.arange(mean.shape[1])
    profiles["shape"] = np.where(trained, np.arange(mean.size).reshape(mean.shape), NO_SHAPE)
    for name, source in _SCALE.items():
        scale[name] = tensors[f"channels.{source}"]
    scale["mean"], scale["spread"], scale["source"] = (
        mean,
        tensors["traits.spread"],
        np.where(trained, TRAINED, BORROWED),
    )
    rhythm["mode"], rhythm["trained"] = (PERIODIC, old["period"]) if old["regular"] else (ON_CHANGE, 0)
    for end, source in (("low", "least"), ("high", "most")):
        profiles[end]["edge"] = profiles[end]["base"] = profiles[end]["level"] = tensors[f"channels.{source}"]
    for name, unknown in (("decimals", 0), ("digits", 7)):
        precision[name] = np.where(trained, tensors[f"channels.{name}"], unknown)
    precision["count"] = 255 * trained
    settle_kind(profiles)
    borrow_habits(profiles, ~trained)
    return profiles
