"""Gives a point its slot on its series' own clock, and fills the slots that had no reading."""

import math

from tsmend.detect.checks import is_coded
from tsmend.engine.buffers import Scan
from tsmend.engine.closing import pass_slots
from tsmend.engine.intake import (
    act_on_point,
    follow_suspects,
    is_out_of_bounds,
    judge_point,
    open_run,
    state_of,
    write_point,
)
from tsmend.engine.runs import repair_live
from tsmend.engine.untimely import pass_point
from tsmend.kernels import NEVER, Record, hot, kernel
from tsmend.repairers.points import FILL
from tsmend.repairs import Note
from tsmend.series.calendar import slot_time
from tsmend.series.kinds import only_rises
from tsmend.series.profile import CROWDED, PERIODIC, UNKNOWN
from tsmend.series.quiet import is_usual_silence, note_passage
from tsmend.series.rhythm import may_fill, note_interval, obey, slots_between
from tsmend.windows.long_ring import advance_cells, fit_ring
from tsmend.windows.rings import (
    EMPTY,
    FILLED,
    FLAGGED,
    MISSING,
    REACH,
    RING,
    UNFILLED,
    advance_slots,
    forget_runs,
    write,
)


@hot
def place(scan: Scan, series: Record, incoming: Record, fillable: bool) -> tuple[int, int]:
    """Returns the point's note and the note's detail. A point that gets no slot is dealt with, and loses its row."""
    rhythm, time = series.profile.rhythm, incoming.time
    if not series.slot:
        _begin(scan, series, incoming)
        return Note.NONE.value, 0
    if series.pending_jump.time != NEVER:
        _settle_jump(scan, series, time)
    steps = slots_between(series.time, time, rhythm.period)
    if steps <= -RING or (steps > max(scan.config.max_gap, REACH) + 1 and rhythm.mode != UNKNOWN):
        return _hold_jump(scan, series, incoming)
    _learn_interval(scan, series, incoming)
    if rhythm.mode == PERIODIC:
        steps = slots_between(series.time, time, rhythm.period)
    else:
        steps = -RING if time < series.time else 1 if time > series.time or rhythm.mode == CROWDED else 0
    if steps < 0 or (steps == 0 and series.states[series.slot % RING] != EMPTY):
        return _pass_old(scan, series, incoming, steps)
    note = detail = 0
    repaired = steps > 1 or incoming.state == FLAGGED or incoming.state == MISSING
    if series.open and repaired and not _has_failed(scan, series, incoming.value):
        follow_suspects(scan, series)
    if time <= series.high and rhythm.mode != CROWDED:  # a backlog is being sent again, and its slots were dealt with
        note = Note.LATE.value
    elif steps > 1:
        slot = series.slot + steps
        note, detail = _cross_gap(scan, series, time, steps, fillable, True)
        incoming.gap, steps = steps - 1, slot - series.slot
    else:
        series.high = time
        note_passage(scan.schema.layout.zone, rhythm, _heard(series), time, series.silent > 0, False)
    _advance(scan, series, steps, time)
    series.silent, series.passed = 0, NEVER if fillable else time
    return note, detail


@kernel
def _has_failed(scan: Scan, series: Record, value: float) -> bool:
    """Suspects that lead up to such a value are no real step."""
    return is_out_of_bounds(scan.rules[series.rule], value) or is_coded(series, value)


@hot
def _heard(series: Record) -> int:
    """About when the series last reported, since fills move its clock too."""
    return int(series.time - series.silent * series.profile.rhythm.period)


@hot
def _advance(scan: Scan, series: Record, slots: int, time: int) -> None:
    if series.open:
        pass_slots(scan, series, slots)
    advance_slots(series, slots, time)
    advance_cells(scan.store, series, time)


