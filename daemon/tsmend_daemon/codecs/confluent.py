"""Avro or JSON under the id of a schema in Confluent's registry.

Output keeps the id, so it must fit that schema: `repair` goes in a header. A revision holds only some of the
fields, so it is plain JSON.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

import msgspec

from tsmend.errors import SettingError
from tsmend_daemon.codecs import schema_ids
from tsmend_daemon.codecs.documents import ABSENT, Document, Path, lookup
from tsmend_daemon.codecs.json import Json
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import Cause, Headers, Record, Unreadable
from tsmend_daemon.codecs.registry import Registry, Schema
from tsmend_daemon.codecs.schema_ids import SHORT, id_of, path_of, value_like
from tsmend_daemon.codecs.syntax import Cells, Syntax

_BELIEVED = 2.0  # seconds before the registry is asked again for a schema that it lacked


class Body(Protocol):
    """What follows the schema id, under one schema."""

    is_json: bool

    def parse(self, text: bytes) -> Document: ...
    def open(self, text: bytes) -> Document: ...
    def write(self, document: Document, original: bytes) -> bytes: ...
    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        """What the schema requires and the document lacks comes from `original`, if that is `related`."""

    def has_room(self, path: Path, template: Document) -> bool:
        """Whether the schema allows a value at a path where the template has none."""


class Confluent(Syntax):
    def __init__(self, layout: Layout, registry: Registry) -> None:
        super().__init__(layout)
        self._registry, self._json = registry, Json(layout)
        self._bodies: dict[bytes, Body] = {}
        self._faults: dict[bytes, Unreadable] = {}  # of the ids that gave no body
        self._faults_expire = 0.0
        self._schemas: dict[str, Schema | Unreadable] = {}  # of the bodies, by path

    def successor(self, layout: Layout) -> Self:
        successor = type(self)(layout, self._registry)
        successor._schemas = self._schemas
        return successor

    def texts(self, records: Sequence[Record]) -> list[bytes | None]:
        return [schema_ids.text_of(record) if record.headers else record.value for record in records]

    def await_schemas(self, records: Sequence[Record]) -> None:
        self._load({id_of(text) for text in self.texts(records) if text is not None}, wait=True)
        self._faults_expire = time.monotonic() + _BELIEVED

    def cells(self, texts: list[bytes | None]) -> Cells:
        """JSON bodies are read in bulk."""
        rows_of = _by_schema(texts)
        self._load(rows_of, wait=False)
        bulk: list[bytes | None] = [None] * len(texts)
        singly: list[int] = []
        faults: dict[int, Unreadable] = {}
        for schema_id, rows in rows_of.items():
            if schema_id not in self._bodies:
                faults |= dict.fromkeys(rows, self._faults[schema_id])
            elif self._bodies[schema_id].is_json:
                start = len(schema_id)
                for row in rows:
                    bulk[row] = (texts[row] or b"")[start:]
            else:
                singly += rows
        cells = self._json.cells(bulk) if any(text is not None for text in bulk) else Cells(len(texts))
        cells.faults |= faults
        self._parse_each(texts, singly, cells)
        cells.documents = dict(sorted(cells.documents.items()))
        return cells

    def parse(self, text: bytes) -> Document:
        body, rest = self._split(text)
        return body.parse(rest)

    def open(self, text: bytes) -> Document:
        body, rest = self._split(text)
        return body.open(rest)

    def plain(self, value: Any) -> Any:
        return self._json.plain(value)

    def has_room(self, path: Path, document: Document, template: Document, original: bytes) -> bool:
        return lookup(template, path) is not ABSENT or self._split(original)[0].has_room(path, template)

    def write(self, document: Document, original: bytes) -> bytes:
        body, rest = self._split(original)
        return value_like(original, body.write(document, rest))

    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        body, rest = self._split(original)
        return value_like(original, body.write_fill(document, rest, related))

    def needed_headers(self, original: bytes) -> Headers:
        return schema_ids.headers_like(original)

    def revises_in_json(self, template: Document) -> bool:
        return True

    def _split(self, text: bytes) -> tuple[Body, bytes]:
        if body := self._bodies.get(text[:SHORT]):
            return body, text[SHORT:]
        if (schema_id := id_of(text)) not in self._bodies:
            raise self._faults[schema_id].with_traceback(None)
        return self._bodies[schema_id], text[len(schema_id) :]

    def _load(self, ids: Iterable[bytes], *, wait: bool) -> None:
        """Gives each id a body or a fault. Faults expire together, or a slow registry might never answer in time."""
        if self._faults and time.monotonic() > self._faults_expire:
            self._faults = {}
        paths, faults = {}, {}
        for schema_id in (each for each in ids if each not in self._bodies and each not in self._faults):
            try:
                paths[path_of(schema_id)] = schema_id
            except Unreadable as fault:
                faults[schema_id] = fault.with_traceback(None)
        answers = self._registry.take([path for path in paths if path not in self._schemas], wait=wait)
        for path in paths:
            try:
                self._bodies[paths[path]] = self._body(answer := answers.get(path) or self._schemas[path])
                self._schemas[path] = answer
            except Unreadable as fault:
                faults[paths[path]] = fault.with_traceback(None)
        if not self._faults:
            self._faults_expire = time.monotonic() + _BELIEVED
        self._faults |= faults

    def _body(self, schema: Schema | Unreadable) -> Body:
        if isinstance(schema, Unreadable):
            raise schema
        if schema.kind not in ("AVRO", "JSON"):
            raise Unreadable(Cause.SCHEMA, f"the schema is {schema.kind}, not Avro or JSON")
        try:
            own = msgspec.json.decode(schema.text)
            others = {text: msgspec.json.decode(text) for text in schema.references.values()}
        except msgspec.MsgspecError as error:
            raise Unreadable(Cause.SCHEMA, f"the schema is not JSON: {error}") from None
        if schema.kind == "JSON":
            from tsmend_daemon.codecs.json_body import JsonBody

            return JsonBody(self._json, own, {name: others[text] for name, text in schema.references.items()})
        try:
            from tsmend_daemon.codecs.avro import AvroBody
        except ImportError:
            raise SettingError("the topic holds Avro, which needs the extra tsmend[avro]") from None
        return AvroBody([*others.values(), own], self.layout)


def _by_schema(texts: list[bytes | None]) -> Mapping[bytes, Sequence[int]]:
    if len(starts := {text and text[:SHORT] for text in texts}) == 1 and (only := starts.pop()) and not only[0]:
        return {only: range(len(texts))}
    rows_of = defaultdict(list)
    for row, text in enumerate(texts):
        if text is not None:
            rows_of[text[:SHORT]].append(row)
    for start in [start for start in rows_of if start.startswith(b"\1")]:
        for row in rows_of.pop(start):
            rows_of[id_of(texts[row] or b"")].append(row)
    return rows_of
