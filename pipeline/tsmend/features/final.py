"""What a final repair adds to a point's description: the run seen from both of its ends."""

import math

from tsmend.features.live import describe, settle
from tsmend.features.raw import JUMP, has_left_ring
from tsmend.features.table import MAX_LIVE, RUN_CANDIDATES, RUN_FEATURES, RunCandidate, RunContext
from tsmend.kernels import Floats, Record, clip, kernel, record
from tsmend.schema import Schema
from tsmend.series.kinds import change
from tsmend.windows.rings import RING, Store, has_raw
from tsmend.windows.run_memory import RAW_TRACK, RUN_MEMORY

RUN_END = record(
    row="i8",  # of its series
    since="i8",  # the time of the run's first point
    slot="i8",  # of the trusted point that ended it
    time="i8",
    value="f8",
    tail="i8",  # the first slot that the short ring still held
    by_network="?",  # without which the rest is not set
    track=RAW_TRACK,
    memory=RUN_MEMORY,
    described=("f4", MAX_LIVE),  # blind
)
"""All that a final repair reads of its run's end."""


@kernel
def describe_end(schema: Schema, store: Store, anchor: Record, slot: int, end: Record) -> None:
    series = store.series[anchor.rows[0]]
    describe(schema, store, anchor, slot, True, end.described)
    end.slot, end.value, end.track = slot, series.values[slot % RING], anchor.track


@kernel
def describe_final(schema: Schema, store: Store, anchor: Record, slot: int, end: Record, row: Floats) -> None:
    layout, series = schema.layout, store.series[anchor.rows[0]]
    live = layout.context + layout.candidates
    describe(schema, store, anchor, slot, False, row)
    for i in range(layout.candidates):
        row[live + i] = end.described[layout.context + i]
    run = row[live + layout.candidates :]
    context = run[RUN_CANDIDATES:]
    for i in range(RUN_FEATURES):
        run[i] = 0.0
    rise = change(series.profile.kind, end.value, anchor.base[0])
    share = (slot - anchor.slot) / (end.slot - anchor.slot)
    context[RunContext.SHARE], context[RunContext.LEFT] = share, end.slot - slot
    context[RunContext.LENGTH], run[RunCandidate.RISE] = end.slot - anchor.slot - 1, rise
    run[RunCandidate.TO_START], run[RunCandidate.TO_END] = -share * rise, (1.0 - share) * rise
    if has_raw(series, slot, anchor.base[0]):
        _remove_errors(series, anchor, slot, end, rise, run, context)
    for i in range(RUN_CANDIDATES):
        run[i] /= series.profile.scale.unit
    settle(run, RUN_FEATURES)


@kernel
def _remove_errors(
    series: Record, anchor: Record, slot: int, end: Record, rise: float, run: Floats, context: Floats
) -> None:
    """Guesses that take an offset, a drift or a gain out of the raw value, judged by the errors at the run's ends."""
    base, slope, folded = anchor.base[0], rise / (end.slot - anchor.slot), series.run.folded
    first_slot = last_slot = anchor.slot
    first = last = here = before = after = jumps = jumps_before = rough = roughest = stuck = count = 0.0
    begun = has_left_ring(series, anchor.slot) and folded.first == folded.first
    if begun:
        first_slot, last_slot, jumps = folded.first_slot, folded.previous_slot, folded.jumps
        first = folded.first - slope * (first_slot - anchor.slot)
        last = folded.previous - slope * (last_slot - anchor.slot)
    start, stop = max(anchor.slot, series.slot - RING) + 1, min(end.slot, series.slot + 1)
    for held in range(start, stop + 1):
        at = held if held < stop else end.slot
        if held < stop and not has_raw(series, at, base):
            continue
        if held == stop and stop < end.slot:  # the rest of the run has yet to be scanned
            last_slot, jumps = end.track.previous_slot, end.track.jumps
            last = end.track.previous - slope * (last_slot - anchor.slot)
        value = series.values[at % RING] if held < stop else end.value
        error = change(series.profile.kind, value, base) - slope * (at - anchor.slot)
        step = error - last
        moved = abs(step + slope * (at - last_slot))
        jumps += step if min(abs(step), moved) > JUMP * anchor.step * math.sqrt(at - last_slot) else 0.0
        if last_slot == slot:
            after = error
        if at == slot:
            here, before, jumps_before = error, last, jumps
        if held == stop:
            break
        if count:
            rough, roughest = rough + moved, max(roughest, moved)
            stuck += series.values[at % RING] == series.values[last_slot % RING]
        elif not begun:
            first, first_slot = error, at
        last, last_slot, count = error, at, count + 1.0
    along = (slot - first_slot) / max(last_slot - first_slot, 1)
    first_line, last_line = base + slope * (first_slot - anchor.slot), base + slope * (last_slot - anchor.slot)
    first_raw, last_raw = first_line + first, last_line + last
    gain = clip((first_line * first_raw + last_line * last_raw) / (first_raw**2 + last_raw**2), 0.2, 5.0)
    run[RunCandidate.AS_IT_CAME] = here
    run[RunCandidate.FROM_START], run[RunCandidate.FROM_END] = here - first, here - last
    run[RunCandidate.LINE_REMOVED] = here - first - (last - first) * along
    run[RunCandidate.OFFSET_REMOVED] = here - 0.5 * (first + last)
    run[RunCandidate.GAIN_REMOVED] = gain * run[RunCandidate.LINE_REMOVED]
    run[RunCandidate.DRIFT_REMOVED] = here - last * (slot - first_slot + 1) / (last_slot - first_slot + 1)
    run[RunCandidate.UNJUMPED] = here - jumps_before + jumps * context[RunContext.SHARE]
    run[RunCandidate.FIRST_ERROR], run[RunCandidate.LAST_ERROR] = first, last
    run[RunCandidate.ERROR_CHANGE] = last - first
    run[RunCandidate.BEND], run[RunCandidate.JUMPS_AFTER] = here - 0.5 * (before + after), jumps - jumps_before
    steps, misfit = max(count - 1.0, 1.0), abs(gain * first_raw - first_line) + abs(gain * last_raw - last_line)
    context[RunContext.WITH_RAW], context[RunContext.STUCK] = count / (stop - start), stuck / steps
    context[RunContext.ROUGHNESS], context[RunContext.ROUGHEST] = rough / steps / anchor.step, roughest / anchor.step
    context[RunContext.GAIN_MISFIT] = misfit / anchor.step
