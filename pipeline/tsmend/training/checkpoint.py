"""The state of a training run, as a safetensors file that lets it go on after a kill."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tsmend.atomic import atomic_path
from tsmend.training.learner import Learner

VERSION = "1"


class Progress(msgspec.Struct):
    key: str  # of the data and the options
    epoch: int = 0
    step: int = 0
    seconds: float = 0.0
    best_errors: list[float] = msgspec.field(default_factory=lambda: [1e30, 1e30])  # live, final
    best_steps: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    curves: dict[str, list[tuple[int, float]]] = msgspec.field(default_factory=dict)


def _flat(part: Any) -> dict[str, Tensor]:
    if not isinstance(part, torch.optim.Optimizer):
        return dict(part.state_dict())
    return {
        f"{number}/{name}": value
        for number, state in part.state_dict()["state"].items()
        for name, value in state.items()
    }


def _restore(part: Any, flat: dict[str, Tensor]) -> None:
    if not isinstance(part, torch.optim.Optimizer):
        part.load_state_dict(flat)
        return
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in flat.items():
        number, name = key.split("/")
        state.setdefault(int(number), {})[name] = value
    part.load_state_dict(part.state_dict() | {"state": state})


def save(path: Path, learner: Learner, best: torch.nn.Module, progress: Progress) -> None:
    parts = learner.parts() | {"best": best}
    tensors = {f"{name}:{key}": value.cpu() for name, part in parts.items() for key, value in _flat(part).items()}
    metadata = {"version": VERSION, "progress": msgspec.json.encode(progress).decode()}
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def resume(path: Path, learner: Learner, best: torch.nn.Module, key: str) -> Progress | None:
    """Loads the checkpoint, unless there is none of this same run."""
    try:
        with safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        progress = msgspec.json.decode(metadata.get("progress", ""), type=Progress)
    except OSError, SafetensorError, msgspec.MsgspecError:
        return None
    if metadata.get("version") != VERSION or progress.key != key:
        return None
    for name, part in (learner.parts() | {"best": best}).items():
        _restore(
            part, {key.removeprefix(f"{name}:"): value for key, value in tensors.items() if key.startswith(f"{name}:")}
        )
    return progress
