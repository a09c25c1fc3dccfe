"""From a table with faults to a repaired one, by a model or by a classical method."""

from pathlib import Path
from typing import Any

import numpy as np

from tsmend.api.job import Job, Outputs, run
from tsmend.api.methods import way_of
from tsmend.api.models import PathLike
from tsmend.api.settings import REPAIR_SETTINGS, declared_rules, split
from tsmend.durations import Duration
from tsmend.series.rules import GivenRules
from tsmend.tables.opening.sources import Source
lazy from tsmend.api.classical import Classical
lazy from tsmend.model import Model


def repair(
    data: Source,
    model: Model | PathLike | None = None,
    *,
    out: PathLike | None = None,
    events: PathLike | None = None,
    report: PathLike | None = None,
    reviewed: Source | None = None,
    references: Source | None = None,
    live: bool = False,
    method: Classical | None = None,
    period: Duration | None = None,
    rules: GivenRules = None,
    **settings: Any,
) -> Any:
    """Repairs a table, and returns it as the same kind of object; for a file, a polars frame.

    Parameters
    ----------
    data
        A polars or pandas frame, an array of (time, sensor, channel), a file, several, or a folder.
    model
        What `train` or `load` returned, or its file. By default the base model, which needs no training.
    out
        Write the table to this file, in bounded memory, and return nothing.
    events
        Write the table of events to this file.
    report
        Write a page of plots to this HTML file.
    reviewed
        A table of events, as a file or a frame, with accept or reject in its `verdict` column, and any added rows.
    references
        Hand-held or calibration readings, as a file or a frame, by which drift is taken out.
    live
        Repair from the past alone, as the output topic does. By default values are final.
    method
        In place of a model: hold, linear or imr.
    period
        The time between readings. By default each series' own is inferred.
    rules
        What is known of the series: a rules file, a list of rules, or a rule for each channel by its name or "*".
    settings
        The other flags of `tsmend repair`, with underscores: `detect`, `max_gap`, `sensor_field` and the rest.
    """
    job = job_of(data, model, reviewed, references, live, method, period, rules, **settings)
    outputs = Outputs(*(None if path is None else Path(path) for path in (out, events, report)))
    outputs.check(job)
    with run(job, outputs.need_a_trace) as outcome:
        outcome.write(outputs)
        outcome.warn()
        return outcome.table() if out is None else None


def job_of(
    data: Source,
    model: Model | PathLike | None,
    reviewed: Source | None = None,
    references: Source | None = None,
    live: bool = False,
    method: Classical | None = None,
    period: Duration | None = None,
    rules: GivenRules = None,
    **settings: Any,
) -> Job:
    own, overrides = split(settings, (*REPAIR_SETTINGS, "imr_order", "imr_threshold", "imr_clip"))
    if isinstance(data, np.ndarray) and model is None and period is None:
        period = 1
    return Job(data, way_of(model, method, live, declared_rules(rules, period), own), overrides, reviewed, references)
