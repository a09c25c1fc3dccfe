"""Arrays of (time), (time, channel) or (time, sensor, channel) as tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.errors import InputError, SettingError
from tsmend.tables.table import blamed_on, listing


def load_npz(path: Path) -> NDArray[Any]:
    """The array named `data`, or the only one."""
    with blamed_on(str(path), BadZipFile, ValueError, EOFError), path.open("rb") as file:
        arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        if "data" not in arrays and len(arrays) != 1:
            raise InputError(f"{path} has no array named data, only {listing(arrays)}")
        return np.asarray(arrays["data" if "data" in arrays else arrays.files[0]])


def frame_of_array(array: NDArray[Any], period: int | None, channels: Sequence[str], name: str) -> pl.DataFrame:
    """A row for each (time, sensor), in that order. Time starts at the epoch; sensors count from 0."""
    if not 1 <= array.ndim <= 3 or array.dtype.kind not in "fiu" or not array.size:
        raise InputError(f"{name} must hold numbers as (time, sensor, channel), not {array.dtype} {array.shape}")
    if period is None:
        raise SettingError(f"{name} has no times: give --period, such as 5min")
    sensors, width = (array.shape[1] if array.ndim == 3 else 1), (array.shape[-1] if array.ndim > 1 else 1)
    if channels and len(channels) != width:
        raise InputError(f"{name} has {width} channels, not the {len(channels)} of {listing(channels)}")
    cells = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan).reshape(-1, width)
    names = channels or [f"feature{index}" for index in range(width)]
    keys = {
        "sensor": pl.Series(np.tile(np.arange(sensors), len(array))).cast(pl.String),
        "time": pl.Series(np.repeat(np.arange(len(array)) * period, sensors)).cast(pl.Datetime("us", "UTC")),
    }
    return pl.DataFrame(keys | dict(zip(names, cells.T, strict=True)))
