"""Finds faults that nobody flagged.

Every point passes a gate that costs a few comparisons. The few that stand out are described like any faulty point,
and scored by a small network. When their run ends a second network looks again, with hindsight. All of it is plain
CPU arithmetic in a fixed order.

Verdicts read the short ring and the model, never the long ring. That holds a week of earlier verdicts, each of which
would rest on the week before, and no replay could go back far enough.
"""

import math

from tsmend.engine.layers import dense, rectify, score, squash
from tsmend.engine.work import Work
from tsmend.windows import bridge
from tsmend.windows import features as f
from tsmend.windows.kernels import Floats, Record, hot, inlined, kernel
from tsmend.windows.layout import (
    COUNTER,
    JUDGE_WIDTH,
    REACH,
    RECENT,
    RING,
    RUN_FACTS,
    RUN_TERMS,
    SURPRISES,
    SUSPECT,
    Frame,
    Sensor,
)
from tsmend.windows.rings import change, is_trusted, is_wild
from tsmend.windows.survey import survey

AT_ONCE, IN_HINDSIGHT = range(2)
KNOWN = 4
"""Trusted points that a channel needs before the networks are used on it."""
_GATE_SLOTS = 8
_FIRST_JUMP = 30.0  # usual steps


@hot
def stands_out(channel: Record, track: Record, slot: int, value: float) -> bool:
    """The gate. A run lasts REACH slots at most: after that its level is taken as real."""
    age = slot - track.anchor_slot
    if not track.known or age > REACH or is_wild(channel, track.anchor):
        return False
    if channel.kind == COUNTER and value < 0.5 * track.anchor:  # a reset
        return False
    jump = change(channel, value, track.anchor)
    if track.known < KNOWN:  # the anchor may be the bad one, so it condemns one point at most
        return bool(not track.doubted and abs(jump) > _FIRST_JUMP * channel.step * math.sqrt(age))
    if track.doubted:
        return True
    if channel.repeats <= track.repeats < RECENT - 2 and value > channel.least + channel.step:
        return _moved_before(track, value)
    pace = _pace(channel, track, track.anchor_slot)
    size = abs(jump - channel.momentum * pace * age) / (channel.gate * math.sqrt(age))
    if size * (_GATE_SLOTS + 2) <= 2.0 * channel.jitter:
        return False
    errors = 2.0 * channel.jitter
    for at in range(track.anchor_slot - 1, track.anchor_slot - 1 - _GATE_SLOTS, -1):
        before = _pace(channel, track, at)
        errors, pace = errors + abs(pace - channel.momentum * before), before
        if size * (_GATE_SLOTS + 2) <= errors:
            return False
    return True


@kernel
def _pace(channel: Record, track: Record, slot: int) -> float:
    if is_trusted(track, slot) and is_trusted(track, slot - 1):
        return change(channel, track.values[slot % RING], track.values[(slot - 1) % RING])
    return 0.0


@kernel
def _moved_before(track: Record, value: float) -> bool:
    """Only a channel that was moving can be stuck."""
    others = 0
    for at in range(track.anchor_slot - RECENT + 1, track.anchor_slot):
        others += is_trusted(track, at) and track.values[at % RING] != value
    return others >= 2


@inlined
def near_sighted(frame: Frame, work: Work) -> Frame:
    return Frame(work.near_grid, frame.channels)


@kernel
def is_faulty(frame: Frame, sensor: Sensor, work: Work, c: int) -> bool:
    """The live verdict on the point in the newest slot, whose cell is marked SUSPECT."""
    track, slot, row = sensor.tracks[c], sensor.clock.slot, work.desk.seen
    survey(frame, sensor, c, track.anchor_slot, slot, work.found)
    f.describe(frame, sensor, work.found, slot, slot, False, row)
    clues = work.clues[work.desk.clues].clues
    count = _gather(frame, c, row, clues)
    clues[count - 1] = squash(track.repeats / frame.channels[c].repeats)
    return _judge(frame, work, c, track.times[slot % RING], AT_ONCE, count)


@kernel
def returns(channel: Record, track: Record, anchor: int, end: int) -> bool:
    """Whether a run's suspects jump again, or come back to where they began. If not, the level has changed."""
    start = previous = track.values[anchor % RING]
    first, largest, suspects = 0.0, 0.0, 0
    for slot in range(anchor + 1, end + 1):
        suspect = track.states[slot % RING] == SUSPECT
        if suspect or slot == end:
            move, previous = abs(change(channel, track.values[slot % RING], previous)), track.values[slot % RING]
            first, largest = (first, max(largest, move)) if suspects else (move, 0.0)
            suspects += suspect
    return not suspects or largest >= 0.25 * first or abs(change(channel, previous, start)) < 0.25 * first


