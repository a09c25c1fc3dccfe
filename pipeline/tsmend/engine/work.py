"""The scan's output: points to publish, and the rows that the networks must turn into values.

One set of buffers serves every partition, so that a wave spans them all. The scan stops when the next reading might
not fit, which bounds memory whatever a batch holds.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend.model.model import Model
from tsmend.options import RepairOptions
from tsmend.repairs import Method
from tsmend.windows import layout
from tsmend.windows.grid import without_segments
from tsmend.windows.kernels import Floats, Record, Records, kernel
from tsmend.windows.layout import RING, record
from tsmend.windows.survey import SURVEY

REPAIR, FILL, REVISION, SHADOW = range(4)
"""Where a point goes."""
SETTLED, LIVE, FINAL = range(3)
"""Which network a point still needs."""
OFF, MARK, REPLACE = range(3)
ROOM = 8192
_AUDIT_EVERY = 24  # slots
_SHEETS = 16

POINT = record(
    reading="i8",
    time="i8",
    anchor_time="i8",
    raw="f8",
    value="f8",  # until a network has run: the level that its output is added to
    width="f8",  # half the interval
    low="f8",
    high="f8",
    start="f8",  # the run's trusted ends, or NaN
    end="f8",
    row="i4",
    channel="i4",
    job="i4",
    lane="i4",
    wave="i4",
    needs="u1",
    route="u1",
    reason="u1",
    method="u1",
)

LANE = record(
    part="i4",
    row="i4",
    channel="i4",
    length="i4",
    fresh="?",  # it starts from its window, and not from a carried state
    kept="?",  # its last state is carried to the next batch
    window=("f4", (layout.RECENT, layout.WINDOW_FEATURES)),
)
"""The points of one open run that are waiting for the generator."""

CLUES = record(row="i4", channel="i4", time="i8", judge="i4", score="f4", clues=("f4", layout.MAX_CLUES))
"""What a judge saw. Kept only for training."""

DESK = record(
    detect="i8",
    max_gap="i8",
    max_outage="i8",
    horizon="i8",
    fill_silence="?",
    revise="?",
    keep_clues="?",
    keep_sheets="?",
    audit_every="i8",  # 0 for never
    shadow_every="i8",
    shadow_count="i8",
    margin="i8",  # the most that one reading can add to any buffer
    part="i8",  # what the scan is at
    reading="i8",
    row="i8",
    points="i8",  # how much of each buffer is in use
    lanes="i8",
    live="i8",
    final="i8",
    clues="i8",
    sheets="i8",
    at_end=("f4", layout.MAX_LIVE),  # scratch
    seen=("f4", layout.MAX_FINAL),
    hidden=("f4", layout.JUDGE_WIDTH + layout.JUDGE_WAIST),
    cleared=("u1", RING),
)


PAD = record(
    inputs=("f4", layout.MAX_COLUMNS),
    read=("f4", (RING, layout.AUDIT_WIDTH)),
    seen=("f4", layout.AUDIT_WIDTH + layout.AUDIT_STATE),
    gates=("f4", 4 * layout.AUDIT_STATE),
    cells=("f4", layout.AUDIT_STATE),
    swept=("f4", (RING, 2 * layout.AUDIT_STATE)),
    waist=("f4", layout.JUDGE_WAIST),
)
"""The auditor's layers."""


class Books(NamedTuple):
    """What an audit works with. Only training keeps more than one sensor's sheets."""

    auditor: Record
    pad: Record
    sheets: Floats  # (kept, C, RING, SHEET_COLUMNS)
    times: NDArray[np.int64]  # (kept, C, RING)
    scores: Floats  # (C, RING)
    states: NDArray[np.uint8]  # (C, RING) as the live verdicts left them


class Work(NamedTuple):
    desk: Record
    found: Record
    near_grid: Record  # the grid without its segments
    judges: Records
    books: Books
    points: Records
    lanes: Records
    live: Records
    final: Records
    clues: Records


def make_work(options: RepairOptions, model: Model, horizon: int) -> Work:
    desk, frame, rings = np.zeros(1, DESK)[0], model.frame, (len(model.channels), RING)
    desk["detect"] = ("off", "mark", "repair").index(options.detect)
    for name in ("max_gap", "max_outage", "fill_silence", "revise", "shadow_every"):
        desk[name] = getattr(options, name)
    desk["horizon"], desk["margin"] = horizon, len(frame.channels) * (options.max_gap + 4 * RING)
    desk["audit_every"] = _AUDIT_EVERY * options.audited
    sheets, times = np.zeros((_SHEETS, *rings, layout.SHEET_COLUMNS), "f4"), np.zeros((_SHEETS, *rings), "i8")
    books = Books(model.auditor[0], np.zeros(1, PAD)[0], sheets, times, np.zeros(rings, "f4"), np.zeros(rings, "u1"))
    size = ROOM + desk["margin"]
    live, final = record(row=("f4", layout.MAX_LIVE)), record(row=("f4", layout.MAX_FINAL))
    buffers = (np.zeros(size, kind) for kind in (POINT, LANE, live, final, CLUES))
    return Work(desk, np.zeros(1, SURVEY)[0], without_segments(frame.grid), model.judges, books, *buffers)


def clear(work: Work) -> None:
    for name in ("points", "lanes", "live", "final", "clues", "sheets"):
        work.desk[name] = 0


@kernel
def is_full(desk: Record) -> bool:
    return bool(desk.points >= ROOM or desk.clues >= ROOM or desk.sheets >= _SHEETS)


@kernel
def add_point(work: Work, c: int, time: int, raw: float, route: int, reason: int) -> Record:
    """A point with no value yet."""
    desk = work.desk
    point = work.points[desk.points]
    desk.points += 1
    point.reading, point.row, point.channel, point.time, point.raw = desk.reading, desk.row, c, time, raw
    point.route, point.reason, point.needs, point.method = route, reason, SETTLED, Method.NONE.value
    point.value = point.start = point.end = math.nan
    point.width, point.anchor_time = 0.0, layout.NEVER
    return point


@kernel
def add_exact(work: Work, c: int, time: int, raw: float, value: float, route: int, reason: int, method: int) -> None:
    """A point whose value is known, and so is neither rounded nor given an interval."""
    point = add_point(work, c, time, raw, route, reason)
    point.value, point.method = value, method
