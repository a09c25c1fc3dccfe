"""The channels of a topic that no model describes yet, from a sample of its records."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tsmend.tables.mapping import Mapping
from tsmend_daemon.codecs.codec import syntax_for
from tsmend_daemon.codecs.documents import ABSENT, Document, Path, find
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import Record, Unreadable, name_of
from tsmend_daemon.codecs.options import WireOptions
from tsmend_daemon.codecs.syntax import Syntax

_TIME_NAMES = ("time", "timestamp", "@timestamp", "ts", "epoch")


class Fields(NamedTuple):
    channels: list[str]  # by name, so that the same topic always gives the same table
    others: list[str]  # the fields, or in the long form the labels, that have no role
    untimed: int  # the messages with no time, which are of another format and say nothing of the channels


def discover_fields(records: Sequence[Record], mapping: Mapping, options: WireOptions) -> Fields:
    """A channel is a field with a number and no other role; in the long form, a label that comes with a number."""
    syntax = syntax_for(layout := Layout(mapping, (), options), options)
    documents = list(_documents(records, syntax))
    timed = [
        each for each in documents if syntax.timeless or all(find(each[1], time) is not ABSENT for time in layout.times)
    ]
    found = {*_free_fields(layout, timed), *(_labels(layout, timed) if layout.is_long else ())}
    names = {field: channel for channel, field in mapping.fields.items()}
    channels = {names.get(field, field) for field, is_channel in found if is_channel}
    others = {names.get(field, field) for field, _ in found} - channels
    return Fields(sorted(channels), sorted(others), len(documents) - len(timed))


def _documents(records: Sequence[Record], syntax: Syntax) -> Iterator[tuple[Record, Document]]:
    syntax.await_schemas(records)
    for record, value in zip(records, syntax.texts(records), strict=True):
        for text in () if value is None else value.split(syntax.separator) if syntax.separator else [value]:
            with suppress(Unreadable):
                yield record, syntax.parse_numbers(text)


def _labels(layout: Layout, documents: Sequence[tuple[Record, Document]]) -> Iterator[tuple[str, bool]]:
    for record, document in documents:
        label = layout.keys.read(record.key)[1] if layout.keys.names_channel else name_of(find(document, layout.label))
        if label or layout.is_bare:
            yield label or "value", _is_number(find(document, layout.value))


def _free_fields(layout: Layout, documents: Sequence[tuple[Record, Document]]) -> Iterator[tuple[str, bool]]:
    """Each field that has no role, and whether it is a channel."""
    mapping, tags = layout.mapping, layout.tags
    roles = {*mapping.flag_fields.values(), *mapping.truth_fields.values()}
    mapped = {path: field for field in mapping.fields.values() for path in layout.number(field)}
    for path, numeric in {leaf for _, document in documents for leaf in _leaves(document, ())}:
        name, dotted = mapped.get(path) or layout.name_at(path), ".".join(path)
        names_sensor = tags is not None and tags.picked is None and path[0] == "tags"
        taken = (
            path in layout.paths
            or (layout.is_long and path in layout.value)
            or names_sensor
            or not roles.isdisjoint((name, dotted))
        )
        if not taken and not dotted.endswith(("_flag", "_truth")) and not (name or dotted).startswith("repair."):
            measures = bool(name) and not layout.is_long and (path in mapped or path[-1].casefold() not in _TIME_NAMES)
            yield name or dotted, numeric and measures


def _leaves(document: Document, above: Path) -> Iterator[tuple[Path, bool]]:
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), _is_number(value)


def _is_number(value: Any) -> bool:
    try:
        return not isinstance(value, bool | bytes) and math.isfinite(float(value))
    except ValueError, TypeError, OverflowError:
        return False
