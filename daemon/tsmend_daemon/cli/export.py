"""`tsmend export`."""

import asyncio
from pathlib import Path

from tsmend.durations import parse_duration
from tsmend_daemon.cli.flags import takes_settings
from tsmend_daemon.cli.groups import Words
from tsmend_daemon.settings import MappingSettings, Name
lazy from tsmend.tables.table import listing
lazy from tsmend.tables.writing.output import check_writable
lazy from tsmend_daemon.transfer import exporting


class ExportSettings(MappingSettings):
    topic: Name
    """The topic to read."""


@takes_settings(ExportSettings)
def export(*, out: Path, channels: Words = (), last: str | None = None, settings: ExportSettings) -> None:
    """Save what a topic holds now as a history file, to train on. Give serve the same format and mapping.

    Parameters
    ----------
    out
        The file to write: .parquet, .csv, .tsv, .jsonl or .xlsx.
    channels
        The channels. By default, every field with a number in the newest messages.
    last
        Only the records of this length of time before now, such as 30d, by their Kafka timestamps.
    """
    check_writable(out)
    span = None if last is None else parse_duration(last, "last")
    summary = asyncio.run(exporting.export(settings.topic, out, settings, channels, span))
    print(f"wrote {summary.readings:,} readings of {listing(summary.channels)} to {out}")
    if summary.left_out:
        print(f"left out {listing(sorted(summary.left_out), 100)}: name any that are channels in --channels")
    if summary.others:
        print(f"left out {summary.others:,} messages with none of these channels")
    if summary.rejected:
        print(f"left out {summary.rejected:,} unreadable messages; the first: {summary.first_rejection}")
