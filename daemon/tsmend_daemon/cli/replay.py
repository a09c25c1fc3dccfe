"""`tsmend replay`."""

import asyncio
import sys
from pathlib import Path

from tsmend_daemon.cli.flags import takes_settings
from tsmend_daemon.cli.groups import NO_MAPPING, MappingFlags
from tsmend_daemon.settings import ConnectionSettings, Name
lazy from tsmend.tables.history import open_parser
lazy from tsmend_daemon.transfer.lines import messages_of
lazy from tsmend_daemon.transfer.sending import Pace, send


class ReplaySettings(ConnectionSettings):
    topic: Name
    """The topic to send to."""


@takes_settings(ReplaySettings)
def replay(
    files: list[Path],
    /,
    *,
    rate: float | None = None,
    speed: float | None = None,
    mapping: MappingFlags = NO_MAPPING,
    settings: ReplaySettings,
) -> None:
    """Send a file to a topic as JSON: a message for each row, in time order, keyed by sensor.

    Parameters
    ----------
    files
        The file, or several files or a folder as one history.
    rate
        Send at most this many messages a second.
    speed
        Send this many times as fast as the readings were recorded; 1 is real time.
    """
    topic, pace = settings.topic, Pace(rate, speed)
    with open_parser(files, mapping.overrides(), None, None) as parser:
        for note in parser.columns.notes:
            print(note, file=sys.stderr)
        sent = asyncio.run(send(messages_of(parser), topic, settings, pace))
    print(f"sent {sent:,} messages to {topic}")
