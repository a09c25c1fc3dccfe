"""Kafka Connect's JSON envelope. Its schema decides a value's type, since JsonConverter reads any other type as 0."""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Raw

from tsmend_daemon.codecs.documents import ABSENT, Document, Field, Path, lookup
from tsmend_daemon.codecs.json import Json, encode
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.memo import Memo
from tsmend_daemon.codecs.messages import Unreadable
from tsmend_daemon.codecs.spellings import whole

_DECIMAL, _VARIABLE_DECIMAL = "org.apache.kafka.connect.data.Decimal", "io.debezium.data.VariableScaleDecimal"
_BITS = {"int8": 8, "int16": 16, "int32": 32, "int64": 64}
_TYPES = {bool: "boolean", str: "string", dict: "struct"}
_LARGEST_SCALE = 1000


class _Declared(NamedTuple):
    schema: Document  # of one field
    old: Any


class Connect(Json):
    """A message that is no envelope is plain JSON."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._schemas = Memo(self._parse_schema)

    def as_numbers(self, column: list[Any], field: Field, texts: Sequence[bytes | None]) -> list[Any]:
        """A Decimal is base64 unless the converter is told otherwise, and base64 may look like a number."""
        return [
            self._number(cell, field, text) if type(cell) in (str, dict) and text and b"Decimal" in text else cell
            for cell, text in zip(column, texts, strict=True)
        ]

    def parse_numbers(self, text: bytes) -> Document:
        document = self.parse(text)
        if is_envelope(document):
            document["payload"] = self._with_numbers(document["payload"], document["schema"], ("payload",))
        return document

    def like(self, path: Path, document: Document, template: Document) -> Any:
        return _Declared(self._declared(template, path), super().like(path, document, template))

    def spelt(self, value: float | None, like: Any, spelling: int) -> Any:
        schema, old = like
        kind = str(schema.get("type"))
        if value is None or kind in ("float", "double"):
            return value
        if schema.get("name") == _VARIABLE_DECIMAL:
            scale = len(f"{Decimal(str(value)):f}".partition(".")[2])
            return {"scale": scale, "value": _base64(value, scale)}
        if (fixed := _scale(schema)) is not None:
            is_numeric = old is not ABSENT and old is not None and not isinstance(old, str) and old != Raw(b"null")
            return Raw(str(Decimal(f"{_unscaled(value, fixed)}e{-fixed}"))) if is_numeric else _base64(value, fixed)
        if kind in _BITS:
            return whole(value, _BITS[kind])
        if kind == "boolean":
            return value >= 0.5
        spelt = super().spelt(value, old, spelling)
        return str(spelt).lower() if kind == "string" and spelt is not None else spelt

    def write(self, document: Document, original: bytes) -> bytes:
        """A null needs an optional field, and a value that was absent needs a field."""
        if is_envelope(document):
            schema, payload = self._schema_of(document), document["payload"]
            if not _fits(schema, payload):
                document["schema"] = _fitted(schema, payload, prune=False)
        return encode(document)

    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        if "payload" in document and is_envelope(template := self.open(original)):
            payload = document["payload"]
            document = {"schema": _fitted(self._schema_of(template), payload, prune=True), "payload": payload}
        return encode(document)

    def revises_in_json(self, template: Document) -> bool:
        return not is_envelope(template)

    def carries_repair(self, document: Document) -> bool:
        return super().carries_repair(document) and not is_envelope(document)

    def _schema_of(self, envelope: Document) -> Any:
        schema = envelope["schema"]
        return self._schemas[bytes(schema)] if type(schema) is Raw else schema

    def _parse_schema(self, text: bytes) -> Document | None:
        try:
            return self.parse(text)
        except Unreadable:
            return None

    def _declared(self, document: Document, path: Path) -> Document:
        """The schema of the field at this path, which is empty where there is none."""
        schema = self._schema_of(document) if path[0] == "payload" and is_envelope(document) else None
        for step in path[1:]:
            schema = _inside(schema, step)
        return schema if isinstance(schema, dict) else {}

    def _number(self, cell: Any, field: Field, text: bytes) -> Any:
        document = self.open(text)
        path = next((path for path in field if lookup(document, path) is not ABSENT), field[0])
        return _number(cell, self._declared(document, path))

    def _with_numbers(self, value: Any, schema: Any, path: Path) -> Any:
        if not isinstance(schema, dict) or path in self.layout.label:
            return value
        if not isinstance(value := _number(value, schema), dict):
            return value
        return {name: self._with_numbers(item, _inside(schema, name), (*path, name)) for name, item in value.items()}


def is_envelope(document: Document) -> bool:
    """Kafka Connect allows no third field."""
    return len(document) == 2 and "payload" in document and "schema" in document


def _inside(schema: Any, name: str) -> Any:
    if not isinstance(schema, dict):
        return None
    if not isinstance(fields := schema.get("fields"), list):
        return schema.get("values")
    for field in fields:
        if isinstance(field, dict) and field.get("field") == name:
            return field
    return None


def _scale(schema: Document) -> int | None:
    """None unless the field is a Decimal."""
    if schema.get("name") != _DECIMAL:
        return None
    try:
        scale = int(schema["parameters"]["scale"])
    except LookupError, TypeError, ValueError, OverflowError:
        return None
    return scale if abs(scale) <= _LARGEST_SCALE else None


def _number(cell: Any, schema: Document) -> Any:
    """A decimal's number, or NaN if it is malformed. Any other cell stays as it is."""
    if schema.get("name") == _VARIABLE_DECIMAL and isinstance(cell, dict):
        text, scale = cell.get("value"), cell.get("scale")
    elif isinstance(cell, str) and (scale := _scale(schema)) is not None:
        text = cell
    else:
        return cell
    try:
        unscaled = b64decode(text or "?", validate=True)
        return float(f"{int.from_bytes(unscaled, signed=True)}e{-int(str(scale))}")
    except ValueError, TypeError:
        return math.nan


