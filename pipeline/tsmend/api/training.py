"""From a history to a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from tsmend.api.models import PathLike
from tsmend.api.settings import declared_rules, split
from tsmend.atomic import atomic_path
from tsmend.durations import Duration
from tsmend.options import TrainOptions
from tsmend.readings import Mark
from tsmend.series.rules import ALL, GivenRules, Rules, apply_rules, for_channels, rule_for
from tsmend.tables.history import History, read_history
from tsmend.tables.mapping import Overrides
from tsmend.tables.opening.sources import Source, files_of, is_paths
from tsmend.tables.table import listing
from tsmend.tables.writing.output import check_place

if TYPE_CHECKING:
    from tsmend.model import Model

Say = Callable[[str], object]
Progress = Callable[[int, int, float], None]


def train(
    history: Source,
    out: PathLike | None = None,
    *,
    period: Duration | None = None,
    rules: GivenRules = None,
    verbose: bool = False,
    **settings: Any,
) -> Model:
    """Trains a model.

    Parameters
    ----------
    history
        A polars or pandas frame, an array of (time, sensor, channel), a file, several, or a folder.
    out
        Where to save the model. A run that was stopped resumes from a checkpoint beside it.
    period
        The time between readings, such as "5min". An array needs it; otherwise each series' own is inferred.
    rules
        What is known of the series: a rules file, a list of rules, or a rule for each channel by its name or "*".
    verbose
        Print what `tsmend train` prints.
    settings
        The mapping and training flags of `tsmend train`, with underscores: `timezone`, `steps`, `seed` and the rest.
    """
    own, overrides = split(settings, [field.name for field in fields(TrainOptions)])
    job = Training(TrainOptions(**own), overrides, declared_rules(rules, period))
    say: Say = print if verbose else lambda _: None
    return job.run(history, None if out is None else Path(out), say, ProgressLines(say))


@dataclass(frozen=True)
class Training:
    options: TrainOptions
    overrides: Overrides
    rules: Rules

    def run(self, source: Source, out: Path | None, say: Say, progress: Progress) -> Model:
        """Beside `out` go a checkpoint while training lasts, and then the loss curves."""
        if out is not None:
            check_place(out, files_of(source) if is_paths(source) else ())
        history = read_history(source, self.overrides, period=rule_for(self.rules, None, ALL).period_length or None)
        mapping, rules = history.mapping, for_channels(self.rules, history.mapping.channels)
        for line in _description(history, rules):
            say(line)
        from tsmend.training.trainer import fit

        trained = fit(
            history.readings,
            mapping.channels,
            self.options,
            rules=rules,
            timezone=mapping.timezone,
            mapping=mapping.to_builtins(),
            checkpoint=out and out.with_name(f"{out.name}.checkpoint"),
            progress=progress,
            found=say,
        )
        if out is not None:
            trained.model.save(out)
            _save_curves(trained.report.curves, curves_path(out))
        for line in (*trained.report.findings, *_table(trained.report.comparison)):
            say(line)
        return trained.model


@dataclass
class ProgressLines:
    """Says a line for each tenth of the steps."""

    say: Say
    tenths: int = -1

    def __call__(self, step: int, steps: int, error: float) -> None:
        if (tenths := 10 * step // steps) > self.tenths:
            self.tenths = tenths
            self.say(
                f"step {step:,} of {steps:,}" + (f", best validation error {error:.4f}" if np.isfinite(error) else "")
            )


def curves_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.losses.json")


def _save_curves(curves: dict[str, list[tuple[int, float]]], path: Path) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(msgspec.json.encode({"version": 1, "curves": curves}, enc_hook=float))


def _description(history: History, rules: Rules) -> Iterator[str]:
    mapping = history.mapping
    readings = apply_rules(history.readings, rules, mapping.channels)
    first, last = np.datetime_as_string(readings.times[[0, -1]].astype("M8[us]"), "s", "UTC")
    sensors, shares = (
        set(readings.sensors),
        np.bincount(readings.marks.ravel(), minlength=len(Mark)) / readings.marks.size,
    )
    how = ", ".join(filter(None, (mapping.time_format, mapping.date_order, mapping.epoch_unit, mapping.timezone)))
    yield f"readings: {len(readings):,}, from {first} to {last}"
    yield "sensors: 1" if sensors == {""} else f"sensors: {len(sensors):,}, named in {mapping.sensor_field!r}"
    yield f"time: {listing(mapping.time_field)} ({how})"
    yield f"channels: {listing(mapping.channels, 100)}"
    yield f"points: {shares[Mark.FLAGGED]:.1%} flagged, {shares[Mark.MISSING]:.1%} missing"
    yield from history.notes


def _table(rows: list[dict[str, str | float]]) -> Iterator[str]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([_cell(row.get(name, "")) for name in names] for row in rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in cells)


def _cell(value: str | float) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)
