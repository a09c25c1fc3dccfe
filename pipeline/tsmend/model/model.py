"""A trained model, and its file: one safetensors file whose settings are JSON metadata. Nothing is unpickled."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import nn

from tsmend.atomic import atomic_path
from tsmend.errors import ModelError, SettingError
from tsmend.model.networks import Generator, Reviser, Sizes
from tsmend.rules import Rule
from tsmend.windows import layout
from tsmend.windows.grid import make_grid
from tsmend.windows.kernels import Records

FORMAT = "tsmend-model"
VERSION = 1


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    channels: tuple[str, ...]
    period: int
    regular: bool  # False where sensors report only on change
    timezone: str
    segments: tuple[int, int, int]
    partners: int
    rules: tuple[Rule, ...]
    mapping: dict[str, Any]
    sizes: Sizes
    sensors: tuple[str, ...]  # those it was trained on, in the order of the traits


class Networks(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.generator, self.reviser = Generator(sizes), Reviser(sizes)


@dataclass
class Model:
    settings: Settings
    networks: Networks
    facts: Records  # (C,) of layout.CHANNEL
    traits: Records  # (sensors + 1, C) of layout.TRAITS; the last row is for any other sensor
    judges: Records  # (2,) of layout.JUDGE
    auditor: Records  # (1,) of layout.AUDITOR

    @classmethod
    def blank(cls, settings: Settings) -> Self:
        count = len(settings.channels)
        traits = np.zeros((len(settings.sensors) + 1, count), layout.TRAITS)
        traits["centre"] = np.nan
        networks = Networks(settings.sizes).eval()
        judges, auditor = np.zeros(2, layout.JUDGE), np.zeros(1, layout.AUDITOR)
        return cls(settings, networks, np.zeros(count, layout.CHANNEL), traits, judges, auditor)

    @property
    def channels(self) -> tuple[str, ...]:
        return self.settings.channels

    @property
    def period(self) -> int:
        return self.settings.period

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.settings.rules

    @property
    def timezone(self) -> str:
        return self.settings.timezone

    @property
    def mapping(self) -> dict[str, Any]:
        return self.settings.mapping

    @cached_property
    def frame(self) -> layout.Frame:
        s = self.settings
        return layout.Frame(make_grid(s.period, s.segments, s.partners, s.timezone, s.regular)[0], self.facts)

    @cached_property
    def trained_sensors(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.settings.sensors)}

    @property
    def id(self) -> str:
        return _digest(msgspec.json.encode(self.settings), self._tensors())[:12]

    @property
    def state_key(self) -> str:
        """Equal for models with the same channels, period and reach, which can take over each other's state."""
        return msgspec.json.encode([self.channels, self.period, int(self.frame.grid["span"])]).decode()

    def _tables(self) -> dict[str, Records]:
        return {"channels": self.facts, "traits": self.traits, "judges": self.judges, "auditor": self.auditor}

    def _tensors(self) -> dict[str, NDArray[Any]]:
        tensors = {name: value.cpu().numpy() for name, value in self.networks.state_dict().items()}
        for name, table in self._tables().items():
            tensors |= {f"{name}.{field}": table[field] for field in table.dtype.names}
        return {name: np.ascontiguousarray(value) for name, value in tensors.items()}

    def save(self, path: str | Path) -> None:
        settings, tensors = msgspec.json.encode(self.settings), self._tensors()
        metadata = {"format": FORMAT, "version": str(VERSION), "settings": settings.decode()}
        with atomic_path(Path(path)) as scratch:
            scratch.write_bytes(safetensors.numpy.save(tensors, metadata | {"sha256": _digest(settings, tensors)}))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        settings, tensors = _read(Path(path))
        try:
            model = cls.blank(msgspec.json.decode(settings, type=Settings))
            for name, table in model._tables().items():
                for field in table.dtype.names:
                    table[field] = tensors.pop(f"{name}.{field}")
            model.networks.load_state_dict({name: torch.from_numpy(value) for name, value in tensors.items()})
            model._check()
        except (msgspec.MsgspecError, SettingError, KeyError, ValueError, RuntimeError) as error:
            raise ModelError(f"the model file {path} is damaged: {error}") from None
        return model

    def _check(self) -> None:
        """The kernels do not check their indices."""
        grid, sizes, count = self.frame.grid, self.settings.sizes, len(self.channels)
        fits = (grid["facts"], grid["terms"], count, count) == (
            sizes.facts,
            sizes.terms,
            sizes.channels,
            len(self.rules),
        )
        partners = self.facts["partners"]
        if not (
            fits and 0 <= grid["partners"] <= layout.MAX_PARTNERS and 0 <= partners.min() <= partners.max() < count
        ):
            raise ValueError("its parts do not fit each other")


def _digest(settings: bytes, tensors: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(settings)
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _read(path: Path) -> tuple[bytes, dict[str, NDArray[Any]]]:
    if not path.is_file():
        raise ModelError(f"there is no model file {path}")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ModelError(f"{path} is a safetensors file, but not a tsmend model")
            if metadata.get("version") != str(VERSION):
                raise ModelError(f"{path} has model format {metadata.get('version')}; this tsmend reads {VERSION}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise ModelError(f"cannot read {path} as a tsmend model: {error}") from None
    settings = metadata.get("settings", "").encode()
    if _digest(settings, tensors) != metadata.get("sha256"):
        raise ModelError(f"the model file {path} is damaged: its checksum does not match")
    return settings, tensors
