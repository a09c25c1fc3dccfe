"""The sizes and record layouts that the kernels share.

Records have fixed sizes, so one compiled kernel serves every model.
"""

from typing import Any, NamedTuple

import numpy as np

from tsmend.windows.kernels import Floats, Record, Records

REACH = 96
"""The generator repairs a run's first REACH slots."""
RECENT = 16
"""Slots in the recent window, which ends at the last trusted point before a run: its anchor."""
RING = 128
FINAL_REACH = RING - RECENT - 2
"""The longest run that the short ring holds together with its recent window and its end."""
LONG_CELLS = 4096
"""The long ring's budget. A faster sensor keeps it at a coarser step."""
MAX_SEGMENTS = 64
MAX_PARTNERS = 5
MAX_SHIFTS = 512
SHAPE_BINS = 96
WEEK_BINS = 28
NEVER = -(2**62)

# A point is described by terms, which are changes from the anchor in the channel's spread, and by unitless facts.
# The first RAW_TERMS terms come from faulty values.
RAW_TERMS, OWN_TERMS, PARTNER_TERMS = 7, 27, 10
OWN_FACTS, PARTNER_FACTS = 24, 5
MAX_TERMS = OWN_TERMS + MAX_PARTNERS * PARTNER_TERMS
MAX_FACTS = OWN_FACTS + MAX_PARTNERS * PARTNER_FACTS
# A final repair adds the terms of the run's end, and these about the run as a whole.
RUN_TERMS, RUN_FACTS = 16, 8
WINDOW_FEATURES = 5
AGE_BANDS = 3
MAX_LIVE = MAX_FACTS + MAX_TERMS
MAX_FINAL = MAX_LIVE + MAX_TERMS + RUN_TERMS + RUN_FACTS
# The detector's two small networks read a row's clues: itself, squashed, and a few measures of surprise.
SURPRISES, JUDGE_WIDTH, JUDGE_WAIST = 12, 48, 16
MAX_CLUES = MAX_LIVE + 2 * SURPRISES + RUN_TERMS + RUN_FACTS
# The auditor reads a sheet: for each slot, its channel's columns and the first few of each partner's.
SHEET_COLUMNS, SHARED_COLUMNS, AUDIT_WIDTH, AUDIT_STATE = 22, 6, 32, 24
MAX_COLUMNS = SHEET_COLUMNS + MAX_PARTNERS * SHARED_COLUMNS

LEVEL, ANGLE, COUNTER = 0, 1, 2

# What a cell of the short ring holds. FLAGGED, SUSPECT and UNSURE cells have a raw value that may be wrong.
EMPTY, TRUSTED, FLAGGED, SUSPECT, UNSURE, MISSING, FILLED, UNFILLED, SUPERSEDED = range(9)


def record(**fields: Any) -> np.dtype[np.void]:
    """An aligned record type. A field is a type, or a tuple of a type and a shape."""
    return np.dtype([(name, *(kind if isinstance(kind, tuple) else (kind,))) for name, kind in fields.items()], True)


GRID = record(
    period="i8",
    regular="i8",  # 0 where sensors report only on change, so that silence is no gap
    cell="i8",  # the long ring's step
    span="i8",  # how far back the segments reach
    partners="i8",
    terms="i8",
    facts="i8",
    segments="i8",
    lags=("i8", MAX_SEGMENTS),
    shifts="i8",  # the time zone: from shift_times[i] on, local time is UTC + shift_offsets[i]
    shift_times=("i8", MAX_SHIFTS),
    shift_offsets=("i8", MAX_SHIFTS),
)