@hot
def _learn_interval(scan: Scan, series: Record, incoming: Record) -> None:
    rhythm = series.profile.rhythm
    if not obey(rhythm, scan.rules[series.rule]) and scan.config.learn_rhythm:
        note_interval(rhythm, incoming.time, incoming.value == series.last)
    if rhythm.period != series.long.period:
        _refit(scan, series)


@kernel
def _refit(scan: Scan, series: Record) -> None:
    cells = scan.store.long[series.row]
    for i in range(len(cells)):
        scan.scratch.cells[i] = cells[i]
    fit_ring(scan.schema.layout, series, scan.scratch.cells, cells)


@kernel
def _forget(series: Record) -> None:
    """Makes the rings new. The profile stays."""
    series.slot, series.high, series.valued, series.risen_from = 2 * RING, NEVER, NEVER, NEVER
    series.dynamics.due = 0
    series.long.newest, series.long.centre, series.anchor, series.good_slot = NEVER, math.nan, math.nan, 0
    forget_runs(series)


@kernel
def _begin(scan: Scan, series: Record, incoming: Record) -> None:
    _forget(series)
    series.pending_jump.time, series.passed, series.lane, series.audited = NEVER, NEVER, -1, -1
    series.profile.rhythm.sure |= not scan.config.learn_rhythm and series.profile.rhythm.mode == PERIODIC
    _learn_interval(scan, series, incoming)
    _advance(scan, series, 1, incoming.time)


@kernel
def _is_gap(scan: Scan, series: Record, steps: int) -> bool:
    """Whether the interval that has just been learnt from had slots that were missed."""
    rhythm = series.profile.rhythm
    return bool(rhythm.sure and (scan.rules[series.rule].period > 0 or may_fill(rhythm, steps)))


@kernel
def _long_gap(scan: Scan, series: Record, start: int, end: int, empty: int) -> tuple[int, int]:
    """The note on a gap that is not filled. Quiet times are no gap, and nor are slots that the sensor passed by."""
    zone, rhythm = scan.schema.layout.zone, series.profile.rhythm
    quiet = True
    for time in (start + rhythm.period, start + (end - start) // 2, end - rhythm.period):
        quiet &= is_usual_silence(zone, rhythm, time, start, end)
    if empty <= 0 or quiet or series.passed != NEVER:
        return Note.NONE.value, 0
    return Note.LONG_GAP.value, empty


@kernel
def _cross_gap(scan: Scan, series: Record, time: int, steps: int, fillable: bool, ends: bool) -> tuple[int, int]:
    """Fills the slots before `time`, if they are a gap. `ends` says that the series has a point at that time."""
    zone, rhythm, start, note = scan.schema.layout.zone, series.profile.rhythm, series.time, (Note.NONE.value, 0)
    empty, end = min(steps, slots_between(series.high, time, rhythm.period)) - 1, series.slot + steps
    heard = _heard(series)
    if fillable and (_is_gap(scan, series, steps) if ends else rhythm.sure):
        if empty == steps - 1 and empty + series.silent <= scan.config.max_gap:
            waits = ends and not (series.open and only_rises(series.profile.kind))  # it must go on from live values
            for k in range(1, steps):
                _fill_slot(
                    scan, series, slot_time(zone, rhythm.period, start, k, time), heard, time, end if waits else 0
                )
        else:
            note = _long_gap(scan, series, heard, time, empty)
    if rhythm.sure:
        note_passage(zone, rhythm, heard, time, True, False)
    return note


@kernel
def fill_next(scan: Scan, series: Record) -> None:
    """Fills a silent series' next slot."""
    time = slot_time(scan.schema.layout.zone, series.profile.rhythm.period, series.time, 1, NEVER)
    if series.open:
        follow_suspects(scan, series)
    _fill_slot(scan, series, time, _heard(series), NEVER, 0)
    series.silent += 1


@kernel
def _fill_slot(scan: Scan, series: Record, time: int, since: int, until: int, end: int) -> None:
    """Fills the next slot of a silence. Where it can, the point waits for the reading that ends that, in slot `end`."""
    _advance(scan, series, 1, time)
    rhythm, slot = series.profile.rhythm, series.slot
    if time <= series.passed + rhythm.period // 2 or is_usual_silence(
        scan.schema.layout.zone, rhythm, time, since, until
    ):
        return
    waits = end > 0 and end - slot < RING
    write(series, UNFILLED if waits else FILLED, math.nan, time)
    open_run(series)
    series.last = math.nan
    if not waits:
        repair_live(scan, series, slot, FILL)


