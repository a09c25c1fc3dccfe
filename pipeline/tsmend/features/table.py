"""Every input of the networks, by name. Indices, widths and masks all follow from the order and the tags here.

A point is described by its *context*, which has no unit, and by *candidates*: guesses at its change from the anchor,
or parts of one, in the series' unit. The networks weigh the candidates. What is unknown is 0, and the context says so.

A live row is the context, each sibling's context, the candidates, and each sibling's candidates. A *sibling* is another
channel of the same sensor. A final row goes on with the candidates of the reading that ended the run, and then the
run's own candidates and context. The detector reads no more than these.

For the generator and the reviser, a row ends with the *outlook*: the evidence, the misfit of each raw estimate, the
candidates from the peers and from the series' dynamics, and the estimates. A final one adds the end's candidates.

Stored weights depend on these orders. A new feature goes at the end of its group, with a migration that gives it zeros.
"""

from enum import IntEnum
from typing import Any, Self

from tsmend.kernels import shared
from tsmend.windows.dynamics import MAX_SIBLINGS

RAW = "raw"  # comes from the faulty values, so `--no-raw-values` hides it
GUESS = "guess"  # a whole guess, which gets a share of the output
LINEAR = "linear"  # gets a free weight, in the networks and in the linear model
PULL = "pull"  # a pull towards a distant level, eased to what the signal can travel
SCALE = "scale"  # the networks also read its logarithm
SHARED = "shared"  # the series' siblings see it too
STUDIED = "studied"  # weighed by the series' dynamics
PLAIN = "plain"


class Feature(IntEnum):
    """A member's value is its place in the group."""

    tags: tuple[str, ...]

    def __new__(cls, *tags: str) -> Self:
        member = int.__new__(cls, len(cls.__members__))
        member._value_, member.tags = len(cls.__members__), tags
        return member

    @classmethod
    def tagged(cls, tag: str) -> list[int]:
        return [int(member) for member in cls if tag in member.tags]


class Context(Feature):
    STEP = SCALE  # the recent window's usual change
    SPREAD = SCALE  # the standard deviation of the last days
    AGE = PLAIN  # slots since the anchor
    HAS_RAW = RAW
    IS_FIRST_RAW = RAW
    RAW_REPEATS = RAW
    FOLLOWS_SUSPECT = RAW
    IS_GAP = RAW
    FOLLOWS_REFERENCE = RAW
    RAW_DISTANCE = RAW  # slots since the raw value before
    LEVEL = PLAIN
    WINDOW_TRUSTED = PLAIN  # as a share, like the next
    DAYS_SAMPLED = PLAIN
    DAYS_MISFIT = PLAIN  # between the recent window and the segments'
    DAY_SIN = PLAIN
    DAY_COS = PLAIN
    IS_WEEKEND = PLAIN
    HAS_LATEST = PLAIN
    HAS_WEEK = PLAIN
    DAYS_WEIGHT = PLAIN
    DAYS_APART = PLAIN  # how far the segments disagree
    WINDOW_STILL = PLAIN
    DAYS_MOVE = PLAIN
    ABOVE_LEAST = PLAIN


class SiblingContext(Feature):
    IS_PRESENT = PLAIN
    FIT = PLAIN  # its correlation with the series over the last days,
    RECENT_FIT = PLAIN  # and in the recent window
    LEVEL = PLAIN
    IS_SUSPECT = PLAIN


