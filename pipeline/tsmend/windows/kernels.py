"""How the serial steps are compiled.

Kernels allocate nothing, so they run without reference counting and without the GIL. They use no fast-math:
the same readings give the same bits.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Record: TypeAlias = Any
"""One element of a structured array. Kernels pass it by reference and reach its fields as attributes."""
Records: TypeAlias = Any
"""A structured array."""
Floats: TypeAlias = NDArray[np.float32]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_SOURCES = sorted([*_PACKAGE.glob("*.py"), *_PACKAGE.glob("windows/*.py"), *_PACKAGE.glob("engine/*.py")])
_FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel(function: _Function, forceinline: bool = False) -> _Function:
    """A function that only other kernels call."""
    compiled = numba.njit(no_cpython_wrapper=True, forceinline=forceinline, **_OPTIONS)(function)
    template = compiled.get_call_template  # numba would compile it again for each constant that is passed to it
    compiled.get_call_template = lambda args, names: template(tuple(map(numba.types.unliteral, args)), names)
    return cast(_Function, compiled)


def hot(function: _Function) -> _Function:
    """A kernel that every reading passes through. Passing its arrays would cost more than its work."""
    return kernel(function, forceinline=True)


def inlined(function: _Function) -> _Function:
    """A kernel that is pasted into its callers, which lets it return a tuple of records."""
    return cast(_Function, numba.njit(inline="always", **_OPTIONS)(function))


def entry(function: _Function) -> _Function:
    """A kernel that Python calls, cached on disk.

    numba checks only the entry's own file for changes, so the cache is named after every file that it can reach.
    """
    function.__qualname__ += f"-{_FINGERPRINT}"
    return cast(_Function, numba.njit(cache=True, **_OPTIONS)(function))


@kernel
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
