"""A profile's layout, and a rule's.

A profile holds what is known of one series, and the evidence behind it. The model stores one for each series of its
history. The engine starts from that, and goes on learning from the stream. Where a rule speaks, it wins.
"""

from typing import get_args

import numpy as np

from tsmend.kernels import NEVER, Records, record
from tsmend.options import Detect
from tsmend.series import rules

KINDS: tuple[str, ...] = get_args(rules.Kind)
ANALOG, ANGLE, COUNTER, STATE, PASS, AUTO = range(len(KINDS))
DETECT_MODES: tuple[str, ...] = get_args(Detect)
OFF, MARK, REPLACE = range(len(DETECT_MODES))

UNKNOWN, PERIODIC, ON_CHANGE, CROWDED = range(4)
"""Rhythms. A crowded series sends several readings with each timestamp. Only a periodic one has gaps."""
OWN, TRAINED, BORROWED = range(3)
"""Where a scale comes from: the series' own readings, its history, or the history of its channel's other series."""
NO_RESET, AT_MIDNIGHT, DAILY, WRAPS = range(4)
"""How a counter resets. AT_MIDNIGHT has been seen to, and it is not yet known how often."""

INTERVALS = 24
WEEK_PARTS = 336  # half hours
MAX_STATES = 16
LEARNT_CODES = 3
NO_SHAPE = NO_PEERING = -1

