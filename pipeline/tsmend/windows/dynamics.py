"""What a series has shown lately of how it moves: by itself, with its past days, and with its siblings.

A trained adapter knows such things of a whole family. These sums say them of one series, with no training. They are
brought up to date from the short ring once in STUDY slots, and each time the older part counts for a little less.
"""

from tsmend.kernels import record

STUDY = 64
LAGS = 7
"""Changes are measured over 1, 2, 4 and so on to STUDY slots."""
DAY_LAGS, SIBLING_LAGS = (4, 16), (1, 8)
"""Slots over which changes are compared with the past days', and with a sibling's."""
MAX_SIBLINGS = 5
BOTH, OWN_SQUARE, OTHER_SQUARE, PAIRS = range(4)
"""The sums of a regression of the series' changes on another's."""

DYNAMICS = record(
    slot="i8",  # of the last study,
    due="i8",  # and of the next
    moves=("f4", LAGS),  # the sum of the absolute changes over each lag, in units,
    counts=("f4", LAGS),  # and how many they were
    squares="f4",  # of the changes over one slot
    days=("f4", (len(DAY_LAGS), 4)),
    siblings=("f4", (MAX_SIBLINGS, len(SIBLING_LAGS), 4)),
)

CALIBRATION = record(
    stretch="f4",  # the logarithm of the factor on its intervals
    error="f4",  # the recent sums of the generator's errors, in half intervals,
    hold_error="f4",  # and of holding's
)
"""What the series' shadow repairs have shown."""