class Candidate(Feature):
    RAW_VALUE = RAW
    RAW_STEP = RAW  # added to the last output, this is IMR's online estimate
    RAW_CARRIED = RAW  # less the error at the run's start
    RAW_SCALED = RAW  # less the gain at the run's start
    RAW_UNJUMPED = RAW  # less every jump so far
    LAST_SUSPECT = RAW
    FIRST_JUMP = RAW
    RAW_SLOPE = RAW, LINEAR
    MEAN_OF_4 = LINEAR
    WINDOW_MEAN = LINEAR
    LAST_STEP = LINEAR
    TREND_OF_4 = LINEAR
    WINDOW_TREND = LINEAR
    ONE_STEP = LINEAR
    LATEST_DAY = LINEAR  # the change over the same stretch of the latest segment,
    ALIKE_DAYS = LINEAR  # of those that are most like today,
    LAST_WEEK = LINEAR
    DAILY = LINEAR  # and of them all
    DAILY_SCALED = LINEAR
    DAILY_DEPARTED = LINEAR
    DAILY_STEP = LINEAR
    TO_ALIKE = LINEAR, PULL
    TO_DAILY = LINEAR, PULL
    TO_PEAK = LINEAR, PULL
    TO_MEAN = LINEAR, PULL
    TO_LEAST = LINEAR, PULL
    ONE_SPREAD = LINEAR, PULL


class SiblingCandidate(Feature):
    CHANGE = LINEAR
    STEP = LINEAR
    WINDOW_MEAN = LINEAR
    RECENT_REGRESSION = LINEAR
    GROWTH = LINEAR
    OFF_DAILY_CHANGE = LINEAR
    REGRESSION = LINEAR
    GROWTH_FROM_MEAN = LINEAR
    OFF_DAILY_LEVEL = LINEAR
    INVERSE_GROWTH = LINEAR


class RunCandidate(Feature):
    """Changes from the straight line between a closed run's ends."""

    TO_START = GUESS
    TO_END = GUESS
    AS_IT_CAME = RAW, GUESS
    LINE_REMOVED = RAW, GUESS
    OFFSET_REMOVED = RAW, GUESS
    GAIN_REMOVED = RAW, GUESS
    DRIFT_REMOVED = RAW, GUESS
    FROM_START = RAW, GUESS
    FROM_END = RAW, GUESS
    UNJUMPED = RAW, GUESS
    RISE = PLAIN
    FIRST_ERROR = RAW
    LAST_ERROR = RAW
    ERROR_CHANGE = RAW
    BEND = RAW
    JUMPS_AFTER = RAW


class RunContext(Feature):
    SHARE = PLAIN  # of the way along the run
    LENGTH = PLAIN
    LEFT = PLAIN
    WITH_RAW = RAW
    ROUGHNESS = RAW
    ROUGHEST = RAW
    STUCK = RAW
    GAIN_MISFIT = RAW


class Evidence(Feature):
    """The outlook's context."""

    BAND = PLAIN  # of ages
    LATENESS = PLAIN  # the logarithm of the age, past the first REACH slots,
    EARLINESS = PLAIN  # and of the slots that are left
    DAYS_OLD = PLAIN
    HAS_PEERS = PLAIN
    PEERS_PRESENT = PLAIN  # as a share
    UNEXPLAINED = PLAIN  # by them, of the series' level
    CHANGE_UNEXPLAINED = PLAIN
    DEPARTURE = PLAIN  # of one peer from the others
    ERROR = PLAIN  # that their guess is likely to have
    ERROR_IN_STEPS = PLAIN
    HOURS_SCATTER = PLAIN  # of their misses before the run
    DAYS_SCATTER = PLAIN
    DAYS_COUNT = PLAIN
    TRACKED = RAW  # how many raw values there have been
    MISFIT = RAW  # of the raw estimate that has been nearest to the expected values
    MISFIT_IN_STEPS = RAW
    MOVES_STUDIED = PLAIN  # how much evidence the series' dynamics hold
    USUAL_STEP = PLAIN  # against the recent one
    TAILS = PLAIN  # of its steps
    GROWTH_TO_2 = PLAIN  # of its usual change, from half that lag
    GROWTH_TO_4 = PLAIN
    GROWTH_TO_8 = PLAIN
    GROWTH_TO_16 = PLAIN
    GROWTH_TO_32 = PLAIN
    GROWTH_TO_64 = PLAIN
    MOVE = PLAIN  # its usual change at this age
    MOVE_IN_STEPS = PLAIN
    DAYS_STUDIED = PLAIN
    DAYS_EXPLAIN = PLAIN  # of its changes
    DAYS_EXPLAIN_SLOW = PLAIN
    SIBLINGS_EXPLAIN = PLAIN  # those that are present, together


