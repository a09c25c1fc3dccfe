"""What a scan works with: its fixed configuration, the output that it fills, and its scratch space.

One output serves every partition, so that a wave spans them all. The scan stops when the next reading might not fit,
which bounds memory whatever a batch holds.
"""

import math
from typing import NamedTuple

import numpy as np

from tsmend.detect.scorers import LAYERS
from tsmend.features.anchor import ANCHOR_CONTEXT
from tsmend.features.final import RUN_END
from tsmend.features.outlook import OUTLOOK_SCRATCH
from tsmend.features.study import STUDY_SCRATCH
from tsmend.features.table import MAX_DETECTOR, MAX_FINAL, MAX_LIVE, MAX_SEQUENCE, OWN_SEQUENCE
from tsmend.kernels import NEVER, Floats, Record, Records, kernel, record
from tsmend.peers.guess import NAMED_PEERS
from tsmend.peers.table import Peers
from tsmend.repairers.points import LANE, POINT, SETTLED, Output, take_profile
from tsmend.repairs import Method
from tsmend.schema import Schema
from tsmend.windows.rings import RING, Store

ROOM = 8192
"""Points, past which the output is full."""
_SEQUENCES = _ENDS = 64


class ScanConfig(NamedTuple):
    max_gap: int
    max_outage: int
    outlast: bool  # good peers keep a run's repairs going past max_outage, and so does its end
    horizon: int
    fill_silence: bool
    revise: bool
    shadow_every: int  # 0 for never, like the next
    audit_every: int
    keep_ends: bool = False  # of long runs, for a second scan
    second_scan: bool = False  # it makes no repair but the final ones that the first could not
    ending: bool = False  # the stream has ended, and each reading only asks for a last audit of its sensor
    # The rest are for training.
    far_every: int = 1  # of a long run's points, one in so many is put out
    long_memory: bool = True  # repairs read the long ring
    learn_rhythm: bool = True
    keep_scored: bool = False
    keep_sequences: bool = False  # in place of scoring them


COUNTS = record(points="i8", lanes="i8", live="i8", final="i8", scored="i8", sequences="i8", ends="i8")
"""How much of each part of the output is in use."""

SCORED = record(row="i4", adapter="i4", time="i8", score="f4", features=("f4", MAX_DETECTOR))
"""What the causal scorer read."""

SEQUENCE = record(row="i4", adapter="i4", times=("i8", RING), features=("f4", (RING, MAX_SEQUENCE)))
"""What the two-sided scorer read."""

INCOMING = record(
    time="i8",
    value="f8",
    truth="f8",
    row="i4",  # of its series, or -1 if it is not to be taken
    gap="i4",  # slots that were just filled before it
    mark="u1",
    state="u1",
    suspect="?",  # it passes with a mark
    cause="u1",
    published="?",
)
"""One point of the reading that is being scanned."""

AUDIT = record(
    features=("f4", (RING, OWN_SEQUENCE)),
    scores=("f4", RING),
    verdicts=("u1", RING),  # the live ones
    due="?",
    written="?",
)
"""One series of the sensor that is being audited."""

ROWS = record(
    anchor=ANCHOR_CONTEXT,
    end=RUN_END,
    outlook=OUTLOOK_SCRATCH,
    study=STUDY_SCRATCH,
    row=("f4", MAX_FINAL),
    layers=LAYERS,
)


class Scratch(NamedTuple):
    """Nothing in it outlives the reading that wrote it."""

    rows: Record
    incoming: Records  # (C + 1,): the last is for a pending jump
    audits: Records  # (C,)
    cells: Floats  # a copy of a long ring


class Scan(NamedTuple):
    """One partition's scan. Only the store, the peers' addresses, the output and the scratch space are written to."""

    config: ScanConfig
    schema: Schema
    rules: Records
    peers: Peers
    foreseen: Records  # for a second scan: the ends that the first found, by series and time
    part: int
    store: Store
    output: Output
    scratch: Scratch


def make_output(channels: int, max_gap: int) -> Output:
    size = ROOM + channels * (max_gap + 4 * RING)  # with the most that one reading can add
    live, final = record(row=("f4", MAX_LIVE)), record(row=("f4", MAX_FINAL))
    buffers = [np.zeros(size, kind) for kind in (POINT, LANE, live, final, SCORED)]
    buffers += [np.zeros(_SEQUENCES + channels, SEQUENCE), np.zeros(_ENDS + 4 * channels, RUN_END)]
    return Output._make([np.zeros(1, COUNTS)[0], *buffers])


def make_scratch(channels: int, cells: int) -> Scratch:
    incoming, audits = np.zeros(channels + 1, INCOMING), np.zeros(channels, AUDIT)
    return Scratch(np.zeros(1, ROWS)[0], incoming, audits, np.zeros(cells, np.float32))


def clear(output: Output) -> None:
    for name in COUNTS.names or ():
        output.counts[name] = 0


@kernel
def is_full(counts: Record) -> bool:
    return bool(max(counts.points, counts.scored) >= ROOM or counts.sequences >= _SEQUENCES or counts.ends >= _ENDS)


@kernel
def add_bare(output: Output, column: int, time: int, raw: float, route: int, reason: int) -> Record:
    """A point with no value, and no series."""
    point = output.points[output.counts.points]
    output.counts.points += 1
    point.row, point.channel, point.time, point.raw, point.spelling = -1, column, time, raw, 0
    point.route, point.reason, point.needs, point.method = route, reason, SETTLED, Method.NONE.value
    point.value = point.start = point.end = point.rest = math.nan
    point.width, point.anchor_time = 0.0, NEVER
    for i in range(NAMED_PEERS):
        point.peers[i] = -1
    return point


@kernel
def add_point(scan: Scan, series: Record, time: int, raw: float, route: int, reason: int) -> Record:
    """A point with no value yet."""
    point = add_bare(scan.output, series.column, time, raw, route, reason)
    point.row = series.row
    take_profile(point, series.profile, scan.rules[series.rule])
    return point


@kernel
def set_exact(point: Record, value: float, method: int) -> None:
    """Gives a point a value that is known, and so is neither rounded nor given an interval."""
    point.value, point.method = value, method
