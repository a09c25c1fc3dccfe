"""A point on its way from the scan to its value.

A profile goes on learning while a batch is scanned, so each point takes along what it will need of the profile as
that stood. Its value then does not depend on where the batch ends.
"""

import math
from typing import NamedTuple

from tsmend.features.table import Window
from tsmend.kernels import Record, Records, clip, kernel, record
from tsmend.peers.guess import NAMED_PEERS
from tsmend.series.habits import grid_of
from tsmend.series.kinds import is_circular, only_rises, turn_start
from tsmend.series.limits import ceiling_of, floor_of
from tsmend.series.profile import WRAPS
from tsmend.windows.rings import RECENT

REPAIR, FILL, REVISION, SHADOW, END_SHADOW = range(5)
"""Where a point goes. The last two are healthy points, repaired unseen: a sample for the metrics, and a run's end."""
SETTLED, LIVE, FINAL = range(3)
"""Which network a point still needs."""

POINT = record(
    reading="i8",
    time="i8",
    anchor_time="i8",
    raw="f8",
    value="f8",  # until a network has run: the level that its output is added to
    width="f8",  # half the interval; until a network has run, the least that it may be
    low="f8",
    high="f8",
    start="f8",  # the run's trusted ends, or NaN
    end="f8",
    unit="f8",
    floor="f8",  # for an angle, where its turn starts
    ceiling="f8",
    grid="f8",  # see habits.grid_of
    wrap="f8",  # where a counter starts again from 0
    rest="f8",  # a limit that the series is likely to be resting on, or NaN,
    rest_reach="f4",  # and from how many half intervals away a value lands on it
    part="i4",  # which of the step's streams it is of
    row="i4",
    peers=("i4", NAMED_PEERS),  # those that it leaned on, as rows of the model's peers, or -1
    channel="i4",
    job="i4",
    age="i4",  # of a live point that waits for the generator, in slots
    lane="i4",
    wave="i4",
    adapter="i2",
    decimals="i2",
    digits="u1",
    kind="u1",
    spelling="u1",
    blind="?",  # a live point that has no raw value to go by
    needs="u1",
    route="u1",
    reason="u1",
    method="u1",
)

LANE = record(
    part="i4",
    row="i4",
    length="i4",
    fresh="?",  # it starts from its window, and not from a carried state
    kept="?",  # its last state is carried to the next batch
    window=("f4", (RECENT, len(Window))),
)
"""The points of one open run that are waiting for the generator."""


class Output(NamedTuple):
    """Points to publish, and the rows that the networks must turn into values."""

    counts: Record
    points: Records
    lanes: Records
    live: Records
    final: Records
    scored: Records  # these two keep more than their last entry only in training
    sequences: Records
    ends: Records  # of runs that were longer than the short ring


@kernel
def take_profile(point: Record, profile: Record, rule: Record) -> None:
    precision = profile.precision
    point.kind, point.adapter, point.spelling = profile.kind, profile.adapter, profile.habits.spelling
    point.unit, point.grid = profile.scale.unit, grid_of(precision)
    point.decimals, point.digits = (precision.decimals, precision.digits) if precision.count else (6, 15)
    point.wrap = profile.resets.level if only_rises(profile.kind) and profile.resets.how == WRAPS else math.inf
    low, high = rule.low, rule.high
    if point.decimals == 0 and math.isfinite(low) and not math.ceil(low) > high:
        low = math.ceil(low)
    if point.decimals == 0 and math.isfinite(high) and not math.floor(high) < low:
        high = math.floor(high)
    point.floor, point.ceiling = clip(floor_of(profile), low, high), clip(ceiling_of(profile), low, high)
    if is_circular(profile.kind):
        point.floor = turn_start(profile.low.edge)
