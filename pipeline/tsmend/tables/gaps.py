"""The rows that fill a gap. Each is modelled on the row that ends it, and spells its time the same way."""

import polars as pl

from tsmend.tables.clocks import time_cells, time_part
from tsmend.tables.columns import Columns
from tsmend.tables.numbers import is_text
from tsmend.tables.times import nearest_midnights, spell_times

_FIGURES = r"^\s*[-+]?[\d.,][-+\d.,:/ TZ]*$"  # a number or a time, which would be untrue of another slot


def gap_rows(ends: pl.DataFrame, gaps: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """`ends` holds the row that ends each of `gaps`, which has a `time` and, in the long form, a `channel`."""
    names = {columns.sensor, columns.label, *columns.mapping.time_field}
    others = [name for name in ends.columns if name not in names and not name.startswith("\n")]
    rows = ends.with_columns(_copied(name, ends.schema[name], name not in columns.measured) for name in others)
    if columns.label:
        rows = rows.with_columns(_labels(ends[columns.label], gaps["channel"], columns))
    return rows.with_columns(_times(ends, gaps["time"], columns))


def _copied(name: str, dtype: pl.DataType, describes: bool) -> pl.Expr:
    if describes and is_text(dtype):
        return pl.when(~pl.col(name).cast(pl.String).str.contains(_FIGURES)).then(pl.col(name))
    return pl.lit(None, dtype).alias(name)


def _labels(like: pl.Series, channels: pl.Series, columns: Columns) -> pl.Series:
    labels = pl.Series(like.name, map(columns.mapping.field_of, columns.mapping.channels))
    return labels[channels].cast(like.dtype)


def _times(ends: pl.DataFrame, times: pl.Series, columns: Columns) -> list[pl.Series]:
    mapping, fields = columns.mapping, columns.mapping.time_field
    like = ends.head(1).select(time_cells(fields)).to_series()
    slots = nearest_midnights(times.to_numpy(), mapping.timezone) if columns.daily else times.to_numpy()
    written = spell_times(slots, like, mapping)
    if len(fields) == 1:
        return [written.alias(fields[0]).cast(like.dtype) if is_text(like.dtype) else written.alias(fields[0])]
    words, parts = written.str.split(" "), []
    for name in fields:
        count = len(ends.head(1).select(time_part(name)).item().split(" "))
        parts.append(_part((words if name == fields[-1] else words.list.head(count)).list.join(" "), ends[name]))
        words = words.list.slice(count)
    return parts


def _part(text: pl.Series, like: pl.Series) -> pl.Series:
    """One of several time columns, in its own type."""
    if like.dtype.is_temporal():
        text = text.str.replace(r"^(\d\d:)", "1899-12-31 $1").str.to_datetime(time_unit="us")
    return text.cast(like.dtype).alias(like.name)