@kernel
def was_faulty(frame: Frame, sensor: Sensor, work: Work, slot: int, lasted: bool) -> bool:
    """Hindsight on a suspect point. Its run is surveyed, and has just ended in the newest slot."""
    grid, c, row = frame.grid, work.found.members[0], work.desk.seen
    bridge.describe_final(frame, sensor, work.found, slot, sensor.clock.slot, work.desk.at_end, row)
    live = grid.facts + grid.terms
    run, step, spread = row[live + grid.terms :], row[f.STEP], row[f.SPREAD]
    away = row[grid.facts + f.RAW]
    stayed = abs(away - run[bridge.RISE]) < 0.25 * abs(away)
    if (lasted or stayed) and abs(run[bridge.JUMPS_AFTER]) <= 0.25 * abs(away):  # it never jumped back
        return False
    clues = work.clues[work.desk.clues].clues
    count, sign = _gather(frame, c, row, clues), _sign(row[grid.facts + f.RAW_JUMP])
    for i in range(RUN_TERMS + RUN_FACTS):
        clues[count + i] = squash(run[i] * sign / step if i < RUN_TERMS else run[i])
    count += RUN_TERMS + RUN_FACTS
    channel, length = frame.channels[c], run[bridge.LENGTH]
    end_surprise = run[bridge.RISE] - _expect(frame, channel, row[live:], length + 1.0)
    expected = _expect(frame, channel, row[grid.facts :], row[f.AGE]) + run[bridge.SHARE] * end_surprise
    surprise = away - expected
    scale = sign * spread
    _note(clues, count, surprise, step, scale)
    _note(clues, count + 2, end_surprise, step, scale)
    _note(clues, count + 4, run[bridge.JUMPS_AFTER], step, scale)
    _note(clues, count + 6, run[bridge.LAST_ERROR], step, scale)
    _note(clues, count + 8, run[bridge.BEND], step, scale)
    clues[count + 10] = squash(abs(run[bridge.LAST_ERROR] - run[bridge.FIRST_ERROR]) / step)
    clues[count + 11] = lasted
    return _judge(frame, work, c, sensor.tracks[c].times[slot % RING], IN_HINDSIGHT, count + SURPRISES)


@kernel
def _sign(value: float) -> float:
    return -1.0 if value < 0.0 else 1.0


@kernel
def _note(clues: Floats, at: int, surprise: float, step: float, spread: float) -> None:
    clues[at], clues[at + 1] = squash(abs(surprise) / step), squash(4.0 * surprise / spread)


@kernel
def _expect(frame: Frame, channel: Record, terms: Floats, age: float) -> float:
    """The linear model's guess. Its weights on the faulty values are zero."""
    band, total = (age > 2.0) + (age > 12.0), 0.0
    for i in range(frame.grid.terms):
        total += channel.regression[band, i] * terms[i]
    return total


@kernel
def _gather(frame: Frame, c: int, row: Floats, clues: Floats) -> int:
    """A row's clues, turned so that the run's first jump points up. Returns how many there are."""
    grid, step, spread = frame.grid, row[f.STEP], row[f.SPREAD]
    terms, count = row[grid.facts :], grid.facts + grid.terms
    sign = _sign(terms[f.RAW_JUMP])
    for i in range(count):
        clues[i] = squash(row[i] if i < grid.facts else row[i] * sign / step)
    expected, grown = _expect(frame, frame.channels[c], terms, row[f.AGE]), step * math.sqrt(row[f.AGE])
    surprise = terms[f.RAW] - expected
    _note(clues, count, surprise, grown, sign * spread)
    _note(clues, count + 2, terms[f.RAW_STEP], step, sign * spread)
    _note(clues, count + 4, terms[f.RAW_UNJUMPED] - expected, grown, sign * spread)
    _note(clues, count + 6, terms[f.RAW_JUMP], step, sign * spread)
    clues[count + 8], clues[count + 9] = sign, squash(4.0 * abs(surprise))
    clues[count + 10], clues[count + 11] = (
        squash(abs(surprise) / frame.channels[c].jitter * frame.channels[c].spread),
        0.0,
    )
    return int(count + SURPRISES)


@kernel
def _judge(frame: Frame, work: Work, c: int, time: int, which: int, count: int) -> bool:
    desk, judge, seen = work.desk, work.judges[which], work.clues[work.desk.clues]
    wide, waist = desk.hidden[:JUDGE_WIDTH], desk.hidden[JUDGE_WIDTH:]
    dense(seen.clues[:count], judge.first, frame.channels[c].leaning[which], wide)
    rectify(wide)
    verdict = score(wide, judge.second, judge.second_bias, judge.last, waist)
    seen.row, seen.channel, seen.time, seen.judge, seen.score = desk.row, c, time, which, verdict
    desk.clues += desk.keep_clues
    return bool(verdict > judge.threshold)
