"""One repair of a table, from opening it to writing what was asked for."""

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
from tsmend.errors import SettingError
from tsmend.events.finding import find_events
from tsmend.events.reviewed import has_verdicts, read_reviewed
from tsmend.events.table import write_events
from tsmend.events.trace import Trace, tracing
from tsmend.events.verdicts import Verdicts
from tsmend.tables.formats import Format, format_of
from tsmend.tables.history import open_parser
from tsmend.tables.mapping import Overrides
from tsmend.tables.opening.sources import Source, files_of, is_paths
from tsmend.tables.side import all_channels
from tsmend.tables.writing.mending import Mender
from tsmend.tables.writing.output import check_writable, write_table
from tsmend.tables.writing.patches import gathered_patches


@dataclass(frozen=True)
class Job:
    source: Source
    way: Way
    overrides: Overrides
    reviewed: Source | None = None

    @property
    def files(self) -> list[Path]:
        """Those that it reads."""
        sources = (self.source, self.reviewed)
        return [path for source in sources if is_paths(source) for path in files_of(source)]


@dataclass(frozen=True)
class Outputs:
    out: Path | None = None
    events: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.out, self.events) if path]

    def check(self, job: Job, other_inputs: Sequence[Path] = ()) -> None:
        """Refuses, before any work is done, to write what cannot be written or would destroy something."""
        inputs = [*job.files, *other_inputs]
        for flag, path in (("--out", self.out), ("--events", self.events)):
            if path:
                check_writable(path, inputs, flag)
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
    traced: Trace | None

    @property
    def trace(self) -> Trace:
        assert self.traced is not None
        return self.traced

    @cached_property
    def events(self) -> pl.DataFrame:
        return find_events(self.trace, self.verdicts)

    def table(self) -> Any:
        """The repaired table, as the kind of object that came in."""
        frames = replace(self.mender, typed=self.mender.parser.table.dialect is not None).frames()
        return like(self.job.source, pl.concat(frames), self.mender.parser.mapping.channels)

    def write(self, outputs: Outputs) -> None:
        if outputs.out:
            write_table(self._frames(format_of(outputs.out)), outputs.out, self.mender.parser.table.dialect)
        if outputs.events:
            write_events(self.events, outputs.events, self.mender.parser)

    def _frames(self, kind: Format | None) -> Iterator[pl.DataFrame]:
        table = self.mender.parser.table
        if kind is Format.JSON_LINES and table.sparse:
            return self.mender.documents()
        return replace(self.mender, typed=table.dialect is not None and kind not in (Format.CSV, Format.TSV)).frames()

    def account(self) -> list[str]:
        """What was done, in lines."""
        lines = [*self.mender.parser.columns.notes, *([self.verdicts.account] if self.verdicts else [])]
        lines += account_of(self.mender.patches, self.notes)
        return lines if self.traced is None else [*lines, f"events: {len(self.events):,}"]


@contextmanager
def run(job: Job, traced: bool) -> Iterator[Outcome]:
    """Events, the report and plots need a `traced` run, which keeps every point on disk."""
    way, notes = job.way, Counter[int]()
    with (
        open_parser(job.source, job.overrides, way.mapping, way.period, {} if way.mapping else None) as parser,
        gathered_patches() as patches,
        tracing() as tracer,
    ):
        verdicts = None
        if job.reviewed is not None:
            rows = read_reviewed(job.reviewed, parser.mapping, all_channels(parser))
            verdicts = Verdicts(rows, parser.mapping.channels)
        step = way.stepper(parser)
        step = verdicts.around(step) if verdicts else step
        for batch in way.batches(parser):
            patches.add(batch, result := step(batch.readings), way.audited)
            notes.update(dict(enumerate(np.bincount(result.notes).tolist())))
            if traced:
                tracer.add(batch, result)
        if verdicts:
            verdicts.check()
        mender = Mender(parser, patches.settle())
        yield Outcome(job, mender, notes, verdicts, tracer.trace(patches, parser) if traced else None)
