"""Documents into Avro, changing nothing else of the message that they came from.

fastavro picks a union's branch by the look of the value, which may not be the branch that came. So here each branch
is wrapped in a record of its own. That takes no bytes on the wire, and fastavro reads and writes its name.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from io import BytesIO
from itertools import count
from typing import Any, Literal, NamedTuple

import fastavro

from tsmend_daemon.codecs.documents import ABSENT, Document, Path, lookup, parent_of
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import NO_NULL, NOT_KNOWN, Cause, Unreadable
from tsmend_daemon.codecs.spellings import whole

DEFAULT = "tsmend_default"
"""A field's default, under a name that fastavro does not check."""

_BITS = {"int": 32, "long": 64}
_FLOATS = ("double", "float")
_HOLDERS: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("int", "long", *_FLOATS, "decimal"),
    float: (*_FLOATS, "decimal"),
    Decimal: ("decimal",),
    str: ("string", "enum"),
    bytes: ("bytes", "fixed"),
    list: ("array",),
    dict: ("record", "map"),
}

# What a field that the document lacks may take from the original: all, what the schema requires, or only quality codes.
_Lending = Literal["all", "required", "codes"]


class _Branch(NamedTuple):
    """A type, or one branch of a union."""

    wrapper: str | None
    kind: str
    schema: dict[str, Any]
    inner: dict[str, list[_Branch]]  # a record's fields; under "", the items of an array or a map


class AvroWriter:
    def __init__(self, schemas: Sequence[Any], layout: Layout) -> None:
        self._layout, numbers = layout, count()
        self._named: dict[str, Any] = {}
        self._schema = [fastavro.parse_schema(_wrapped(each, numbers), self._named) for each in schemas][-1]
        self._root = self._branches(self._schema)

    def repaired(self, document: Document, original: bytes) -> bytes:
        values: Document = {}
        for path in self._layout.values:
            if (value := lookup(document, path)) is not ABSENT and not isinstance(value, dict | list):
                parent_of(values, path)[path[-1]] = value
        return self._write(values, original, "all")

    def fill(self, document: Document, original: bytes, related: bool) -> bytes:
        return self._write(document, original, "required" if related else "codes")

    def has_room(self, path: Path, template: Document) -> bool:
        branches = self._root
        for depth, step in enumerate(path):
            held = lookup(template, path[:depth])
            records = [b for b in branches if b.kind == "record" and (type(held) is not dict or step in held)]
            maps = [branch.inner[""] for branch in branches if branch.kind == "map"]
            branches = [each for inner in (*maps, *(b.inner.get(step, ()) for b in records)) for each in inner]
        return bool(branches)

    def _write(self, document: Document, original: bytes, lending: _Lending) -> bytes:
        stream = BytesIO()
        try:
            old = fastavro.schemaless_reader(BytesIO(original), self._schema, None, return_record_name=True)
            fastavro.schemaless_writer(stream, self._schema, self._fitted(self._root, document, old, (), lending))
        except Unreadable:
            raise
        except Exception as error:  # fastavro has no one class of error
            raise Unreadable(Cause.SCHEMA, f"the repair does not fit the schema: {error}") from None
        return stream.getvalue()

    def _branches(self, schema: Any, wrapper: str | None = None) -> list[_Branch]:
        if isinstance(schema, list):
            pairs = [(each, None) if each == "null" else (each["fields"][0]["type"], each["name"]) for each in schema]
            return [branch for inner, name in pairs for branch in self._branches(inner, name)]
        schema = self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        inner = {field["name"]: self._branches(field["type"]) for field in schema.get("fields", ())}
        if (items := schema.get("items", schema.get("values"))) is not None:
            inner[""] = self._branches(items)
        return [_Branch(wrapper, schema.get("logicalType", schema["type"]), schema, inner)]

    def _fitted(self, branches: list[_Branch], value: Any, old: Any, path: Path, lending: _Lending) -> Any:
        """The value in a branch that can hold it, which is the old value's if that can."""
        held = branches[0].wrapper
        if type(old) is tuple:
            held, old = old[0], old[1]["value"]
            branches = sorted(branches, key=lambda branch: branch.wrapper != held)
        branch, value = _chosen(branches, value, path)
        old = old if branch.wrapper == held else ABSENT
        if branch.kind == "record":
            value = self._record(branch, value, old if type(old) is dict else {}, path, lending)
        elif branch.kind == "map":
            olds, items = old if type(old) is dict else {}, branch.inner[""]
            new = {n: self._fitted(items, v, olds.get(n, ABSENT), (*path, n), lending) for n, v in value.items()}
            value = olds | new if lending == "all" else new
        elif branch.kind == "array":
            value = [self._fitted(branch.inner[""], item, ABSENT, path, lending) for item in value]
        return (branch.wrapper, {"value": value}) if branch.wrapper else value

    def _record(self, branch: _Branch, value: Document, old: Document, path: Path, lending: _Lending) -> Document:
        record = {}
        for field, (name, branches) in zip(branch.schema["fields"], branch.inner.items(), strict=True):
            if name in value:
                record[name] = self._fitted(branches, value[name], old.get(name, ABSENT), (*path, name), lending)
            elif lending == "all" and name in old:
                record[name] = old[name]
            else:
                record[name] = self._lacking(branches, field, old.get(name, ABSENT), (*path, name), lending)
        return record

    def _lacking(self, branches: list[_Branch], field: Document, old: Any, path: Path, lending: _Lending) -> Any:
        """The least that the schema lets a fill say of a field."""
        kinds = {branch.kind for branch in branches}
        if "null" in kinds:
            return None
        if path in self._layout.values:
            return self._fitted(branches, None, old, path, lending)
        if not kinds.isdisjoint(("record", "map", "array")):
            return self._fitted(branches, [] if "array" in kinds else {}, old, path, lending)
        if old is not ABSENT and (lending == "required" or path in self._layout.measured):
            return old
        for value in ([field[DEFAULT]] if DEFAULT in field else []) + ["", b""]:
            if any(_holds(branch, value) and branch.kind != "fixed" for branch in branches):
                return self._fitted(branches, value, ABSENT, path, lending)
        raise Unreadable(Cause.SCHEMA, NOT_KNOWN.format(path[-1]))


