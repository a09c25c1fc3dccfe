"""Avro or JSON behind Confluent's header: a zero byte, and the id of a schema in the registry.

Output keeps the id, so it must fit that schema: `repair` goes in a header. A revision holds only some of the
fields, so it is plain JSON.
"""

from collections import defaultdict
from typing import Any, Protocol

import msgspec

from tsmend.errors import SettingError
from tsmend_daemon.codecs.documents import Document
from tsmend_daemon.codecs.json import Json, encode
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import NO_NULL, Cause, Unreadable
from tsmend_daemon.codecs.registry import Registry
from tsmend_daemon.codecs.syntax import Cells, Syntax

_HEADER = 5


class Body(Protocol):
    """What follows the header, under one schema."""

    def parse(self, text: bytes) -> Document: ...
    def open(self, text: bytes) -> Document: ...
    def write(self, document: Document, lender: Document, related: bool) -> bytes:
        """Fields that the schema requires and the document lacks come from `lender`; text only if it is `related`."""


class JsonBody:
    def __init__(self, syntax: Json, schema: Any) -> None:
        self.parse, self.open, self._schema = syntax.parse, syntax.open, schema

    def write(self, document: Document, lender: Document, related: bool) -> bytes:
        return encode(_fitted(self._schema, document, lender, related))


class Confluent(Syntax):
    def __init__(self, layout: Layout, registry: Registry) -> None:
        super().__init__(layout)
        self._registry, self._json = registry, Json(layout)
        self._bodies: dict[bytes, Body] = {}

    def cells(self, texts: list[bytes | None]) -> Cells:
        """JSON bodies are read in bulk. An id that the registry lacks is asked for once a batch."""
        rows_of = defaultdict(list)
        for row, text in enumerate(texts):
            if text is not None:
                rows_of[text[:_HEADER]].append(row)
        bulk: list[bytes | None] = [None] * len(texts)
        singly = []
        faults: dict[int, Unreadable] = {}
        for header, rows in rows_of.items():
            try:
                if isinstance(self._body(header), JsonBody):
                    for row in rows:
                        bulk[row] = (texts[row] or b"")[_HEADER:]
                else:
                    singly += rows
            except Unreadable as fault:
                faults |= dict.fromkeys(rows, fault)
        cells = Cells(len(texts)) if bulk.count(None) == len(bulk) else self._json.cells(bulk)
        cells.faults |= faults
        self._parse_each(texts, singly, cells)
        cells.documents = dict(sorted(cells.documents.items()))
        return cells

    def parse(self, text: bytes) -> Document:
        return self._body(text[:_HEADER]).parse(text[_HEADER:])

    def open(self, text: bytes) -> Document:
        return self._body(text[:_HEADER]).open(text[_HEADER:])

    def plain(self, value: Any) -> Any:
        return self._json.plain(value)

    def write(self, document: Document, original: bytes) -> bytes:
        header = original[:_HEADER]
        return header + self._body(header).write(document, {}, related=True)

    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        header = original[:_HEADER]
        return header + self._body(header).write(document, self.parse(original), related)

    def revises_in_json(self, template: Document) -> bool:
        return True

    def _body(self, header: bytes) -> Body:
        if header not in self._bodies:
            if len(header) < _HEADER or header[0]:
                raise Unreadable(Cause.SYNTAX, "no Confluent header: a zero byte and a schema id")
            self._bodies[header] = self._fetch(int.from_bytes(header[1:]))
        return self._bodies[header]

    def _fetch(self, number: int) -> Body:
        if number >= 1 << 31:  # the registry answers a negative id as it does a wrong address
            raise Unreadable(Cause.SCHEMA, "the schema id is negative")
        found = self._registry.schema(number)
        if found.schema_type not in (None, "AVRO", "JSON"):
            raise Unreadable(Cause.SCHEMA, f"schema {number} is {found.schema_type}, not Avro or JSON")
        try:
            if found.schema_type == "JSON":
                return JsonBody(self._json, msgspec.json.decode(found.schema))
            schemas = [msgspec.json.decode(each.schema) for each in (*self._registry.needed_by(found), found)]
        except msgspec.MsgspecError as error:
            raise Unreadable(Cause.SCHEMA, f"schema {number} is not JSON: {error}") from None
        try:
            from tsmend_daemon.codecs.avro import AvroBody
        except ImportError:
            raise SettingError("the topic holds Avro, which needs the extra tsmend[avro]") from None
        return AvroBody(schemas, {path[0] for path in self.layout.measured} if self.layout.channels else None)


def _fitted(schema: Any, value: Any, lender: Any, related: bool) -> Any:
    """The value within a JSON schema's `properties`, `required` and `type`."""
    if not isinstance(schema, dict):
        return value
    if not isinstance(value, dict):
        return round(value) if type(value) is float and schema.get("type") == "integer" else value
    lender = lender if isinstance(lender, dict) else {}
    rules, required = schema.get("properties", {}), schema.get("required", ())
    lacking = (name for name in required if name not in value and name in lender)
    lent = {name: "" if isinstance(lender[name], str) and not related else lender[name] for name in lacking}
    fitted = {}
    for name, item in value.items():
        if item is not None or _allows_null(rules.get(name)):
            fitted[name] = _fitted(rules.get(name), item, lender.get(name), related)
        elif name in required:
            raise Unreadable(Cause.SCHEMA, NO_NULL.format(name))
    return fitted | lent


def _allows_null(rule: Any) -> bool:
    if not isinstance(rule, dict):
        return True
    choices = rule.get("oneOf") or rule.get("anyOf")
    return any(map(_allows_null, choices)) if choices else "null" in rule.get("type", "null")
