"""The repaired table: the input's rows, order and columns, with rows for gaps and six more columns a channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from tsmend.readings import AS_BOOLEAN, AS_NUMBER
from tsmend.tables.cells.numbers import read_numbers, write_numbers
from tsmend.tables.cells.states import read_states, write_states
from tsmend.tables.cells.text import escaped, is_text
from tsmend.tables.cells.times import spell_times
from tsmend.tables.opening.jsonlines import rewritten
from tsmend.tables.parsing import Parser
from tsmend.tables.roles.columns import ADDED, Values
from tsmend.tables.table import DOCUMENT, FILE, LINE, ROW
from tsmend.tables.writing.gaps import gap_rows
from tsmend.tables.writing.patches import CAUSE_NAMES, METHOD_NAMES, REASON_NAMES, named


@dataclass(frozen=True)
class Mender:
    parser: Parser
    patches: pl.LazyFrame
    typed: bool = False  # turn the values and times of a text file into numbers and instants

    def frames(self) -> Iterator[pl.DataFrame]:
        for frame in self._frames():
            yield frame.drop(FILE, LINE, ROW, DOCUMENT, strict=False)

    def documents(self) -> Iterator[pl.DataFrame]:
        """For JSON Lines in and out: a line with no repair stays as it was typed."""
        fields = [name for name, spellings in self.parser.spellings.items() if AS_BOOLEAN in spellings]
        bare = {name for field in fields for name in (field, *self._added(field))}
        for frame in self._frames():
            reasons = (pl.col(self._added(each.field)[1]).is_not_null() for each in self.parser.columns.values)
            changed = frame.select(pl.any_horizontal(reasons)).to_series().arg_true()
            rows = frame[changed].drop(FILE, LINE, ROW).with_columns(pl.col(pl.Float32).cast(pl.Float64))
            lines = [rewritten(cells.pop(DOCUMENT), cells, bare) for cells in rows.iter_rows(named=True)]
            yield frame[DOCUMENT].scatter(changed, pl.Series(lines, dtype=pl.String)).to_frame()

    def _frames(self) -> Iterator[pl.DataFrame]:
        wider = self._wider_types()
        for chunk in self.parser.table.chunks():
            own = self.patches.filter(pl.col("row").is_between(chunk[ROW][0], chunk[ROW][-1])).collect()
            frame, patches = self._with_gaps((self._typed(chunk) if self.typed else chunk).cast(wider), own)
            for each in self.parser.columns.values:
                frame = frame.with_columns(self._patched(frame[each.field], patches.filter(self._is_for(each))))
            yield self._without_blank_rows(frame)

    def _is_for(self, values: Values) -> pl.Expr:
        return pl.lit(True) if self.parser.columns.label else pl.col("channel") == values.channel

    def _wider_types(self) -> pl.Schema:
        """The columns whose type cannot hold all their repairs."""
        schema, wider = self.parser.table.schema, pl.Schema()
        for each in self.parser.columns.values:
            dtype = schema[each.field]
            if dtype.is_float() or dtype == pl.String:
                continue
            loses = pl.col("value").ne_missing(pl.col("value").cast(dtype, strict=False).cast(pl.Float64))
            if not (dtype.is_numeric() or dtype == pl.Boolean) or len(
                self.patches.filter(self._is_for(each), loses).head(1).collect()
            ):
                wider[each.field] = pl.String() if is_text(dtype) else pl.Float64()
        fields = self.parser.mapping.time_field
        if len(fields) == 1 and schema[fields[0]].is_integer() and self._has_fractional_times(fields[0]):
            wider[fields[0]] = pl.Float64()
        return wider

    def _has_fractional_times(self, field: str) -> bool:
        like = self.parser.table.sample[field].drop_nulls()
        gaps = self.patches.filter("gap").select("time").collect_batches(lazy=True)
        return any(spell_times(part["time"].to_numpy(), like, self.parser.mapping).dtype.is_float() for part in gaps)

    def _typed(self, chunk: pl.DataFrame) -> pl.DataFrame:
        columns, fields = self.parser.columns, self.parser.mapping.time_field
        names = [name for each in columns.values for name in (each.field, each.truth) if name is not None]
        typed = [self._typed_values(chunk[name]) for name in names]
        return chunk.with_columns(typed + ([self.parser.times(chunk).alias(fields[0])] if len(fields) == 1 else []))

    def _typed_values(self, cells: pl.Series) -> pl.Series:
        """Codes stay text, and so does a mix of booleans and numbers."""
        spellings = self.parser.spellings.get(cells.name) or {AS_NUMBER}
        values = read_numbers(cells, self.parser.columns.decimal)[0]
        if spellings == {AS_BOOLEAN}:
            read_states(cells, values, partial(self.parser.boolean_words, cells.name))
            return pl.Series(cells.name, values, nan_to_null=True).cast(pl.Boolean)
        return pl.Series(cells.name, values, nan_to_null=True) if spellings == {AS_NUMBER} else cells

    def _as_text(self, added: pl.DataFrame) -> pl.DataFrame:
        """From CSV to CSV the user's own cells stay as they are, but no cell that we add is a formula."""
        if self.typed or self.parser.table.dialect is None:
            return added
        return added.with_columns(escaped(pl.col(pl.String)))

    def _with_gaps(self, chunk: pl.DataFrame, patches: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The chunk with each gap's rows beside the row that ends it, and the patches with their `place` in it."""
        keys = ["row", "time", *(["channel"] if self.parser.columns.label else [])]
        backwards = self.parser.newest_first
        patches = patches.with_columns(pl.col("row") - chunk[ROW][0])
        patches = patches.sort(keys, descending=[backwards and key == "time" for key in keys])
        slots = patches.select(new=pl.col("gap") & pl.struct("gap", *keys).is_first_distinct())
        gaps, rows, slot = patches.filter(slots["new"]), patches["row"].to_numpy(), slots["new"].cum_sum().to_numpy()
        if gaps.is_empty():
            return chunk, patches.with_columns(place=rows)
        ends = gaps["row"].to_numpy()
        order = np.argsort(np.concatenate([np.arange(len(chunk)), ends + (0.5 if backwards else -0.5)]), kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        added = self._as_text(gap_rows(chunk[ends], gaps, self.parser).cast(chunk.schema))
        sources = np.where(patches["gap"].to_numpy(), len(chunk) - 1 + slot.astype(np.int64), rows)
        return pl.concat([chunk, added], rechunk=True)[order], patches.with_columns(place=places[sources])

    def _patched(self, cells: pl.Series, patches: pl.DataFrame) -> list[pl.Series]:
        def spread(values: pl.Series, places: pl.Series) -> pl.Series:
            empty = pl.repeat(None, len(cells), dtype=values.dtype, eager=True)
            return empty.scatter(places, values) if len(places) else empty

        def written(numbers: pl.Series, dtype: pl.DataType) -> pl.Series:
            if dtype != pl.String:
                return numbers.cast(dtype)
            text = write_numbers(numbers, self.parser.columns.decimal)
            words = self.parser.boolean_words(cells.name) if AS_BOOLEAN in spellings else None
            return write_states(numbers, repairs["spelling"], words).fill_null(text) if any(spellings) else text

        repairs = patches.drop_nulls("method")
        spellings = set(repairs["spelling"].unique())
        places, bounds = repairs["place"], cells.dtype if cells.dtype in (pl.String, pl.Float32) else pl.Float64()
        added = (
            spread(self._as_text(cells[places].to_frame()).to_series(), places),
            spread(patches.select(named("reason", REASON_NAMES)).to_series(), patches["place"]),
            spread(written(repairs["low"], bounds), places),
            spread(written(repairs["high"], bounds), places),
            spread(repairs.select(named("method", METHOD_NAMES)).to_series(), places),
            spread(patches.select(named("cause", CAUSE_NAMES)).to_series(), patches["place"]),
        )
        mended = cells.clone().scatter(places, written(repairs["value"], cells.dtype))
        return [mended, *map(pl.Series.alias, added, self._added(cells.name), strict=True)]

    def _added(self, field: str) -> list[str]:
        """The new columns' names. One that the table has already gets an underscore more."""
        names = []
        for name in (field + suffix for suffix in ADDED):
            while name in self.parser.table.schema:
                name += "_"
            names.append(name)
        return names

    def _without_blank_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.parser.table.dialect is None:
            return frame
        return frame.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in self.parser.table.schema))
