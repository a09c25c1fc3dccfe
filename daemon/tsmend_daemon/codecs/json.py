"""JSON: flat or nested."""

import json
import re
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from tsmend_daemon.codecs.documents import Document
from tsmend_daemon.codecs.json_rows import reader_for
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import MAX_NESTING, Cause, Unreadable
from tsmend_daemon.codecs.syntax import Cells, Syntax
from tsmend_daemon.codecs.tags import Tags

_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[^][{}"]+', re.DOTALL)

encode = msgspec.json.Encoder().encode
_tokens = msgspec.json.Decoder(dict[str, Raw]).decode
_values = msgspec.json.Decoder(dict[str, Any]).decode
# Python writes a bare NaN or Infinity, and only its own parser reads them.
_lenient_values = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 400 else float(text)).decode
_lenient_tokens = json.JSONDecoder(parse_float=Raw, parse_int=Raw, parse_constant=Raw).decode


class Json(Syntax):
    """An opened document keeps each untouched value as the bytes that came."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._rows = reader_for(layout)
        branches = {path[:depth] for path in layout.paths for depth in range(1, len(path))}
        self._branches = sorted(branches)
        self._metric = Tags("name", None, layout.measured)

    def cells(self, texts: list[bytes | None]) -> Cells:
        if not self._rows.is_complete:
            return super().cells(texts)
        present: list[Any] = texts if all(texts) else [text or b"" for text in texts]
        rows, skipped = self._rows.read(present)
        cells = Cells(len(texts), in_bulk=self._bulk(rows))
        self._parse_each(texts, skipped, cells)
        return cells

    def parse(self, text: bytes) -> Document:
        if len(text) > 2 * MAX_NESTING and text.count(b"{") + text.count(b"[") > MAX_NESTING:
            _check_depth(text)
        try:
            return _values(text)
        except msgspec.MsgspecError, UnicodeError:
            return _leniently(text)

    def open(self, text: bytes) -> Document:
        try:
            document: Document = _tokens(text)
        except msgspec.MsgspecError:
            document = _lenient_tokens(text.decode("utf-8-sig"))
        for branch in self._branches:
            _unfold(document, branch)
        return document

    def write(self, document: Document, original: bytes) -> bytes:
        return encode(document)

    def plain(self, value: Any) -> Any:
        return msgspec.json.decode(value) if type(value) is Raw and memoryview(value)[0] in b'"tf' else value

    def revises_in_json(self, template: Document) -> bool:
        return True

    def carries_repair(self, document: Document) -> bool:
        return "repair" not in document

    def identity(self, template: Document) -> Document:
        """Telegraf's metric may be read as plain JSON, through paths such as tags.host."""
        if "fields" in template and "name" in template and isinstance(template.get("tags"), dict):
            return self._metric.copied(template)
        return {}

    def _bulk(self, rows: list[Any]) -> partial[list[Any]]:
        return partial(self._rows.column, rows)


def _leniently(text: bytes) -> Document:
    try:
        document = _lenient_values(text.decode("utf-8-sig"))
        if b"\\u" in text:
            encode(document)  # half of a surrogate pair could not be written again
    except (ValueError, OverflowError) as error:
        raise Unreadable(Cause.SYNTAX, f"not JSON: {error}") from None
    if not isinstance(document, dict):
        raise Unreadable(Cause.SYNTAX, "not a JSON object")
    return document


def _check_depth(text: bytes) -> None:
    opens = np.frombuffer(_ALL_BUT_BRACKETS.sub(b"", text), np.uint8) | 0x20 == ord("{")
    if np.where(opens, 1, -1).cumsum().max(initial=0) > MAX_NESTING:
        raise Unreadable(Cause.NESTING, f"nested more than {MAX_NESTING} deep")


def _unfold(document: Document, branch: tuple[str, ...]) -> None:
    """Opens the object at `branch`, whose parents are open already."""
    for step in branch[:-1]:
        if not isinstance(document := document.get(step, {}), dict):
            return
    if type(token := document.get(branch[-1])) is Raw and memoryview(token)[0] == ord("{"):
        document[branch[-1]] = _tokens(token)
