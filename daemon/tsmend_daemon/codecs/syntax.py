"""What a format must do: turn bytes into documents and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tsmend_daemon.codecs import spellings
from tsmend_daemon.codecs.documents import ABSENT, Document, Field, Path, lookup
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import MAX_MESSAGE_BYTES, Cause, Headers, Record, Unreadable


@dataclass(slots=True)
class Cells:
    """The fields of many messages, a column at a time. A message that could not be read has no fields."""

    count: int
    documents: dict[int, Document] = field(default_factory=dict)  # those read one by one, in order
    faults: dict[int, Unreadable] = field(default_factory=dict)
    in_bulk: Callable[[Path], list[Any]] | None = None  # a column of all the other messages
    _levels: dict[Path, tuple[list[Document], set[str]]] = field(default_factory=dict)  # objects, and their names

    def column(self, field: Field) -> list[Any]:
        """What each message has at the first of the field's places that it fills, or ABSENT."""
        columns = [column for column in map(self._at, field) if not is_empty(column)] or [[ABSENT] * self.count]
        merged = columns[0]
        for later in columns[1:]:
            merged = [second if first is ABSENT else first for first, second in zip(merged, later, strict=True)]
        return merged

    def _at(self, path: Path) -> list[Any]:
        """May be empty where no message has the path."""
        column = self.in_bulk(path) if self.in_bulk else []
        if self.documents and (singles := self._of_documents(path)):
            if len(singles) == self.count:
                return singles
            column = column or [ABSENT] * self.count
            for row, cell in zip(self.documents, singles, strict=True):
                column[row] = cell
        return column

    def _of_documents(self, path: Path) -> list[Any]:
        above, step = path[:-1], path[-1]
        if above not in self._levels:
            cells = self._of_documents(above) if above else self.documents.values()
            objects = [cell if type(cell) is dict else {} for cell in cells]
            self._levels[above] = objects, set().union(*objects)
        objects, names = self._levels[above]
        return [each.get(step, ABSENT) for each in objects] if step in names else []


def is_empty(column: list[Any]) -> bool:
    return not column or (column[0] is ABSENT and column[-1] is ABSENT and column.count(ABSENT) == len(column))


class Syntax(ABC):
    """`open` and `write` take only what `parse` has accepted. Bytes that fit no document raise Unreadable."""

    separator: bytes | None = None  # between the readings of one record, where it can hold several
    timeless = False  # whether a message may leave its time to the record

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def successor(self, layout: Layout) -> Self:
        """For another layout, with all that this one has learnt."""
        return type(self)(layout)

    @abstractmethod
    def parse(self, text: bytes) -> Document:
        """A document of plain values."""

    @abstractmethod
    def write(self, document: Document, original: bytes) -> bytes:
        """An opened document, after its changes."""

    def texts(self, records: Sequence[Record]) -> list[bytes | None]:
        """What there is to parse in each record."""
        return [record.value for record in records]

    def await_schemas(self, records: Sequence[Record]) -> None:
        """Blocks until all that the records need from a registry has come."""
        return

    def as_numbers(self, column: list[Any], field: Field, texts: Sequence[bytes | None]) -> list[Any]:
        """A column with text in it, after decoding the numbers that the format encodes as text."""
        return column

    def parse_numbers(self, text: bytes) -> Document:
        """A document of plain values, in which all such numbers are decoded."""
        return self.parse(text)

    def needed_headers(self, original: bytes) -> Headers:
        """The headers without which a message in the manner of `original` cannot be read."""
        return ()

    def open(self, text: bytes) -> Document:
        """A document whose untouched fields `write` gives back as they came."""
        return self.parse(text)

    def write_fill(self, document: Document, original: bytes, related: bool) -> bytes:
        """A new document, in the manner of `original`, which may lend it fields if it is `related`."""
        return self.write(document, original)

    def plain(self, value: Any) -> Any:
        """A value of an opened document, as far as `spelt` needs to know it."""
        return value

    def revises_in_json(self, template: Document) -> bool:
        """Whether a revision is plain JSON with `repair` inside, and not a message like a fill."""
        return False

    def identity(self, template: Document) -> Document:
        """The fields of a message that name its series, beyond those that the layout knows."""
        return {}

    def tag_sets(self, cells: Cells) -> list[Any]:
        """In Telegraf's formats, each row's tags in a form that can be a dictionary's key."""
        return [tuple(tags.items()) if tags is not ABSENT else () for tags in cells.column((("tags",),))]

    def tags_in(self, tag_set: Any) -> Document:
        return dict(tag_set)

    def has_room(self, path: Path, document: Document, template: Document, original: bytes) -> bool:
        """Whether a new document in the manner of `original` can hold a value at this path."""
        return True

    def like(self, path: Path, document: Document, template: Document) -> Any:
        """What `spelt` needs to know of the type at this path of a document, which is made after the template."""
        return self.plain(lookup(template, path))

    def spelt(self, value: float | None, like: Any, spelling: int) -> Any:
        return spellings.spelt(value, like, spelling)

    def carries_repair(self, document: Document) -> bool:
        """Whether a field `repair` can be added, without breaking a schema or replacing the user's own."""
        return False

    def cells(self, texts: list[bytes | None]) -> Cells:
        cells = Cells(len(texts))
        self._parse_each(texts, range(len(texts)), cells)
        return cells

    def _parse_each(self, texts: list[bytes | None], rows: Iterable[int], cells: Cells) -> None:
        for row in rows:
            try:
                if (text := texts[row]) is None:
                    continue
                if len(text) > MAX_MESSAGE_BYTES:
                    raise Unreadable(Cause.SIZE, f"{len(text):,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}")
                cells.documents[row] = self.parse(text)
            except Unreadable as fault:
                cells.faults[row] = fault.with_traceback(None)
