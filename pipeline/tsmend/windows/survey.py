"""What the rings say of the time up to a run's anchor: its recent window, its scales and its past days.

A survey is worked out afresh from the rings whenever it is needed, so it adds no state.
Member 0 is the run's own channel; the others are its partners.
"""

import math

from tsmend.readings import DAY
from tsmend.windows.kernels import Floats, Record, clip, kernel
from tsmend.windows.layout import (
    COUNTER,
    MAX_PARTNERS,
    MAX_SEGMENTS,
    RECENT,
    RING,
    Frame,
    Sensor,
    record,
)
from tsmend.windows.rings import (
    cell_of,
    change,
    is_trusted,
    line_at,
    recall,
    recall_smooth,
    row_of,
    segment_row,
)

_MEMBERS = 1 + MAX_PARTNERS
_SAMPLES = 31  # of the long ring, for a sensor's mean and spread; a prime, so that they fall all round the clock
_SAMPLE_SPAN = 3 * DAY

SURVEY = record(
    slot="i8",  # the anchor's
    time="i8",
    raw="f8",
    members=("i8", _MEMBERS),
    base=("f8", _MEMBERS),  # each member's value at the anchor, or NaN; all below are changes from it
    window=("f8", (_MEMBERS, RECENT)),
    trusted=("f8", RECENT),
    past_window=("f8", RECENT),  # the recent window as the segments had it
    past_weight=("f8", RECENT),
    step="f8",
    recent_mean=("f8", _MEMBERS),
    near_slope=("f8", _MEMBERS),  # of the own channel on the member, in the recent window
    near_fit=("f8", _MEMBERS),
    samples=("f8", (_MEMBERS, _SAMPLES)),
    sampled="f8",
    mean=("f8", _MEMBERS),
    spread=("f8", _MEMBERS),
    slope=("f8", _MEMBERS),
    fit=("f8", _MEMBERS),
    at_anchor=("f8", (MAX_SEGMENTS, _MEMBERS)),
    departure=("f8", MAX_SEGMENTS),  # of the recent window from each segment's
    likeness=("f8", MAX_SEGMENTS),
    misfit="f8",
    rows=("i8", MAX_SEGMENTS),  # of the point being described: its segments' rows,
    weights=("f8", MAX_SEGMENTS),  # and how much each counts
)


@kernel
def survey(frame: Frame, sensor: Sensor, c: int, slot: int, newest: int, out: Record) -> None:
    """Surveys channel c from the trusted point in `slot`, seeing nothing after `newest`."""
    track = sensor.tracks[c]
    out.slot, out.time = slot, track.times[slot % RING]
    out.raw = track.anchor_raw if slot == track.anchor_slot else track.values[slot % RING]
    for m in range(1 + frame.grid.partners):
        member = frame.channels[c].partners[m - 1] if m else c
        channel = frame.channels[member]
        out.members[m] = member
        out.base[m] = line_at(channel, sensor.tracks[member], slot, slot - RECENT + 1, newest)
        _trace(channel, sensor.tracks[member], m, newest, out)
    _sample(frame, sensor, out)
    for m in range(1 + frame.grid.partners):
        _relate_recent(frame.channels[out.members[m]], m, out)
        _relate_samples(frame.channels[out.members[m]], sensor.traits[out.members[m]], m, out)
    _compare_segments(frame, sensor, out)


@kernel
def _trace(channel: Record, track: Record, m: int, newest: int, out: Record) -> None:
    """The recent window, with a straight line across each closed run."""
    later, later_value, moved, steps = RECENT - 1, 0.0, 2.0 * channel.step, 2.0
    out.window[m, later] = 0.0
    for i in range(RECENT - 2, -1, -1):
        slot = out.slot - (RECENT - 1 - i)
        value = change(channel, track.values[slot % RING], out.base[m])
        usable = slot > newest - RING and is_trusted(track, slot) and not (channel.kind == COUNTER and value > 0.0)
        out.window[m, i] = later_value
        if m == 0:
            out.trusted[i] = usable
        if usable:
            for j in range(i, later):
                out.window[m, j] = value + (later_value - value) * (j - i) / (later - i)
            moved += abs(later_value - value) / math.sqrt(later - i)
            later, later_value, steps = i, value, steps + 1.0
    if m == 0:
        out.trusted[RECENT - 1] = 1.0
        out.step = moved / steps


