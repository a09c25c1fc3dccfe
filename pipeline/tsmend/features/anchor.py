"""What the rings say of the time up to a run's anchor: its recent window, its scales and its past days.

An anchor's context is worked out afresh from the rings whenever it is needed, so it adds no state. Once the
anchor has left the short ring, the long one gives its recent window. Member 0 is the run's own series; the
others are its siblings.
"""

import math

from tsmend.features.raw import has_left_ring
from tsmend.features.table import Window
from tsmend.kernels import Floats, Record, clip, kernel, record
from tsmend.readings import DAY
from tsmend.schema import MAX_SEGMENTS, Schema
from tsmend.series.kinds import change, only_rises
from tsmend.series.profile import PERIODIC
from tsmend.series.scale import spread_of
from tsmend.windows.dynamics import MAX_SIBLINGS
from tsmend.windows.long_ring import (
    cell_of,
    past_place,
    place_before,
    place_of,
    recall,
    recall_smooth,
    segment_cell,
    shared_place,
)
from tsmend.windows.lookup import remembered_at
from tsmend.windows.rings import APART, RECENT, RING, Store, is_trusted, line_at, slot_offset
from tsmend.windows.run_memory import RAW_TRACK

_MEMBERS = 1 + MAX_SIBLINGS
_SAMPLES = 31  # of the long ring, for a series' mean and spread; a prime, so that they fall all round the clock
_SAMPLE_SPAN = 3 * DAY

ANCHOR_CONTEXT = record(
    slot="i8",  # the anchor's
    time="i8",
    raw="f8",
    track=RAW_TRACK,  # of the point being described
    first_segment="i8",  # the segments that are read
    end_segment="i8",
    rows=("i8", _MEMBERS),  # in the store
    offsets=("i8", _MEMBERS),  # from the series' slots to each member's
    base=("f8", _MEMBERS),  # each member's value at the anchor, or NaN if it is absent; all below are changes from it
    window=("f8", (_MEMBERS, RECENT)),
    trusted=("f8", RECENT),
    past_window=("f8", RECENT),  # the recent window as the segments had it
    past_weight=("f8", RECENT),
    step="f8",
    recent_mean=("f8", _MEMBERS),
    near_slope=("f8", _MEMBERS),  # of the own series on the member, in the recent window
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
    cells=("i8", MAX_SEGMENTS),  # of the point being described: its segments' cells,
    places=("i8", MAX_SEGMENTS),  # where the ring holds them,
    weights=("f8", MAX_SEGMENTS),  # and how much each counts
)


@kernel
def read_anchor(schema: Schema, store: Store, series: Record, slot: int, long_memory: bool, out: Record) -> None:
    """Reads the context of the trusted point in `slot`. Without `long_memory` it reads no long ring."""
    members = 1 + schema.layout.siblings
    far = has_left_ring(series, slot)
    out.slot, out.time = slot, series.anchor_time if far else series.times[slot % RING]
    out.raw = series.anchor_raw if slot == series.anchor_slot else series.values[slot % RING]
    out.first_segment = series.long.first_segment
    out.end_segment = schema.layout.segments if long_memory else out.first_segment
    for m in range(members):
        row = series.siblings[m - 1] if m else series.row
        offset = APART if row < 0 else slot_offset(series, store.series[row]) if m else 0
        out.rows[m], out.offsets[m] = (series.row, 0) if offset == APART else (row, offset)
        member = store.series[out.rows[m]]
        if offset == APART:
            out.base[m] = math.nan
        elif far:
            out.base[m] = _far_base(store, member, out) if m else series.anchor
        else:
            out.base[m] = line_at(member, slot + offset, slot + offset - RECENT + 1)
        _trace(store, member, m, long_memory, out)
    _sample(store, series, members, out)
    for m in range(members):
        if out.base[m] == out.base[m]:
            _relate_recent(store.series[out.rows[m]].profile, m, out)
            _relate_samples(store.series[out.rows[m]].profile, m, out)
    _compare_segments(schema, store, series, out)


@kernel
def _remembered(store: Store, member: Record, back: int, out: Record) -> float:
    rhythm = member.profile.rhythm
    return remembered_at(store, member, out.time - back * rhythm.period) if rhythm.mode == PERIODIC else math.nan


@kernel
def _far_base(store: Store, member: Record, out: Record) -> float:
    for back in range(RECENT):
        value = _remembered(store, member, back, out)
        if value == value:
            return value
    return math.nan


