"""Changes the verdicts of an open run, by the columns of detect/table.py."""

from tsmend.detect.checks import is_edge
from tsmend.detect.hindsight import came_back, note_surge
from tsmend.detect.table import BEYOND, GOOD, IF_FAILED, IF_REAL, REPLACED, TABLE, give, verdict_at
from tsmend.engine.buffers import Scan, add_point, set_exact
from tsmend.kernels import NEVER, Record, clip, kernel
from tsmend.repairers.points import REVISION
from tsmend.repairs import Method, Reason
from tsmend.series.kinds import has_level, only_rises
from tsmend.series.profile import CROWDED, REPLACE
from tsmend.series.scale import is_code, is_junk, is_out_of_range
from tsmend.windows.long_ring import remember
from tsmend.windows.rings import RECENT, RING, SUSPECT, is_trusted

_MOST_WRONGED = 256.0


@kernel
def is_revised(scan: Scan, series: Record) -> bool:
    """A revision names its point by its time, which does not tell apart the readings of a crowded series."""
    return bool(scan.config.revise and series.profile.rhythm.mode != CROWDED)


@kernel
def is_replaced(scan: Scan, series: Record, slot: int) -> bool:
    return bool(scan.rules[series.rule].detect == REPLACE and TABLE[verdict_at(series, slot), REPLACED])


@kernel
def revoke(scan: Scan, series: Record, slot: int, verdict: int) -> None:
    """Gives a slot another verdict, and its raw value back if that one does not replace it."""
    value, replaced = series.values[slot % RING], is_replaced(scan, series, slot)
    give(series, slot, verdict)
    if verdict == GOOD and not is_out_of_range(series.profile.scale, value):
        remember(scan.store, series, value, series.times[slot % RING])
    if replaced and not TABLE[verdict, REPLACED] and is_revised(scan, series):
        publish_restored(scan, series, slot)


@kernel
def publish_restored(scan: Scan, series: Record, slot: int) -> None:
    value, time = series.values[slot % RING], series.times[slot % RING]
    set_exact(add_point(scan, series, time, value, REVISION, Reason.DETECTED.value), value, Method.RESTORED.value)


@kernel
def revoke_all(scan: Scan, series: Record, column: int) -> None:
    for slot in range(max(series.anchor_slot, series.slot - RING) + 1, series.slot + 1):
        if series.states[slot % RING] == SUSPECT:
            revoke(scan, series, slot, TABLE[verdict_at(series, slot), column])
    series.doubted = False


@kernel
def look_back(scan: Scan, series: Record) -> None:
    """At a run's end. The suspects after its last jump back were real, as were those that a counter rose through."""
    scale, start, end, counts = series.profile.scale, series.anchor_slot, series.slot, only_rises(series.profile.kind)
    back, last = end if counts else came_back(series, start, end, series.anchor), series.values[end % RING]
    if end - start < RING:
        note_surge(series, start, end, back == start)
    for slot in range(max(start, end - RING) + 1, end):
        if series.states[slot % RING] == SUSPECT:
            raw = series.values[slot % RING]
            real = slot >= back or (counts and (series.anchor <= raw <= last or raw <= last < series.anchor))
            scale.wronged = clip(scale.wronged + (1.0 if real else -1.0), 0.0, _MOST_WRONGED)
            if real and not (is_out_of_range(scale, raw) and is_junk(series.profile, raw, last)):
                revoke(scan, series, slot, TABLE[verdict_at(series, slot), IF_REAL])


@kernel
def note_failure(scan: Scan, series: Record, value: float) -> None:
    """The newest value is out of range or out of bounds. The points that led up to it are its edge, and no anchors."""
    if not has_level(series.profile.kind) or series.anchor_time == NEVER or is_code(value):
        return
    series.failed, series.failed_slot = value, series.slot
    if not series.open:
        _step_back(series)
    for slot in range(series.slot - 1, max(series.anchor_slot, series.slot - RING), -1):
        verdict = verdict_at(series, slot)
        if TABLE[verdict, IF_FAILED] != verdict and is_edge(series, series.values[slot % RING], 1):
            revoke(scan, series, slot, TABLE[verdict, IF_FAILED])


@kernel
def _step_back(series: Record) -> None:
    """Moves the anchor back to before a recent jump towards the failed value, which had passed for real."""
    newest, trusted, found = series.anchor_slot, series.anchor, series.anchor_slot
    for slot in range(newest - 1, newest - RECENT, -1):
        if not is_trusted(series, slot) or slot < series.reference_slot:
            break
        series.anchor = series.values[slot % RING]
        if is_edge(series, series.values[(slot + 1) % RING], 1) and is_edge(series, trusted, newest - slot):
            found = slot
    series.anchor = trusted
    if found < newest:
        series.anchor_slot, series.anchor_time = found, series.times[found % RING]
        series.anchor = series.anchor_raw = series.values[found % RING]
        for slot in range(found + 1, newest + 1):
            give(series, slot, BEYOND)
