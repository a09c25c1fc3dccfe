"""InfluxDB line protocol, as a document of `measurement`, `tags`, `fields` and `time`.

A record may hold several lines. A field's type is part of its series, so a repair keeps it. A fill may have
a field that the line after its gap lacks, so each measurement's types are remembered.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

from msgspec import Raw

from tsmend.readings import AS_NUMBER
from tsmend_daemon.codecs.documents import ABSENT, Document, Path
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import MAX_LINES, Cause, Unreadable
from tsmend_daemon.codecs.syntax import Cells, Syntax, is_empty

_NAME = r"(?:[^ ,=\\]++|\\.)++"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^ ,"]++'
_LINE = re.compile(
    rf"((?:[^ \\]++|\\.)++) ++({_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+)(?: ++(-?[0-9]{{1,19}}))?"
)
_PLAIN_LINE = re.compile(r'([^ ]+) ([^ ,="]+=[^ ,="]+(?:,[^ ,="]+=[^ ,="]+)*+)(?: (-?[0-9]{1,19}))?')
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_SERIES = re.compile(rf"((?:[^,\\]++|\\.)++)((?:,{_NAME}=(?:[^,\\]++|\\.)++)*+)")
_TAG = re.compile(rf",({_NAME})=((?:[^,\\]++|\\.)++)")
_ESCAPE = re.compile(r"\\(.)")
_BOOLEANS = dict.fromkeys(("t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("f", "F", "false", "False", "FALSE"), False
)
_IN_MEASUREMENT, _IN_NAME, _IN_TEXT = " ,", " ,=", '"\\'
_REMEMBERED_CHARS, _REMEMBERED_TYPES = 256, 1 << 18


class _Unsigned(int):
    pass


_EXAMPLES: dict[type, Any] = {int: 0, _Unsigned: _Unsigned(0), float: 0.0, bool: False, str: "0"}
_SUFFIXES: dict[type, str] = {int: "i", _Unsigned: "u"}


class Influx(Syntax):
    separator = b"\n"
    timeless = True

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._values = {path for source in layout.sources for path in source.value}
        self._types: dict[tuple[int, Path], Any] = {}  # by a measurement's hash, since its name may be very long

    def successor(self, layout: Layout) -> Self:
        successor = super().successor(layout)
        successor._types = self._types
        return successor

    def parse(self, text: bytes) -> Document:
        return _document(text, keep_tokens=False)

    def open(self, text: bytes) -> Document:
        return _document(text, keep_tokens=True)

    def plain(self, value: Any) -> Any:
        return _value(bytes(value).decode()) if type(value) is Raw else value

    def cells(self, texts: list[bytes | None]) -> Cells:
        cells = super().cells(texts)
        measurements = cells.column((("measurement",),))
        if len(self._types) > _REMEMBERED_TYPES:
            self._types.clear()
        for path in self._values:
            if not is_empty(column := cells.column((path,))):
                latest = {each: cell for each, cell in zip(measurements, column, strict=True) if cell is not ABSENT}
                self._types |= {(hash(each), path): _EXAMPLES[type(cell)] for each, cell in latest.items()}
        return cells

    def has_room(self, path: Path, document: Document, template: Document, original: bytes) -> bool:
        """InfluxDB refuses a field of another type than it has had, so a type is never guessed."""
        return (hash(document["measurement"]), path) in self._types

    def like(self, path: Path, document: Document, template: Document) -> Any:
        own = super().like(path, document, template) if document["measurement"] == template["measurement"] else ABSENT
        return self._types.get((hash(document["measurement"]), path)) if own is ABSENT else own

    def spelt(self, value: float | None, like: Any, spelling: int) -> Any:
        if value is None or spelling != AS_NUMBER or isinstance(like, bool | str):
            return super().spelt(value, like, spelling)
        if isinstance(like, _Unsigned):
            return Raw(f"{max(0, round(value))}u")
        return Raw(f"{round(value)}i" if isinstance(like, int) else str(value))

    def write(self, document: Document, original: bytes) -> bytes:
        tags = (f",{_escaped(name)}={_escaped(str(value))}" for name, value in document.get("tags", {}).items())
        fields = [
            f"{_escaped(name)}={_token(value)}" for name, value in document["fields"].items() if value is not None
        ]
        series = _escaped(document["measurement"], _IN_MEASUREMENT) + "".join(tags)
        time = f" {round(document['time'])}" if "time" in document else ""
        # The protocol has no null, and no line without a field.
        return f"{series} {','.join(fields) or 'repair_empty=true'}{time}".encode()


def _document(text: bytes, keep_tokens: bool) -> Document:
    try:
        line = text.decode().strip(" \t\r")
        if "\n" in line:
            raise Unreadable(Cause.SIZE, f"more than {MAX_LINES:,} lines")
        if not line or line[0] == "#":
            return {}
        series, fields, time = _sections(line)
        measurement, tags = (_known_series if len(series) <= _REMEMBERED_CHARS else _series)(series)
        read = Raw if keep_tokens else _value
        values = {name: read(token) for name, token in fields}
    except ValueError as error:
        raise Unreadable(Cause.SYNTAX, f"not line protocol: {error}") from None
    document: Document = {"measurement": measurement, "tags": dict(tags), "fields": values}
    if time:
        document["time"] = int(time)
    return document


def _sections(line: str) -> tuple[str, Iterable[Sequence[str]], str | None]:
    """The series, each field's name and token, and the time. A line with no quote or escape is simply split."""
    if "\\" not in line and (found := _PLAIN_LINE.fullmatch(line)):
        return found[1], [field.split("=") for field in found[2].split(",")], found[3]
    if not (found := _LINE.fullmatch(line)):
        raise ValueError("expected measurement[,tag=value] field=value [time]")
    return found[1], [(_unescaped(name), token) for name, token in _FIELD.findall(found[2])], found[3]


def _series(text: str) -> tuple[str, dict[str, str]]:
    if not (found := _SERIES.fullmatch(text)):
        raise ValueError("a tag needs a name and a value")
    tags = {_unescaped(name): _unescaped(value) for name, value in _TAG.findall(found[2])}
    return _unescaped(found[1], _IN_MEASUREMENT), tags


_known_series = lru_cache(1 << 15)(_series)


def _value(token: str) -> Any:
    last = token[-1]
    if last == '"':
        return _unescaped(token[1:-1], _IN_TEXT)
    if last in "iu":
        return int(token[:-1]) if last == "i" else _Unsigned(token[:-1])
    return _BOOLEANS[token] if token in _BOOLEANS else float(token)


def _token(value: Any) -> str:
    if type(value) is Raw:
        return bytes(value).decode()
    if isinstance(value, str):
        return f'"{_escaped(value, _IN_TEXT)}"'
    return str(value).lower() + _SUFFIXES.get(type(value), "")


def _unescaped(text: str, special: str = _IN_NAME) -> str:
    """A backslash before any other character stands for itself."""
    return _ESCAPE.sub(lambda found: found[1] if found[1] in special else found[0], text) if "\\" in text else text


def _escaped(text: str, special: str = _IN_NAME) -> str:
    return text.translate(_escapes(special))


@lru_cache
def _escapes(special: str) -> dict[int, str]:
    return {ord(letter): f"\\{letter}" for letter in special} | {ord("\n"): "\\n"}
