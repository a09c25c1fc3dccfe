"""Every verdict on a point that its source calls good, and every way in which a verdict can change.

A verdict gives its cell a state and its mark a cause, and says whether `--detect repair` replaces the value. Three
things can change it while its run is open:

- IF_REAL: the run has ended, and the series never jumped back.
- IF_LASTING: the run has gone on for longer than REACH slots, or the file has ended.
- IF_FAILED: the series has gone on, the same way, to a value out of its range or its bounds.
"""

import numpy as np

from tsmend.kernels import Record, kernel
from tsmend.repairs import Cause
from tsmend.windows.rings import RING, SUSPECT, TRUSTED, UNSURE

JUMPED, SHIFTED, NOISY, STUCK, SURGE, ASTRAY, EDGE, FAR, BEYOND, PINNED, FOLLOWED = range(11)
STOPPED, STILL, FROZEN, CODED, UNCERTAIN, GOOD = range(11, 17)
STATE, CAUSE, REPLACED, IF_REAL, IF_LASTING, IF_FAILED = range(6)

# fmt: off
_ROWS = {
    # The causal scorer doubts the point, and it is:
    JUMPED:    (SUSPECT, Cause.SPIKE,   True,  GOOD,      BEYOND,    EDGE),       # the first of its run
    SHIFTED:   (SUSPECT, Cause.OFFSET,  True,  GOOD,      BEYOND,    EDGE),       # near the one before
    NOISY:     (SUSPECT, Cause.NOISE,   True,  GOOD,      BEYOND,    EDGE),       # far from the one before
    STUCK:     (SUSPECT, Cause.FLAT,    True,  GOOD,      BEYOND,    EDGE),       # the same as the one before
    SURGE:     (SUSPECT, Cause.SPIKE,   False, GOOD,      BEYOND,    BEYOND),     # like the series' real events
    # The point before was doubted, and this one is still far from its peers' guess:
    ASTRAY:    (SUSPECT, Cause.OFFSET,  False, GOOD,      ASTRAY,    BEYOND),
    # The value is out of range, or on its way there or back:
    EDGE:      (SUSPECT, Cause.RANGE,   True,  BEYOND,    BEYOND,    EDGE),       # on its way
    FAR:       (SUSPECT, Cause.RANGE,   True,  BEYOND,    BEYOND,    FAR),
    BEYOND:    (UNSURE,  Cause.RANGE,   False, BEYOND,    BEYOND,    BEYOND),     # and it may be real
    PINNED:    (SUSPECT, Cause.RANGE,   True,  PINNED,    PINNED,    PINNED),     # and flat
    FOLLOWED:  (TRUSTED, Cause.RANGE,   False, FOLLOWED,  FOLLOWED,  FOLLOWED),   # and repairs go on from it
    # The value is flat:
    STOPPED:   (SUSPECT, Cause.FLAT,    True,  STILL,     STILL,     STOPPED),    # at zero
    STILL:     (UNSURE,  Cause.FLAT,    False, STILL,     STILL,     STILL),      # and it may be real
    FROZEN:    (SUSPECT, Cause.FLAT,    True,  FROZEN,    FROZEN,    FROZEN),
    # The rest:
    CODED:     (SUSPECT, Cause.CODE,    True,  CODED,     CODED,     CODED),
    UNCERTAIN: (UNSURE,  Cause.QUALITY, False, UNCERTAIN, UNCERTAIN, UNCERTAIN),  # by its quality code
    GOOD:      (TRUSTED, Cause.NONE,    False, GOOD,      GOOD,      GOOD),
}
# fmt: on
TABLE = np.array([_ROWS[verdict] for verdict in range(len(_ROWS))], np.uint8)


@kernel
def verdict_at(series: Record, slot: int) -> int:
    """Of a slot in the short ring. Only a suspect or unsure cell keeps its verdict."""
    return int(series.verdicts[slot % RING]) if SUSPECT <= series.states[slot % RING] <= UNSURE else GOOD


@kernel
def give(series: Record, slot: int, verdict: int) -> None:
    series.states[slot % RING], series.verdicts[slot % RING] = TABLE[verdict, STATE], verdict
