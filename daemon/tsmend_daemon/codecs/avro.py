"""Avro bodies. Times stay the numbers that they are on the wire, so that untouched fields are written as they came."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import fastavro
import numpy as np

from tsmend_daemon.codecs.avro_writing import DEFAULT, AvroWriter
from tsmend_daemon.codecs.documents import Document, Path, lookup, parent_of
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import MAX_NESTING, Cause, Unreadable

_FLOATS = {"float", "double"}


class AvroBody:
    """`schemas` ends with the message's own; those before it define the names that it uses.

    A message with none of the layout's channels is of another kind, and is never read.
    """

    is_json = False

    def __init__(self, schemas: Sequence[Any], layout: Layout) -> None:
        schemas = _physical(list(schemas))
        wanted = {path[0] for path in layout.measured} if layout.channels and not layout.finds_channels else None
        self._named: dict[str, Any] = {}
        try:
            self._schema = [fastavro.parse_schema(schema, self._named) for schema in schemas][-1]
        except Exception as error:  # fastavro has no one class of error
            raise Unreadable(Cause.SCHEMA, f"not an Avro schema: {error}") from None
        records = (branch for branch in self._branches(self._schema) if branch["type"] == "record")
        self._is_ours = any(
            wanted is None or field["name"] in wanted for record in records for field in record["fields"]
        )
        self._singles = list(dict.fromkeys(self._single_floats(self._schema, (), 0))) if self._is_ours else []
        try:
            self._writer = AvroWriter(schemas if self._is_ours else ["null"], layout)
        except Exception as error:
            raise Unreadable(Cause.SCHEMA, f"not an Avro schema: {error}") from None

    def parse(self, text: bytes) -> Document:
        document = self.open(text)
        for path in self._singles:  # 21.4, and not 21.399999618530273
            if type(value := lookup(document, path)) is float:
                parent_of(document, path)[path[-1]] = float(str(np.float32(value)))
        return document

    def open(self, text: bytes) -> Document:
        if not self._is_ours:
            return {}
        stream = BytesIO(text)
        try:
            document = fastavro.schemaless_reader(stream, self._schema, None)
        except Exception as error:
            raise Unreadable(Cause.SYNTAX, f"not Avro of its schema: {error!r}") from None
        if stream.read(1):
            raise Unreadable(Cause.SYNTAX, "longer than its Avro schema")
        return document if isinstance(document, dict) else {}

    def write(self, document: Document, original: bytes) -> bytes:
        return self._writer.repaired(document, original)

    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        return self._writer.fill(document, original, related)

    def has_room(self, path: Path, template: Document) -> bool:
        return self._writer.has_room(path, template)

    def _branches(self, schema: Any) -> list[dict[str, Any]]:
        branches = schema if isinstance(schema, list) else [schema]
        return [self._named.get(each, {"type": each}) if isinstance(each, str) else each for each in branches]

    def _single_floats(self, schema: Any, path: Path, depth: int) -> Iterator[Path]:
        """The 32-bit fields. On the way, refuses a schema under which a few bytes could take endless work."""
        if depth > MAX_NESTING:
            raise Unreadable(Cause.NESTING, f"the schema is recursive, or nested more than {MAX_NESTING} deep")
        branches = self._branches(schema)
        if _FLOATS & {branch["type"] for branch in branches} == {"float"}:
            yield path
        for branch in branches:
            for field in branch.get("fields", ()):
                yield from self._single_floats(field["type"], (*path, field["name"]), depth + 1)
            if (items := branch.get("items", branch.get("values"))) is not None:
                yield from self._single_floats(items, (*path, ""), depth + 1)
                if branch["type"] == "array" and self._is_void(items):
                    raise Unreadable(Cause.SCHEMA, "the schema has an array whose items take no bytes")

    def _is_void(self, schema: Any) -> bool:
        if isinstance(schema, list):
            return False
        (branch,) = self._branches(schema)
        if branch["type"] == "record":
            return all(self._is_void(field["type"]) for field in branch["fields"])
        return branch["type"] == "null" or branch.get("size") == 0


def _physical(schema: Any) -> Any:
    """The schema with no logical type but decimal, and no default: it is never read, and often has the wrong type."""
    if isinstance(schema, list):
        return [_physical(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: item for key, item in schema.items() if key != "logicalType" or item == "decimal"}
    return {DEFAULT if key == "default" else key: _physical(item) for key, item in kept.items()}
