import numpy as np
import polars as pl
import pytest

import tsmend
from tests.support.models import CHANNELS, small_model_path, synthetic


@pytest.fixture(scope="session")
def model():
    return tsmend.load(small_model_path())


@pytest.fixture(scope="session")
def healthy():
    readings = synthetic(3, 700, seed=1)
    times = pl.Series(readings.times).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame(
        {"sensor": readings.sensors, "time": times} | dict(zip(CHANNELS, readings.values.T, strict=True))
    )


@pytest.fixture(scope="session")
def faulty(healthy):
    """s0 has a flagged run in a, s1 a hole in b, and s2 a gap of four slots."""
    slot = pl.Series(np.arange(len(healthy)) // 3)

    def at(sensor, first, last):
        return (healthy["sensor"] == sensor) & slot.is_between(first, last)

    frame = healthy.with_columns(
        a=pl.col("a") + 30 * pl.lit(at("s0", 600, 607)),
        b=pl.when(~at("s1", 620, 622)).then("b"),
        a_flag=at("s0", 600, 607),
    )
    return frame.filter(~at("s2", 640, 643))
