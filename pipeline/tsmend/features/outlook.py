"""The outlook: the part of a row that the generator and the reviser read, and the detector does not.

It joins three things: what the peers and the series' dynamics say, the value that a linear model then expects, and the
faulty values less their error against that.
"""

import math

from tsmend.features.dynamics import describe_dynamics
from tsmend.features.errors import describe_errors, forget_errors, track_error
from tsmend.features.live import settle
from tsmend.features.peers import describe_peers
from tsmend.features.raw import eased, start_track
from tsmend.features.siblings import REGRESSION
from tsmend.features.table import (
    END_CANDIDATES,
    ESTIMATES,
    FIRST_LINEAR,
    FIRST_RAW_ESTIMATE,
    FIRST_STUDIED,
    OUTLOOK,
    OUTLOOK_CANDIDATES,
    Candidate,
    Context,
    EndCandidate,
    Estimate,
    Evidence,
    OutlookCandidate,
    outlook_parts,
)
from tsmend.kernels import Floats, Record, kernel, record
from tsmend.peers.guess import GUESS, NAMED_PEERS
from tsmend.peers.table import Peers
from tsmend.readings import DAY
from tsmend.schema import Schema, band_of
from tsmend.windows.rings import REACH, RECENT, RING

LIVE_POINT, FINAL_POINT = range(2)
"""A live point's error is tracked, and a final one's peers are read on both sides."""
_CURVES = (2, 5, 12)
_LEANS = 0.2  # the linear model's weight on the peers, from which a repair names them

OUTLOOK_SCRATCH = record(guess=GUESS, regression=REGRESSION, named=("i4", NAMED_PEERS))
"""`named` is the peers that the last point leaned on, or -1."""


@kernel
def start_memory(memory: Record, profile: Record, slot: int, raw: float, base: float) -> None:
    start_track(memory.folded, profile, slot, raw, base)
    forget_errors(memory.errors)
    memory.misses.stage = 0


@kernel
def _lateness(slots: float, reach: float) -> float:
    """The networks are shown no longer a run than they have learnt from."""
    return math.log(max(min(slots, reach) / REACH, 1.0))


@kernel
def describe_outlook(
    schema: Schema,
    peers: Peers,
    series: Record,
    anchor: Record,
    slot: int,
    sort: int,
    memory: Record,
    scratch: Record,
    row: Floats,
    outlook: Floats,
) -> None:
    """`row` is the point's live row."""
    adapter, age, time = schema.adapters[series.profile.adapter], slot - anchor.slot, series.times[slot % RING]
    own, (evidence, misfits, candidates, estimates) = row[schema.layout.context :], outlook_parts(outlook)
    for i in range(OUTLOOK):
        outlook[i] = 0.0
    for i in range(NAMED_PEERS):
        scratch.named[i] = -1
    evidence[Evidence.BAND], evidence[Evidence.LATENESS] = band_of(age), _lateness(age, adapter.reach)
    evidence[Evidence.DAYS_OLD] = min(age, adapter.reach) * series.profile.rhythm.period / DAY
    ahead = sort == FINAL_POINT
    describe_peers(
        peers, series, anchor, time, ahead, memory.misses, scratch.guess, own, evidence, candidates, scratch.named
    )
    describe_dynamics(schema.layout, peers.store, anchor, row, evidence, candidates, scratch.regression)
    settle(candidates, OUTLOOK_CANDIDATES)
    weights, expected = adapter.expectation[band_of(age)], 0.0
    of_peers = weights[schema.layout.candidates :]
    for i in range(FIRST_LINEAR, schema.layout.candidates):
        expected += weights[i] * own[i]
    for i in range(OUTLOOK_CANDIDATES):
        expected += of_peers[i] * candidates[i]
    if abs(of_peers[OutlookCandidate.BY_LEVELS]) + abs(of_peers[OutlookCandidate.BY_CHANGES]) < _LEANS:
        for i in range(NAMED_PEERS):
            scratch.named[i] = -1
    for i in range(ESTIMATES):
        estimates[i] = expected
    estimates[Estimate.FROM_PEERS] = _from_peers(candidates)
    if row[Context.HAS_RAW]:
        raw, base = own[Candidate.RAW_VALUE], anchor.base[0] / series.profile.scale.unit
        if sort == LIVE_POINT:
            track_error(memory.errors, raw, age, base, estimates)
        if memory.errors.count:
            describe_errors(memory.errors, raw, age, base, row[Context.STEP], evidence, misfits, estimates)
    settle(outlook, OUTLOOK)


@kernel
def _from_peers(candidates: Floats) -> float:
    pulls = (
        candidates[OutlookCandidate.TO_RECENT]
        + candidates[OutlookCandidate.TO_HOURS]
        + candidates[OutlookCandidate.TO_DAYS]
    )
    return float(candidates[OutlookCandidate.BY_LEVELS] + pulls)


@kernel
def add_curves(anchor: Record, age: int, left: int, rise: float, unit: float, outlook: Floats) -> None:
    for i, back in enumerate(_CURVES):
        bend = (rise / (age + left) + anchor.window[0, RECENT - 1 - back] / unit / back) / (age + left + back)
        outlook[OUTLOOK + EndCandidate.SHORT_CURVE + i] = eased(-bend * age * left, 2.0 * anchor.spread[0] / unit)


@kernel
def bridge_outlook(age: int, left: int, rise: float, reach: float, at_end: Floats, outlook: Floats) -> None:
    """Makes a point's outlook a final one: changes from the straight line, and how far the guesses missed the end."""
    evidence, _, candidates, estimates = outlook_parts(outlook)
    _, _, end_candidates, end_estimates = outlook_parts(at_end)
    share, more = age / (age + left), outlook[OUTLOOK:]
    evidence[Evidence.BAND], evidence[Evidence.EARLINESS] = band_of(min(age, left)), _lateness(left, reach)
    more[EndCandidate.EXPECTED_BRIDGED] = estimates[Estimate.EXPECTED] - share * end_estimates[Estimate.EXPECTED]
    more[EndCandidate.EXPECTED_MISS] = rise - end_estimates[Estimate.EXPECTED]
    more[EndCandidate.PEERS_MISS] = rise - end_estimates[Estimate.FROM_PEERS]
    more[EndCandidate.LEVELS_MISS] = rise - end_candidates[OutlookCandidate.BY_LEVELS]
    more[EndCandidate.CHANGES_MISS] = rise - end_candidates[OutlookCandidate.BY_CHANGES]
    for change in (OutlookCandidate.BY_LEVELS, OutlookCandidate.BY_CHANGES):
        candidates[change] -= share * end_candidates[change]
    for i in range(FIRST_STUDIED, OUTLOOK_CANDIDATES):
        candidates[i] -= share * end_candidates[i]
    for i in range(FIRST_RAW_ESTIMATE, ESTIMATES):
        estimates[i] = estimates[i] - share * rise if evidence[Evidence.TRACKED] else 0.0
    for i in range(FIRST_RAW_ESTIMATE):
        estimates[i] -= share * rise
    settle(outlook, OUTLOOK + END_CANDIDATES)
