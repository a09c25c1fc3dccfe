"""What a final repair adds to a point's description: the run seen from both of its ends.

A final row is a live row, then the terms of the reading that ended the run, then the run's terms and facts.
The run's terms are changes from the straight line between its ends.
"""

import math

from tsmend.windows.features import JUMP, describe, settle
from tsmend.windows.kernels import Floats, Record, clip, kernel
from tsmend.windows.layout import RING, RUN_FACTS, RUN_TERMS, Frame, Sensor
from tsmend.windows.rings import change, has_raw

# The first GUESSES terms are whole guesses at the point.
_TO_START, _TO_END, AS_IT_CAME, _LINE_REMOVED, _OFFSET_REMOVED, _GAIN_REMOVED, _DRIFT_REMOVED = range(7)
_FROM_START, _FROM_END, UNJUMPED = range(7, 10)
GUESSES = 10
RISE, FIRST_ERROR, LAST_ERROR, _ERROR_CHANGE, BEND, JUMPS_AFTER = range(10, 16)
SHARE, LENGTH, LEFT, _WITH_RAW, _ROUGH, _ROUGHEST, _STUCK, _GAIN_MISFIT = range(RUN_TERMS, RUN_TERMS + RUN_FACTS)


@kernel
def describe_final(
    frame: Frame, sensor: Sensor, found: Record, slot: int, end: int, at_end: Floats, row: Floats
) -> None:
    """`at_end` is the blind description of the point in `end`."""
    grid, c = frame.grid, found.members[0]
    live = grid.facts + grid.terms
    describe(frame, sensor, found, slot, sensor.clock.slot, False, row)
    for i in range(grid.terms):
        row[live + i] = at_end[grid.facts + i]
    run = row[live + grid.terms :]
    for i in range(RUN_TERMS + RUN_FACTS):
        run[i] = 0.0
    channel, track = frame.channels[c], sensor.tracks[c]
    rise = change(channel, track.values[end % RING], found.base[0])
    share = (slot - found.slot) / (end - found.slot)
    run[SHARE], run[LENGTH], run[LEFT] = share, end - found.slot - 1, end - slot
    run[RISE], run[_TO_START], run[_TO_END] = rise, -share * rise, (1.0 - share) * rise
    if has_raw(track, slot):
        _remove_errors(channel, track, found, slot, end, rise, run)
    for i in range(RUN_TERMS):
        run[i] /= channel.spread
    settle(run, RUN_TERMS + RUN_FACTS)


@kernel
def _remove_errors(
    channel: Record, track: Record, found: Record, slot: int, end: int, rise: float, run: Floats
) -> None:
    """Guesses that take an offset, a drift or a gain out of the raw value, judged by the errors at the run's ends."""
    base, slope = found.base[0], rise / (end - found.slot)
    first_slot = last_slot = found.slot
    first = last = here = before = after = jumps = jumps_before = rough = roughest = stuck = count = 0.0
    for at in range(found.slot + 1, end + 1):
        if at < end and not has_raw(track, at):
            continue
        error = change(channel, track.values[at % RING], base) - slope * (at - found.slot)
        step = error - last
        moved = abs(step + slope * (at - last_slot))
        jumps += step if min(abs(step), moved) > JUMP * found.step * math.sqrt(at - last_slot) else 0.0
        if last_slot == slot:
            after = error
        if at == slot:
            here, before, jumps_before = error, last, jumps
        if at == end:
            break
        if count:
            rough, roughest = rough + moved, max(roughest, moved)
            stuck += track.values[at % RING] == track.values[last_slot % RING]
        else:
            first, first_slot = error, at
        last, last_slot, count = error, at, count + 1.0
    along = (slot - first_slot) / max(last_slot - first_slot, 1)
    first_line, last_line = base + slope * (first_slot - found.slot), base + slope * (last_slot - found.slot)
    first_raw, last_raw = first_line + first, last_line + last
    gain = clip((first_line * first_raw + last_line * last_raw) / (first_raw**2 + last_raw**2), 0.2, 5.0)
    run[AS_IT_CAME], run[_FROM_START], run[_FROM_END] = here, here - first, here - last
    run[_LINE_REMOVED] = here - first - (last - first) * along
    run[_OFFSET_REMOVED] = here - 0.5 * (first + last)
    run[_GAIN_REMOVED] = gain * run[_LINE_REMOVED]
    run[_DRIFT_REMOVED] = here - last * (slot - first_slot + 1) / (last_slot - first_slot + 1)
    run[UNJUMPED] = here - jumps_before + jumps * run[SHARE]
    run[FIRST_ERROR], run[LAST_ERROR], run[_ERROR_CHANGE] = first, last, last - first
    run[BEND], run[JUMPS_AFTER] = here - 0.5 * (before + after), jumps - jumps_before
    steps = max(count - 1.0, 1.0)
    run[_WITH_RAW], run[_STUCK] = count / run[LENGTH], stuck / steps
    run[_ROUGH], run[_ROUGHEST] = rough / steps / found.step, roughest / found.step
    run[_GAIN_MISFIT] = (abs(gain * first_raw - first_line) + abs(gain * last_raw - last_line)) / found.step
