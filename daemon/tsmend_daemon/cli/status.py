"""`tsmend status`."""

import asyncio
import os
import sys
from typing import Annotated

from cyclopts import Parameter

from tsmend_daemon.cli.flags import takes_settings
from tsmend_daemon.settings import ConnectionSettings, Name, series_topic_of
lazy from tsmend_daemon.status.printing import summary, table
lazy from tsmend_daemon.status.reading import read_status
lazy from tsmend_daemon.status.records import as_array

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


class StatusSettings(ConnectionSettings):
    output_topic: Name
    """The output topic of the daemons to ask about."""


@takes_settings(StatusSettings)
def status(*, all: Switch = False, json: Switch = False, settings: StatusSettings) -> None:
    """List the series that are unhealthy now, across all the daemons that write one output topic.

    Parameters
    ----------
    all
        List every series, with its profile and its shadow accuracy.
    json
        Print the series' records as a JSON array.
    """
    topic = series_topic_of(settings.output_topic)
    series, unreadable = asyncio.run(read_status(topic, settings))
    if unreadable:
        print(f"tsmend: passed over {unreadable:,} unreadable records of {topic}", file=sys.stderr)
    shown = [one for one in series if all or one.event]
    lines = [as_array(shown)] if json else [*(table(shown, with_profiles=all) if shown else ()), summary(series)]
    try:
        print("\n".join(lines), flush=True)
    except BrokenPipeError:  # as under `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
