"""Lets one compiled loop take the turns of several parts.

Handing a scan's arrays from Python to a kernel costs as much as scanning 15 readings, and a small fleet's turn has one
or two. So each part is handed over once, and *stowed* as the bytes that kernels use. Those point into the part's
arrays, which the caller must hold on to, unresized, until the scan is over.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import entry

STOWED_BYTES = 4096

Bytes = NDArray[np.uint8]


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """To the first argument's bytes, as a value like the second."""
    array, like = context.make_array(signature.args[0])(context, builder, arguments[0]), arguments[1].type
    assert context.get_abi_sizeof(like) <= STOWED_BYTES
    return builder.bitcast(array.data, like.as_pointer())


def _store(_: Any, room: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], _pointer(context, builder, signature, arguments))
        return context.get_dummy_value()

    return numba.none(room, value), build


def _load(_: Any, room: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments))

    return like(room, like), build


store, load = numba.extending.intrinsic(_store), numba.extending.intrinsic(_load)


@entry
def stow(room: Bytes, part: tuple[Any, ...]) -> None:
    store(room, part)
