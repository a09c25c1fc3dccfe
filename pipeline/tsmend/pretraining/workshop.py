"""Other processes make the worlds and draw from them, while this one learns. A world follows from its numbers alone."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from tsmend.model import Model
from tsmend.pretraining.worlds import Tables, World, make_world

_FEWEST = 4  # worlds in a draw
_JOBS = 30  # in a draw, at most: each tensor that a job returns keeps a file open, and 1,024 is a common limit


@dataclass(frozen=True)
class Task[T]:
    """What to take from each world, and how several such results become one."""

    draw: Callable[[World, np.random.Generator], T | None]
    join: Callable[[list[T]], T]
    peers: bool = False  # choosing them is slow, and not every network reads them


def _same[T](found: T) -> T:
    return found


class Workshop:
    def __init__(self, model: Model, seed: int, workers: int) -> None:
        self._model, self._seed = model, seed
        self._pool = ProcessPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))

    def order[T](self, task: Task[T], worlds: int, *numbers: int, each: Callable[[T], T] = _same) -> Callable[[], T]:
        """Starts drawing with the model as it stands. The result waits for the jobs, and joins `each` of theirs."""
        tables = Tables(*(getattr(self._model, name).copy() for name in Tables._fields))
        shares = batched(range(max(worlds, _FEWEST)), worlds // _JOBS + 1, strict=False)
        jobs = [self._pool.submit(_work, task, tables, [self._seed, *numbers], share) for share in shares]
        return lambda: task.join([each(found) for job in jobs if (found := job.result()) is not None])

    def draw[T](self, task: Task[T], worlds: int, *numbers: int) -> T:
        return self.order(task, worlds, *numbers)()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _work[T](task: Task[T], tables: Tables, numbers: list[int], share: tuple[int, ...]) -> T | None:
    rngs = (np.random.default_rng([*numbers, number]) for number in share)
    worlds = ((make_world(tables, rng, task.peers), rng) for rng in rngs)
    found = (task.draw(world, rng) for world, rng in worlds if len(world.part))
    return task.join(kept) if (kept := [one for one in found if one is not None]) else None
