"""Many JSON messages into columns, with no Python run for each.

Each message is parsed on its own, into a struct that has only the fields of the layout. Any that the struct cannot
take is left for the caller to read one by one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np

from tsmend_daemon.codecs.documents import ABSENT, Path
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import MAX_MESSAGE_BYTES, MAX_NESTING

Getter = Callable[[list[Any]], list[Any]]


class RowReader:
    def __init__(
        self, paths: Sequence[Path], unparsed: Sequence[str] = (), types: Mapping[Path, Any] | None = None
    ) -> None:
        """The `unparsed` fields at the top are kept as the bytes that came.

        With `types` for the paths, it takes no message that has any other field or type.
        """
        self._types = types
        paths = [*paths, *((name,) for name in unparsed)]
        self._unparsed = {(name,) for name in unparsed}
        self._getters: dict[Path, Getter] = {}
        self._numbers = count()
        row = self._struct([path for path in paths if _is_plain("".join(path))], (), "row")
        self._decode, self._blank = msgspec.json.Decoder(row).decode, row()
        # If it is not, every message must be read one by one.
        self.is_complete = types is not None or self._getters.keys() == set(paths)

    def read(self, texts: list[bytes]) -> tuple[list[Any], list[int]]:
        """A row for each message, and the positions of the rows that are blank."""
        joined = b"".join(texts)
        if doubtful := _near_a_limit(texts, joined):
            texts = [b"" if position in doubtful else text for position, text in enumerate(texts)]
        pending: Iterator[Any] = iter(texts) if joined.isascii() else map(bytes.decode, texts)
        rows: list[Any] = []
        skipped = []
        while len(rows) < len(texts):
            try:
                rows.extend(map(self._decode, pending))  # keeps the rows before an error, and goes on after it
            except msgspec.MsgspecError, UnicodeError, RecursionError:
                skipped.append(len(rows))
                rows.append(self._blank)
        return rows, skipped

    def column(self, rows: list[Any], path: Path) -> list[Any]:
        """Empty for a path that no message which it takes can have."""
        return self._getters[path](rows) if path in self._getters else []

    def _struct(self, paths: Sequence[Path], above: Path, expression: str) -> type[msgspec.Struct]:
        fields: list[tuple[str, Any, Any]] = []
        names, leaves = {}, set(paths)
        for name in dict.fromkeys(path[0] for path in paths):
            attribute = f"f{next(self._numbers)}"
            names[attribute] = name
            if (name,) in leaves:
                is_raw = (*above, name) in self._unparsed
                kind = Any if self._types is None else self._types.get((*above, name))
                fields.append((attribute, msgspec.Raw, msgspec.Raw()) if is_raw else (attribute, kind, ABSENT))
                # Three times as fast as attrgetter. The text holds only the names made here, never a user's.
                self._getters[(*above, name)] = eval(f"lambda rows: [{expression}.{attribute} for row in rows]")
            else:
                below = [path[1:] for path in paths if path[0] == name]
                inner = self._struct(below, (*above, name), f"{expression}.{attribute}")
                fields.append((attribute, inner, inner()))
        is_strict = self._types is not None
        return msgspec.defstruct("Row", fields, rename=names, frozen=True, gc=False, forbid_unknown_fields=is_strict)


def reader_for(layout: Layout, unparsed: Sequence[str] = ()) -> RowReader:
    if found := layout.found:
        return RowReader(list(found.types), [*{*unparsed, *found.opaque}], found.types)
    return RowReader([path for path in layout.paths if path[0] not in unparsed], unparsed)


def _is_plain(name: str) -> bool:
    """msgspec takes no field whose name JSON must escape."""
    return not any(letter in '\\"' or letter < " " for letter in name)


def _near_a_limit(texts: list[bytes], joined: bytes) -> set[int]:
    """The messages that are too long, or have enough brackets to be too deep."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    if lengths.max(initial=0) <= MAX_NESTING * 2:
        return set()
    brackets = np.flatnonzero(np.frombuffer(joined, np.uint8) | 0x20 == ord("{"))  # [ is { less 0x20
    opened = np.diff(brackets.searchsorted(lengths.cumsum()), prepend=0)
    return set(np.flatnonzero((lengths > MAX_MESSAGE_BYTES) | (opened > MAX_NESTING)).tolist())