RHYTHM = record(
    period="i8",  # the usual interval, whatever the mode
    trained="i8",  # the period in the history, or 0
    last="i8",  # the newest reading's time
    repeats="u4",  # a bit for each interval, set if the value stayed the same
    mode="u1",
    sure="?",  # the latest intervals bear the period out, so a longer one is a gap
    held="u1",  # how many intervals there are,
    turn="u1",  # and where the next goes
    intervals=("f4", INTERVALS),
    misses=("u1", WEEK_PARTS // 4),  # two bits for each part of the week: see quiet.py
)

HABITS = record(
    last="f8",  # the newest value that its source called good
    small_step="f4",  # the usual move, leaving out those of over half a turn
    rising="i2",  # the evidence for a counter,
    turning="i2",  # and for an angle
    readings="i2",  # while the series has shown few values: how many readings,
    moves="i2",  # how many of them changed the value,
    skips="i2",  # how many of those by more than the least step,
    fleeting="i2",  # and how many of those came straight after another
    moved="?",
    spelling="u1",  # as in Readings
    shown="u1",  # how many distinct values, or MAX_STATES + 1 for more
    values=("i4", MAX_STATES),  # a hash of each
)
"""The evidence for a series' kind."""

RESETS = record(
    level="f8",  # where the counter wraps, or else where it last reset
    time="i8",  # when it last reset
    fell_from="f8",  # a fall that the next reading has yet to confirm, or NaN
    fell_at="i8",
    fell_over="i4",  # slots
    how="u1",
)

PRECISION = record(
    quantum="f8",  # every move is a multiple of this; 0 until it is known
    tread="f8",  # the size of most of its latest moves, which need not be exact,
    treads="i2",  # and by how many those outnumber the others, up to a few
    still="f4",  # the share of its latest readings that repeated the one before
    decimals="i2",
    misfits="i2",  # rises with each value that needs more decimals
    digits="u1",  # significant ones
    moves="u1",  # behind the quantum, up to a few
    count="u1",  # of values, up to a few
)

SCALE = record(
    unit="f8",  # the networks read and give changes in this unit, which is about a standard deviation
    spread="f8",  # the standard deviation, or 0 if the unit stands in for it
    step="f8",  # the usual change in one slot
    jitter="f8",  # the usual error of the best simple guess at that change
    mean="f8",  # NaN if there is no history
    centre="f8",  # these two put a level on the networks' scale
    width="f8",
    least="f8",  # the range shown so far
    most="f8",
    far_low="f8",  # a value beyond these is out of range
    far_high="f8",
    step_gain="f4",  # how far the stream has moved the step from the history's,
    unit_gain="f4",  # and the unit
    gate="f4",  # the detector looks closer at this many times the recent error,
    repeats="f4",  # and at this many equal values in a row
    codes=("f4", LEARNT_CODES),  # no-data codes that the history showed, or NaN
    wronged="f4",  # doubted points that proved real, less those that did not; it fades
    surges=("i1", 2),  # the evidence that sharp falls, and sharp rises, are real in this series
    momentum="?",  # a change is best guessed by the change before it
    source="u1",
)

SEEN = record(
    since="i8",
    mean="f8",
    variance="f8",
    step="f8",
    bend="f4",  # the usual change of the change
    pace="f4",  # the last change
    tame_step="f4",  # as `step`, with jumps cut short, so that faults which went unseen do not count
    still="f4",  # the share of changes that are none
    count="i4",
    restless="i2",  # the evidence that a borrowed scale is too small
    precise="i2",  # or too large
)
"""Running statistics of the trusted values."""

LIMIT = record(
    edge="f8",  # the furthest value
    base="f8",  # the value from which hits are counted
    level="f8",  # the value that it rests on
    hits="i4",  # values near the base,
    repeats="i4",  # and those of them that were the same as the value before
)
"""One end of the range, and how much the series rests there."""

STRETCH = record(
    value="f8",  # the newest good one,
    since="i8",  # when it first came,
    last="i8",  # and when it last did
    before="f8",  # the value before that, or NaN
    before_time="i8",
    repeats="i4",
    moves="i4",  # changes of value so far
    longest=("f4", 3),  # the repeats of the longest stretches, longest first
    stop="f8",  # the value of the last flat stretch,
    stopped_at="i4",  # the count of trusted values then,
    stops="u1",  # and how often in a row it has been that value
    resting="?",
)
"""The equal values that a series has just sent, and how many are usual: see stretches.py."""

PROFILE = record(
    kind="i2",
    adapter="i2",  # its row of the model's adapters
    shape="i4",  # its row of the model's daily shapes, or NO_SHAPE
    peering="i4",  # its row of the model's peers, or NO_PEERING
    scale=SCALE,
    seen=SEEN,
    precision=PRECISION,
    low=LIMIT,
    high=LIMIT,
    stretch=STRETCH,
    habits=HABITS,
    rhythm=RHYTHM,
    resets=RESETS,
)

RULE = record(
    low="f8",  # of repairs
    high="f8",
    lowest="f8",  # of good values
    highest="f8",
    period="i8",  # or 0
    on_change="?",
    keep_nulls="?",
    kind="u1",
    detect="u1",
    code_count="i4",
    codes=("f8", 2 * rules.MAX_CODES),
)
"""A rules.Rule as the kernels read it."""


def blank_profiles(shape: int | tuple[int, ...], period: int) -> Records:
    """Profiles of series of which nothing is known. `period` sizes their rings until they show their own."""
    profiles = np.zeros(shape, PROFILE)
    scale = profiles["scale"]
    profiles["shape"], profiles["rhythm"]["period"], profiles["rhythm"]["last"] = NO_SHAPE, period, NEVER
    profiles["peering"] = NO_PEERING
    scale["unit"] = scale["step"] = scale["jitter"] = scale["width"] = scale["step_gain"] = scale["unit_gain"] = 1.0
    scale["mean"] = scale["codes"] = profiles["habits"]["last"] = profiles["resets"]["fell_from"] = np.nan
    profiles["stretch"]["value"], profiles["stretch"]["last"] = np.nan, NEVER
    scale["far_low"], scale["far_high"] = -np.inf, np.inf
    for limit in (profiles["low"], profiles["high"]):
        limit["edge"] = limit["base"] = limit["level"] = np.nan
    profiles["precision"]["digits"], profiles["resets"]["time"] = 7, NEVER
    return profiles


def rule_record(rule: rules.Rule, detect: Detect) -> Records:
    """A one-element array. `detect` applies unless the rule has its own."""
    found = np.zeros(1, RULE)
    (found["low"], found["high"]), (found["lowest"], found["highest"]) = rule.bounds, rule.accepted
    found["period"], found["on_change"] = rule.period_length, rule.period == rules.ON_CHANGE
    found["kind"], found["detect"] = KINDS.index(rule.kind or "auto"), DETECT_MODES.index(rule.detect or detect)
    found["keep_nulls"], found["code_count"] = bool(rule.keep_nulls), len(rule.codes)
    found["codes"][0, : len(rule.codes)] = rule.codes
    return found
