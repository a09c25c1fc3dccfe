"""What a series remembers of its open run, so that the run may outlast the rings."""

from tsmend.kernels import record

MAX_PEERS = 16
RAW_ESTIMATES = 8

RAW_TRACK = record(
    first="f8",  # these are changes from the anchor; NaN until there is a raw value
    previous="f8",
    step="f8",  # to `previous`
    jumps="f8",  # the sum of the steps that were too large to be the signal's
    suspect="f8",  # the latest doubted value, or NaN
    first_slot="i8",
    previous_slot="i8",
    distance="i4",  # slots that `step` took
    repeats="i4",
)
"""The faulty values, up to some slot."""

ERROR_TRACK = record(
    count="f8",  # the next are sums over these points
    age="f8",
    age_squared="f8",
    error="f8",
    age_by_error="f8",
    expected_squared="f8",
    expected_by_raw="f8",
    first="f8",
    first_gain="f8",
    recent="f8",  # two moving averages of the error
    lately="f8",
    misfits=("f4", RAW_ESTIMATES),  # of each way to take the error out
)
"""The faulty values' error against the expected ones."""

PEER_MISSES = record(
    at_anchor=("f4", MAX_PEERS),  # each peer's value
    anchor="f4",  # the series less its peers' guess: at the anchor,
    recent="f4",  # just before it,
    hours="f4",  # over the last hundred slots,
    days="f4",  # and over the last days, where it is a line in the guess
    days_slope="f4",
    days_centre="f4",
    hours_scatter="f4",  # about those, in the guess's standard deviations
    days_scatter="f4",
    days_count="f4",
    stage="i4",  # how many of these have been worked out; a longer run earns more
)
"""How the peers' guess stood to the series before the run. All are warped."""

RUN_MEMORY = record(folded=RAW_TRACK, errors=ERROR_TRACK, misses=PEER_MISSES)
"""`folded` covers the slots that have left the short ring."""
