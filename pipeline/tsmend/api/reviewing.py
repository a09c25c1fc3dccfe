"""A repair that is kept in memory to be looked at."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
lazy from matplotlib.figure import Figure

from tsmend.api.frames import is_pandas
from tsmend.api.job import run
from tsmend.api.models import PathLike
from tsmend.api.repairing import job_of
from tsmend.errors import SettingError
from tsmend.events.table import event_table
from tsmend.report.findings import Findings
from tsmend.tables.cells.times import NO_TIME, parse_times
from tsmend.tables.mapping import Mapping
from tsmend.tables.opening.sources import Source
from tsmend.tables.side import describe
from tsmend.tables.writing.output import check_place
lazy from tsmend.model import Model
lazy from tsmend.report.figure import named_figure


@dataclass(frozen=True)
class Review:
    table: Any  # as `repair` returns it
    events: Any  # a pandas frame for pandas, otherwise polars
    _findings: Findings = field(repr=False)

    def plot(
        self,
        channel: str,
        sensor: str | None = None,
        start: str | datetime | None = None,
        end: str | datetime | None = None,
    ) -> Figure:
        """One series with its faults and repairs, and the peers that those leaned on. One sensor needs no name."""
        trace = self._findings.trace
        if sensor is None:
            sensors = trace.points.select(pl.col("sensor").unique()).collect().to_series()
            if len(sensors) != 1:
                raise SettingError(f"the table has {len(sensors):,} sensors: name one")
            sensor = sensors.item()
        series, first, last = (str(sensor), channel), self._time(start, -(2**62)), self._time(end, 2**62)
        if trace.of(*series).filter(pl.col("time").is_between(first, last)).is_empty():
            raise SettingError(
                f"the table has no points of {describe(*series)}" + " at those times" * bool(start or end)
            )
        return named_figure(trace, self._findings.events, series, first, last)

    def write_report(self, path: PathLike) -> None:
        """Writes the page that `tsmend repair --report` does."""
        check_place(Path(path))
        self._findings.write_report(Path(path))

    def _time(self, given: str | datetime | None, default: int) -> int:
        if given is None:
            return default
        if (time := int(parse_times([str(given)], Mapping(timezone=self._findings.trace.timezone))[0])) == NO_TIME:
            raise SettingError(f"cannot read the time {given!r}; write it as 2024-03-04 15:06")
        return time


def review(data: Source, model: Model | PathLike | None = None, **settings: Any) -> Review:
    """Repairs a table as `repair` does, and keeps its events and every point, for plots and the report.

    `settings` are those of `repair`, but for `out`, `events` and `report`.
    """
    with run(job_of(data, model, **settings), traced=True) as outcome:
        outcome.warn()
        findings, trace = outcome.findings, outcome.findings.trace
        events = event_table(findings.events, trace.timezone)
        kept = replace(findings, trace=replace(trace, points=trace.points.collect().lazy()))
        return Review(outcome.table(), events.to_pandas() if is_pandas(data) else events, kept)
