"""A model as the kernels read it. Records have fixed sizes, so one compiled kernel serves every model."""

import math
from typing import Any, NamedTuple

import numpy as np

from tsmend.errors import SettingError
from tsmend.features.table import (
    MAX_CANDIDATES,
    MAX_DETECTOR,
    MAX_SEQUENCE,
    OUTLOOK_CANDIDATES,
    candidate_width,
    context_width,
)
from tsmend.kernels import Floats, Record, Records, kernel, record, shared
from tsmend.paper.segments import segment_lags
from tsmend.readings import DAY, HOUR, WEEK
from tsmend.series.calendar import ZONE, local, zone_named
from tsmend.series.kinds import change
from tsmend.series.profile import NO_SHAPE

MAX_SEGMENTS = 64
SHAPE_BINS = 96
WEEK_BINS = 28
AGE_BANDS = (2.0, 12.0, 127.0, 512.0)
"""The ages at which a linear model, a blend and an interval's stretch give way to the next."""
BANDS = len(AGE_BANDS) + 1
SCORER_WIDTH, SCORER_WAIST, SEQUENCE_WIDTH, SEQUENCE_STATE = 48, 16, 32, 24

LAYOUT = record(
    siblings="i8",
    untrained="?",  # the base model: each series chooses its own siblings
    context="i8",  # the widths of a live row's two parts
    candidates="i8",
    segments="i8",
    longest_lag="i8",
    lags=("i8", MAX_SEGMENTS),  # shortest first
    zone=ZONE,
)

ADAPTER = record(
    regression=("f4", (BANDS, MAX_CANDIDATES)),  # the detector's linear model
    expectation=("f4", (BANDS, MAX_CANDIDATES + OUTLOOK_CANDIDATES)),  # the model that errors are tracked against
    reach="f8",  # the longest run that the networks have learnt from, in slots
    lag_weights=("f4", (WEEK_BINS, MAX_SEGMENTS)),  # how far each segment can be trusted at each time of the week
    counts="f8",  # 1 if its family are counters; under any other adapter the networks do not repair a counter
    far_shape="f8",  # past that: 1 to follow the daily shape, 0 to hold
    far_memory="f8",  # the share of the anchor's departure from the shape that lasts
    far_width="f8",  # half the interval, in the series' spread
    scorer_bias=("f4", SCORER_WIDTH),  # of the causal scorer's first layer
    sequence_weights=("f4", (MAX_SEQUENCE, SEQUENCE_WIDTH)),  # the two-sided scorer's first layer
    sequence_bias=("f4", SEQUENCE_WIDTH),
)
"""The weights that a family of alike series has to itself. The generator and the reviser hold some more."""

SCORE_HEAD = record(
    weights=("f4", (SCORER_WIDTH, SCORER_WAIST)),
    bias=("f4", SCORER_WAIST),
    last=("f4", SCORER_WAIST),
    threshold="f8",
)
"""The two layers that end each of the detector's networks."""

CAUSAL_SCORER = record(first=("f4", (MAX_DETECTOR, SCORER_WIDTH)), head=SCORE_HEAD)
"""A network that scores the newest point as faulty, from the past alone."""

TWO_SIDED_SCORER = record(
    gates=("f4", (2, SEQUENCE_WIDTH + SEQUENCE_STATE, 4 * SEQUENCE_STATE)),  # an LSTM, forwards and backwards
    gates_bias=("f4", (2, 4 * SEQUENCE_STATE)),
    head=SCORE_HEAD,
)
"""A network that scores all the points of a short ring at once."""


class Schema(NamedTuple):
    layout: Record
    adapters: Records
    shapes: Floats  # (shapes, SHAPE_BINS): a series' mean day, as changes from its mean
    causal: Record
    two_sided: Record


def make_layout(segments: tuple[int, int, int], siblings: int, timezone: str, untrained: bool = False) -> Record:
    """`segments` counts the hourly, daily and weekly ones."""
    if sum(segments) > MAX_SEGMENTS:
        raise SettingError(f"a window can have at most {MAX_SEGMENTS} hour, day and week segments in all")
    lags = np.unique(np.concatenate([segment_lags(*pair) for pair in zip((HOUR, DAY, WEEK), segments, strict=True)]))
    layout = np.zeros(1, LAYOUT)[0]
    layout["siblings"], layout["context"], layout["candidates"] = (
        siblings,
        context_width(siblings),
        candidate_width(siblings),
    )
    layout["segments"], layout["longest_lag"], layout["lags"][: len(lags)] = len(lags), lags.max(initial=0), lags
    layout["zone"], layout["untrained"] = zone_named(timezone), untrained
    return layout


@shared
def band_of(age: Any) -> Any:
    return 1 * (age > AGE_BANDS[0]) + (age > AGE_BANDS[1]) + (age > AGE_BANDS[2]) + (age > AGE_BANDS[3])


@shared
def week_bin(local_time: Any) -> Any:
    return local_time % WEEK * WEEK_BINS // WEEK


@kernel
def trained_shape(schema: Schema, profile: Record, time: int, origin: float) -> float:
    """The daily shape that the model stored for this series, as a change from `origin`, or NaN."""
    if profile.shape == NO_SHAPE:
        return math.nan
    place = local(schema.layout.zone, time) % DAY * SHAPE_BINS / DAY
    before = int(place)
    start, end = schema.shapes[profile.shape, before], schema.shapes[profile.shape, (before + 1) % SHAPE_BINS]
    return change(profile.kind, profile.scale.mean + start + (end - start) * (place - before), origin)
