"""A second look at a sensor's last slots, which revises the faults that the live verdicts missed or made up.

A gentle drift shows itself only when it ends, so no live verdict can find it. An audit publishes revisions and leaves
the rings as they were: a replay need not repeat it.
"""

from tsmend.engine.auditor import score_ring, write_sheet
from tsmend.engine.detect import KNOWN, returns
from tsmend.engine.runs import publish_restored, repair_finally
from tsmend.engine.work import Work
from tsmend.windows.kernels import Record, hot, kernel
from tsmend.windows.layout import COUNTER, REACH, RECENT, RING, SUSPECT, TRUSTED, Frame, Sensor
from tsmend.windows.rings import has_raw, is_trusted, is_wild

HINDSIGHT = 4
"""Slots that must follow a run before an audit settles it."""
_JOINS = 2.5  # this far below the threshold a point still joins a fault beside it; any lower, a suspect was real
_OVERLAP = 6  # slots that two audits share, in case they see a run end in different places


@hot
def is_due(desk: Record, clock: Record, period: int, time: int) -> bool:
    """Whether a reading at `time` starts a new round. Each sensor has its own phase, which spreads the work."""
    return bool(
        (time // period + clock.phase) // desk.audit_every > (clock.time // period + clock.phase) // desk.audit_every
    )


@kernel
def audit(frame: Frame, sensor: Sensor, work: Work) -> None:
    desk, books = work.desk, work.books
    sheets = books.sheets[desk.sheets]
    for c in range(len(sensor.tracks)):
        write_sheet(frame, sensor, c, sheets[c])
    if desk.keep_sheets:
        for c in range(len(sensor.tracks)):
            for i in range(RING):
                books.times[desk.sheets, c, i] = sensor.tracks[c].times[(sensor.clock.slot + 1 + i) % RING]
        desk.sheets += 1
        return
    for c in range(len(sensor.tracks)):
        for at in range(RING):
            books.states[c, at] = sensor.tracks[c].states[at]
        if frame.channels[c].kind != COUNTER:
            score_ring(frame, books.auditor, sheets, c, books.pad, books.scores[c])
            _overrule(frame, sensor, work, c)
    for c in range(len(sensor.tracks)):
        _revise(frame, sensor, work, c)
    for c in range(len(sensor.tracks)):
        for at in range(RING):
            sensor.tracks[c].states[at] = books.states[c, at]


@kernel
def _overrule(frame: Frame, sensor: Sensor, work: Work, c: int) -> None:
    """Writes the auditor's verdicts in the ring. A reference stays trusted, and a value far out of range suspect.

    So do the suspects that lead up to a fault, whose start the live judge saw better, and the first one after it.
    """
    track, oldest, scores = sensor.tracks[c], sensor.clock.slot - RING + 1, work.books.scores[c]
    threshold = work.books.auditor.threshold
    for way in (1, -1):
        sure = held = False
        for count in range(RING):
            i = count if way > 0 else RING - 1 - count
            at = (oldest + i) % RING
            if oldest + i <= track.reference_slot or track.states[at] not in (TRUSTED, SUSPECT):
                continue
            held = (sure or (held and way < 0)) and work.books.states[c, at] == SUSPECT
            sure = scores[i] > threshold - _JOINS * sure
            if sure or held:
                track.states[at] = SUSPECT
            elif way > 0 and scores[i] < threshold - _JOINS and not is_wild(frame.channels[c], track.values[at]):
                track.states[at] = TRUSTED


@kernel
def _revise(frame: Frame, sensor: Sensor, work: Work, c: int) -> None:
    """Publishes what differs from the live verdicts, from a point before this round that both trust."""
    track, before, newest = sensor.tracks[c], work.books.states[c], sensor.clock.slot
    first, anchor, differs = newest - work.desk.audit_every - HINDSIGHT - _OVERLAP, 0, False
    while first > newest - RING + KNOWN and not (is_trusted(track, first) and before[first % RING] == TRUSTED):
        first -= 1
    for slot in range(first, newest - HINDSIGHT + 1):
        overruled = track.states[slot % RING] != before[slot % RING]
        differs |= overruled
        if not is_trusted(track, slot) or (overruled and not anchor):
            continue
        if overruled:
            publish_restored(work, track, c, slot)
        run = anchor and differs and 1 < slot - anchor <= REACH + 1
        if run and _departs(track, anchor, slot, newest) and returns(frame.channels[c], track, anchor, slot):
            repair_finally(frame, sensor, work, c, anchor, slot)
        anchor, differs = slot, overruled


@kernel
def _departs(track: Record, anchor: int, end: int, newest: int) -> bool:
    """A level that was there from the start is no fault, whatever follows it."""
    last, others = end - 1, 0
    while last > anchor and not has_raw(track, last):
        last -= 1
    for slot in range(max(anchor - RECENT, newest - RING) + 1, anchor + 1):
        others += is_trusted(track, slot) and (last == anchor or track.values[slot % RING] != track.values[last % RING])
    return others >= KNOWN
