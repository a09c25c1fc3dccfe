"""Messages that no sensor sent: fills and revisions. Each follows the reading that brought it about."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from tsmend.repairs import Points
from tsmend_daemon.codecs import headers
from tsmend_daemon.codecs.changes import Change, changes_of
from tsmend_daemon.codecs.clock import Clock
from tsmend_daemon.codecs.documents import ABSENT, Document, Field, find, lookup, parent_of, place, text_of
from tsmend_daemon.codecs.json import encode
from tsmend_daemon.codecs.messages import MAX_COPIED_BYTES, Decoded, Headers, Message, Record, Unreadable, name_of
from tsmend_daemon.codecs.syntax import Syntax


class _Example(msgspec.Struct, gc=False):
    record: Record
    text: bytes
    document: Document
    sensor: str
    name: Any  # the sensor as the message spelt it, or ABSENT if it came from the key


class Composer:
    def __init__(self, syntax: Syntax, clock: Clock) -> None:
        self._syntax, self._clock, self._layout = syntax, clock, syntax.layout

    def fills(self, decoded: Decoded, points: Points) -> Iterator[tuple[int, Message]]:
        """Each fill, and the position of the record that it goes before."""
        syntax = self._syntax
        for position, example, change, stamp in self._with_examples(decoded, points):
            related = change.sensor == example.sensor and len(example.text) <= MAX_COPIED_BYTES
            document = text_of(example.document, self._layout.measured) if related else {}
            repair = self._fill_in(document, example, change, stamp)
            extra: Headers = headers.inherited(example.record) if change.sensor == example.sensor else ()
            if syntax.carries_repair(example.document):
                document["repair"] = repair
            else:
                extra = [*extra, (headers.REPAIR, encode(repair))]
            with suppress(Unreadable):  # its schema cannot say that there is no value, so the slot stays empty
                value = syntax.write_fill(document, example.text, related)
                yield position, self._message(example, change, value, extra)

    def revisions(self, decoded: Decoded, points: Points) -> Iterator[Message]:
        syntax = self._syntax
        for _, example, change, stamp in self._with_examples(decoded, points):
            document = syntax.revision_of(example.document) if change.sensor == example.sensor else {}
            repair = self._fill_in(document, example, change, stamp)
            extra = headers.VERSIONED
            if syntax.revises_in_json(example.document):
                self._spell_out(document, example, change, stamp)
                document["repair"] = repair
                value = encode(document)
            else:
                extra = [*extra, (headers.REPAIR, encode(repair))]
                value = syntax.write_fill(document, example.text, related=False)
            yield self._message(example, change, value, extra)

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
                example = _Example(decoded.records[position], text, self._syntax.parse(text), sensor, name)
            yield position, example, change, stamp

    def _fill_in(self, document: Document, example: _Example, change: Change, stamp: Any) -> dict[str, Any]:
        """Gives the document its sensor, time and values, and returns their `repair`."""
        layout, template = self._layout, example.document
        if example.name is not ABSENT:
            name = example.name if change.sensor == example.sensor else _name_like(change.sensor, example.name)
            _put(document, template, layout.sensor, name)
        if len(layout.times) == 1:
            _put(document, template, layout.times[0], stamp)
        elif layout.times:
            self._split_time(document, template, str(stamp))
        repair = {}
        for channel, value, origin in change.points:
            if layout.is_long and (label := find(template, layout.label)) is not ABSENT:
                _put(document, template, layout.label, _name_like(layout.labels[channel], label))
            path = place(template, layout.sources[channel].value)
            parent_of(document, path)[path[-1]] = self._syntax.spelt(value, lookup(template, path))
            repair[layout.channels[channel]] = origin
        return repair

    def _split_time(self, document: Document, template: Document, stamp: str) -> None:
        """Each field of the time gets as many words as it has in the template."""
        words = stamp.split(" ")
        for field in self._layout.times:
            count = len(words) if field is self._layout.times[-1] else str(find(template, field)).count(" ") + 1
            _put(document, template, field, " ".join(words[:count]))
            del words[:count]

    def _spell_out(self, document: Document, example: _Example, change: Change, stamp: Any) -> None:
        """A JSON revision names its sensor and time, even where the input leaves them to the record."""
        layout = self._layout
        if example.name is ABSENT:
            _put(document, document, layout.sensor, change.sensor)
        if layout.record_time:
            document[layout.mapping.time_field[0]] = stamp

    def _message(self, example: _Example, change: Change, value: bytes, extra: Headers) -> Message:
        layout, record = self._layout, example.record
        key = record.key
        if layout.keys.names_channel or change.sensor != example.sensor:
            owner = (layout.keys.read(key)[0] if change.sensor == example.sensor else None) or change.sensor
            key = layout.keys.write(owner, layout.labels[change.points[0][0]])
        timestamp = max(0, change.time // 1000) if layout.record_time else record.timestamp
        return Message(record.offset, timestamp, key, value, extra)


def _put(document: Document, template: Document, field: Field, value: Any) -> None:
    path = field[0] if len(field) == 1 else place(template, field)
    (document if len(path) == 1 else parent_of(document, path))[path[-1]] = value


def _name_like(name: str, like: Any) -> str | int:
    """A number, if the example is one and the name reads as one."""
    is_whole = name.isascii() and name.isdigit() and len(name) < 19 and name == str(int(name))
    return int(name) if is_whole and isinstance(like, int | float) else name