@kernel
def pass_by(scan: Scan, series: Record, time: int, fillable: bool) -> None:
    """The sensor has reported without this series, which is no gap. A gap of the whole sensor before it still is."""
    rhythm = series.profile.rhythm
    steps = slots_between(series.time, time, rhythm.period)
    if rhythm.mode != PERIODIC or steps < 1 or time <= series.high:
        return
    if series.passed == NEVER and steps > max(scan.config.max_gap, REACH) + 1:
        return
    if series.passed == NEVER and steps > 1:
        _cross_gap(scan, series, time, steps, fillable, False)
    series.passed = time


@kernel
def _pass_old(scan: Scan, series: Record, incoming: Record, steps: int) -> tuple[int, int]:
    slot = series.slot + steps if steps > -RING else 0
    taken = slot > 0 and series.states[slot % RING] != EMPTY
    filled = pass_point(scan, series, incoming, slot)
    if filled != NEVER:
        return Note.SUPERSEDES.value, filled
    return Note.REPEATED.value if taken else Note.LATE.value, 0


@kernel
def _hold_jump(scan: Scan, series: Record, incoming: Record) -> tuple[int, int]:
    """A long jump moves nothing yet. The point is kept, in case the next one confirms it."""
    jump, time, newest, rhythm = (
        series.pending_jump,
        incoming.time,
        max(series.time, series.high),
        series.profile.rhythm,
    )
    first = jump.time == NEVER
    if first:
        jump.time, jump.value, jump.truth, jump.mark = time, incoming.value, incoming.truth, incoming.mark
    pass_point(scan, series, incoming, 0)
    if time <= newest:
        return Note.LATE.value, 0
    empty = slots_between(newest, time, rhythm.period) - 1
    return _long_gap(scan, series, max(_heard(series), series.high), time, empty if first and rhythm.sure else 0)


@kernel
def _settle_jump(scan: Scan, series: Record, time: int) -> None:
    """Moves the clock to the waiting point if this one follows on from it, and otherwise drops it."""
    jump, rhythm, incoming = series.pending_jump, series.profile.rhythm, scan.scratch.incoming[-1]
    periodic = rhythm.mode == PERIODIC
    after = slots_between(jump.time, time, rhythm.period) if periodic else time - jump.time
    if after == 0 and rhythm.mode != CROWDED:
        return
    incoming.time, incoming.value, incoming.truth, incoming.mark = jump.time, jump.value, jump.truth, jump.mark
    back, jump.time = series.time - jump.time, NEVER
    if after < 0 or (back > 0 and 2 * (time - incoming.time) >= back):
        return
    incoming.state, incoming.gap, incoming.published = state_of(scan, series, incoming), 0, False
    incoming.suspect = False
    steps = min(abs(slots_between(series.time, incoming.time, rhythm.period)), 2**32) if periodic else 1
    if back > 0:
        forget_runs(series)
        rhythm.last = NEVER
    elif rhythm.sure:
        note_passage(scan.schema.layout.zone, rhythm, _heard(series), incoming.time, True, False)
    _learn_interval(scan, series, incoming)
    if abs(back) > max(scan.config.horizon, RING * rhythm.period) and (periodic or back > 0):
        _forget(series)
    _advance(scan, series, steps, incoming.time)
    series.silent, series.passed = 0, NEVER
    if incoming.state != EMPTY:
        write_point(series, incoming)
        judge_point(scan, series, incoming)
        act_on_point(scan, series, incoming)
