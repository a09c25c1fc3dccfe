"""The conditional mean of a Gaussian's first variable, given those of the others that are present.

With the precision matrix, only the absent variables have to be solved for, and they are usually few.
"""

import math

from tsmend.kernels import Floats, Record, kernel, record
from tsmend.peers.table import LEVEL_TAPS, width_of
from tsmend.windows.run_memory import MAX_PEERS

_WIDTH = width_of(LEVEL_TAPS, MAX_PEERS)

SOLVER = record(
    vector=("f8", _WIDTH),  # NaN where absent
    pull=("f8", _WIDTH),  # the precision times the vector
    absent=("i8", _WIDTH),  # the first variable comes last
    count="i8",
    system=("f8", (_WIDTH, _WIDTH + 1)),  # the absent variables' equations, made triangular
    solution=("f8", _WIDTH),
    mean="f8",
    variance="f8",
)


@kernel
def _add_row(total: Floats, precision: Floats, width: int, row: int, weight: float) -> None:
    values = precision[row * width : (row + 1) * width]
    for j in range(width):
        total[j] += weight * values[j]


@kernel
def condition(precision: Floats, width: int, solver: Record) -> None:
    """Sets the mean and the variance, and leaves in `pull` how far each present variable is from its own guess."""
    count = 0
    for i in range(width):
        solver.pull[i] = 0.0
    for i in range(width - 1, -1, -1):
        if i and solver.vector[i] == solver.vector[i]:
            _add_row(solver.pull, precision, width, i, solver.vector[i])
        else:
            solver.absent[count], count = i, count + 1
    solver.count, system = count, solver.system
    for i in range(count):
        for j in range(i, count):
            system[i, j] = precision[solver.absent[i] * width + solver.absent[j]]
        system[i, count] = -solver.pull[solver.absent[i]]
    for k in range(count):
        for i in range(k + 1, count):
            factor, source, target = system[k, i] / system[k, k], system[k, i : count + 1], system[i, i : count + 1]
            for j in range(len(source)):
                target[j] -= factor * source[j]
    solver.variance = 1.0 / system[count - 1, count - 1]
    _substitute(precision, width, solver)
    solver.mean = solver.solution[count - 1]


@kernel
def _substitute(precision: Floats, width: int, solver: Record) -> None:
    count, system = solver.count, solver.system
    for k in range(count - 1, -1, -1):
        rest = system[k, count]
        for j in range(k + 1, count):
            rest -= system[k, j] * solver.solution[j]
        solver.solution[k] = rest / system[k, k]
        _add_row(solver.pull, precision, width, solver.absent[k], solver.solution[k])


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
