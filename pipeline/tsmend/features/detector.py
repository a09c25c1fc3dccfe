"""What the causal scorer reads: a point's row, squashed and turned so that the run's first jump points up, and a few
measures of surprise."""

import math

from tsmend.features.table import SURPRISES, Candidate, Context, Surprise
from tsmend.kernels import Floats, Record, kernel
from tsmend.schema import Schema, band_of


@kernel
def squash(value: float) -> float:
    """Like asinh, with a limit that holds for NaN too."""
    size = abs(value) if abs(value) < 1e4 else 1e4
    return math.copysign(2.0 * (math.sqrt(math.sqrt(1.0 + size)) - 1.0), value)


@kernel
def _pair(surprise: float, step: float, spread: float) -> tuple[float, float]:
    return squash(abs(surprise) / step), squash(4.0 * surprise / spread)


@kernel
def _expect(schema: Schema, profile: Record, candidates: Floats, age: float) -> float:
    """The linear model's guess."""
    weights, total = schema.adapters[profile.adapter].regression[band_of(age)], 0.0
    for i in range(schema.layout.candidates):
        total += weights[i] * candidates[i]
    return total


@kernel
def causal_features(schema: Schema, profile: Record, row: Floats, repeats: int, out: Floats) -> int:
    """From a live row. Returns how many features there are."""
    layout, step, spread, age = schema.layout, row[Context.STEP], row[Context.SPREAD], row[Context.AGE]
    candidates, count = row[layout.context :], layout.context + layout.candidates
    sign, more = -1.0 if candidates[Candidate.FIRST_JUMP] < 0.0 else 1.0, out[count:]
    for i in range(count):
        out[i] = squash(row[i] if i < layout.context else row[i] * sign / step)
    expected, grown, turned = _expect(schema, profile, candidates, age), step * math.sqrt(age), sign * spread
    error, unjumped = candidates[Candidate.RAW_VALUE] - expected, candidates[Candidate.RAW_UNJUMPED] - expected
    more[Surprise.ERROR_SIZE], more[Surprise.ERROR] = _pair(error, grown, turned)
    more[Surprise.STEP_SIZE], more[Surprise.STEP] = _pair(candidates[Candidate.RAW_STEP], step, turned)
    more[Surprise.UNJUMPED_SIZE], more[Surprise.UNJUMPED] = _pair(unjumped, grown, turned)
    more[Surprise.JUMP_SIZE], more[Surprise.JUMP] = _pair(candidates[Candidate.FIRST_JUMP], step, turned)
    more[Surprise.SIGN], more[Surprise.ERROR_IN_UNITS] = sign, squash(4.0 * abs(error))
    more[Surprise.ERROR_IN_JITTERS] = squash(abs(error) / profile.scale.jitter * profile.scale.unit)
    more[Surprise.REPEATS] = squash(repeats / profile.scale.repeats)
    return int(count + SURPRISES)
