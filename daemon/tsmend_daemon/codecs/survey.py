"""Reads messages of one form with no model, and finds their time, their sensor and their channels as it goes.

Each message's time and sensor are the best-named fields that it has itself, and a field is a channel from its first
number on. So what a message means depends neither on the messages before it nor on where a batch ends.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tsmend.readings import Readings
from tsmend.series.rules import Rules
from tsmend.tables.mapping import Mapping
from tsmend.tables.roles.naming import NUMBERS, Role, role_of
from tsmend_daemon.codecs import headers
from tsmend_daemon.codecs.channels import MAX_CHANNEL_CHARS, FoundChannels
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.codecs.crowding import known_bad
from tsmend_daemon.codecs.decoding import BatchDecoder
from tsmend_daemon.codecs.documents import ABSENT, Document, Path, find, place
from tsmend_daemon.codecs.forms import json_format, long_fields
from tsmend_daemon.codecs.json import encode
from tsmend_daemon.codecs.layout import Found
from tsmend_daemon.codecs.messages import Decoded, Message, Record
from tsmend_daemon.codecs.options import WireOptions
from tsmend_daemon.codecs.shapes import ANY, NULL, TEXT, Kind, Leaf, Shapes

MAX_NEW_FIELDS = 1000
"""A message with more brings no channel at all."""
OPEN_FORMATS = ("json", "connect", "confluent")
"""Those that have no place of their own for the time and the sensor."""

_MOST_OF_A_RANK = 16

log = logging.getLogger(__name__)


class Survey:
    """`sought` names the settings that the user left out. `findings` gathers what stood in for them."""

    def __init__(
        self, mapping: Mapping, options: WireOptions, channels: FoundChannels, sought: Collection[str]
    ) -> None:
        self.findings: set[tuple[str, str]] = set()
        self._mapping, self._options, self._channels = mapping, options, channels
        self._sought = set(sought) if options.format in OPEN_FORMATS else set()
        self._ranked: defaultdict[tuple[Role, int], set[Path]] = defaultdict(set)
        self._shapes = Shapes(("repair", "schema") if options.format in OPEN_FORMATS else ("repair", "tags"))
        self._root: Path = ("fields",) if options.format == "influx" else ()
        self._body: Path = ("payload",) if options.format == "connect" else ()
        self._codec, self._is_stale, self._has_warned = self._made(None), False, False

    @property
    def codec(self) -> Codec:
        """For all that has been found so far."""
        if self._is_stale or self._codec.channels != self._channels.names:
            self._codec, self._is_stale = self._made(self._codec), False
        return self._codec

    def decode(
        self, records: Sequence[Record], partitions: int, rules: Rules, most_points: int | None, *, wait: bool
    ) -> tuple[Codec, Decoded]:
        """With `most_points`, only the first records if all would make a larger table than that."""
        novel: dict[int, Document] = {}
        while True:
            codec = self.codec
            news = self._news(batch := codec.open(records, wait=wait))
            novel |= {row: batch.cells.documents[row] for row in news}
            if (crowded := self._learn(batch, news)) is None or codec.channels != self._channels.names:
                continue
            if most_points and (count := batch.records_within(most_points // len(codec.channels))) < len(records):
                records = records[:count]
                continue
            decoded = batch.decode(partitions, new_series=self._channels.is_open)
            self._admit_labels(decoded.readings)
            if codec.channels == self._channels.names:
                self._note_findings(batch, novel)
                return codec, self._labelled(decoded, batch, crowded, rules) if crowded else decoded

    def _made(self, earlier: Codec | None) -> Codec:
        def best(*roles: Role) -> tuple[Path, ...]:
            ranked = [(rank, len(at), at) for (role, rank), own in self._ranked.items() if role in roles for at in own]
            return tuple(path for *_, path in sorted(ranked))

        found = Found(
            times=best(Role.TIME, Role.DATE) if "time_field" in self._sought else None,
            dates=best(Role.DATE),
            sensors=best(Role.SENSOR) if "sensor_field" in self._sought else None,
            spares=best(Role.SPARE),
            named=self._channels.named if self._channels.is_open else None,
            types=self._shapes.json_types,
            opaque=self._shapes.opaque,
        )
        return Codec(self._mapping, self._channels.names, self._options, found=found, earlier=earlier)

    def _news(self, batch: BatchDecoder) -> dict[int, list[Leaf]]:
        """The fields that are new, by row. It takes the messages of another form out of the batch."""
        news, documents, root = {}, batch.cells.documents, self._root
        for row, document in documents.items():
            if self._body and b"Decimal" in (text := batch.texts[row] or b""):
                document = batch.syntax.parse_numbers(text)
            if leaves := self._shapes.news(document.get(root[0], {}) if root else document, root):
                news[row] = leaves
        for row in [row for row in news if self._is_of_another_form(documents[row])]:
            del documents[row], news[row]
            if not self._has_warned:
                self._has_warned = True
                log.warning("some messages are of another form than their partition's first, and pass unchanged")
        return news

    def _is_of_another_form(self, document: Document) -> bool:
        """Read as the rest are, its series would be mixed up."""
        if "format" in self._sought and self._options.format == "json" and json_format(document) != "json":
            return True
        body = find(document, (self._body,))
        return "channel_field" in self._sought and isinstance(body, dict) and long_fields(body) is not None

    def _learn(self, batch: BatchDecoder, news: dict[int, list[Leaf]]) -> dict[int, list[Leaf]] | None:
        """Returns the numbers that found no room, by row; or None if the batch must be opened again at once."""
        crowded, taken, sensors = defaultdict(list), set(batch.layout.paths), cache(batch.sensors)
        for row, leaves in news.items():
            if len(leaves) > MAX_NEW_FIELDS:
                if self._channels.is_open and not batch.layout.is_long:
                    crowded[row] = [leaf for leaf in leaves if _may_measure(*leaf) and leaf[0] not in taken]
                continue
            leaves = [leaf for leaf in leaves if not self._shapes.is_known(*leaf)]
            roles = [self._role(batch, path, value) if path not in taken else None for path, value in leaves]
            if any([self._rank(leaf[0], *role) for leaf, role in zip(leaves, roles, strict=True) if role]):  # noqa: C419
                return None
            for (path, value), role in zip(leaves, roles, strict=True):
                if role and role[0] is Role.CHANNEL and not self._admit(batch, row, path, sensors()[row]):
                    crowded[row].append((path, value))
                elif not self._would_hide_the_long_form(path):
                    self._is_stale |= self._shapes.meet(path, _kind_of(value) if role else ANY, batch.texts[row])
        return crowded

    def _role(self, batch: BatchDecoder, path: Path, value: Any) -> tuple[Role, int]:
        """A reference stands for its channel."""
        if len(path[-1]) > MAX_CHANNEL_CHARS:
            role, rank = Role.CHANNEL if isinstance(value, NUMBERS) else Role.NONE, 0
        else:
            role, rank = role_of(_of_value(path) if isinstance(value, NUMBERS) else path, value)
        name = batch.layout.name_at(_of_value(path))
        is_wanted = self._channels.is_open and not batch.layout.is_long and name not in self._mapping.skip_channels
        return (Role.NONE, 0) if role is Role.CHANNEL and not (name and is_wanted) else (role, rank)

    def _rank(self, path: Path, role: Role, rank: int) -> bool:
        """Returns whether the field is a new choice for the time or the sensor."""
        setting = "time_field" if role in (Role.TIME, Role.DATE) else "sensor_field"
        if role in (Role.CHANNEL, Role.NONE) or setting not in self._sought:
            return False
        if is_new := path not in (paths := self._ranked[role, rank]) and len(paths) < _MOST_OF_A_RANK:
            paths.add(path)
            self._is_stale = True
        return is_new

    def _admit(self, batch: BatchDecoder, row: int, path: Path, sensor: str | None) -> bool:
        """A name with a dot in the middle of a path would lead elsewhere."""
        name = batch.layout.name_at(path := _of_value(path)) or ""
        is_readable = len(name) <= MAX_CHANNEL_CHARS and path in batch.layout.number(name)
        return is_readable and self._channels.admit(name, sensor or "", batch.texts[row])

    def _would_hide_the_long_form(self, path: Path) -> bool:
        """A message that has both its fields must never be read in bulk, unseen."""
        if "channel_field" not in self._sought or not any(long_fields([path[-1], it]) for it in ("channel", "value")):
            return False
        return long_fields(each[-1] for each in (*self._shapes.kinds, path) if each[:-1] == self._body) is not None

    def _admit_labels(self, readings: Readings) -> None:
        """A label that finds no room is still a series, but one with no siblings."""
        if labels := readings.labels:
            for row in np.flatnonzero(~np.isnan(readings.values[:, 0])).tolist():
                if label := labels[row]:
                    self._channels.admit(label, readings.sensors[row], readings.times.item(row))

    def _note_findings(self, batch: BatchDecoder, documents: dict[int, Document]) -> None:
        layout, sensors = batch.layout, cache(batch.sensors)

        def name(field: tuple[Path, ...]) -> str:
            path = place(document, field)
            return layout.name_at(path) or ".".join(path)

        for row, document in documents.items():
            if row >= len(batch.ours) or not batch.ours[row]:
                continue
            if "time_field" in self._sought:
                times = " ".join(map(name, layout.times_in(document)))
                self.findings.add(("time_field", times) if times else ("record_time", ""))
            if "sensor_field" not in self._sought:
                continue
            if find(document, layout.sensors) is not ABSENT:
                self.findings.add(("sensor_field", name(layout.sensors)))
            elif layout.keys.read(batch.owners[row].key)[0] is not None:
                self.findings.add(("key", ""))
            else:
                self.findings.add(("sensor_field", name(layout.spares) if sensors()[row] else ""))

    @staticmethod
    def _labelled(decoded: Decoded, batch: BatchDecoder, crowded: dict[int, list[Leaf]], rules: Rules) -> Decoded:
        records, sensors, positions = list(decoded.records), batch.sensors(), set()
        for row, leaves in filter(lambda item: item[1], crowded.items()):
            positions.add(at := batch.positions.item(row))
            if bad := known_bad(batch.cells.documents[row], sensors[row] or "", leaves, batch.layout, rules):
                header = headers.for_line(headers.UNREPAIRED, 0 if batch.parts is None else batch.parts.item(row))
                old = records[at]
                records[at] = Message(
                    old.offset, old.timestamp, old.key, old.value, [*old.headers, (header, encode(bad))]
                )
        return replace(decoded, records=records, crowded=len(positions))


def _of_value(path: Path) -> Path:
    return (*path[:-1], path[-1].removesuffix("_truth"))


def _may_measure(path: Path, value: Any) -> bool:
    return isinstance(value, NUMBERS) and not path[-1].endswith(("_flag", "_truth"))


def _kind_of(value: Any) -> Kind:
    return NULL if value is None else TEXT if isinstance(value, TEXT) else ANY
