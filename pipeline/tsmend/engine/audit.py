"""A second look at a series' last slots, which revises the faults that the live verdicts missed or made up.

A gentle drift shows itself only when it ends, so no live verdict can find it. An audit publishes revisions and leaves
the rings as they were: a replay need not repeat it. A sensor's series are audited together, so that the final repairs
of one do not lean on what the audit has found faulty in another.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tsmend.detect.hindsight import came_back, is_shower, is_surge, peak_of
from tsmend.detect.scorers import score_sequence
from tsmend.detect.table import ASTRAY, GOOD, IF_LASTING, SHIFTED, SURGE, give, verdict_at
from tsmend.engine.buffers import Scan
from tsmend.engine.closing import repair_finally
from tsmend.engine.revoking import publish_restored, revoke_all
from tsmend.engine.runs import suits_networks
from tsmend.features.sequence import set_against_peers, write_sequence
from tsmend.features.table import OWN_SEQUENCE, SHARED_SEQUENCE, sequence_width
from tsmend.kernels import Record, kernel
from tsmend.peers.guess import has_peers
from tsmend.series.kinds import only_rises
from tsmend.series.profile import CROWDED, PERIODIC, REPLACE
from tsmend.series.rhythm import slots_between
from tsmend.series.scale import is_out_of_range
from tsmend.windows.rings import (
    APART,
    KNOWN,
    REACH,
    RECENT,
    RING,
    SUSPECT,
    TRUSTED,
    is_trusted,
    slot_offset,
)

AUDIT_EVERY = 24  # slots
_SETTLING = 4  # slots that must follow a run before an audit settles it
_JOINS = 2.5  # this far below the threshold a point still joins a fault beside it; any lower, a suspect was real
_LEFT, _AT_ONCE = 0.5, 0.7  # of a run's height: the most that is left at its end, and a jump that is all at once
_OVERLAP = 6  # slots that two audits share, in case they see a run end in different places


@kernel
def audit(scan: Scan, rows: NDArray[np.int32], phase: int, time: int) -> None:
    """Audits those of a sensor's series for which a reading at `time` starts a new round.

    Each sensor has its own phase, which spreads the work.
    """
    audits, all_series, any_due = scan.scratch.audits, scan.store.series, False
    for c in range(len(rows)):
        audits[c].due, audits[c].written = rows[c] >= 0 and _starts_round(scan, all_series[rows[c]], phase, time), False
        any_due |= audits[c].due
    if not any_due:
        return
    for c in range(len(rows)):
        if audits[c].due:
            _score(scan, all_series[rows[c]], audits[c])
    if scan.config.keep_sequences:
        return
    for c in range(len(rows)):
        if audits[c].due:
            _overrule(all_series[rows[c]], audits[c], scan.schema.two_sided.head.threshold)
    for c in range(len(rows)):
        if audits[c].due:
            _revise(scan, all_series[rows[c]], audits[c].verdicts)
    for c in range(len(rows)):
        for at in range(RING if audits[c].due else 0):
            if verdict_at(all_series[rows[c]], at) != audits[c].verdicts[at]:
                give(all_series[rows[c]], at, audits[c].verdicts[at])


@kernel
def _starts_round(scan: Scan, series: Record, phase: int, time: int) -> bool:
    rhythm, every = series.profile.rhythm, scan.config.audit_every
    if not series.slot or rhythm.mode == CROWDED or (time <= series.time and not scan.config.ending):
        return False
    if scan.rules[series.rule].detect != REPLACE and not scan.config.keep_sequences:
        return False
    if scan.config.ending:
        if series.doubted and series.slot - series.anchor_slot >= _SETTLING:
            revoke_all(scan, series, IF_LASTING)
        return suits_networks(scan, series) and not only_rises(series.profile.kind)
    periodic = rhythm.mode == PERIODIC
    if periodic and not 0 < slots_between(series.time, time, rhythm.period) <= max(scan.config.max_gap, REACH) + 1:
        return False
    before, now = (series.time // rhythm.period, time // rhythm.period) if periodic else (series.slot, series.slot + 1)
    turn = (now + phase) // every
    if turn == (before + phase) // every or turn % 2**30 == series.audited:
        return False
    series.audited = turn % 2**30
    return suits_networks(scan, series) and not only_rises(series.profile.kind)


@kernel
def _with_features(scan: Scan, series: Record) -> Record:
    audit = scan.scratch.audits[series.column]
    if not audit.written:
        write_sequence(scan.schema, series, audit.features)
        audit.written = True
    return audit


@kernel
def _score(scan: Scan, series: Record, audit: Record) -> None:
    """Sets the series' features beside its siblings' shared ones, slot by slot, and scores them."""
    siblings, own = scan.schema.layout.siblings, _with_features(scan, series).features
    if has_peers(scan.peers, series.profile):
        set_against_peers(scan.peers, series, scan.scratch.rows.outlook.guess, own)
    sequence = scan.output.sequences[scan.output.counts.sequences]
    for i in range(RING):
        sequence.times[i] = series.times[(series.slot + 1 + i) % RING]
        for j in range(sequence_width(siblings)):
            sequence.features[i, j] = own[i, j] if j < OWN_SEQUENCE else 0.0
    for m in range(siblings):
        sibling = scan.store.series[max(series.siblings[m], 0)]
        offset = slot_offset(series, sibling) if series.siblings[m] >= 0 else APART
        if offset != APART:
            theirs, shift = _with_features(scan, sibling).features, series.slot + offset - sibling.slot
            for i in range(max(-shift, 0), min(RING - shift, RING)):
                for j in range(SHARED_SEQUENCE):
                    sequence.features[i, sequence_width(m) + j] = theirs[i + shift, j]
    sequence.row, sequence.adapter = series.row, series.profile.adapter
    if scan.config.keep_sequences:
        scan.output.counts.sequences += 1
    else:
        layers = scan.scratch.rows.layers
        score_sequence(scan.schema, sequence.adapter, sequence.features, sequence_width(siblings), layers, audit.scores)


@kernel
def _overrule(series: Record, audit: Record, threshold: float) -> None:
    """Writes the scorer's verdicts in the ring. It overrules only the causal scorer, and not on a reference.

    The suspects that lead up to a fault stay so, since the causal scorer saw its start better. So does the next.
    """
    oldest = series.slot - RING + 1
    for at in range(RING):
        audit.verdicts[at] = verdict_at(series, at)
    for way in (1, -1):
        sure = held = False
        for count in range(RING):
            i = count if way > 0 else RING - 1 - count
            at, score = (oldest + i) % RING, audit.scores[i]
            if oldest + i <= series.reference_slot or series.states[at] not in (TRUSTED, SUSPECT):
                continue
            live = audit.verdicts[at]
            if ASTRAY < live < GOOD or (live != SURGE and is_out_of_range(series.profile.scale, series.values[at])):
                continue
            held = (sure or (held and way < 0)) and live < SURGE
            sure = score > threshold - _JOINS * sure
            if sure or held:
                give(series, at, live if live < SURGE else SHIFTED)
            elif way > 0 and live < SURGE and score < threshold - _JOINS:
                give(series, at, GOOD)


@kernel
def _revise(scan: Scan, series: Record, before: NDArray[np.uint8]) -> None:
    """Publishes what differs from the live verdicts, from a point before this round that both trust."""
    newest = series.slot
    first, anchor, differs = newest - scan.config.audit_every - _SETTLING - _OVERLAP, 0, False
    while first > newest - RING + KNOWN and not (is_trusted(series, first) and before[first % RING] == GOOD):
        first -= 1
    for slot in range(first, newest + 1 - (0 if scan.config.ending else _SETTLING)):
        overruled = verdict_at(series, slot) != before[slot % RING]
        differs |= overruled
        if not is_trusted(series, slot) or (overruled and not anchor):
            continue
        if overruled:
            publish_restored(scan, series, slot)
        if anchor and differs and slot > anchor + 1 and _is_fault(series, anchor, slot):
            repair_finally(scan, series, anchor, slot)
        anchor, differs = slot, overruled


@kernel
def _is_fault(series: Record, anchor: int, end: int) -> bool:
    """A run must have come back, and a level that was there from the start is no fault, whatever follows it.

    Where real events are as sharp, a fault must also come and go all at once. A shower can do that too.
    """
    peak, base, after = peak_of(series, anchor, end), series.values[anchor % RING], series.values[end % RING]
    first, last, others = math.nan, math.nan, 0
    for slot in range(anchor - RECENT + 1, anchor + 1):
        others += is_trusted(series, slot) and series.values[slot % RING] != peak
    for slot in range(anchor + 1, end):
        if series.states[slot % RING] == SUSPECT:
            first, last = first if first == first else series.values[slot % RING], series.values[slot % RING]
    if last != last:  # the run has no suspect, but its ends have changed
        return True
    at_once = min((first - base) / (peak - base), (last - after) / (peak - base)) > _AT_ONCE
    if is_surge(series.profile, peak, base) and (is_shower(series.profile, peak) or not at_once):
        return False
    return others >= KNOWN and ((after - base) / (peak - base) < _LEFT or came_back(series, anchor, end, base) > anchor)
