"""Reads peers' rings, in whichever partition's store they lie.

Only trusted values are read. So a flagged or suspect peer is absent, and no repair rests on another. The
detector alone reads suspects too, to see whether they share a jump.

engine/directory.py keeps the addresses true, and the stores alive while a scan runs.
"""

import math
from typing import Any

import numba

from tsmend.kernels import Floats, Record, hot, kernel
from tsmend.peers.table import LAGS, LEVEL_TAPS, Peers, warp
from tsmend.series.profile import TRAINED
from tsmend.series.scale import is_out_of_range
from tsmend.windows.lookup import trusted_at
from tsmend.windows.rings import Store


def _array_at(_: Any, like: Any, address: Any, rows: Any) -> Any:
    """An array like another, with so many rows, at an address. numba's `carray` needs reference counting."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array = context.make_array(like)(context, builder, arguments[0])
        array.data = builder.inttoptr(arguments[1], array.data.type)
        array.shape = builder.insert_value(array.shape, arguments[2], 0)
        return array._getvalue()

    return like(like, address, rows), build


array_at = numba.extending.intrinsic(_array_at)


@hot
def announce(peers: Peers, series: Record) -> None:
    """A series that has moved to another partition is read from there."""
    if series.profile.peering >= 0:
        store, address = peers.store, peers.addresses[series.profile.peering]
        address.series, address.long, address.row = store.series.ctypes.data, store.long.ctypes.data, series.row


@kernel
def read_taps(peers: Peers, own: Record, time: int, period: int, taps: Floats) -> int:
    """Each peer's warped taps at a time, or NaN. A negative period reaches ahead. Returns how many are known."""
    known = 0
    for p in range(own.count):
        number, first = own.peers[p], p * LEVEL_TAPS
        address, peering = peers.addresses[number], peers.table[number]
        for tap in range(LEVEL_TAPS):
            taps[first + tap] = math.nan
        if not address.series or (peers.own_sensor and peering.sensor != own.sensor):
            continue
        like, rows = peers.store, address.row + 1
        store = Store(array_at(like.series, address.series, rows), array_at(like.long, address.long, rows))
        peer, total, count = store.series[address.row], 0.0, 0
        if not peer.slot or peer.profile.peering != number or peer.profile.scale.source != TRAINED:
            continue
        suspects = peers.suspects and peering.sensor != own.sensor  # a sensor's channels often fail together
        for lag in range(LAGS):
            value = trusted_at(store, peer, time - lag * period, abs(period), suspects)
            if value != value or is_out_of_range(peer.profile.scale, value):
                continue
            known += 1
            if lag < LEVEL_TAPS - 1:
                taps[first + lag] = warp(peering, value)
            else:
                total, count = total + warp(peering, value), count + 1
        if count:
            taps[first + LEVEL_TAPS - 1] = total / count
    return known
