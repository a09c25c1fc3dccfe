"""The conditional mean of a Gaussian's first variable, given those of the others that are present.

With the precision matrix, only the absent variables have to be solved for, and they are usually few. The loops
take four rows or columns at a time and use unsigned indices, since they are too short to pay for numba's checks.
"""

import math

import numpy as np

from tsmend.kernels import Floats, Record, hot, kernel, record
from tsmend.peers.table import LEVEL_TAPS, width_of
from tsmend.windows.run_memory import MAX_PEERS

_WIDTH = width_of(LEVEL_TAPS, MAX_PEERS)

SOLVER = record(
    vector=("f4", _WIDTH),  # NaN where absent
    pull=("f4", _WIDTH),  # the precision times the vector
    absent=("i8", _WIDTH),  # the first variable comes last
    count="i8",
    system=("f8", (_WIDTH, _WIDTH + 4)),  # the absent variables' equations, made triangular
    inverses=("f8", _WIDTH),  # of its diagonal
    solution=("f8", _WIDTH),
    starts=("u8", _WIDTH + 4),  # of the precision's rows that are being added to `pull`,
    weights=("f4", _WIDTH + 4),  # and their weights
    mean="f8",
    variance="f8",
)


@hot
def _add_rows(precision: Floats, width: int, count: int, solver: Record) -> None:
    starts, weights = solver.starts, solver.weights
    for k in range(count, count + 4):
        starts[k], weights[k] = 0, 0.0
    for k in range(0, count, 4):
        a, b, c, d = starts[k], starts[k + 1], starts[k + 2], starts[k + 3]
        of_a, of_b, of_c, of_d = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for j in range(np.uint64(width)):
            first = of_a * precision[a + j] + of_b * precision[b + j]
            solver.pull[j] += first + (of_c * precision[c + j] + of_d * precision[d + j])


@kernel
def condition(precision: Floats, width: int, solver: Record) -> None:
    """Sets the mean and the variance, and leaves in `pull` how far each present variable is from its own guess."""
    count = present = 0
    for i in range(width - 1, -1, -1):
        known = i > 0 and solver.vector[i] == solver.vector[i]
        solver.pull[i], solver.absent[count] = 0.0, i
        solver.starts[present], solver.weights[present] = i * width, solver.vector[i]
        count, present = count + (not known), present + known
    _add_rows(precision, width, present, solver)
    solver.count = count
    _eliminate(precision, width, solver)
    _substitute(precision, width, solver)
    solver.mean, solver.variance = solver.solution[count - 1], solver.inverses[count - 1]


@kernel
def _eliminate(precision: Floats, width: int, solver: Record) -> None:
    count, system, absent, factors = solver.count, solver.system, solver.absent, solver.solution
    for i in range(count):
        for j in range(np.uint64(i), np.uint64(count)):
            system[i, j] = precision[np.uint64(absent[i] * width + absent[j])]
        system[i, count] = -solver.pull[absent[i]]
        for k in range(i):
            factors[k] = system[k, i] * solver.inverses[k]
        for column in range(i, count + 1, 4):
            first, a, b, c, d = np.uint64(column), 0.0, 0.0, 0.0, 0.0
            for k in range(i):
                row, factor = system[k, first:], factors[k]
                a, b, c, d = a + factor * row[0], b + factor * row[1], c + factor * row[2], d + factor * row[3]
            for place, total in enumerate((a, b, c, d)):
                system[i, column + place] -= total
        solver.inverses[i] = 1.0 / system[i, i]


@kernel
def _substitute(precision: Floats, width: int, solver: Record) -> None:
    count, system = solver.count, solver.system
    for k in range(count - 1, -1, -1):
        rest = system[k, count]
        for j in range(np.uint64(k + 1), np.uint64(count)):
            rest -= system[k, j] * solver.solution[j]
        solver.solution[k] = solver.weights[k] = rest * solver.inverses[k]
        solver.starts[k] = solver.absent[k] * width
    _add_rows(precision, width, count, solver)


@kernel
def find_weights(precision: Floats, width: int, solver: Record) -> None:
    """After `condition`: puts in `pull` the weight that each present variable has in the mean."""
    for k in range(solver.count):
        solver.system[k, solver.count] = -1.0 * (k == solver.count - 1)
    for i in range(width):
        solver.pull[i] = 0.0
    _substitute(precision, width, solver)


@kernel
def departure(precision: Floats, width: int, first: int, taps: int, solver: Record) -> float:
    """After `condition`: by how many standard deviations some variables together have left the others."""
    pull = weight = 0.0
    for i in range(first, first + taps):
        if solver.vector[i] == solver.vector[i]:
            pull += solver.pull[i]
            for j in range(first, first + taps):
                weight += precision[i * width + j] if solver.vector[j] == solver.vector[j] else 0.0
    return abs(pull) / math.sqrt(weight) if weight > 0.0 else 0.0