class OutlookCandidate(Feature):
    BY_LEVELS = LINEAR  # the change that the peers' levels imply,
    BY_CHANGES = LINEAR  # and their changes
    TO_RECENT = LINEAR  # from the first of those, by its misses over ever more of the past
    TO_HOURS = LINEAR
    TO_DAYS = LINEAR
    TO_SLOPED = LINEAR
    TO_TRAINED = LINEAR
    FIRST_PEER = LINEAR  # the change of the first peer alone, on the series' scale,
    SECOND_PEER = LINEAR  # and of the second
    TO_OTHER = LINEAR  # to the guess a slot ago, or for a final repair to the guess from the slots ahead
    BY_DAYS = LINEAR, STUDIED  # the past days' change, as far as the series has followed them
    BY_SIBLINGS = LINEAR, STUDIED
    DAYS_BEYOND_SIBLINGS = LINEAR, STUDIED  # the part of the first that the second does not have
    DENOISED = LINEAR, STUDIED  # these three are candidates of the live row, as far as they suit the series
    CARRIED_ON = LINEAR, STUDIED
    REVERTED = LINEAR, STUDIED
    BY_SIBLINGS_FROM_MEAN = LINEAR, STUDIED  # what it adds to start from the recent mean, and not from the anchor


class Estimate(Feature):
    EXPECTED = GUESS  # by the linear model, which reads no raw value
    FROM_PEERS = GUESS
    LESS_FIRST = RAW, GUESS  # the raw value, less its error against the expected ones
    LESS_MEAN = RAW, GUESS
    LESS_RECENT = RAW, GUESS
    LESS_LATELY = RAW, GUESS
    LESS_DRIFT = RAW, GUESS
    LESS_LINE = RAW, GUESS
    BY_FIRST_GAIN = RAW, GUESS
    BY_GAIN = RAW, GUESS


class EndCandidate(Feature):
    EXPECTED_BRIDGED = LINEAR, GUESS
    EXPECTED_MISS = LINEAR  # at the run's end
    PEERS_MISS = LINEAR
    LEVELS_MISS = LINEAR
    CHANGES_MISS = LINEAR
    SHORT_CURVE = LINEAR  # the parabola through both ends and a point before the run: 2 slots before,
    CURVE = LINEAR  # 5,
    LONG_CURVE = LINEAR  # and 12


class Window(Feature):
    """One slot of the recent window, for the generator's attention. Values are in recent steps."""

    IS_TRUSTED = PLAIN
    VALUE = PLAIN
    PAST_DAYS = PLAIN
    FIRST_SIBLING = PLAIN
    SECOND_SIBLING = PLAIN


class Surprise(Feature):
    """What the causal scorer reads after a live row. A pair has a size in recent steps, then a value in spreads."""

    ERROR_SIZE = PLAIN
    ERROR = PLAIN
    STEP_SIZE = PLAIN
    STEP = PLAIN
    UNJUMPED_SIZE = PLAIN
    UNJUMPED = PLAIN
    JUMP_SIZE = PLAIN
    JUMP = PLAIN
    SIGN = PLAIN
    ERROR_IN_UNITS = PLAIN
    ERROR_IN_JITTERS = PLAIN
    REPEATS = PLAIN


