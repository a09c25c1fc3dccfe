"""Each row's sensor: from a field, from a measurement and its tags, or from the record's key."""

from collections.abc import Sequence
from typing import Any

from tsmend_daemon.codecs.documents import ABSENT
from tsmend_daemon.codecs.memo import Memo
from tsmend_daemon.codecs.messages import MAX_SENSOR_CHARS, Record, name_of
from tsmend_daemon.codecs.syntax import Cells, Syntax, is_empty
from tsmend_daemon.codecs.tags import Tags


class Sensors:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax, self._layout = syntax, syntax.layout
        self._known = Memo(self._name)

    def read(self, cells: Cells, records: Sequence[Record]) -> tuple[list[Any], list[Any], bool]:
        """Each sensor as its own field spelt it; as text, or None; and whether all are surely fit to be names."""
        if self._layout.tags:
            sensors = self._tagged(self._layout.tags, cells, records)
            return [ABSENT] * cells.count, sensors, _are_names(sensors)
        names = cells.column(self._layout.sensors)
        if _are_names(names):
            return names, names, True
        read = self._layout.keys.read
        if is_empty(names):
            sensors = [read(record.key)[0] for record in records]
        else:
            sensors = [name_of(name) or read(record.key)[0] for name, record in zip(names, records, strict=True)]
        if self._layout.finds_sensor:
            names, sensors = self._with_spares(cells.column(self._layout.spares), names, sensors)
        return names, sensors, _are_names(sensors)

    @staticmethod
    def _with_spares(spares: list[Any], names: list[Any], sensors: list[Any]) -> tuple[list[Any], list[Any]]:
        """A spare field names the sensor if nothing else does, or if the key agrees. With none, all is one sensor."""
        if is_empty(spares):
            return names, sensors if all(sensors) else [sensor or "" for sensor in sensors]
        texts = _texts(spares)
        sensors = [sensor or text or "" for sensor, text in zip(sensors, texts, strict=True)]
        rows = zip(names, spares, texts, sensors, strict=True)
        return [spare if name is ABSENT and text == sensor else name for name, spare, text, sensor in rows], sensors

    def _tagged(self, tags: Tags, cells: Cells, records: Sequence[Record]) -> list[str | None]:
        """The key counts where no tag names the sensor, or where a pattern says that it holds the sensor."""
        keys, measurements = self._layout.keys, _texts(cells.column(((tags.measurement,),)))
        if tags.picked is None:
            columns = [self._syntax.tag_sets(cells)]
        else:
            columns = [_texts(cells.column(field)) for field in tags.picked.values()]
        names = list(map(self._known.__getitem__, zip(measurements, *columns, strict=True)))
        always = keys.is_given and tags.picked is None
        if all(names) and not always:
            return names
        return [
            tags.with_key(name, measurement, keys.read(record.key)[0]) if always or not name else name
            for name, measurement, record in zip(names, measurements, records, strict=True)
        ]

    def _name(self, cells: tuple[Any, ...]) -> str | None:
        tags, (measurement, *values) = self._layout.tags, cells
        assert tags
        if tags.picked is None:
            return tags.name(measurement, self._syntax.tags_in(values[0]).items())
        return tags.name(measurement, zip(tags.picked, values, strict=True))


def _texts(column: list[Any]) -> list[Any]:
    try:
        "".join(column)
    except TypeError:
        return list(map(name_of, column))
    return column


def _are_names(names: list[Any]) -> bool:
    try:
        total = len("".join(names))
    except TypeError:
        return False
    return all(names) and (total <= MAX_SENSOR_CHARS or max(map(len, names)) <= MAX_SENSOR_CHARS)
