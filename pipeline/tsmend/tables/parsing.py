"""A table's cells as numbers, times and marks, chunk by chunk.

A parsed frame has `row`, `sensor` and `time`; then `value<k>`, `mark<k>` and perhaps `spelling<k>` and `truth<k>` for
the k-th column of values; `text<k>`, a hash of the k-th column of other text; and in the long form `channel`, where a
number past the mapping's channels is one of `new_labels`. Rows that hold no reading, such as comments and a logger's
events, are left out.
"""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.errors import InputError
from tsmend.readings import AS_BOOLEAN, AS_NUMBER, DAY, SECOND, Mark, Readings
from tsmend.tables import quality
from tsmend.tables.cells.numbers import read_numbers
from tsmend.tables.cells.states import boolean_words, read_states
from tsmend.tables.cells.text import is_text, names_in
from tsmend.tables.cells.time_patterns import possible_orders
from tsmend.tables.cells.times import NO_TIME, Times, both_times
from tsmend.tables.roles.clock import as_epochs
from tsmend.tables.roles.columns import Columns
from tsmend.tables.roles.mixing import refuse_two_spellings
from tsmend.tables.roles.series import LOG_ENTRY, no_data_of
from tsmend.tables.roles.time_fields import time_cells
from tsmend.tables.roles.words import find_text_series, series_of
from tsmend.tables.table import ROW, Table, listing, plain

_CHANNEL = "\nchannel"
_YEAR_1973 = 10**8 * SECOND
_NO_DATA = r"(?i)^#\D|^\W*(grand )?(total|sum|mean|average|min|max)(s|imum)?\W*$"  # a comment, or a row of totals
_EVENT = r"(?i)^\W*logged\W*$"  # how HOBOware marks a row that records an event and no reading


class TableChunk(NamedTuple):
    readings: Readings
    rows: NDArray[np.int64]  # (n, C): the row that each point came from, or else the reading's first
    parsed: pl.DataFrame
    new_labels: dict[str, int]


