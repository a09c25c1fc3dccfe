"""Telegraf's JSON. The tags are read as the bytes that came, since a sensor sends the same ones every time."""

from contextlib import suppress
from functools import partial
from typing import Any

from tsmend_daemon.codecs.documents import ABSENT, Document, Path, lookup
from tsmend_daemon.codecs.json import Json, encode
from tsmend_daemon.codecs.json_rows import reader_for
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.memo import Memo
from tsmend_daemon.codecs.messages import Unreadable
from tsmend_daemon.codecs.syntax import Cells


class Telegraf(Json):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._rows = reader_for(layout, unparsed=["tags"])
        self._tags = Memo(self._parse_tags)

    def tag_sets(self, cells: Cells) -> list[Any]:
        spelt = list(cells.in_bulk(("tags",))) if cells.in_bulk else [b""] * cells.count
        for row, document in cells.documents.items():
            spelt[row] = encode(document.get("tags"))
        return spelt

    def tags_in(self, tag_set: Any) -> Document:
        return self._tags[tag_set]

    def _bulk(self, rows: list[Any]) -> partial[list[Any]]:
        spelt = list(map(bytes, self._rows.column(rows, ("tags",))))
        return partial(self._column, rows, spelt, b"".join(set(spelt)))

    def _column(self, rows: list[Any], spelt: list[bytes], distinct: bytes, path: Path) -> list[Any]:
        if path[0] != "tags":
            return self._rows.column(rows, path)
        if len(path) == 1:
            return spelt
        if b"\\" not in distinct and encode(path[1]) not in distinct:
            return []
        tags = map(self._tags.__getitem__, spelt)
        return [each.get(path[1], ABSENT) for each in tags] if len(path) == 2 else [lookup(e, path[1:]) for e in tags]

    def _parse_tags(self, spelt: bytes) -> Document:
        with suppress(Unreadable):
            return self.parse(spelt)
        return {}
