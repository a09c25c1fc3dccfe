"""What a model holds of each series that has peers or is one.

A series and its peers are taken to be jointly Gaussian, once each is *warped* part of the way to a normal
distribution. The model stores two precision matrices for the series: one of levels and one of changes. Their first
variable is the series itself. Each peer then has a few *taps*: its value now, one slot ago, and its mean before that.
"""

from typing import Any, NamedTuple

from tsmend.kernels import Floats, Record, Records, hot, kernel, record, shared
from tsmend.windows.rings import Store
from tsmend.windows.run_memory import MAX_PEERS

LEVEL_TAPS, CHANGE_TAPS = 3, 2
LAGS = 6
"""Slots that the taps cover."""
KNOTS = 9

PEERING = record(
    sensor="i4",  # among the model's
    column="i4",
    count="i4",  # of its peers; 0 if it is only the peer of others
    peers=("i4", MAX_PEERS),  # rows of this table
    start="i8",  # of its Matrices, in the precisions
    knots=("f8", KNOTS),  # the warp is straight between these values,
    warped=("f8", KNOTS),  # and takes them to these
    outer_slope="f8",
)

ADDRESS = record(series="i8", long="i8", row="i8")
"""Where a series is held: the addresses of its store's two arrays, and its row. `series` is 0 if it is not held."""


class Peers(NamedTuple):
    """The peers that one scan can read."""

    table: Records
    precisions: Floats
    addresses: Records  # for each row of the table
    store: Store  # the scan's own
    own_sensor: bool  # those on other sensors are absent
    suspects: bool = False  # their suspect values are read too


@shared
def width_of(taps: int, count: Any) -> Any:
    return 1 + taps * count


@shared
def size_of(count: Any) -> Any:
    """How many of the precisions belong to a series with so many peers."""
    levels, changes = width_of(LEVEL_TAPS, count), width_of(CHANGE_TAPS, count)
    return (count > 0) * (3 + levels + levels * levels + changes * changes)


class Matrices(NamedTuple):
    """One series' part of the precisions."""

    variances: Floats  # of its own level and of its own change
    astray: Floats  # (1,): a departure of one peer from the others that the history hardly ever shows
    means: Floats
    levels: Floats
    changes: Floats


@shared
def matrices_of(precisions: Floats, start: int, count: int) -> Matrices:
    width, own = width_of(LEVEL_TAPS, count), precisions[start : start + size_of(count)]
    levels, changes = 3 + width, 3 + width + width * width
    return Matrices(own[:2], own[2:3], own[3:levels], own[levels:changes], own[changes:])


@hot
def _bend(value: float, xs: Floats, ys: Floats, outer_slope: float) -> float:
    inner, k = min(max(value, xs[0]), xs[KNOTS - 1]), 0
    for knot in range(1, KNOTS - 1):
        k += inner > xs[knot]
    return float(ys[k] + (inner - xs[k]) * (ys[k + 1] - ys[k]) / (xs[k + 1] - xs[k]) + (value - inner) * outer_slope)


@hot
def warp(peering: Record, value: float) -> float:
    return _bend(value, peering.knots, peering.warped, peering.outer_slope)


@kernel
def unwarp(peering: Record, value: float) -> float:
    return _bend(value, peering.warped, peering.knots, 1.0 / peering.outer_slope)
