"""Which of a run's output came from a state that was rebuilt from the log alone.

The daemon's log drops lines that repeat, so each daemon process of a test notes its restores in a file of its own.
"""

import json
import time
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from tsmend_daemon.serving.worker import Worker

SUFFIX = ".restores"


class Restore(NamedTuple):
    created: float
    partition: int
    offset: int
    replayed: int
    source: str

    @property
    def began(self):
        return self.offset - self.replayed


def note_restores(log):
    """Called in the daemon's process. A restore is noted as it begins, since its replay may leave a snapshot."""
    nearest = Worker._nearest

    async def noted(worker, metadata, start, offset):
        progress, source = await nearest(worker, metadata, start, offset)
        with log.with_suffix(SUFFIX).open("a") as file:
            file.write(json.dumps([time.time(), worker.partition, offset, offset - progress.offset, source]) + "\n")
        return progress, source

    Worker._nearest = noted


def restores_by_host(folder, prefix):
    """A host is a state folder, whose name its daemons' logs begin with."""
    hosts = defaultdict(list)
    for path in folder.glob(f"{prefix}*{SUFFIX}"):
        hosts[path.name.rpartition("-")[0]] += [Restore(*json.loads(line)) for line in path.read_text().splitlines()]
    return list(hosts.values())


def _traced(restores):
    """Each restore of one host, and whether its state goes back to a replay that began after the log did."""
    rebuilt_from = defaultdict(list)
    for restore in sorted(restores):
        earlier = rebuilt_from[restore.partition]
        rebuilt = restore.began > 0 if restore.source == "log" else any(began <= restore.began for began in earlier)
        if rebuilt:
            earlier.append(restore.began)
        yield restore, rebuilt


def from_log(hosts, inputs):
    """A test of an output record. It has the timestamp of the input that brought it about, and those never fall."""
    stamps, starts = defaultdict(list), defaultdict(dict)
    for record in inputs:
        stamps[record.partition].append(record.timestamp)
    for restore, rebuilt in (each for restores in hosts for each in _traced(restores)):
        own = starts[restore.partition]
        own[restore.offset] = own.get(restore.offset, False) or rebuilt  # of two rivals, either may have committed
    found = set()
    for partition, own in starts.items():
        offsets = sorted(own)
        for offset, stamp in enumerate(stamps[partition]):
            if own[offsets[bisect_right(offsets, offset) - 1]]:
                found.add((partition, stamp))
    return lambda record: (record.partition, record.timestamp) in found