def _unscaled(value: float, scale: int) -> int:
    return round(Decimal(str(value)).scaleb(scale))


def _base64(value: float, scale: int) -> str:
    """The shortest two's complement, as Java's BigInteger writes it."""
    unscaled = _unscaled(value, scale)
    return b64encode(unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True)).decode()


def _fits(schema: Any, value: Any) -> bool:
    """Whether all that was changed in an opened value is declared, and is not null."""
    if not isinstance(value, dict):
        return value is not None and schema is not None
    return all(_fits(_inside(schema, name), item) for name, item in value.items() if type(item) is not Raw)


def _fitted(schema: Any, value: Any, prune: bool) -> Any:
    """The schema, optional where we write null, with each field that we add and, to `prune` it, none that we lack."""
    if not isinstance(schema, dict):
        return schema
    if value is None:  # with a default, Connect would read the default
        return {key: item for key, item in schema.items() if key != "default"} | {"optional": True}
    if not isinstance(value, dict):
        return schema
    if not isinstance(schema.get("fields"), list):
        return schema | {"values": _fitted(schema.get("values"), None, prune)} if None in value.values() else schema
    named = {str(item.get("field")): item for item in schema["fields"] if isinstance(item, dict)}
    if not named.keys() >= value.keys():
        named |= {name: _new(name, item) for name, item in value.items() if name not in named and type(item) is not Raw}
    fields = [
        item if type(inner := value.get(name, Raw())) is Raw else _fitted(item, inner, prune)
        for name, item in named.items()
        if not prune or name in value
    ]
    return schema | {"fields": fields}


def _new(name: str, value: Any) -> Document:
    field = {"type": _TYPES.get(type(value), "double"), "optional": True, "field": name}
    return field | {"fields": []} if isinstance(value, dict) else field
