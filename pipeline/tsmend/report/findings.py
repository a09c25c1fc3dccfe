"""All that the report and the plots are made from. Importing this module loads no plotting library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tsmend.atomic import atomic_path
from tsmend.events.trace import Trace
from tsmend.selection import Series


@dataclass(frozen=True)
class Findings:
    title: str
    trace: Trace
    events: pl.DataFrame
    offsets: Mapping[Series, Sequence[float]]  # those that each series' references showed

    def write_report(self, path: Path) -> None:
        from tsmend.report.page import as_html

        page = as_html(self.trace, self.events, self.offsets, self.title)
        with atomic_path(path) as scratch:
            scratch.write_text(page, "utf-8", errors="replace")
