"""One repair of a table, from opening it to writing what was asked for."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tsmend.api.account import account_of
from tsmend.api.frames import like
from tsmend.api.methods import Way
from tsmend.api.scans import Scans
from tsmend.drift.history import Drift, measure_drift
from tsmend.drift.known import rules_by_series
from tsmend.drift.references import read_references
from tsmend.drift.truths import HINT, makes_a_spike
from tsmend.errors import SettingError
from tsmend.events.finding import find_events
from tsmend.events.reviewed import has_verdicts, read_reviewed
from tsmend.events.table import write_events
from tsmend.events.trace import Trace, tracing
from tsmend.events.verdicts import Verdicts
from tsmend.report.findings import Findings
from tsmend.series.rules import for_channels
from tsmend.tables.formats import Format, format_of
from tsmend.tables.history import in_batches, open_parser
from tsmend.tables.mapping import Overrides
from tsmend.tables.opening.sources import Source, files_of, is_paths
from tsmend.tables.parsing import Parser
from tsmend.tables.side import all_channels
from tsmend.tables.writing.mending import Mender
from tsmend.tables.writing.output import check_place, check_writable, write_table
from tsmend.tables.writing.patches import gathered_patches


@dataclass(frozen=True)
class Job:
    source: Source
    way: Way
    overrides: Overrides
    reviewed: Source | None = None
    references: Source | None = None

    @property
    def files(self) -> list[Path]:
        """Those that it reads."""
        sources = (self.source, self.reviewed, self.references)
        return [path for source in sources if is_paths(source) for path in files_of(source)]


@dataclass(frozen=True)
class Outputs:
    out: Path | None = None
    events: Path | None = None
    report: Path | None = None

    @property
    def need_a_trace(self) -> bool:
        return bool(self.events or self.report)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.out, self.events, self.report) if path]

    def check(self, job: Job, other_inputs: Sequence[Path] = ()) -> None:
        """Refuses, before any work is done, to write what cannot be written or would destroy something."""
        inputs = [*job.files, *other_inputs]
        for flag, path in (("--out", self.out), ("--events", self.events)):
            if path:
                check_writable(path, inputs, flag)
        if self.report:
            check_place(self.report, inputs, "--report")
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise SettingError("--out, --events and --report must name different files")
        if self.events and job.reviewed is None and has_verdicts(self.events):
            raise SettingError(f"--events {self.events} holds verdicts: give it to --reviewed, or name another file")


@dataclass(frozen=True)
class Outcome:
    """It reads from temporary files, which last as long as the `with` block of `run`."""

    job: Job
    mender: Mender
    notes: Counter[int]
    verdicts: Verdicts | None
    drift: Drift | None
    spiked: bool  # by a truth that was probably meant as a reference
    trace: Trace | None

    @cached_property
    def findings(self) -> Findings:
        assert self.trace is not None
        measured = self.drift.measured if self.drift else {}
        offsets = {series: [offset for _, offset in pairs] for series, pairs in measured.items()}
        title = Path(self.mender.parser.table.name).name
        return Findings(title, self.trace, find_events(self.trace, self.verdicts), offsets)

    def table(self) -> Any:
        """The repaired table, as the kind of object that came in."""
        frames = replace(self.mender, typed=self.mender.parser.table.dialect is not None).frames()
        return like(self.job.source, pl.concat(frames), self.mender.parser.mapping.channels)

    def write(self, outputs: Outputs) -> None:
        if outputs.out:
            write_table(self._frames(format_of(outputs.out)), outputs.out, self.mender.parser.table.dialect)
        if outputs.events:
            write_events(self.findings.events, outputs.events, self.mender.parser)
        if outputs.report:
            self.findings.write_report(outputs.report)

    def _frames(self, kind: Format | None) -> Iterator[pl.DataFrame]:
        table = self.mender.parser.table
        if kind is Format.JSON_LINES and table.sparse:
            return self.mender.documents()
        return replace(self.mender, typed=table.dialect is not None and kind not in (Format.CSV, Format.TSV)).frames()

    def warn(self) -> None:
        """For a program, which gets no account: what its user must still hear."""
        for line in [*(self.drift.account[1:] if self.drift else []), *[HINT] * self.spiked]:
            warnings.warn(line, stacklevel=3)

    def account(self) -> list[str]:
        """What was done, in lines."""
        lines = [*self.mender.parser.columns.notes, *([self.verdicts.account] if self.verdicts else [])]
        lines += [*(self.drift.account if self.drift else []), *account_of(self.mender.patches, self.notes)]
        lines += [HINT] * self.spiked
        return lines if self.trace is None else [*lines, f"events: {len(self.findings.events):,}"]


@contextmanager
def run(job: Job, traced: bool) -> Iterator[Outcome]:
    """Events, the report and plots need a `traced` run, which keeps every point on disk."""
    way, notes, spiked = job.way, Counter[int](), False
    labels: dict[str, int] | None = {} if way.mapping else None
    with (
        open_parser(job.source, job.overrides, way.mapping, way.period, labels, booleans=way.takes_booleans) as parser,
        gathered_patches() as patches,
        tracing() as tracer,
    ):
        scans, verdicts = way.stepper(parser), _verdicts(job, parser)
        step, drift = verdicts.around(scans) if verdicts else scans, _drift(job, parser, verdicts)
        step = drift.offsets.around(step) if drift else step
        batch = None
        for batch in way.batches(parser):
            patches.add(batch, result := step(batch.readings), way.audited)
            notes.update(dict(enumerate(np.bincount(result.notes).tolist())))
            spiked = spiked or (way.truths_stand_alone and makes_a_spike(batch.readings))
            if traced:
                tracer.add(batch, result)
        if isinstance(scans, Scans) and way.audited and batch is not None:
            scans.ending = True
            patches.add_last(batch, step(batch.readings.take(slice(0))).revisions)
        if isinstance(scans, Scans) and scans.rewind():
            for batch in in_batches(parser):
                patches.add_earlier(batch, step(batch.readings).revisions)
        if verdicts:
            verdicts.check()
        mender = Mender(parser, patches.settle())
        yield Outcome(job, mender, notes, verdicts, drift, spiked, tracer.trace(patches, parser) if traced else None)


def _verdicts(job: Job, parser: Parser) -> Verdicts | None:
    if job.reviewed is None:
        return None
    return Verdicts(read_reviewed(job.reviewed, parser.mapping, all_channels(parser)), parser.mapping.channels)


def _drift(job: Job, parser: Parser, verdicts: Verdicts | None) -> Drift | None:
    """A point that the review calls faulty is not compared with a reference."""
    if job.references is None:
        return None
    channels = all_channels(parser)
    references = read_references(job.references, parser.mapping, channels)
    rules = rules_by_series(references, for_channels(job.way.rules, channels, open_ended=True), job.way.model)
    batches = (verdicts.flagged(each.readings) if verdicts else each.readings for each in in_batches(parser))
    return measure_drift(references, rules, batches, parser.mapping.channels)
