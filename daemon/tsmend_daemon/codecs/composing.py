"""Messages that no sensor sent: fills and revisions. Each follows the reading that brought it about.

That reading is of another time, so only what names the series is taken from it, and what the user says never changes.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from tsmend.repairs import Points
from tsmend_daemon.codecs import headers
from tsmend_daemon.codecs.changes import Change, changes_of
from tsmend_daemon.codecs.clock import Clock
from tsmend_daemon.codecs.documents import ABSENT, Document, Field, find, lookup, parent_of, place, put
from tsmend_daemon.codecs.json import encode
from tsmend_daemon.codecs.messages import (
    MAX_COPIED_BYTES,
    Decoded,
    Headers,
    Message,
    Record,
    Unreadable,
    name_like,
    name_of,
)
from tsmend_daemon.codecs.syntax import Syntax


class _Example(msgspec.Struct, gc=False):
    record: Record
    text: bytes
    document: Document
    sensor: str
    name: Any  # the sensor as the message spelt it, or ABSENT if it came from the key or from tags
    times: list[Field]  # none if its time is the record's

    def lends_to(self, change: Change) -> bool:
        return change.sensor == self.sensor and len(self.text) <= MAX_COPIED_BYTES


class Composer:
    def __init__(self, syntax: Syntax, clock: Clock) -> None:
        self._syntax, self._clock, self._layout = syntax, clock, syntax.layout

    def fills(self, decoded: Decoded, points: Points) -> tuple[list[tuple[int, Message]], int]:
        """Each fill, with the position of the record that it goes before; and how many were cut short or not made."""
        fills, skipped = [], 0
        for position, example, change, stamp in self._with_examples(decoded, points):
            fill, count = self._fill(example, change, stamp)
            skipped += count < len(change.points)
            if fill:
                fills.append((position, fill))
        return fills, skipped

    def revisions(self, decoded: Decoded, points: Points) -> Iterator[Message]:
        syntax = self._syntax
        for _, example, change, stamp in self._with_examples(decoded, points):
            document, in_json = self._begin(example, change, stamp), syntax.revises_in_json(example.document)
            if not (repair := self._add_values(document, example, change, anywhere=in_json)):
                continue
            extra = headers.VERSIONED
            if in_json:
                self._spell_out(document, example, change, stamp)
                document["repair"] = repair
                value = encode(document)
            else:
                extra = [*extra, (headers.REPAIR, encode(repair))]
                value = syntax.write_fill(document, example.text, related=False)
            yield self._message(example, change, value, extra)

    def _fill(self, example: _Example, change: Change, stamp: Any) -> tuple[Message | None, int]:
        """The message, and how many of the change's points it holds."""
        syntax, template = self._syntax, example.document
        document, related = self._begin(example, change, stamp), example.lends_to(change)
        for field in self._layout.copied if related else ():
            path = place(template, field)
            if (value := lookup(template, path)) is not ABSENT and self._layout.is_free(path):
                parent_of(document, path)[path[-1]] = value
        if not (repair := self._add_values(document, example, change, anywhere=False)):
            return None, 0
        is_own = change.sensor == example.sensor
        extra = headers.inherited(example.record) if is_own else syntax.needed_headers(example.text)
        if syntax.carries_repair(template):
            document["repair"] = repair
        else:
            extra = [*extra, (headers.REPAIR, encode(repair))]
        try:
            return self._message(example, change, syntax.write_fill(document, example.text, related), extra), len(
                repair
            )
        except Unreadable:  # its schema demands what nobody knows, so the slot stays empty
            return None, 0

    def _with_examples(self, decoded: Decoded, points: Points) -> Iterator[tuple[int, _Example, Change, Any]]:
        if not (changes := changes_of(points, singly=self._layout.is_long)):
            return
        stamps = self._clock.spell([c.time for c in changes], [decoded.stamps[c.reading] for c in changes])
        latest = None
        for change, stamp in zip(changes, stamps, strict=True):
            if change.reading != latest:
                latest = row = change.reading
                position, text = decoded.positions.item(row), decoded.texts[row]
                sensor, name = decoded.readings.sensors[row], decoded.names[row]
                name = name if name == sensor or name_of(name) else ABSENT
                document = self._syntax.parse(text)
                example = _Example(
                    decoded.records[position], text, document, sensor, name, self._layout.times_in(document)
                )
            yield position, example, change, stamp

    def _begin(self, example: _Example, change: Change, stamp: Any) -> Document:
        """A document with the sensor and the time."""
        layout, template, related = self._layout, example.document, example.lends_to(change)
        if layout.tags:
            document = layout.tags.copied(template) if related else layout.tags.restored(change.sensor, template)
        else:
            document = self._syntax.identity(template) if related else {}
        if example.name is not ABSENT:
            name = example.name if change.sensor == example.sensor else name_like(change.sensor, example.name)
            put(document, template, layout.sensors + layout.spares, name)
        if len(example.times) == 1:
            put(document, template, example.times[0], stamp)
        elif example.times:
            self._split_time(document, example, str(stamp))
        return document

    def _add_values(self, document: Document, example: _Example, change: Change, anywhere: bool) -> dict[str, Any]:
        """Returns the `repair` of the values for which there is room: all, if they may go `anywhere`."""
        layout, syntax, template = self._layout, self._syntax, example.document
        repair = {}
        for channel, value, spelling, origin in change.points:
            if layout.is_long and (label := find(template, layout.label)) is not ABSENT:
                put(document, template, layout.label, name_like(change.label or layout.labels[channel], label))
            path = place(template, layout.sources[channel].value)
            if anywhere or syntax.has_room(path, document, template, example.text):
                like = syntax.like(path, document, template)
                parent_of(document, path)[path[-1]] = syntax.spelt(value, like, spelling)
                repair[change.label or layout.channels[channel]] = origin
        return repair

    def _split_time(self, document: Document, example: _Example, stamp: str) -> None:
        """Each field of the time gets as many words as it has in the template."""
        words, template = stamp.split(" "), example.document
        for field in example.times:
            count = len(words) if field is example.times[-1] else str(find(template, field)).count(" ") + 1
            put(document, template, field, " ".join(words[:count]))
            del words[:count]

    def _spell_out(self, document: Document, example: _Example, change: Change, stamp: Any) -> None:
        """A JSON revision names its sensor and time, even where the input leaves them to the record."""
        layout = self._layout
        if example.name is ABSENT and not layout.tags:
            put(document, document, layout.sensor, change.sensor)
        if not example.times:
            document[layout.mapping.time_field[0]] = stamp

    def _message(self, example: _Example, change: Change, value: bytes, extra: Headers) -> Message:
        layout, record = self._layout, example.record
        key = record.key
        if layout.keys.names_channel or change.sensor != example.sensor:
            owner = layout.keys.read(key)[0] if change.sensor == example.sensor else None
            owner = owner or (layout.tags.key_of(change.sensor) if layout.tags else change.sensor)
            key = (
                None if owner is None else layout.keys.write(owner, change.label or layout.labels[change.points[0][0]])
            )
        timestamp = record.timestamp if example.times else max(0, change.time // 1000)
        return Message(record.offset, timestamp, key, value, extra)
