"""How the serial steps are compiled.

Kernels allocate nothing, so they run without reference counting and without the GIL. They use no fast-math:
the same readings give the same bits. They check their indices only if NUMBA_BOUNDSCHECK is set.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from tsmend.linking import AS_PIECE, AS_WHOLE

type Record = Any
"""One element of a structured array. Kernels pass it by reference and reach its fields as attributes."""
type Records = Any
"""A structured array."""
type Floats = NDArray[np.float32]

NEVER = -(2**62)
"""In place of a time."""

_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILED_IN = re.compile(rb"^@(kernel|hot|entry)$|= record\(|\(IntEnum\)", re.MULTILINE)
_SOURCES = filter(_COMPILED_IN.search, map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
_FINGERPRINT = hashlib.sha256(b"".join(_SOURCES) + b"%r" % numba.config.BOUNDSCHECK).hexdigest()[:12]


def record(**fields: Any) -> np.dtype[np.void]:
    """An aligned record type. A field is a type, or a tuple of a type and a shape."""
    return np.dtype([(name, *(kind if isinstance(kind, tuple) else (kind,))) for name, kind in fields.items()], True)


def kernel[Function: Callable[..., Any]](function: Function, forceinline: bool = False) -> Function:
    """A function that only other kernels call."""
    options = {"no_cpython_wrapper": True, "forceinline": forceinline, "pipeline_class": AS_PIECE}
    compiled = numba.njit(**options, **_OPTIONS)(function)
    template = compiled.get_call_template  # numba would compile it again for each constant that is passed to it
    compiled.get_call_template = lambda args, names: template(tuple(map(numba.types.unliteral, args)), names)
    return cast(Function, compiled)


def hot[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that every reading passes through. Passing its arrays would cost more than its work."""
    return kernel(function, forceinline=True)


def shared[Function: Callable[..., Any]](function: Function) -> Function:
    """Arithmetic that kernels call on numbers, and Python on numbers or arrays."""
    return cast(Function, numba.extending.register_jitable(_nrt=False, error_model="numpy")(function))


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that Python calls, cached on disk.

    numba checks only the entry's own file for changes, so the cache is named after every file that it can reach.
    """
    function.__qualname__ += f"-{_FINGERPRINT}"
    return cast(Function, numba.njit(cache=True, pipeline_class=AS_WHOLE, **_OPTIONS)(function))


@kernel
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
