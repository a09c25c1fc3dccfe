"""The events as a person sees them: one row each, with an empty column for the verdict."""

from pathlib import Path

import polars as pl
import polars.selectors as cs

from tsmend.tables.cells.numbers import write_numbers
from tsmend.tables.formats import Format, format_of
from tsmend.tables.parsing import Parser
from tsmend.tables.table import Dialect
from tsmend.tables.writing.output import write_table

COLUMNS = (
    "sensor",
    "channel",
    "start",
    "end",
    "cause",
    "points",
    "size",
    "raw",
    "repair",
    "method",
    "peers",
    "verdict",
)


def series_name(sensor: pl.Expr, channel: pl.Expr) -> pl.Expr:
    return pl.concat_str(sensor.replace("", None), channel, separator="/", ignore_nulls=True)


def instants(times: pl.Expr, timezone: str) -> pl.Expr:
    return times.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(timezone)


def event_table(events: pl.DataFrame, timezone: str) -> pl.DataFrame:
    peer = series_name(pl.element().struct["sensor"], pl.element().struct["channel"])
    return events.with_columns(
        instants(pl.col("start", "end"), timezone),
        pl.col("size").round_sig_figs(4),
        pl.col("peers").list.eval(peer).list.join(", "),
    ).select(COLUMNS)


def write_events(events: pl.DataFrame, path: Path, parser: Parser) -> None:
    """A text file has the separator and the decimal mark of the data, so that the same spreadsheet opens it."""
    table = event_table(events, parser.mapping.timezone)
    if format_of(path) is not Format.PARQUET:
        table = table.with_columns(cs.datetime().dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"))
    if format_of(path) in (Format.CSV, Format.TSV):
        table = table.with_columns(write_numbers(each, parser.columns.decimal) for each in table.select(cs.float()))
        table = table.with_columns(pl.col("sensor").replace("", None))
    write_table([table], path, (parser.table.dialect or Dialect())._replace(header=()))
