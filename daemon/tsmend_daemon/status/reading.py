"""What all the daemons of a group have last said of each series."""

from collections import defaultdict
from typing import NamedTuple

from tsmend_daemon.settings import ConnectionSettings
from tsmend_daemon.status.records import Latest, Series
from tsmend_daemon.transfer.receiving import reading


class Status(NamedTuple):
    series: list[Series]  # the unhealthy first, and then by name
    unreadable: int


async def read_status(topic: str, settings: ConnectionSettings) -> Status:
    """A sensor that has moved to another partition is on both. The one that heard it last is believed."""
    partitions = defaultdict[int, Latest](Latest)
    async with reading(topic, settings) as reader:
        await reader.read_partitions(lambda partition, records: partitions[partition].add(records))
    found = [series for latest in partitions.values() for series in latest.series(strict=True)]
    found.sort(key=lambda series: (series.heard.timestamp(), series.event is None))
    newest = {(series.sensor, series.channel): series for series in found}
    ordered = sorted(newest.values(), key=lambda series: (series.event is None, series.sensor, series.channel))
    return Status(ordered, sum(latest.unreadable for latest in partitions.values()))
