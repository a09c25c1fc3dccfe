"""One partition's sensors: their names, and their rows in a few shared arrays."""

import zlib
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tsmend.engine.scan import Rings
from tsmend.engine.stream import STREAM
from tsmend.errors import ModelError
from tsmend.model.model import Model
from tsmend.windows import layout
from tsmend.windows.grid import long_cells

VERSION = "1"
_FLEETING = 3  # a sensor with fewer readings gives way when room is short


def _shapes(model: Model) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    count, single = len(model.channels), np.dtype(np.float32)
    return {
        "clocks": ((), layout.SENSOR),
        "tracks": ((count,), layout.TRACK),
        "long": ((long_cells(model.frame.grid), count), single),
        "carry": ((count, model.networks.generator.carry), single),
    }


def sensor_bytes(model: Model) -> int:
    return sum(int(np.prod(shape)) * kind.itemsize for shape, kind in _shapes(model).values())


class State:
    """All that the engine remembers of one stream. Make one with `Engine.new_state`."""

    def __init__(self, model: Model, model_id: str) -> None:
        self.model, self.model_id = model, model_id
        self.stream = np.zeros(1, STREAM)
        self.arrays: dict[str, Any] = {
            key: np.zeros((0, *shape), kind) for key, (shape, kind) in _shapes(model).items()
        }
        self.names: list[str | None] = []  # by row; None where it is free
        self.rows: dict[str, int] = {}
        self.free: list[int] = []
        self.evicted = 0
        self._evicted_at = 0
        self._looked_up: tuple[Sequence[str], NDArray[np.int64]] = ((), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def stream_time(self) -> int | None:
        return int(self.stream["time"][0]) if self.stream["count"][0] else None

    @property
    def rings(self) -> Rings:
        used, arrays = len(self.names), self.arrays
        return Rings(self.stream[0], arrays["clocks"][:used], arrays["tracks"], arrays["long"], self.model.traits)

    def look_up(self, sensors: Sequence[str]) -> NDArray[np.int64]:
        """Each reading's row, or -1. Asking again about the same batch costs nothing."""
        if sensors is not self._looked_up[0] or len(sensors) != len(self._looked_up[1]):
            self._looked_up = sensors, np.fromiter(map(self.rows.get, sensors, repeat(-1)), np.int64, len(sensors))
        return self._looked_up[1]

    def admit(self, sensors: Sequence[str], room: int) -> None:
        """Gives rows to the batch's new sensors, in order of arrival, while there is room."""
        unknown = np.flatnonzero(self.look_up(sensors) < 0)
        strangers = list(map(sensors.__getitem__, unknown.tolist()))
        new = list(dict.fromkeys(strangers))
        if len(new) > room:
            room += self._evict_fleeting()
        for name in new[: max(room, 0)]:
            if not self.free:
                self.free.append(len(self.names))
                self.names.append(None)
            self.rows[name] = row = self.free.pop()
            self.names[row] = name
        self._grow()
        self._looked_up[1][unknown] = np.fromiter(map(self.rows.get, strangers, repeat(-1)), np.int64, len(strangers))
        self._link(new[: max(room, 0)])

    def done_with_batch(self) -> None:
        self._looked_up = (), np.zeros(0, np.int64)

    def _grow(self) -> None:
        """Resizing in place remaps the pages, so growth never holds two copies."""
        if len(self.names) > len(self.arrays["clocks"]):
            rows = len(self.names) + len(self.names) // 64
            for array in self.arrays.values():
                array.resize((rows, *array.shape[1:]), refcheck=False)

    def _link(self, names: Sequence[str]) -> None:
        trained, clocks, rows = self.model.trained_sensors, self.arrays["clocks"], [self.rows[name] for name in names]
        clocks["traits"][rows] = [trained.get(name, len(trained)) for name in names]
        clocks["phase"][rows] = [zlib.crc32(name.encode(errors="replace")) for name in names]

    def _idle_for(self, duration: int) -> NDArray[np.bool_]:
        """Both clocks must agree, so that neither a burst of wild times nor a jittery stream makes a sensor idle."""
        clocks, stream = self.rings.clocks, self.stream[0]
        quiet = np.minimum(stream["time"] - clocks["heard"], stream["run"] - clocks["heard_run"])
        idle: NDArray[np.bool_] = (clocks["slot"] > 0) & (quiet > duration)
        return idle

    def evict_idle(self, horizon: int) -> None:
        if self.stream["run"][0] - self._evicted_at > horizon // 64:
            self._evicted_at = int(self.stream["run"][0])
            self._evict(self._idle_for(horizon))

    def _evict_fleeting(self) -> int:
        """Drops the sensors that came once or twice and went quiet, as a flood of made-up names does."""
        fleeting = self._idle_for(layout.RECENT * self.model.period) & (self.rings.clocks["readings"] < _FLEETING)
        rows = self._looked_up[1]
        fleeting[rows[rows >= 0]] = False
        return self._evict(fleeting)

    def _evict(self, chosen: NDArray[np.bool_]) -> int:
        rows = np.flatnonzero(chosen).tolist()
        for row in rows:
            del self.rows[str(self.names[row])]
            self.names[row] = None
        self.arrays["clocks"][rows] = np.zeros((), layout.SENSOR)
        self.free += rows
        self.evicted += len(rows)
        return len(rows)

    def hand_to(self, model: Model, model_id: str) -> None:
        """Lets another model take over. Its generator starts each open run again from the rings."""
        if model.state_key != self.model.state_key:
            raise ModelError("the new model has other channels, another period or another reach than the running one")
        self.model = model
        self._link(list(self.rows))
        if model_id != self.model_id:
            self.model_id, (shape, kind) = model_id, _shapes(model)["carry"]
            self.arrays["carry"] = np.zeros((len(self.arrays["clocks"]), *shape), kind)
            self.arrays["tracks"]["primed"] = 0

    def export(self) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
        """Copies of the arrays, and the text that goes with them."""
        arrays = {key: array[: len(self.names)].reshape(-1).view(np.uint8).copy() for key, array in self.arrays.items()}
        arrays["stream"] = self.stream.view(np.uint8).copy()
        arrays["names"] = np.frombuffer(msgspec.json.encode(self.names), np.uint8)
        return arrays, {"state_version": VERSION, "state_key": self.model.state_key, "model_id": self.model_id}

    def load(self, arrays: dict[str, NDArray[Any]], meta: dict[str, str]) -> None:
        """Takes what `export` gave, into an empty state."""
        if meta.get("state_version") != VERSION or meta.get("state_key") != self.model.state_key:
            raise ModelError("the state has another format, or another layout of channels")
        same_model = meta.get("model_id") == self.model_id
        try:
            self.names = msgspec.json.decode(arrays["names"].tobytes(), type=list[str | None])
            self.stream[:] = arrays["stream"].view(STREAM)
            for key, (shape, kind) in _shapes(self.model).items():
                self.arrays[key] = np.zeros((len(self.names), *shape), kind)
                if key != "carry" or same_model:
                    self.arrays[key].reshape(-1).view(np.uint8)[:] = arrays[key]
        except (KeyError, ValueError, msgspec.MsgspecError) as error:
            raise ModelError(f"the state is damaged: {error}") from None
        self.rows = {name: row for row, name in enumerate(self.names) if name is not None}
        self.free = [row for row, name in enumerate(self.names) if name is None]
        self._link(list(self.rows))
        if not same_model:
            self.arrays["tracks"]["primed"] = 0
