"""One partition's sensors and series: their names, and their rows in a few shared arrays."""

import zlib
from collections.abc import Sequence
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.catalog import Catalog, Key
from tsmend.engine.clock import CLOCK, SENSOR, idle_sensors
from tsmend.engine.scan import Sensors
from tsmend.features.final import RUN_END
from tsmend.kernels import Records
from tsmend.model import Model
from tsmend.repairers.passes import Carries
from tsmend.series.profile import AUTO, NO_SHAPE, OWN
from tsmend.windows.dynamics import STUDY
from tsmend.windows.rings import SERIES, Store

Rows = NDArray[np.int64]
_serials = count()


def sensor_bytes(model: Model, series: int | None = None) -> int:
    """For a sensor that has this many series; by default, every channel."""
    each = SERIES.itemsize + 4 * (model.cells + model.networks.generator.carry)
    return SENSOR.itemsize + 4 * len(model.channels) + each * (series or len(model.channels))


def _grow(rows: int, *arrays: NDArray[Any]) -> None:
    """Resizing in place remaps the pages, so growth never holds two copies."""
    for array in arrays:
        if rows > len(array):
            array.resize((rows + rows // 64, *array.shape[1:]), refcheck=False)


class State:
    """All that the engine remembers of one stream. Make one with `Engine.new_state`."""

    def __init__(self, catalog: Catalog) -> None:
        model = catalog.model
        self.catalog, self.serial = catalog, next(_serials)
        self.clock = np.zeros(1, CLOCK)
        self.keys: list[Key | None] = []  # by sensor row; None where it is free
        self.rows: dict[Key, int] = {}
        self.sensor_records = np.zeros(0, SENSOR)
        self.table = np.zeros((0, len(model.channels)), np.int32)  # each sensor's series, or -1
        self.series = np.zeros(0, SERIES)
        self.long = np.zeros((0, model.cells), np.float32)
        self.carry = Carries(np.zeros((0, model.networks.generator.carry), np.float32))
        self.owners = np.zeros(0, np.int64)  # each series' sensor
        self.series_rows = 0  # in use or free
        self.free_sensors: list[int] = []
        self.free_series: list[int] = []
        self.evicted = 0
        self.ends: list[Records] = []  # of long runs, if the scan keeps them
        self.foreseen = np.zeros(0, RUN_END)  # those of an earlier scan of the same readings
        self._looked_up: tuple[Sequence[Key], Rows] = ((), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def series_held(self) -> int:
        return self.series_rows - len(self.free_series)

    @property
    def time(self) -> int | None:
        """By the partition's clock."""
        return int(self.clock["time"][0]) if self.clock["tick"][0] else None

    @property
    def store(self) -> Store:
        return Store(self.series, self.long)

    @property
    def sensors(self) -> Sensors:
        return Sensors(self.clock[0], self.sensor_records[: len(self.keys)], self.table)

    def look_up(self, keys: Sequence[Key]) -> Rows:
        """Each reading's sensor, or -1. Asking again about the same batch costs nothing."""
        if keys is not self._looked_up[0] or len(keys) != len(self._looked_up[1]):
            self._looked_up = keys, np.fromiter(map(self.rows.get, keys, repeat(-1)), np.int64, len(keys))
        return self._looked_up[1]

    def done_with_batch(self) -> None:
        self._looked_up = (), np.zeros(0, np.int64)

    def admit(self, keys: Sequence[Key], room: int) -> None:
        """Gives rows to the batch's new sensors, in order of arrival, while there is room."""
        found = self.look_up(keys)
        unknown = np.flatnonzero(found < 0)
        strangers = list(map(keys.__getitem__, unknown.tolist()))
        new = list(dict.fromkeys(strangers))
        if len(new) > room:
            room += self.evict(len(new) - room, found[found >= 0])
        self.add_sensors(new[: max(room, 0)])
        found[unknown] = np.fromiter(map(self.rows.get, strangers, repeat(-1)), np.int64, len(strangers))

    def add_sensors(self, keys: Sequence[Key]) -> None:
        for key in keys:
            if not self.free_sensors:
                self.free_sensors.append(len(self.keys))
                self.keys.append(None)
            self.rows[key] = row = self.free_sensors.pop()
            self.keys[row] = key
        _grow(len(self.keys), self.sensor_records, self.table)
        rows = [self.rows[key] for key in keys]
        self.table[rows] = -1
        self.sensor_records["phase"][rows] = [zlib.crc32(str(key).encode(errors="replace")) for key in keys]

    def add_series(self, sensors: Rows, columns: Rows) -> None:
        """Gives rows to series that have none. A pair may come more than once."""
        sensors, columns = np.divmod(np.unique(sensors * self.table.shape[1] + columns), self.table.shape[1])
        reused = [self.free_series.pop() for _ in range(min(len(sensors), len(self.free_series)))]
        first, self.series_rows = self.series_rows, self.series_rows + len(sensors) - len(reused)
        rows = np.concatenate([np.array(reused, np.int64), np.arange(first, self.series_rows)])
        _grow(self.series_rows, self.series, self.long, self.carry.values, self.owners)
        self.table[sensors, columns], self.series["row"][rows] = rows, rows
        self.series["siblings"][rows] = -1
        self.series["profile"][rows] = self.catalog.profiles(self.keys_of(sensors), columns)
        self.link(np.unique(sensors), rows)

    def keys_of(self, sensors: Rows) -> list[Key]:
        return list(map(self.keys.__getitem__, sensors.tolist()))  # type: ignore[arg-type]

    def link(self, sensors: Rows, rows: Rows) -> None:
        """Tells these sensors' series their columns and siblings, and the series in `rows` their rules."""
        model = self.catalog.model
        table, by_name = self.table[sensors], np.argsort(model.channels)
        place, ranks = np.nonzero(table[:, by_name] >= 0)
        held = table[place, columns := by_name[ranks]]
        self.owners[held], self.series["column"][held] = sensors[place], columns
        self.series["phase"][held] = self.sensor_records["phase"][sensors[place]] % STUDY
        is_last = np.diff(place, append=-1) != 0
        self.series["next_row"][held] = np.where(is_last, held[np.searchsorted(place, place)], np.roll(held, -1))
        if model.is_trained:
            self.series["siblings"][held] = table[place[:, None], model.siblings[columns]]
        rules = self.catalog.rule_rows(self.keys_of(self.owners[rows]), self.series["column"][rows].astype(np.int64))
        self.series["rule"][rows] = rules
        self._obey(rows, self.catalog.rules[["kind", "low", "high"]][rules])

    def _obey(self, rows: Rows, rules: Records) -> None:
        """A declared kind drops the scale that was learnt for another, and declared bounds the codes between them."""
        profiles, scale = self.series["profile"], self.series["profile"]["scale"]
        other = (rules["kind"] != AUTO) & (rules["kind"] != profiles["kind"][rows])
        changed = rows[other]
        profiles["kind"][changed], profiles["shape"][changed] = rules["kind"][other], NO_SHAPE
        profiles["seen"]["count"][changed], scale["source"][changed] = 0, OWN
        scale["far_low"][changed], scale["far_high"][changed] = -np.inf, np.inf
        codes, low, high = scale["codes"][rows], rules["low"][:, None], rules["high"][:, None]
        scale["codes"][rows] = np.where(np.isfinite(high - low) & (low <= codes) & (codes <= high), np.nan, codes)

    def evict(self, wanted: int, spared: Rows) -> int:
        """Drops idle sensors, the least recently heard first. It makes some room to spare, since looking costs time."""
        records = self.sensors.records
        idle = idle_sensors(self.clock[0], records)
        idle[spared] = idle[self.free_sensors] = False
        rows = np.flatnonzero(idle)
        rows = rows[np.argsort(records["heard"][rows], kind="stable")[: wanted + len(records) // 256]]
        self.forget_sensors(rows)
        self.evicted += len(rows)
        return len(rows)

    def forget_series(self, rows: NDArray[np.int32]) -> None:
        """Frees rows that the table no longer names. A series that read one of them chooses its siblings afresh."""
        bereft = np.isin(self.series["siblings"], rows).any(axis=1)
        self.series["siblings"][bereft], self.series["dynamics"]["siblings"][bereft] = -1, 0
        self.series[rows] = np.zeros((), SERIES)
        self.free_series += rows.tolist()

    def forget_sensors(self, rows: Rows) -> None:
        for key in self.keys_of(rows):
            self.keys[self.rows.pop(key)] = None
        series = self.table[rows][self.table[rows] >= 0]
        self.clock["voters"] -= self.sensor_records["votes"][rows].sum()
        self.sensor_records[rows], self.series[series] = np.zeros((), SENSOR), np.zeros((), SERIES)
        self.table[rows] = -1
        self.free_sensors += rows.tolist()
        self.free_series += series.tolist()