CHANNEL = record(
    kind="i8",
    partners=("i8", MAX_PARTNERS),  # the other channels that it reads, closest first
    centre="f8",  # centre and scale put a level on the networks' scale
    scale="f8",
    spread="f8",  # a usual sensor's standard deviation
    step="f8",  # the usual change in one slot
    least="f8",  # the range that the history has shown
    most="f8",
    floor="f8",  # the range that a repair may take
    ceiling="f8",
    decimals="i8",
    digits="i8",  # significant ones
    regression=("f4", (AGE_BANDS, MAX_TERMS)),  # a linear model on the terms
    kinship=("f4", (WEEK_BINS, MAX_SEGMENTS)),  # how far each segment can be trusted at each time of the week
    far_shape="f8",  # past the generator's reach: 1 to follow the daily shape, 0 to hold
    far_memory="f8",  # the share of the anchor's departure from the shape that lasts
    far_width="f8",  # half the interval, in the sensor's spread
    momentum="f8",  # 1 if a change is best guessed by the change before it, else 0
    jitter="f8",  # the usual error of that guess
    gate="f8",  # the detector looks closer at this many times the recent error,
    repeats="f8",  # and at this many equal values in a row
    wild_low="f8",  # a value beyond these is always suspect
    wild_high="f8",
    leaning=("f4", (2, JUDGE_WIDTH)),  # the first layer's bias in each JUDGE
    sheet_weights=("f4", (MAX_COLUMNS, AUDIT_WIDTH)),  # the AUDITOR's first layer
    sheet_bias=("f4", AUDIT_WIDTH),
)

JUDGE = record(
    first=("f4", (MAX_CLUES, JUDGE_WIDTH)),
    second=("f4", (JUDGE_WIDTH, JUDGE_WAIST)),
    second_bias=("f4", JUDGE_WAIST),
    last=("f4", JUDGE_WAIST),
    threshold="f8",
)
"""A network that scores a point as faulty. A model has two: one for live verdicts, and one for hindsight."""

AUDITOR = record(
    gates=("f4", (2, AUDIT_WIDTH + AUDIT_STATE, 4 * AUDIT_STATE)),  # forwards and backwards
    gates_bias=("f4", (2, 4 * AUDIT_STATE)),
    second=("f4", (2 * AUDIT_STATE, JUDGE_WAIST)),
    second_bias=("f4", JUDGE_WAIST),
    last=("f4", JUDGE_WAIST),
    threshold="f8",
)
"""A network that scores all the points of a short ring at once."""

TRAITS = record(centre="f8", spread="f8", shape=("f4", SHAPE_BINS))
"""One channel of a sensor that the model was trained on. The centre is NaN for any other."""

SENSOR = record(
    slot="i8",  # 0 until its first reading
    time="i8",  # of the reading that opened the slot
    high="i8",  # the latest time that the sensor's clock has steadily reached
    cell="i8",  # the long ring's newest cell
    stray="i8",  # the time of a reading that waits for the next to confirm its jump, or NEVER
    since="i8",  # the time of its first reading
    silent="i8",  # slots filled since the last reading
    heard="i8",  # stream time at the last reading
    heard_run="i8",  # and the stream's odometer
    readings="i8",
    traits="i8",
    phase="i8",  # of its audits, from its name
    probe="i8",  # scratch for looking ahead: a time,
    probe_open="i8",  # and whether a run may still be open
)

TRACK = record(
    anchor_slot="i8",
    anchor_time="i8",  # NEVER without an anchor
    anchor="f8",
    anchor_raw="f8",  # differs from the anchor where a reference replaced it
    reference_slot="i8",  # the latest such slot
    centre="f8",  # of the long ring
    valued="i8",  # when the channel last had a value
    last="f8",  # its last raw value
    doubted="i8",  # the open run has suspect points
    known="i4",  # trusted points so far, up to a few
    repeats="i4",
    wild="i4",  # points in a row far out of range
    open="i2",  # a run is open
    primed="i2",  # the generator holds a state for it
    lane="i8",
    stray="f8",  # its point in the reading that waits
    stray_truth="f8",
    stray_mark="i8",
    risen="f8",  # a counter's last live repair,
    risen_from="i8",  # and that run's anchor time
    states=("u1", RING),
    values=("f8", RING),
    times=("i8", RING),
)
"""One channel of one sensor, with its short ring."""


class Frame(NamedTuple):
    """What the model knows of the data's shape."""

    grid: Record
    channels: Records


class Sensor(NamedTuple):
    """Views of one sensor's rows in the shared arrays."""

    clock: Record
    tracks: Records  # (C,)
    long: Floats  # (cells, C)
    traits: Records  # (C,)
