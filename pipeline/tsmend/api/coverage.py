"""Which of a table's series a model was trained on."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from tsmend.series.profile import TRAINED
from tsmend.tables.parsing import Parser, TableChunk
from tsmend.tables.table import listing

if TYPE_CHECKING:
    from tsmend.model import Model

_NAMED = 3


def series_in(batch: TableChunk, parser: Parser) -> Iterator[tuple[str, int]]:
    """The sensor and channel of those that have a value."""
    for index, values in enumerate(parser.columns.values):
        channel = pl.col("channel") if parser.columns.label else pl.lit(values.channel)
        valued = batch.parsed.lazy().filter(pl.col(f"value{index}").is_finite())
        yield from valued.select("sensor", channel).unique().collect().iter_rows()


def describe_unknown(series: set[tuple[str, int]], model: Model, parser: Parser) -> Iterator[str]:
    trained, channels = model.profiles["scale"]["source"] == TRAINED, parser.channels
    unknown = sorted(
        "/".join(filter(None, (sensor, channels[c])))
        for sensor, c in series
        if c >= len(model.channels)
        or sensor not in model.trained_sensors
        or not trained[model.trained_sensors[sensor], c]
    )
    if unknown:
        share = f"{len(unknown):,} of {len(series):,}"
        yield f"series that the model was not trained on: {share} ({listing(unknown, _NAMED)})"