def _chosen(branches: list[_Branch], value: Any, path: Path) -> tuple[_Branch, Any]:
    """The first branch that holds the value as it is, or else the first that holds it as another type."""
    for branch in branches:
        if _holds(branch, value):
            return branch, _converted(branch, value) if branch.kind == "decimal" or branch.kind in _BITS else value
    if isinstance(value, dict):  # no record has all of its fields
        branches = [branch for branch in branches if branch.kind == "record"]
    for branch in branches:
        with suppress(ValueError, TypeError, OverflowError):
            return branch, value if isinstance(value, dict) else _converted(branch, value)
    name = ".".join(path)
    raise Unreadable(Cause.SCHEMA, NO_NULL.format(name) if value is None else f"the schema's {name!r} cannot hold it")


def _holds(branch: _Branch, value: Any) -> bool:
    if branch.kind not in _HOLDERS.get(type(value), ()):
        return False
    if branch.kind == "record":
        return bool(branch.inner.keys() >= value.keys())
    return branch.kind != "enum" or value in branch.schema["symbols"]


def _converted(branch: _Branch, value: Any) -> Any:
    if branch.kind in _FLOATS:
        return math.nan if value is None else float(value)
    if branch.kind == "decimal":
        return value if type(value) is Decimal else Decimal(f"{float(value):.{branch.schema.get('scale', 0)}f}")
    if branch.kind in _BITS:
        return whole(value if type(value) is int else float(value), _BITS[branch.kind])
    if branch.kind == "boolean":
        return float(value) >= 0.5
    if branch.kind == "string" and value is not None:
        return str(value).lower()
    raise TypeError


def _wrapped(schema: Any, numbers: Iterator[int]) -> Any:
    """A wrapper names no namespace, so the names inside it mean what they did."""
    if isinstance(schema, list):
        return [
            "null"
            if (branch.get("type") if isinstance(branch, dict) else branch) == "null"
            else {
                "type": "record",
                "name": f"TsmendBranch{next(numbers)}",
                "fields": [{"name": "value", "type": _wrapped(branch, numbers)}],
            }
            for branch in schema
        ]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _wrapped(schema[key], numbers) for key in ("type", "items", "values") if key in schema}
    if schema.get("type") in ("record", "error") and "fields" in schema:
        inner["fields"] = [field | {"type": _wrapped(field["type"], numbers)} for field in schema["fields"]]
    return schema | inner