class Parser:
    """In the long form, a label that is no channel is passed over, unless `new_labels` is there to number it."""

    def __init__(self, table: Table, columns: Columns, new_labels: dict[str, int] | None = None) -> None:
        self.table, self.columns, self.mapping = table, columns, columns.mapping
        self.newest_first = False
        self.texts = [name for name in columns.others(table) if is_text(table.schema[name])]
        self.spellings: dict[str, set[int]] = {each.field: set() for each in columns.values}  # met so far
        self.boolean_words = cache(partial(boolean_words, table))
        self.new_labels = new_labels
        self._keys = list(filter(None, (columns.sensor, columns.label)))
        self._text_series = cache(partial(find_text_series, table, self._keys, columns.decimal))
        self._names: set[str] = set()
        self._two_meanings: list[pl.DataFrame] = []
        self._delays = pl.DataFrame(schema={"row": pl.Int64, "delay": pl.Int64})

    @property
    def channels(self) -> list[str]:
        """The mapping's, then the new labels met so far. A point's `channel` counts through these."""
        return [*self.mapping.channels, *(self.new_labels or ())]

    def parsed(self) -> Iterator[pl.DataFrame]:
        """One pass over the table. Once it has ended, `unfolded` can correct the times that it gave."""
        found = back = forth = 0
        self._two_meanings = []
        for chunk in self.table.chunks():
            found += len(frame := self._parse(chunk))
            steps = np.diff(frame["time"].to_numpy())
            back, forth = back + int((steps < 0).sum()), forth + int((steps > 0).sum())
            yield frame
        self.newest_first = back > 4 * forth
        if self.columns.sensor:
            refuse_two_spellings(self.table, self.mapping, self.columns.sensor, self._names)
        if not found:
            raise InputError(f"{self.table.name} holds no readings of {listing(self.mapping.channels)}")
        if self._two_meanings:
            rows = pl.concat(self._two_meanings)
            self._delays = rows.filter(pl.col("row").is_in(_second_pass(rows, self.newest_first).implode())).select(
                "row", "delay"
            )

    def unfolded(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Moves the `time` of each `row` that was in the second pass of a repeated local hour."""
        if self._delays.is_empty():
            return frame
        delay = pl.col("row").replace_strict(self._delays["row"], self._delays["delay"], default=0)
        return frame.with_columns(pl.col("time") + delay)

    def times(self, chunk: pl.DataFrame) -> pl.Series:
        """Each row's time as an instant, or null."""
        first, _ = self._both_times(chunk.select(time_cells(self.mapping.time_field)).to_series())
        frame = pl.DataFrame({"row": chunk[ROW].cast(pl.Int64), "time": pl.Series(first).replace(NO_TIME, None)})
        return self.unfolded(frame)["time"].cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(self.mapping.timezone)

    def batch(self, frame: pl.DataFrame) -> TableChunk:
        """The readings of parsed rows. In the long form, the rows of one sensor and time become one reading."""
        first, spots = self._long_spots(frame) if self.columns.label else self._wide_spots(frame)
        shape, rows = (len(first), len(self.mapping.channels)), frame["row"].to_numpy()
        values, marks = np.full(shape, np.nan), np.full(shape, Mark.ABSENT, np.uint8)
        truths = np.full(shape, np.nan) if any(each.truth for each in self.columns.values) else None
        spellings = np.zeros(shape, np.uint8)
        sources = np.broadcast_to(first["row"].to_numpy()[:, None], shape)
        for index, spot in enumerate(spots):
            values[spot], marks[spot] = frame[f"value{index}"].to_numpy(), frame[f"mark{index}"].to_numpy()
            if f"spelling{index}" in frame:
                spellings[spot] = frame[f"spelling{index}"].to_numpy()
            if truths is not None and f"truth{index}" in frame:
                truths[spot] = frame[f"truth{index}"].to_numpy()
        if self.columns.label:
            sources = sources.copy()
            sources[spots[0]] = rows
        times = first["time"].to_numpy(writable=True)
        spelt = spellings if spellings.any() else None
        long_form, labels = bool(self.columns.label), self._labels(first)
        readings = Readings(_shared(first["sensor"]), times, values, marks, truths, None, spelt, long_form, labels)
        return TableChunk(readings, sources, frame, self.new_labels or {})

    def _labels(self, frame: pl.DataFrame) -> list[str | None] | None:
        if not (self.new_labels and self.columns.label):
            return None
        names = np.array([None] * len(self.mapping.channels) + list(self.new_labels), object)
        labels: list[str | None] = names[frame["channel"].to_numpy()].tolist()
        return labels

    def _wide_spots(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, list[tuple[Any, Any]]]:
        return frame, [(slice(None), each.channel) for each in self.columns.values]

    def _long_spots(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, list[tuple[Any, Any]]]:
        """A new label's row is a reading by itself, with its point in the first column."""
        new = pl.when(pl.col("channel") >= len(self.mapping.channels)).then("channel").otherwise(0)
        places = frame.with_row_index("place").with_columns(
            repeat=pl.int_range(pl.len()).over("sensor", "time", "channel"), new=new
        )
        leader = places.select(pl.col("place").first().over("sensor", "time", "repeat", "new")).to_series().to_numpy()
        leaders, reading = np.unique(leader, return_inverse=True)
        return frame[leaders], [(reading, (places["channel"] - places["new"]).to_numpy())]

    def _parse(self, chunk: pl.DataFrame) -> pl.DataFrame:
        for name in {next(iter(self.table.schema)), self.columns.sensor} & {self.columns.sensor, *self.texts}:
            if name and chunk[name].cast(pl.String).str.starts_with("$").any():
                chunk = chunk.remove(pl.col(name).cast(pl.String).str.contains(LOG_ENTRY))
        if self.columns.label:
            chunk = self._of_our_channels(chunk, self.columns.label)
        cells = chunk.select(time_cells(self.mapping.time_field)).to_series()
        first, second = self._both_times(cells)
        if (untimed := first == NO_TIME).any():
            self._refuse_untimed(chunk.filter(untimed), cells.filter(untimed))
            chunk, first, second = chunk.filter(~untimed), first[~untimed], second[~untimed]
        frame = pl.DataFrame({"row": chunk[ROW].cast(pl.Int64), "sensor": self._sensors(chunk), "time": first})
        texts = (chunk[name].cast(pl.String).hash().alias(f"text{index}") for index, name in enumerate(self.texts))
        frame = frame.with_columns(*self._points(chunk), *texts)
        if self.columns.label:
            frame = frame.with_columns(channel=chunk[_CHANNEL])
        wanted = ~self._events(chunk, frame)
        if (doubled := (second != first) & wanted).any():
            series = pl.concat_str("sensor", "channel", separator="\n") if self.columns.label else pl.col("sensor")
            self._two_meanings.append(frame.select("row", "time", series=series, delay=second - first).filter(doubled))
        return frame if wanted.all() else frame.filter(wanted)

    def _both_times(self, cells: pl.Series) -> tuple[Times, Times]:
        """Among dates, a small number is a footer's count, and among digits that spell dates no number is an epoch."""
        first, second = both_times(cells, self.mapping)
        if self.columns.clock.written:
            rows = np.flatnonzero((abs(first) < _YEAR_1973) | (self.mapping.time_format is not None))
            rows = rows[first[rows] == as_epochs(cells[rows], self.mapping)]
            first[rows] = second[rows] = NO_TIME
        return first, second

    def _of_our_channels(self, chunk: pl.DataFrame, label: str) -> pl.DataFrame:
        """The long form's rows whose label is a channel, in any letter case, or is new and holds no garbled text."""
        labels = chunk.select(names_in(label, chunk.schema[label])).to_series()
        fields = list(enumerate(map(self.mapping.field_of, self.mapping.channels)))
        known = {plain(field): index for index, field in fields} | {field: index for index, field in fields}
        found = {name: known.get(name, known.get(plain(name))) for name in labels.drop_nulls().unique().sort()}
        if self.new_labels is not None:
            skipped = set(map(plain, (*self.mapping.skip_channels, *self.mapping.channels)))
            for name, index in found.items():
                if index is None and plain(name) not in skipped and not re.search(LOG_ENTRY, name):
                    found[name] = self.new_labels.setdefault(name, len(fields) + len(self.new_labels))
        channels = labels.replace_strict(found, default=None, return_dtype=pl.Int32).cast(pl.Int32)
        chunk, field = chunk.with_columns(channels.alias(_CHANNEL)).drop_nulls(_CHANNEL), self.columns.values[0].field
        if is_text(chunk.schema[field]) and (new := chunk[_CHANNEL] >= len(fields)).any():
            return chunk.remove(new & series_of(chunk, self._keys).is_in(self._text_series(field).garbled.implode()))
        return chunk

    def _refuse_untimed(self, rows: pl.DataFrame, cells: pl.Series) -> None:
        """A row may lack a time only if it is a comment or has no value: a blank row, a footer, the header again."""
        valued = np.zeros(len(rows), np.bool_)
        for each in self.columns.values:
            valued |= np.isfinite(read_numbers(rows[each.field], self.columns.decimal)[0])
        header = cells.cast(pl.String).str.strip_chars() == " ".join(self.mapping.time_field)
        lead = rows[next(iter(self.table.schema))]
        aside = lead.cast(pl.String).str.contains(_NO_DATA) if is_text(lead.dtype) else header
        valued &= ~(header | aside).fill_null(False).to_numpy()
        if valued.any():
            cell = cells[index := int(valued.argmax())]
            setting = "--date-order" if possible_orders(str(cell).strip()) else "--time-field and --time-format"
            problem = f"cannot read the time {str(cell)[:60]!r}; check {setting}"
            raise self.table.error(rows, index, "it has values and no time" if cell in (None, "") else problem)

    def _sensors(self, chunk: pl.DataFrame) -> pl.Series:
        if (name := self.columns.sensor) is None:
            return pl.repeat("", len(chunk), eager=True)
        cells = chunk[name].unique()
        names = cells.to_frame().select(names_in(name, cells.dtype)).to_series()
        clean = names.equals(cells, check_dtypes=True)
        sensors = chunk[name] if clean else chunk.select(names_in(name, cells.dtype)).to_series()
        if sensors.has_nulls():
            raise self.table.error(chunk, sensors.is_null().arg_true()[0], f"it names no sensor in {name!r}")
        self._names.update(names.to_list())
        return sensors

    def _points(self, chunk: pl.DataFrame) -> Iterator[pl.Series]:
        shared = self._grades(chunk, self.columns.flag)
        for index, each in enumerate(self.columns.values):
            grades = quality.worse(shared, self._grades(chunk, each.flag))
            values = self._numbers(chunk, each.field, excused=grades == Mark.FLAGGED)
            if not chunk.schema[each.field].is_numeric():
                spellings = self._states(chunk, each.field, values)
                self.spellings[each.field].update(pl.Series(spellings).filter(~np.isnan(values)).unique())
                yield pl.Series(f"spelling{index}", spellings)
            marks = quality.marks_from(values, grades)
            if self.table.sparse:
                marks[chunk[each.field].is_null().to_numpy()] = Mark.ABSENT
            yield pl.Series(f"value{index}", values)
            yield pl.Series(f"mark{index}", marks)
            if each.truth:
                truths = self._numbers(chunk, each.truth, excused=np.False_)
                yield pl.Series(f"truth{index}", np.where(np.isfinite(truths), truths, np.nan))

    def _states(self, chunk: pl.DataFrame, name: str, values: NDArray[np.float64]) -> NDArray[np.uint8]:
        """Each cell's spelling. Puts the booleans into `values`, but not the "off" of a series of words."""
        spellings = read_states(chunk[name], values, partial(self.boolean_words, name))
        if is_text(chunk.schema[name]) and AS_BOOLEAN in spellings:
            wordy = series_of(chunk, self._keys).is_in(self._text_series(name).wordy.implode()).to_numpy()
            values[wordy], spellings[wordy] = np.nan, AS_NUMBER
        return spellings

    def _numbers(self, chunk: pl.DataFrame, name: str, excused: NDArray[np.bool_] | np.bool_) -> NDArray[np.float64]:
        dtype = chunk.schema[name]
        if dtype.is_temporal() or dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            raise InputError(f"{self.table.name}: the column {name!r} holds {dtype}, not numbers")
        values, garbled = read_numbers(chunk[name], self.columns.decimal)
        if (garbled := garbled & ~excused).any():
            cell = chunk[name][index := int(garbled.argmax())]
            raise self.table.error(
                chunk,
                index,
                f"{cell[:60]!r} in {name!r} is not a number; correct it, or leave the column out of --channels",
            )
        values[values == no_data_of(self.mapping)] = np.nan
        return values

    def _grades(self, chunk: pl.DataFrame, name: str | None) -> NDArray[np.uint8]:
        if name is None:
            return np.full(len(chunk), Mark.GOOD, np.uint8)
        codes = chunk[name]
        if codes.dtype.is_numeric() or (codes.dtype == pl.Boolean and self.mapping.quality == "boolean"):
            grades = quality.grade_numbers(codes.cast(pl.Float64).to_numpy(), self.mapping)
        else:
            words = codes.cast(pl.String).fill_null("")
            kinds = words.unique()
            grades = (
                words.replace_strict(kinds, pl.Series(quality.grade(kinds.to_list(), self.mapping)))
                .cast(pl.UInt8)
                .to_numpy()
            )
        if (unknown := grades == quality.UNKNOWN).any():
            code, scheme = (
                codes[index := int(unknown.argmax())],
                "numeric" if self.mapping.has_own_codes else self.mapping.quality,
            )
            problem = (
                f"{code!r} in {name!r} is not a {scheme} code; say what the codes mean with --quality or --bad-codes"
            )
            raise self.table.error(chunk, index, problem)
        return grades

    def _events(self, chunk: pl.DataFrame, frame: pl.DataFrame) -> NDArray[np.bool_]:
        """Rows with a time that are no reading: a logger's events, and JSON lines of another kind."""
        marks = pl.col(r"^mark\d+$")
        events = frame.select(pl.all_horizontal(marks == Mark.ABSENT.value)).to_series().to_numpy(writable=True)
        empty = frame.select(pl.all_horizontal(marks == Mark.MISSING.value)).to_series().to_numpy()
        if texts := [name for name, dtype in self.table.schema.items() if is_text(dtype)]:
            logged = pl.any_horizontal(pl.col(name).cast(pl.String).str.contains(_EVENT) for name in texts)
            events[empty] = chunk.filter(empty).select(logged.fill_null(False)).to_series().to_numpy()
        return events


def _shared(names: pl.Series) -> list[str]:
    """One string for each name, which is quicker to make and to look up than one for each row."""
    kinds = names.unique()
    shared: list[str] = np.array(kinds.to_list(), object)[names.cast(pl.Enum(kinds)).to_physical().to_numpy()].tolist()
    return shared


def _second_pass(rows: pl.DataFrame, newest_first: bool) -> pl.Series:
    """Of rows whose time has two meanings, the numbers of those that take the later one.

    `rows` has the columns `row`, `series` and `time`, the earlier meaning.
    """
    later = [pl.Series("row", [], rows["row"].dtype)]
    fold = pl.col("time").diff().gt(DAY).fill_null(False).cum_sum()
    rows = rows.sort("time").with_columns(fold=fold).sort("row", descending=newest_first)
    for _, hour in rows.group_by("series", "fold"):
        later.append(hour["row"].filter(_is_later(hour["time"])))
    return pl.concat(later)


def _is_later(times: pl.Series) -> NDArray[np.bool_]:
    back = np.flatnonzero(np.diff(times.to_numpy()) < 0)
    if len(back) == 1:
        return np.arange(len(times)) > int(back[0])
    return ~times.is_first_distinct().to_numpy()  # hourly, sorted by the local clock, or not sorted at all
