"""From a history to a verdict on how well it can be repaired."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import polars as pl

from tsmend.api.models import PathLike, load, untrained
from tsmend.api.settings import declared_rules, split
from tsmend.api.training import ProgressLines, Say
from tsmend.atomic import atomic_path
from tsmend.durations import Duration
from tsmend.errors import SettingError
from tsmend.evaluation import experiment, report
from tsmend.evaluation.contenders import LIVE, paper_baselines
from tsmend.evaluation.verdict import verdict
from tsmend.options import Detect, RepairOptions, TrainOptions
from tsmend.series.rules import GivenRules, Rules
from tsmend.tables.mapping import Overrides
from tsmend.tables.opening.sources import Source, files_of, is_paths
from tsmend.tables.writing.output import check_place
lazy from tsmend.model import Model

_BOARDS = ("references", "injected", "long")


@dataclass(frozen=True)
class Outcome:
    """What `evaluate` found. It prints as its verdict."""

    evaluation: experiment.Evaluation
    title: str

    def __repr__(self) -> str:
        return "\n- ".join([self.verdict, *self.evaluation.notes])

    @property
    def verdict(self) -> str:
        return str(verdict(self.evaluation))

    @property
    def figures(self) -> dict[str, Any]:
        """All that the JSON file holds."""
        return report.summary(self.evaluation)

    def scores(self, by: str | None = None) -> pl.DataFrame:
        """A row for each set of faults and each method, and for each sensor, channel or other group if `by` says so."""
        figures, key = self.figures, f"by_{by}"
        if by and key not in figures["injected"]:
            known = ", ".join(name[3:] for name in figures["injected"] if name.startswith("by_"))
            raise SettingError(f"scores are by one of {known}, not {by!r}")
        rows = [
            {"faults": name, **({by: group} if by else {}), "method": method, **score}
            for name in _BOARDS
            if (board := figures[name])
            for group, scores in (board[key] if by else {"": board["overall"]}).items()
            for method, score in scores.items()
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def save(self, out: PathLike, json: PathLike | None = None) -> None:
        """Writes the report, and the JSON beside it unless that has a path of its own."""
        page_path, json_path = report_paths(out, json, ())
        page = report.as_html(self.evaluation, self.title)
        with atomic_path(page_path) as page_file, atomic_path(json_path) as json_file:
            page_file.write_text(page, "utf-8", "replace")
            json_file.write_bytes(report.as_json(self.evaluation))


def evaluate(
    history: Source,
    model: Model | PathLike | None = None,
    *,
    out: PathLike | None = None,
    json: PathLike | None = None,
    rates: Sequence[float] = experiment.RATES,
    train: bool = False,
    baselines: bool = False,
    detect: Detect = "mark",
    period: Duration | None = None,
    rules: GivenRules = None,
    verbose: bool = False,
    **settings: Any,
) -> Outcome:
    """Compares tsmend with other repair methods on the last fifth of a history.

    Parameters
    ----------
    history
        A polars or pandas frame, an array of (time, sensor, channel), a file, several, or a folder.
    model
        Score this model, or its file. By default the base model, which needs no training.
    out
        Where to write the HTML report. By default nothing is written.
    json
        Where to write the figures. By default, beside the report.
    rates
        The shares of the test part's points that get short faults.
    train
        Train a model on the rest of the history, and score that. `baselines` and any setting of training imply it.
    baselines
        Also train IMR-WGAN and its baselines.
    detect
        What a model does with a faulty value that nobody flagged.
    period
        The time between readings, such as "5min". An array needs it; otherwise each series' own is inferred.
    rules
        What is known of the series: a rules file, a list of rules, or a rule for each channel by its name or "*".
    verbose
        Print the progress of the training.
    settings
        The mapping and training flags of `tsmend evaluate`, with underscores: `timezone`, `steps`, `seed` and the rest.
    """
    own, overrides = split(settings, [field.name for field in fields(TrainOptions)])
    job = Evaluating(TrainOptions(**own), overrides, declared_rules(rules, period), rates, baselines, detect, train)
    return job.run(history, model, out, json, print if verbose else lambda _: None)


@dataclass(frozen=True)
class Evaluating:
    options: TrainOptions
    overrides: Overrides
    rules: Rules
    rates: Sequence[float]
    baselines: bool
    detect: Detect
    train: bool = False

    @property
    def trains(self) -> bool:
        """Where no model is given. The seed and the device matter to the base model's trials too."""
        return (
            self.train
            or self.baselines
            or self.options != TrainOptions(seed=self.options.seed, device=self.options.device)
        )

    def run(
        self, source: Source, model: Model | PathLike | None, out: PathLike | None, json: PathLike | None, say: Say
    ) -> Outcome:
        """Whatever can be refused is refused before any training."""
        files = files_of(source) if is_paths(source) else []
        if out is not None:
            report_paths(out, json, [*files, *([Path(model)] if isinstance(model, str | os.PathLike) else [])])
        elif json is not None:
            raise SettingError("json is written with the report, so it needs out")
        if self.train and model is not None:
            raise SettingError("give either --model or --train")
        trained, is_base = None if model is None else load(model), model is None and not self.trains
        plan = self._plan(trained)
        subject = experiment.Subject.read(source, self.overrides, self.rules, trained, booleans=is_base)
        if is_base:
            plan = replace(plan, models={LIVE: untrained(subject.channels, subject.timezone)})
            say("scoring the base model; --train scores one that is trained on this history")
        for note in subject.notes:
            say(note)

        def watch(name: str) -> ProgressLines:
            say(f"training {name}")
            return ProgressLines(lambda line: say(f"  {line}"))

        outcome = Outcome(experiment.evaluate(subject, plan, watch), _title(files))
        if out is not None:
            outcome.save(out, json)
        return outcome

    def _plan(self, trained: Model | None) -> experiment.Plan:
        options = self.options
        if options.validation != TrainOptions().validation:
            raise SettingError("evaluate always splits 60/20/20, so it takes no --validation")
        return experiment.Plan(
            models={LIVE: trained or options, **(paper_baselines(options) if self.baselines else {})},
            rates=tuple(self.rates),
            seed=options.seed,
            detect=RepairOptions(detect=self.detect).detect,
            device=options.device,
        )


def report_paths(out: PathLike, json: PathLike | None, inputs: Sequence[Path]) -> tuple[Path, Path]:
    """Those of the page and the JSON, if both can be written."""
    page = Path(out)
    figures = Path(json) if json else page.parent / f"{page.stem}.json"
    if page.suffix.lower() not in (".html", ".htm") or page.resolve() == figures.resolve():
        raise SettingError(f"cannot write the report to {page}: end its name in .html, and give --json another")
    for path in (page, figures):
        check_place(path, inputs)
    return page, figures


def _title(files: Sequence[Path]) -> str:
    if len(files) > 3:
        return f"{files[0].name} and {len(files) - 1:,} more files"
    return ", ".join(path.name for path in files) or "a table"
