"""InfluxDB line protocol, as a document of `measurement`, `tags`, `fields` and `time`.

A record may hold several lines. A field's type is part of its series, so a repair keeps it.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Raw

from tsmend_daemon.codecs.documents import Document
from tsmend_daemon.codecs.messages import MAX_LINES, Cause, Unreadable
from tsmend_daemon.codecs.syntax import Syntax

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
_REMEMBERED_CHARS = 256


class _Unsigned(int):
    pass


class Influx(Syntax):
    separator = b"\n"
    timeless = True

    def parse(self, text: bytes) -> Document:
        return _document(text, keep_tokens=False)

    def open(self, text: bytes) -> Document:
        return _document(text, keep_tokens=True)

    def plain(self, value: Any) -> Any:
        return _value(bytes(value).decode()) if type(value) is Raw else value

    def spelt(self, value: float | None, like: Any) -> Any:
        if value is None or isinstance(like, bool | str):
            return super().spelt(value, like)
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

    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        if "measurement" not in document:
            document["measurement"] = self.parse(original)["measurement"]
        return self.write(document, original)

    def revision_of(self, template: Document) -> Document:
        return {"measurement": template["measurement"], "tags": dict(template["tags"])}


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
    return f'"{_escaped(value, _IN_TEXT)}"' if isinstance(value, str) else str(value).lower()


def _unescaped(text: str, special: str = _IN_NAME) -> str:
    """A backslash before any other character stands for itself."""
    return _ESCAPE.sub(lambda found: found[1] if found[1] in special else found[0], text) if "\\" in text else text


def _escaped(text: str, special: str = _IN_NAME) -> str:
    return text.translate(_escapes(special))


@lru_cache
def _escapes(special: str) -> dict[int, str]:
    return {ord(letter): f"\\{letter}" for letter in special} | {ord("\n"): "\\n"}
