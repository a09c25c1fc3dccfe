"""What a series' peers say of its value at a time. All values here are warped."""

import math

from tsmend.kernels import Floats, Record, kernel, record
from tsmend.peers.gaussian import SOLVER, condition, departure, find_weights
from tsmend.peers.reading import read_taps
from tsmend.peers.table import CHANGE_TAPS, LEVEL_TAPS, Peers, matrices_of, width_of
from tsmend.series.profile import ANALOG, TRAINED
from tsmend.windows.run_memory import MAX_PEERS

NAMED_PEERS = 3
_MOST_ASTRAY = 2  # peers that may be dropped
_LEAST_SHARE = 0.08  # of the weights, for a peer to be named
_GOOD = 0.25  # of the series' variance, at most, that good peers leave unexplained

GUESS = record(
    value="f8",
    deviation="f8",  # of its error
    unexplained="f8",  # the share of the series' variance
    departure="f8",  # of the peer that is furthest from the others
    taps=("f8", LEVEL_TAPS * MAX_PEERS),
    solver=SOLVER,
)


@kernel
def has_peers(peers: Peers, profile: Record) -> bool:
    trained = profile.peering >= 0 and profile.scale.source == TRAINED and profile.kind == ANALOG
    return bool(trained and peers.table[profile.peering].count > 0)


@kernel
def guess_level(peers: Peers, own: Record, time: int, period: int, guess: Record) -> bool:
    """False if no peer is present. A peer that has left all the others may have a fault that nobody has seen."""
    if not read_taps(peers, own, time, period, guess.taps):
        return False
    matrices, solver = matrices_of(peers.precisions, own.start, own.count), guess.solver
    width = width_of(LEVEL_TAPS, own.count)
    for dropped in range(_MOST_ASTRAY + 1):
        for i in range(1, width):
            solver.vector[i] = guess.taps[i - 1] - matrices.means[i]
        condition(matrices.levels, width, solver)
        furthest, guess.departure = 0, 0.0
        for p in range(own.count):
            away = departure(matrices.levels, width, width_of(LEVEL_TAPS, p), LEVEL_TAPS, solver)
            if away > guess.departure:
                furthest, guess.departure = p, away
        if guess.departure <= matrices.astray[0] or dropped == _MOST_ASTRAY:
            break
        for tap in range(LEVEL_TAPS):
            guess.taps[furthest * LEVEL_TAPS + tap] = math.nan
    _take(guess, matrices.means[0], matrices.variances[0])
    return True


@kernel
def _take(guess: Record, mean: float, variance: float) -> None:
    guess.value, guess.deviation = mean + guess.solver.mean, math.sqrt(guess.solver.variance)
    guess.unexplained = guess.solver.variance / variance


@kernel
def guess_change(peers: Peers, own: Record, before: Floats, guess: Record) -> None:
    """After `guess_level`: the series' change since its peers had the values `before`."""
    matrices = matrices_of(peers.precisions, own.start, own.count)
    for p in range(own.count):
        for tap in range(CHANGE_TAPS):
            guess.solver.vector[width_of(CHANGE_TAPS, p) + tap] = guess.taps[p * LEVEL_TAPS + tap] - before[p]
    condition(matrices.changes, width_of(CHANGE_TAPS, own.count), guess.solver)
    _take(guess, 0.0, matrices.variances[1])


@kernel
def are_good(peers: Peers, series: Record, time: int, guess: Record) -> bool:
    """Whether the peers that are present explain most of the series. If so, `guess` is theirs."""
    if not has_peers(peers, series.profile):
        return False
    own = peers.table[series.profile.peering]
    return bool(guess_level(peers, own, time, series.profile.rhythm.period, guess) and guess.unexplained <= _GOOD)


@kernel
def name_peers(peers: Peers, own: Record, guess: Record, named: Floats) -> None:
    """After `guess_level`: the peers with the largest weights, first in `named`."""
    solver, total = guess.solver, 0.0
    find_weights(matrices_of(peers.precisions, own.start, own.count).levels, width_of(LEVEL_TAPS, own.count), solver)
    weights = solver.solution
    for p in range(own.count):
        weights[p] = 0.0
        for i in range(width_of(LEVEL_TAPS, p), width_of(LEVEL_TAPS, p + 1)):
            weights[p] += abs(solver.pull[i]) if solver.vector[i] == solver.vector[i] else 0.0
        total += weights[p]
    for place in range(NAMED_PEERS):
        best = 0
        for p in range(own.count):
            best = p if weights[p] > weights[best] else best
        named[place], weights[best] = own.peers[best] if weights[best] > _LEAST_SHARE * total else -1, 0.0
