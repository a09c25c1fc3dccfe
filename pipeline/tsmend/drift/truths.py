"""Tells a user who gives a hand-held reading as a `_truth` that this makes a spike, and what to do instead."""

import numpy as np
import polars as pl

from tsmend.readings import Mark, Readings

HINT = (
    "a _truth replaces only its own point, so one that differs from the sound readings around it makes a spike; "
    "to correct drift, give such values to --references"
)


def makes_a_spike(readings: Readings) -> bool:
    """Whether a truth replaces a good value that agrees with its neighbours, as far as these readings show them."""
    if readings.truths is None:
        return False
    good = readings.marks == Mark.GOOD
    differs = good & np.isfinite(readings.truths) & (readings.truths != readings.values)
    for c in np.flatnonzero(differs.any(axis=0)):
        columns = {"sensor": readings.sensors, "raw": readings.values[:, c], "truth": readings.truths[:, c]}
        points = pl.DataFrame(columns, nan_to_null=True).with_columns(
            label=pl.Series(readings.labels or [None] * len(readings), dtype=pl.String)
        )
        raw, truth = pl.col("raw"), pl.col("truth")
        sides = (pl.coalesce(truth, raw).shift(by).over("sensor", "label") for by in (1, -1))
        stands_out = (((side - truth).abs() > 3 * (side - raw).abs()).fill_null(True) for side in sides)
        if len(points.filter(good[:, c]).filter(truth != raw, *stands_out)):
            return True
    return False
