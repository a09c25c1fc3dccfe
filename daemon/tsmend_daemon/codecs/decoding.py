"""Records into columns. Any bytes give readings, a rejection or a record of another kind, and nothing else."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import AS_NUMBER, TIME_RANGE, Mark, Readings
from tsmend.tables.cells.times import NO_TIME
from tsmend.tables.quality import UNKNOWN, grade, grade_numbers, marks_from, worse
from tsmend_daemon.codecs.clock import ISO_EXAMPLE, Clock, Times
from tsmend_daemon.codecs.documents import ABSENT, ABSENT_BITS, Field
from tsmend_daemon.codecs.labels import NEW_CHANNEL, Labels, read_labels
from tsmend_daemon.codecs.layout import Source, needs_date
from tsmend_daemon.codecs.messages import (
    MAX_LINES,
    MAX_MESSAGE_BYTES,
    MAX_SENSOR_CHARS,
    Cause,
    Decoded,
    Record,
    Rejection,
    Unreadable,
)
from tsmend_daemon.codecs.sensors import Sensors
from tsmend_daemon.codecs.spellings import Numbers, Spellings, any_numbers, plain_numbers, spellings_of
from tsmend_daemon.codecs.syntax import Cells, Syntax, is_empty

Grades = NDArray[np.uint8]
Mask = NDArray[np.bool_]

_SHOWN = 80  # characters of an unreadable field that a rejection quotes


class BatchDecoder:
    """One batch on its way into columns. A row is a record, or a line in a format with several to a record."""

    def __init__(self, records: Sequence[Record], syntax: Syntax, clock: Clock, sensors: Sensors) -> None:
        self._namer = sensors
        self._records, self.syntax, self._clock, self.layout = records, syntax, clock, syntax.layout
        texts = syntax.texts(records)
        self.positions = np.arange(len(texts))
        self.parts: NDArray[np.int64] | None = None
        self.owners = records  # each row's record
        if syntax.separator:
            texts = self._split(texts, syntax.separator)
        self.texts = texts
        self.cells: Cells = syntax.cells(texts)
        self.ours: Mask = np.zeros(len(texts), np.bool_)  # once decoded: the rows that are readings
        self._columns: dict[Field, tuple[Numbers | None, Spellings | None]] = {}
        self._quoted: dict[Field, Mask] = {}  # the rows in which a number is text

    def sensors(self) -> list[str | None]:
        return self._namer.read(self.cells, self.owners)[1]

    def records_within(self, rows: int) -> int:
        """How many of the first records hold no more rows than this; one at least."""
        return len(self._records) if rows >= len(self.positions) else max(self.positions.item(rows), 1)

    def decode(self, partitions: int, new_series: bool) -> Decoded:
        is_long = self.layout.is_long
        labels = read_labels(self.layout, self.cells, self.owners, new_series) if is_long else None
        values, truths, spellings = self._points(labels)
        grades = self._grades(labels)
        if self._quoted:
            self._leave_text(values, spellings, grades)
        reported = values.view(np.uint64) != ABSENT_BITS
        ours = _any(reported if truths is None else reported | ~np.isnan(truths))
        values[~reported] = np.nan
        marks = marks_from(values, grades) * reported
        names, sensors = self._sensors(ours)
        stamps, times = self._times(ours)
        keyed = self._keyed(partitions)
        if labels and labels.new:
            self._vet_new(labels, ours, values)
        if self.layout.finds_channels:
            self._excuse(ours, values)
        new = labels.new if labels else None
        readings = Readings(sensors, times, values, marks, truths, keyed, spellings, is_long, new)
        rejections = self._rejections()
        if rejections:
            ours &= ~np.isin(self.positions, [rejection.position for rejection in rejections])
        rows, self.ours = None if ours.all() else np.flatnonzero(ours), ours
        positions = self.positions[ours]
        used = len(positions) if self.parts is None else len(np.unique(positions))
        return Decoded(
            records=self._records,
            readings=readings if rows is None else readings.take(rows),
            positions=positions,
            parts=None if self.parts is None else self.parts[ours],
            rejections=rejections,
            others=len(self._records) - used - len(rejections),
            keyless=0 if keyed is None else int(np.count_nonzero(ours & ~keyed)),
            unknown_codes=int(np.count_nonzero((grades == UNKNOWN) & reported & ours[:, None])),
            texts=_taken(self.texts, rows),
            names=_taken(names, rows),
            stamps=_taken(stamps, rows),
        )

    def _split(self, texts: list[bytes | None], separator: bytes) -> list[bytes | None]:
        """A record over a limit stays whole, to be rejected."""
        lines: list[Sequence[bytes | None]] = [
            text.split(separator)
            if text and len(text) <= MAX_MESSAGE_BYTES and text.count(separator) <= MAX_LINES
            else [text]
            for text in texts
        ]
        counts = np.fromiter(map(len, lines), np.int64, len(lines))
        self.positions = np.repeat(self.positions, counts)
        self.parts = np.arange(len(self.positions)) - np.repeat(counts.cumsum() - counts, counts)
        self.owners = [self._records[position] for position in self.positions.tolist()]
        return [line for record in lines for line in record]

    def _points(self, labels: Labels | None) -> tuple[Numbers, Numbers | None, Spellings | None]:
        """Values, with ABSENT where there is none; their references; how the values were spelt."""
        shape = (self.cells.count, len(self.layout.sources))
        values, truths, spellings = np.full(shape, ABSENT), None, None
        for rows, channel, source in self._sources(labels):
            column, spelt = self._numbers(source.value)
            if column is not None:
                values[rows, channel] = column[rows]
            if spelt is not None:
                spellings = np.zeros(shape, np.uint8) if spellings is None else spellings
                spellings[rows, channel] = spelt[rows]
            if (column := self._numbers(source.truth)[0]) is not None:
                truths = np.full(shape, np.nan) if truths is None else truths
                truths[rows, channel] = np.where(np.isfinite(column), column, np.nan)[rows]
        return values, truths, spellings

    def _sources(self, labels: Labels | None) -> Iterator[tuple[slice | Mask, int, Source]]:
        """Each source, with the rows and the column that it fills."""
        for channel, source in enumerate(self.layout.sources):
            yield slice(None) if labels is None else labels.channels == channel, channel, source
        if labels and labels.new:
            yield labels.channels == NEW_CHANNEL, 0, self.layout.new_source

    def _vet_new(self, labels: Labels, ours: Mask, values: Numbers) -> None:
        """A new label with no number may be a series of text, so such a message is never rejected: it passes."""
        lengths = np.array([len(label or "") for label in labels.new or ()])
        self._refuse(ours & (lengths > MAX_SENSOR_CHARS), Cause.SENSOR, "the channel's name is too long")
        for row in [row for row in self.cells.faults if ours[row] and lengths[row] and np.isnan(values[row, 0])]:
            del self.cells.faults[row]
            ours[row] = False

    def _excuse(self, ours: Mask, values: Numbers) -> None:
        """A message with no number is never rejected, since only others have shown its fields to be channels."""
        for row in [row for row in self.cells.faults if ours[row] and np.isnan(values[row]).all()]:
            del self.cells.faults[row]
            ours[row] = False

    def _leave_text(self, values: Numbers, spellings: Spellings | None, grades: Grades) -> None:
        """Text that reads as a number may be a serial number or a version, so it is one only in a named channel."""
        named = self.layout.found and self.layout.found.named
        for channel, (name, source) in enumerate(zip(self.layout.channels, self.layout.sources, strict=True)):
            if (rows := self._quoted.get(source.value)) is not None and name not in (named or ()):
                values[rows, channel] = np.where(grades[rows, channel] == Mark.FLAGGED, np.nan, ABSENT)
                if spellings is not None:
                    spellings[rows, channel] = AS_NUMBER

    def _numbers(self, field: Field) -> tuple[Numbers | None, Spellings | None]:
        if field in self._columns:
            return self._columns[field]
        if is_empty(column := self.cells.column(field)):
            return self._columns.setdefault(field, (None, None))
        if (plain := plain_numbers(column)) is None:
            column = self.syntax.as_numbers(column, field, self.texts)
        numbers = any_numbers(column) if plain is None else plain
        if plain is None and self.layout.finds_channels and not self.layout.is_long and str in map(type, column):
            self._quoted[field] = np.isfinite(numbers) & [type(cell) is str for cell in column]
        return self._columns.setdefault(field, (numbers, spellings_of(column, numbers, plain=plain is not None)))

    def _grades(self, labels: Labels | None) -> Grades:
        sources = self.layout.sources
        fields = dict.fromkeys([*(source.flag for source in sources), self.layout.flag])
        grades = np.full((self.cells.count, len(sources)), Mark.GOOD, np.uint8)
        graded = {field: self._graded(field) for field in fields}
        for channel, source in enumerate(sources):
            if (own := graded[source.flag]) is not None:
                grades[:, channel] = own
        if labels and labels.new:
            rows, own = labels.channels == NEW_CHANNEL, self._graded(self.layout.new_source.flag)
            grades[rows, 0] = Mark.GOOD if own is None else own[rows]
        shared = graded[self.layout.flag]
        return grades if shared is None else worse(grades, shared[:, None])

    def _graded(self, field: Field) -> Grades | None:
        if is_empty(codes := self.cells.column(field)):
            return None
        if (plain := plain_numbers(codes)) is not None:
            return grade_numbers(plain, self.layout.mapping)
        codes = self.syntax.as_numbers(codes, field, self.texts)
        try:
            return grade_numbers(np.fromiter(codes, np.float64, len(codes)), self.layout.mapping)
        except ValueError, TypeError, OverflowError:
            return grade([str(code) if isinstance(code, list | dict) else code for code in codes], self.layout.mapping)

    def _sensors(self, ours: Mask) -> tuple[list[Any], list[str]]:
        """Each sensor as its message spelt it, and as text."""
        names, sensors, are_fit = self._namer.read(self.cells, self.owners)
        if not are_fit:  # an empty key is a name: that of the one sensor of a file that names none
            lengths = np.array([-1 if sensor is None else len(sensor) for sensor in sensors])
            field = self.layout.mapping.sensor_field
            self._refuse(ours & (lengths < 0), Cause.SENSOR, f"no sensor in the field {field!r} or in the key")
            self._refuse(ours & (lengths > MAX_SENSOR_CHARS), Cause.SENSOR, "the sensor's name is too long")
        return names, sensors

    def _times(self, ours: Mask) -> tuple[list[Any], Times]:
        """Each time as its message spelt it, and in microseconds."""
        if self.layout.record_time:
            times = self._record_times()
            self._refuse(ours & (times == NO_TIME), Cause.TIME, "the record has no timestamp")
            return [ISO_EXAMPLE] * len(times), times
        stamps, *more = map(self.cells.column, self.layout.times)
        if more:
            stamps = [" ".join(map(str, parts)) for parts in zip(stamps, *more, strict=True)]
        if self.syntax.timeless:
            epoch = self._clock.epoch
            stamps = [epoch(r.timestamp) if s is ABSENT else s for s, r in zip(stamps, self.owners, strict=True)]
        times = np.zeros(len(stamps), np.int64)
        if self.layout.finds_time:
            stamps, ours = self._completed(stamps, ours, times)
        rows = None if ours.all() else np.flatnonzero(ours)
        if wanted := _taken(stamps, rows):
            times[ours] = self._clock.read(wanted, lambda: self._record_times()[ours])
        for row in np.flatnonzero(times == NO_TIME).tolist():
            self.cells.faults[row] = Unreadable(Cause.TIME, self._no_time(stamps[row]))
        return stamps, times

    def _completed(self, stamps: list[Any], ours: Mask, times: Times) -> tuple[list[Any], Mask]:
        """Gives a time of day its date, and a message with no time its record's. Returns the rows still to be read."""
        if self.layout.dates:
            pairs = zip(stamps, self.cells.column(self.layout.dates), strict=True)
            stamps = [f"{date} {stamp}" if needs_date(stamp, date) else stamp for stamp, date in pairs]
        if not any(untimed := [stamp is ABSENT for stamp in stamps]):
            return stamps, ours
        rows = ours & untimed
        times[rows] = self._record_times()[rows]
        return [ISO_EXAMPLE if stamp is ABSENT else stamp for stamp in stamps], ours & ~rows

    def _no_time(self, stamp: Any) -> str:
        if self.layout.finds_time:
            return (
                "the record has no timestamp" if stamp is ISO_EXAMPLE else f"cannot read {stamp!r:.{_SHOWN}} as a time"
            )
        field = " and ".join(map(repr, self.layout.mapping.time_field))
        return f"no field {field}" if stamp is ABSENT else f"cannot read {repr(stamp)[:_SHOWN]} in {field} as a time"

    def _record_times(self) -> Times:
        millis = np.fromiter([record.timestamp for record in self.owners], np.int64, len(self.owners))
        return np.where((millis >= 0) & (millis < TIME_RANGE[1] // 1000 - 2 * 86_400_000), millis * 1000, NO_TIME)

    def _keyed(self, partitions: int) -> Mask | None:
        """None where every gap may be filled."""
        if partitions == 1 or all(keys := [record.key for record in self.owners]):
            return None
        return np.array([key is not None for key in keys], np.bool_)

    def _refuse(self, rows: Mask, cause: Cause, detail: str) -> None:
        self.cells.faults.update(dict.fromkeys(np.flatnonzero(rows).tolist(), Unreadable(cause, detail)))

    def _rejections(self) -> list[Rejection]:
        """One for each record with a fault; of its rows, the first tells why."""
        first = {int(self.positions[row]): fault for row, fault in sorted(self.cells.faults.items(), reverse=True)}
        return [Rejection(position, fault.cause, str(fault)) for position, fault in reversed(first.items())]


def _any(mask: Mask) -> Mask:
    """`any` along the rows, which numpy does slowly where they are short."""
    found: Mask = np.logical_or.reduce(np.ascontiguousarray(mask.T))
    return found


def _taken(column: list[Any], rows: NDArray[np.int64] | None) -> list[Any]:
    return column if rows is None else list(map(column.__getitem__, rows.tolist()))
