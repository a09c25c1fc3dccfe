"""A series' long ring: its trusted values of the last week, for the hourly, daily and weekly segments.

It is indexed by time, so its cells do not depend on where a replay began. It holds float32 around a float64 centre.
All of a model's rings have one length, and a series that needs more keeps its ring at a coarser step.
"""

import math

from tsmend.kernels import NEVER, Floats, Record, Records, entry, hot, kernel, shared
from tsmend.readings import DAY, HOUR
from tsmend.series.calendar import days_later
from tsmend.series.kinds import change
from tsmend.windows.rings import RECENT, RING, Store

_FINEST = 4096  # cells in a span
_SPARE = 4  # cells
_RECENTRE = 1e4  # units between a value and the centre, past which float32 would blur it


@shared
def span_of(longest_lag: int, period: int) -> int:
    return max(longest_lag if longest_lag >= period else 0, RECENT * period)


@shared
def _reach(span: int, period: int) -> int:
    """The segments of the oldest window that a run can still need, in any time zone."""
    return span + RING * period + HOUR * (span >= DAY)


@shared
def finest_cell(span: int, period: int) -> int:
    return period * -(-span // (period * _FINEST))


def cells_needed(longest_lag: int, period: int) -> int:
    span = span_of(longest_lag, period)
    return _reach(span, period) // finest_cell(span, period) + _SPARE


@kernel
def cell_of(ring: Record, time: int) -> int:
    return int((time + ring.cell // 2) // ring.cell)


@kernel
def fit_ring(layout: Record, series: Record, old: Floats, cells: Floats) -> None:
    """Sizes the ring for the series' period, and moves what it held, of which `old` is a copy, into `cells`."""
    ring, period = series.long, series.profile.rhythm.period
    old_cell, old_newest = ring.cell, ring.newest
    ring.period, ring.span, ring.first_segment = period, span_of(layout.longest_lag, period), 0
    while ring.first_segment < layout.segments and layout.lags[ring.first_segment] < period:
        ring.first_segment += 1
    fitting = period * (_reach(ring.span, period) // ((len(cells) - _SPARE + 1) * period) + 1)
    ring.cell = max(finest_cell(ring.span, period), fitting)
    if old_newest == NEVER:
        return
    ring.newest = cell_of(ring, series.time)
    for cell in range(ring.newest - len(cells) + 1, ring.newest + 1):
        source = (cell * ring.cell + old_cell // 2) // old_cell
        cells[cell % len(cells)] = old[source % len(old)] if old_newest - len(old) < source <= old_newest else math.nan


@entry
def fit_rings(layout: Record, series: Records, old: Floats, long: Floats) -> None:
    """`fit_ring` for every series that has begun, when another model takes over."""
    for row in range(len(series)):
        if series[row].slot:
            fit_ring(layout, series[row], old[row], long[row])


@hot
def advance_cells(store: Store, series: Record, time: int) -> None:
    """Empties the cells that the series' clock passes."""
    ring, length = series.long, store.long.shape[1]
    cell = cell_of(ring, time)
    passed = length if cell <= ring.newest - length else min(cell - ring.newest, length)
    for back in range(passed):
        store.long[series.row, (cell - back) % length] = math.nan
    if passed > 0:
        ring.newest = cell


@hot
def remember(store: Store, series: Record, value: float, time: int) -> None:
    ring, length, unit = series.long, store.long.shape[1], series.profile.scale.unit
    cell = min(cell_of(ring, time), ring.newest)
    if not abs(value - ring.centre) <= _RECENTRE * unit:
        for at in range(length):
            moved = store.long[series.row, at] + (ring.centre - value)
            store.long[series.row, at] = moved if abs(moved) <= _RECENTRE**2 * unit else math.nan
        ring.centre = value
    if cell > ring.newest - length:
        store.long[series.row, cell % length] = value - ring.centre


@kernel
def place_of(store: Store, series: Record, cell: int) -> int:
    """Where the ring holds a cell and the one before it, or -1."""
    length = store.long.shape[1]
    return cell % length if series.long.newest - length + 1 < cell <= series.long.newest else -1


@hot
def place_before(store: Store, place: int, cells: int) -> int:
    """So many cells before a place, round the ring."""
    return int(place - cells + store.long.shape[1] * (place < cells))


@kernel
def shared_place(store: Store, sibling: Record, cell: int, place: int) -> int:
    """A place in a series' ring, if the ring of its sibling, which has the same cells, holds that cell too. Else -1."""
    return place if sibling.long.newest - store.long.shape[1] + 1 < cell < sibling.long.newest else -1


@hot
def recall(store: Store, series: Record, place: int, origin: float) -> float:
    """A cell's value as a change from `origin`, or NaN."""
    if place < 0:
        return math.nan
    return change(series.profile.kind, store.long[series.row, place] + series.long.centre, origin)


@kernel
def recall_smooth(store: Store, series: Record, place: int, origin: float) -> float:
    """As `recall`, averaged with the neighbouring cells. The cell must be older than the newest."""
    if place < 0:
        return math.nan
    last = store.long.shape[1] - 1
    here = recall(store, series, place, origin)
    before = recall(store, series, place_before(store, place, 1), origin)
    after = recall(store, series, place + 1 if place < last else 0, origin)
    around = 0.5 * (before + after)
    if around != around:
        return here if here == here else before if before == before else after
    return 0.5 * (here + around) if here == here else around


@kernel
def segment_cell(layout: Record, series: Record, time: int, segment: int) -> int:
    """The cell that a segment lines up with `time`. Whole days follow the local clock."""
    lag = layout.lags[segment]
    by_local_clock = layout.zone.shifts > 1 and lag % DAY == 0
    return cell_of(series.long, days_later(layout.zone, time, -lag) if by_local_clock else time - lag)


@kernel
def past_place(store: Store, series: Record, cell: int) -> int:
    """As `place_of`, for a cell that must be older than the newest."""
    return place_of(store, series, cell) if cell < series.long.newest else -1
