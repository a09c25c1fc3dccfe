"""The fields that have been looked at, each with the types of value that hold nothing new.

JSON with no other field or type is read in bulk, and nobody looks at it again. A field joins them with its second
message, so that names which are made up for one message never slow the rest.
"""

from collections.abc import Collection
from types import NoneType
from typing import Any

from tsmend_daemon.codecs.documents import Document, Path

type Kind = tuple[type, ...]
type Leaf = tuple[Path, Any]

NULL: Kind = (NoneType,)
TEXT: Kind = (NoneType, str, bytes, list)
ANY: Kind = (object,)

_IN_JSON = {NULL: None, TEXT: str | list | None, ANY: int | float | bool | str | list | None}
_MOST_FIELDS, _MOST_MET, _MOST_SHAPES = 4000, 10_000, 1000
_LONGEST_PATH = 1000


class Shapes:
    """Nothing inside the `opaque` fields at the top is looked at."""

    def __init__(self, opaque: Collection[str]) -> None:
        self.opaque = tuple(opaque)
        self.kinds: dict[Path, Kind] = {}
        self._met: dict[Path, int] = {}  # the hash of a message that had it
        self._flat: set[tuple[Any, ...]] = set()  # objects with nothing new and nothing nested

    @property
    def json_types(self) -> dict[Path, Any]:
        """A field that is an object in some messages is taken for one."""
        objects = {path[:depth] for path in self.kinds for depth in range(1, len(path))}
        return {path: _IN_JSON[kind] for path, kind in self.kinds.items() if path not in objects}

    def is_known(self, path: Path, value: Any) -> bool:
        return isinstance(value, self.kinds.get(path, ()))

    def news(self, document: Document, above: Path = ()) -> list[Leaf]:
        if (shape := (above, *document, *map(type, document.values()))) in self._flat:
            return []
        news, is_flat = list[Leaf](), True
        for name, value in document.items():
            if not above and name in self.opaque:
                continue
            if type(value) is dict:
                news += self.news(value, (*above, name))
                is_flat = False
            elif not self.is_known(path := (*above, name), value):
                news.append((path, value))
        if is_flat and not news:
            if len(self._flat) >= _MOST_SHAPES:
                self._flat.clear()
            self._flat.add(shape)
        return news

    def meet(self, path: Path, kind: Kind, message: bytes | None) -> bool:
        """Returns whether that made the field known."""
        if (path not in self.kinds and len(self.kinds) >= _MOST_FIELDS) or sum(map(len, path)) > _LONGEST_PATH:
            return False
        if len(self._met) >= _MOST_MET:
            self._met.clear()
        if is_again := self._met.setdefault(path, hash(message)) != hash(message):
            self.kinds[path] = kind
        return is_again
