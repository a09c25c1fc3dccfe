"""Fits a series' repairs to its own recent errors.

The reading that ends a run is first repaired unseen, as if the run had gone on. Those shadow repairs have the ages and
the company that this series' real faults have. Each rule here is smooth, so that a tiny difference stays tiny.
"""

import math

from tsmend.kernels import Record, clip, kernel
from tsmend.repairers.points import END_SHADOW, LIVE
from tsmend.repairs import Method
from tsmend.series.kinds import change

_MISSES, _RATE = 0.1, 0.1  # the share of values outside their interval, and how fast the stretch goes to meet it
_NARROWEST, _WIDEST = math.log(0.8), math.log(6.0)
_MEMORY, _PRIOR, _LARGEST = 48.0, 4.0, 4.0  # shadows; then half intervals, of a level start and of one error
_WORSE, _FAR_WORSE = 1.05, 1.3  # times holding's error, between which a repair turns into holding


@kernel
def apply_feedback(calibration: Record, point: Record) -> None:
    """For a point that a network has repaired. A shadow says nothing of repairs from raw values, so none is held."""
    point.width *= math.exp(calibration.stretch)
    if point.needs == LIVE and point.blind and point.route != END_SHADOW:
        ratio = (calibration.error + _PRIOR) / (calibration.hold_error + _PRIOR)
        held = clip((ratio - _WORSE) / (_FAR_WORSE - _WORSE), 0.0, 1.0)
        point.value += held * (point.start - point.value)
        point.method = Method.HOLD.value if held > 0.5 else point.method


@kernel
def learn_feedback(calibration: Record, point: Record, unrounded: float) -> None:
    """From a shadow, whose raw value is the truth. Rounding and limits may have moved its value from `unrounded`."""
    landed = point.value if point.value == point.rest else unrounded
    error, hold_error = abs(change(point.kind, point.raw, landed)), abs(change(point.kind, point.raw, point.start))
    grain = max(point.grid, 10.0 ** -float(point.decimals))
    width = max(point.width + 0.5 * grain, 1e-9 * point.unit)
    missed = 1.0 - 1.0 / (1.0 + min(error / width, 100.0) ** 8)
    calibration.stretch = clip(calibration.stretch + _RATE * (missed - _MISSES), _NARROWEST, _WIDEST)
    rounded = error * clip(2.0 * error / grain - 0.5, 0.0, 1.0)
    scale = max(width, error / _LARGEST, hold_error / _LARGEST)
    calibration.error += rounded / scale - calibration.error / _MEMORY
    calibration.hold_error += hold_error / scale - calibration.hold_error / _MEMORY