class Sequence(Feature):
    """One slot of the short ring, for the two-sided scorer. The shared features come first."""

    IS_PRESENT = SHARED
    MOVE_AGAINST_NEARBY = SHARED
    MOVE_IN_SPREADS = SHARED
    OFF_SHAPE = SHARED
    GROWTH = SHARED
    LEVEL = SHARED
    MOVE = PLAIN
    SIZE = PLAIN
    SIZE_AGAINST_NEARBY = PLAIN
    IS_REPEAT = PLAIN
    IS_AT_LEAST = PLAIN
    DISTANCE = PLAIN
    ROUGHNESS = PLAIN
    HAS_SHAPE = PLAIN
    SHAPE = PLAIN
    SHAPE_MOVE = PLAIN
    MOVE_OFF_SHAPE = PLAIN
    DAY_SIN = PLAIN
    DAY_COS = PLAIN
    BEND = PLAIN
    PLACE = PLAIN
    OFF_MEDIAN = PLAIN
    PEERS_FIT = PLAIN  # the share of the series' variance that the peers then present explain
    OFF_PEERS = PLAIN
    OFF_PEERS_IN_SPREADS = PLAIN
    MOVE_OFF_PEERS = PLAIN


OWN_CONTEXT, SIBLING_CONTEXT, OWN_CANDIDATES, SIBLING_CANDIDATES = map(
    len, (Context, SiblingContext, Candidate, SiblingCandidate)
)
RUN_CANDIDATES, RUN_CONTEXT, SURPRISES = map(len, (RunCandidate, RunContext, Surprise))
RUN_FEATURES = RUN_CANDIDATES + RUN_CONTEXT
OWN_SEQUENCE, SHARED_SEQUENCE = len(Sequence), len(Sequence.tagged(SHARED))
FIRST_LINEAR, FIRST_PULL = Candidate.tagged(LINEAR)[0], Candidate.tagged(PULL)[0]
EVIDENCE, OUTLOOK_CANDIDATES, ESTIMATES, END_CANDIDATES = map(len, (Evidence, OutlookCandidate, Estimate, EndCandidate))
FIRST_RAW_ESTIMATE, FIRST_STUDIED = Estimate.tagged(RAW)[0], OutlookCandidate.tagged(STUDIED)[0]
OUTLOOK_PARTS = (EVIDENCE, ESTIMATES - FIRST_RAW_ESTIMATE, OUTLOOK_CANDIDATES, ESTIMATES)
OUTLOOK = sum(OUTLOOK_PARTS)
OUTLOOK_INPUTS = OUTLOOK + OUTLOOK_CANDIDATES + ESTIMATES  # the networks read these two on two scales


@shared
def outlook_parts(outlook: Any) -> tuple[Any, Any, Any, Any]:
    """The evidence, the misfits, the candidates and the estimates."""
    candidates, estimates = OUTLOOK - ESTIMATES - OUTLOOK_CANDIDATES, OUTLOOK - ESTIMATES
    return outlook[:EVIDENCE], outlook[EVIDENCE:candidates], outlook[candidates:estimates], outlook[estimates:OUTLOOK]


@shared
def context_width(siblings: int) -> int:
    return OWN_CONTEXT + siblings * SIBLING_CONTEXT


@shared
def candidate_width(siblings: int) -> int:
    return OWN_CANDIDATES + siblings * SIBLING_CANDIDATES


@shared
def live_width(siblings: int) -> int:
    return context_width(siblings) + candidate_width(siblings)


@shared
def final_width(siblings: int) -> int:
    return live_width(siblings) + candidate_width(siblings) + RUN_FEATURES


def generator_width(siblings: int) -> int:
    return live_width(siblings) + OUTLOOK


def reviser_width(siblings: int) -> int:
    return final_width(siblings) + OUTLOOK + END_CANDIDATES


def causal_width(siblings: int) -> int:
    return live_width(siblings) + SURPRISES


@shared
def sequence_width(siblings: int) -> int:
    return OWN_SEQUENCE + siblings * SHARED_SEQUENCE


MAX_CANDIDATES = candidate_width(MAX_SIBLINGS)
MAX_LIVE, MAX_FINAL = generator_width(MAX_SIBLINGS), reviser_width(MAX_SIBLINGS)
MAX_DETECTOR, MAX_SEQUENCE = causal_width(MAX_SIBLINGS), sequence_width(MAX_SIBLINGS)
