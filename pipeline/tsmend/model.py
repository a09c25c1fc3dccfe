"""A trained model: the networks, the detector, and a profile of each series of its history."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from tsmend.formats import model_file
from tsmend.formats.records import flatten, unflatten
from tsmend.kernels import Floats, Records
from tsmend.peers.table import PEERING, size_of
from tsmend.repairers.networks import Networks, Sizes
from tsmend.schema import ADAPTER, CAUSAL_SCORER, SHAPE_BINS, TWO_SIDED_SCORER, Schema, make_layout
from tsmend.series.profile import NO_PEERING, NO_SHAPE, PROFILE, blank_profiles
from tsmend.series.rules import Rules
from tsmend.windows.dynamics import MAX_SIBLINGS
from tsmend.windows.long_ring import cells_needed
from tsmend.windows.run_memory import MAX_PEERS


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    channels: tuple[str, ...]
    sensors: tuple[str, ...]  # those it was trained on
    periods: tuple[int, ...]  # of its series, the commonest first
    timezone: str
    segments: tuple[int, int, int]
    rules: Rules
    mapping: dict[str, Any]
    sizes: Sizes
    peered: int = 0  # series that have peers or are one
    base_id: str = ""  # if it is the base model, put to some channels
    origin: dict[str, str] = {}  # of the base model: the command, the seed and the commit that made it
    former_id: str = ""  # its id in the format that it was migrated from


@dataclass
class Model:
    """Adapter c is that of channel c's usual series. The last is their mean, for a channel that the model lacks."""

    settings: Settings
    networks: Networks
    profiles: Records  # (sensors + 1, C); the last row is where any other sensor starts from
    shapes: Floats  # (shapes, SHAPE_BINS)
    siblings: NDArray[np.int32]  # (C, MAX_SIBLINGS): the other channels that each reads, closest first
    peers: Records  # (peered,)
    precisions: Floats  # see peers/table.py
    adapters: Records
    causal: Records  # (1,)
    two_sided: Records  # (1,)

    @classmethod
    def blank(cls, settings: Settings) -> Self:
        count = len(settings.channels)
        return cls(
            settings,
            Networks(settings.sizes).eval(),
            blank_profiles((len(settings.sensors) + 1, count), settings.periods[0]),
            np.zeros((0, SHAPE_BINS), np.float32),
            np.zeros((count, MAX_SIBLINGS), np.int32),
            np.zeros(settings.peered, PEERING),
            np.zeros(0, np.float32),
            np.zeros(settings.sizes.adapters, ADAPTER),
            np.zeros(1, CAUSAL_SCORER),
            np.zeros(1, TWO_SIDED_SCORER),
        )

    @property
    def channels(self) -> tuple[str, ...]:
        return self.settings.channels

    @property
    def is_trained(self) -> bool:
        """On the user's own series."""
        return not self.settings.base_id

    @property
    def period(self) -> int:
        """That of most of its series."""
        return self.settings.periods[0]

    @property
    def rules(self) -> Rules:
        return self.settings.rules

    @property
    def timezone(self) -> str:
        return self.settings.timezone

    @property
    def mapping(self) -> dict[str, Any]:
        return self.settings.mapping

    @property
    def schema(self) -> Schema:
        layout = make_layout(self.settings.segments, self.settings.sizes.siblings, self.timezone, not self.is_trained)
        return Schema(layout, self.adapters, self.shapes, self.causal[0], self.two_sided[0])

    @cached_property
    def longest_lag(self) -> int:
        return int(self.schema.layout["longest_lag"])

    @cached_property
    def cells(self) -> int:
        """The length of a long ring."""
        return max(cells_needed(self.longest_lag, period) for period in self.settings.periods)

    @cached_property
    def trained_sensors(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.settings.sensors)}

    @cached_property
    def peer_period(self) -> int:
        """The shortest period of the series that have a peer on another sensor, or 0 if none has."""
        peers = self.peers
        apart = peers["sensor"][peers["peers"]] != peers["sensor"][:, None]
        found = peers[(apart & (np.arange(MAX_PEERS) < peers["count"][:, None])).any(axis=1)]
        return int(self.profiles["rhythm"]["period"][found["sensor"], found["column"]].min()) if len(found) else 0

    @cached_property
    def peer_names(self) -> list[tuple[str, str]]:
        """The sensor and the channel of each row of `peers`."""
        return [(self.settings.sensors[s], self.channels[c]) for s, c in self.peers[["sensor", "column"]].tolist()]

    @property
    def id(self) -> str:
        """The base model has one id whatever its channels, so a state loses nothing when another channel appears."""
        if not self.is_trained:
            return self.settings.base_id
        digest = hashlib.sha256(msgspec.json.encode(self.settings))
        for _, tensor in sorted(self._tensors().items()):
            digest.update(tensor.tobytes())
        return digest.hexdigest()[:12]

    def average_adapters(self) -> None:
        """Makes the last adapter the mean of the others."""
        with torch.no_grad():
            for weights in (*self.networks.by_adapter(), *(self.adapters[name] for name in ADAPTER.names or ())):
                weights[-1] = weights[:-1].mean(0)

    def _tables(self) -> dict[str, Records]:
        return {name: getattr(self, name) for name in ("profiles", "peers", "adapters", "causal", "two_sided")}

    def _tensors(self) -> dict[str, NDArray[Any]]:
        tensors = {name: value.cpu().numpy() for name, value in self.networks.state_dict().items()}
        for name, table in self._tables().items():
            tensors |= flatten(name, table)
        return tensors | {"shapes": self.shapes, "siblings": self.siblings, "precisions": self.precisions}

    def save(self, path: str | Path) -> None:
        model_file.write(Path(path), msgspec.to_builtins(self.settings), self._tensors())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with model_file.read(Path(path)) as (settings, tensors):
            model = cls.blank(msgspec.convert(settings, Settings))
            for name, table in model._tables().items():
                unflatten(name, tensors, table)
            model.shapes = np.array(tensors.pop("shapes"), np.float32).reshape(-1, SHAPE_BINS)
            model.siblings[:] = tensors.pop("siblings")
            model.precisions = np.array(tensors.pop("precisions"), np.float32).reshape(-1)
            model.networks.load_state_dict({name: torch.tensor(value) for name, value in tensors.items()})
            model.check()
        return model

    def check(self) -> None:
        """The kernels do not check their indices."""
        profiles, blank = self.profiles, np.zeros((), PROFILE)
        ranges = (
            (np.array(self.settings.sizes.siblings), 0, MAX_SIBLINGS + 1),
            (self.siblings, 0, len(self.channels)),
            (profiles["adapter"], 0, len(self.adapters)),
            (profiles["peering"], NO_PEERING, len(self.peers)),
            (self.peers["count"], 0, MAX_PEERS + 1),
            (self.peers["peers"], 0, len(self.peers)),
            (self.peers["sensor"], 0, len(self.settings.sensors)),
            (self.peers["column"], 0, len(self.channels)),
            (self.peers["start"], 0, len(self.precisions) + 1 - size_of(self.peers["count"])),
            (profiles["shape"], NO_SHAPE, len(self.shapes)),
            (profiles["rhythm"]["period"], 1, 2**50),
            (profiles["rhythm"]["turn"], 0, len(blank["rhythm"]["intervals"])),
            (profiles["precision"]["decimals"], 0, 2**15 - 1),
        )
        if not all(((low <= values) & (values < high)).all() for values, low, high in ranges):
            raise ValueError("its parts do not fit each other")
