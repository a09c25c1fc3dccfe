"""The local hour that comes twice when clocks go back. The order of a file's rows tells its two passes apart."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.readings import DAY


def second_pass(rows: pl.DataFrame) -> pl.Series:
    """Of rows whose time has two meanings, the numbers of those that take the later one.

    `rows` has the columns `row`, `series` and `time`, the earlier meaning.
    """
    later = [pl.Series("row", [], rows["row"].dtype)]
    fold = pl.col("time").diff().gt(DAY).fill_null(False).cum_sum()
    for _, hour in rows.sort("time").with_columns(fold=fold).sort("row").group_by("series", "fold"):
        later.append(hour["row"].filter(_is_later(hour["time"])))
    return pl.concat(later)


def _is_later(times: pl.Series) -> NDArray[np.bool_]:
    steps, places = np.diff(times.to_numpy()), np.arange(len(times))
    back, forth = np.flatnonzero(steps < 0), np.flatnonzero(steps > 0)
    if len(back) == 1 and len(forth) >= 1:
        return places > back[0]
    if len(forth) == 1 and len(back) > 1:  # newest first
        return places <= forth[0]
    return ~times.is_first_distinct().to_numpy()  # sorted by the local clock, or not at all
