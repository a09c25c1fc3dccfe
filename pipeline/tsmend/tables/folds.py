"""The local hour that comes twice when clocks go back. The order of a file's rows tells its two passes apart."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.readings import DAY


def second_pass(rows: pl.DataFrame, newest_first: bool) -> pl.Series:
    """Of rows whose time has two meanings, the numbers of those that take the later one.

    `rows` has the columns `row`, `series` and `time`, the earlier meaning.
    """
    later = [pl.Series("row", [], rows["row"].dtype)]
    fold = pl.col("time").diff().gt(DAY).fill_null(False).cum_sum()
    rows = rows.sort("time").with_columns(fold=fold).sort("row", descending=newest_first)
    for _, hour in rows.group_by("series", "fold"):
        later.append(hour["row"].filter(_is_later(hour["time"])))
    return pl.concat(later)


def _is_later(times: pl.Series) -> NDArray[np.bool_]:
    back = np.flatnonzero(np.diff(times.to_numpy()) < 0)
    if len(back) == 1:
        return np.arange(len(times)) > int(back[0])
    return ~times.is_first_distinct().to_numpy()  # hourly, sorted by the local clock, or not sorted at all