@kernel
def _trace(store: Store, member: Record, m: int, long_memory: bool, out: Record) -> None:
    """The recent window, with a straight line across each closed run."""
    kind, present = member.profile.kind, out.base[m] == out.base[m]
    later, later_value, moved, steps = RECENT - 1, 0.0, 2.0 * member.profile.scale.step, 2.0
    out.window[m, later] = 0.0
    for i in range(RECENT - 2, -1, -1):
        slot = out.slot + out.offsets[m] - (RECENT - 1 - i)
        value = member.values[slot % RING] if is_trusted(member, slot) else math.nan
        if present and long_memory and has_left_ring(member, slot):
            value = _remembered(store, member, RECENT - 1 - i, out)
        value = change(kind, value, out.base[m])
        usable = value == value and not (only_rises(kind) and value > 0.0)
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
def sibling_place(store: Store, context: Record, m: int, cell: int, place: int) -> int:
    """Where a member's long ring holds a cell that the series' own holds at `place`, or -1."""
    own, member = store.series[context.rows[0]], store.series[context.rows[m]]
    return shared_place(store, member, cell, place) if member.long.cell == own.long.cell else -1


@kernel
def _sample(store: Store, series: Record, members: int, out: Record) -> None:
    span, newest = min(_SAMPLE_SPAN, series.long.span) / series.long.cell, cell_of(series.long, out.time)
    for i in range(_SAMPLES):
        cell = newest - int(span * (i + 1) / _SAMPLES)
        place = place_of(store, series, cell) if out.first_segment < out.end_segment else -1
        for m in range(members):
            at = sibling_place(store, out, m, cell, place) if m else place
            out.samples[m, i] = recall(store, store.series[out.rows[m]], at, out.base[m])


@kernel
def _relate_recent(profile: Record, m: int, out: Record) -> None:
    mean = 0.0
    for i in range(RECENT):
        mean += out.window[m, i] / RECENT
    out.recent_mean[m] = mean
    both, own, other = 0.0, RECENT * 0.1 * out.step**2, RECENT * 0.1 * profile.scale.step**2
    for i in range(RECENT):
        x, y = out.window[m, i] - mean, out.window[0, i] - out.recent_mean[0]
        both, own, other = both + x * y, own + y * y, other + x * x
    out.near_slope[m], out.near_fit[m] = both / other, both / math.sqrt(own * other)


@kernel
def _relate_samples(profile: Record, m: int, out: Record) -> None:
    """Mean, spread and regression over the last days. A few samples lean on the profile's spread."""
    count = sum_x = sum_y = sum_xx = sum_xy = 0.0
    for i in range(_SAMPLES):
        x, y = out.samples[m, i], out.samples[0, i]
        if x == x and y == y:
            count, sum_x, sum_y, sum_xx, sum_xy = count + 1.0, sum_x + x, sum_y + y, sum_xx + x * x, sum_xy + x * y
    mean = sum_x / max(count, 1.0)
    prior, usual = 4.0 / (1.0 + count), spread_of(profile.scale)
    variance = (max(sum_xx - mean * sum_x, 0.0) + prior * usual**2) / (count + prior)
    out.mean[m], out.spread[m] = mean, usual if only_rises(profile.kind) else math.sqrt(variance)
    out.slope[m] = (sum_xy - mean * sum_y) / (count + prior) / variance
    out.fit[m] = clip(out.slope[m] * out.spread[m] / out.spread[0], -1.0, 1.0)
    if m == 0:
        out.sampled = count / _SAMPLES


@kernel
def _compare_segments(schema: Schema, store: Store, series: Record, out: Record) -> None:
    """Sets the recent window against each segment's, so that the most alike days count most."""
    per_slot = series.long.period / series.long.cell
    misfit = total = 0.0
    for i in range(RECENT):
        out.past_window[i] = out.past_weight[i] = 0.0
    for s in range(out.first_segment, out.end_segment):
        cell = segment_cell(schema.layout, series, out.time, s)
        place = past_place(store, series, cell)
        for m in range(1 + schema.layout.siblings):
            at = sibling_place(store, out, m, cell, place)
            out.at_anchor[s, m] = recall_smooth(store, store.series[out.rows[m]], at, out.base[m])
        count = mean = square = 0.0
        for i in range(RECENT):
            back = place_before(store, place, int((RECENT - 1 - i) * per_slot))
            out.samples[0, i] = recall(store, series, back if place >= 0 else -1, out.base[0])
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
def write_window(schema: Schema, store: Store, anchor: Record, window: Floats) -> None:
    """The recent window for the generator's attention: (RECENT, Window)."""
    for i in range(RECENT):
        past = anchor.past_window[i] / anchor.past_weight[i] if anchor.past_weight[i] else 0.0
        window[i, Window.IS_TRUSTED] = anchor.trusted[i]
        window[i, Window.VALUE] = clip(anchor.window[0, i] / anchor.step, -1e4, 1e4)
        window[i, Window.PAST_DAYS] = clip(past / anchor.step, -1e4, 1e4)
        window[i, Window.FIRST_SIBLING] = _sibling_window(store, anchor, 1, i) if schema.layout.siblings >= 1 else 0.0
        window[i, Window.SECOND_SIBLING] = _sibling_window(store, anchor, 2, i) if schema.layout.siblings >= 2 else 0.0


@kernel
def _sibling_window(store: Store, anchor: Record, m: int, i: int) -> float:
    return clip(anchor.window[m, i] / store.series[anchor.rows[m]].profile.scale.step, -1e4, 1e4)