@kernel
def _sample(frame: Frame, sensor: Sensor, out: Record) -> None:
    grid = frame.grid
    span = min(_SAMPLE_SPAN, grid.span) / grid.cell
    cell = cell_of(grid, out.time)
    for i in range(_SAMPLES):
        row = row_of(sensor, cell - int(span * (i + 1) / _SAMPLES)) if grid.segments else -1
        for m in range(1 + grid.partners):
            member = out.members[m]
            out.samples[m, i] = recall(frame.channels[member], sensor, member, row, out.base[m])


@kernel
def _relate_recent(channel: Record, m: int, out: Record) -> None:
    mean = 0.0
    for i in range(RECENT):
        mean += out.window[m, i] / RECENT
    out.recent_mean[m] = mean
    both, own, other = 0.0, RECENT * 0.1 * out.step**2, RECENT * 0.1 * channel.step**2
    for i in range(RECENT):
        x, y = out.window[m, i] - mean, out.window[0, i] - out.recent_mean[0]
        both, own, other = both + x * y, own + y * y, other + x * x
    out.near_slope[m], out.near_fit[m] = both / other, both / math.sqrt(own * other)


@kernel
def _relate_samples(channel: Record, traits: Record, m: int, out: Record) -> None:
    """Mean, spread and regression over the last days. A few samples lean on the spread that training saw."""
    count = sum_x = sum_y = sum_xx = sum_xy = 0.0
    for i in range(_SAMPLES):
        x, y = out.samples[m, i], out.samples[0, i]
        if x == x and y == y:
            count, sum_x, sum_y, sum_xx, sum_xy = count + 1.0, sum_x + x, sum_y + y, sum_xx + x * x, sum_xy + x * y
    mean = sum_x / max(count, 1.0)
    prior, usual = 4.0 / (1.0 + count), max(traits.spread, 0.1 * channel.spread) if traits.spread else channel.spread
    variance = (max(sum_xx - mean * sum_x, 0.0) + prior * usual**2) / (count + prior)
    out.mean[m], out.spread[m] = mean, math.sqrt(variance) if channel.kind != COUNTER else usual
    out.slope[m] = (sum_xy - mean * sum_y) / (count + prior) / variance
    out.fit[m] = clip(out.slope[m] * out.spread[m] / out.spread[0], -1.0, 1.0)
    if m == 0:
        out.sampled = count / _SAMPLES


@kernel
def _compare_segments(frame: Frame, sensor: Sensor, out: Record) -> None:
    """Sets the recent window against each segment's, so that the most alike days count most."""
    grid, c = frame.grid, out.members[0]
    channel, per_slot = frame.channels[c], grid.period / grid.cell
    misfit = total = 0.0
    for i in range(RECENT):
        out.past_window[i] = out.past_weight[i] = 0.0
    for s in range(grid.segments):
        row = segment_row(grid, sensor, out.time, s)
        for m in range(1 + grid.partners):
            member = out.members[m]
            out.at_anchor[s, m] = recall_smooth(frame.channels[member], sensor, member, row, out.base[m])
        count = mean = square = 0.0
        for i in range(RECENT):
            back = row - int((RECENT - 1 - i) * per_slot)
            back += len(sensor.long) if back < 0 else 0
            out.samples[0, i] = recall(channel, sensor, c, back if row >= 0 else -1, out.base[0])
            apart = out.window[0, i] - out.samples[0, i]
            if apart == apart:
                count, mean, square = count + 1.0, mean + apart, square + apart * apart
        mean /= max(count, 1.0)
        unlike = (square - 0.75 * count * mean * mean + 0.25 * out.spread[0] ** 2 * (count < 4)) / max(count, 1.0)
        weight = 1.0 / (unlike + 0.5 * out.step**2)
        out.departure[s], out.likeness[s] = mean if count else math.nan, weight
        misfit, total = misfit + weight * math.sqrt(unlike), total + weight
        for i in range(RECENT):
            if out.samples[0, i] == out.samples[0, i]:
                out.past_window[i] += weight * (out.samples[0, i] + mean)
                out.past_weight[i] += weight
    out.misfit = misfit / total if total else out.spread[0]


@kernel
def write_window(frame: Frame, found: Record, window: Floats) -> None:
    """The recent window for the generator's attention: (RECENT, WINDOW_FEATURES), in recent steps."""
    for i in range(RECENT):
        window[i, 0] = found.trusted[i]
        window[i, 1] = clip(found.window[0, i] / found.step, -1e4, 1e4)
        past = found.past_window[i] / found.past_weight[i] if found.past_weight[i] else 0.0
        window[i, 2] = clip(past / found.step, -1e4, 1e4)
        for m in range(1, 3):
            read = m <= frame.grid.partners
            window[i, 2 + m] = (
                clip(found.window[m, i] / frame.channels[found.members[m]].step, -1e4, 1e4) if read else 0.0
            )
