"""The engine that files, the daemon and training share.

It reads no clock and does no I/O. Its output is a function of the model and of each sensor's readings within
`horizon`, however they are cut into batches.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from tsmend.engine.finish import finish
from tsmend.engine.intake import Reading
from tsmend.engine.results import gather
from tsmend.engine.scan import Batch, count_ahead, scan
from tsmend.engine.state import State, sensor_bytes
from tsmend.engine.waves import Runner
from tsmend.engine.work import Work, clear, make_work
from tsmend.errors import InputError
from tsmend.model.model import Model
from tsmend.options import RepairOptions
from tsmend.readings import Readings, marks_of
from tsmend.repairs import Result
from tsmend.rules import apply_rules
from tsmend.windows.kernels import Records
from tsmend.windows.layout import RING

STATE_BUDGET = 4 * 2**30
"""Bytes of rings, where the options set no limit on sensors."""

Part = tuple[State, Readings]


class Scanner:
    """The engine without its networks: it moves the rings, and describes the points that need repair."""

    def __init__(self, model: Model, options: RepairOptions) -> None:
        self.model, self.options, self.model_id, self.frame = model, options, model.id, model.frame
        span = int(model.frame.grid["span"])
        self.horizon = max(span, options.max_outage) + (3 * RING + options.max_gap) * model.period
        self.max_sensors = options.max_sensors or STATE_BUDGET // sensor_bytes(model)
        self.work = make_work(options, model, self.horizon)
        self._reading = Reading(*(np.zeros(len(model.channels), kind) for kind in ("f8", "u1", "f8", "?")))
        self._states: WeakSet[State] = WeakSet()

    def new_state(self) -> State:
        state = State(self.model, self.model_id)
        self._states.add(state)
        return state

    def restore(self, arrays: dict[str, NDArray[Any]], meta: dict[str, str]) -> State:
        state = self.new_state()
        state.load(arrays, meta)
        return state

    def adopt(self, state: State) -> None:
        state.hand_to(self.model, self.model_id)
        self._states.add(state)

    def fills_ahead(self, state: State, readings: Readings) -> NDArray[np.int64]:
        """How many slots each reading may fill, or revise of the runs now open."""
        rows, fills = self._rows(state, readings), np.zeros(len(readings), np.int64)
        times, marks = _dense(readings.times, "i8"), _dense(readings.marks, "u1")
        count_ahead(state.rings, rows, times, marks, self.model.period, self.options.max_gap, fills)
        return fills

    def scan(self, parts: Sequence[Part], drain: Callable[[Work, list[tuple[int, int]]], None]) -> list[Batch]:
        """Scans every part. Whenever the work is full, and at the end, `drain` gets it with each part's first point."""
        work, batches, starts = self.work, [], []
        clear(work)
        for number, (state, readings) in enumerate(parts):
            batches.append(self._batch(state, readings))
            work.desk["part"], done = number, 0
            while done < len(readings):
                starts.append((number, int(work.desk["points"])))
                done = scan(self.frame, state.rings, work, batches[-1], self._reading, done)
                if done < len(readings):
                    drain(work, starts)
                    clear(work)
                    starts = []
        drain(work, starts)
        return batches

    def _rows(self, state: State, readings: Readings) -> NDArray[np.int64]:
        if len(readings) and state.look_up(readings.sensors).min() < 0:
            state.admit(readings.sensors, self.max_sensors - sum(map(len, self._states)))
        return state.look_up(readings.sensors)

    def _batch(self, state: State, readings: Readings) -> Batch:
        shape = len(readings), len(self.model.channels)
        truths = np.zeros((0, shape[1])) if readings.truths is None else readings.truths
        fillable = np.ones(shape[0], np.bool_) if readings.fillable is None else readings.fillable
        shapes = {readings.values.shape, readings.marks.shape, shape if readings.truths is None else truths.shape}
        if shapes != {shape} or {len(readings.sensors), len(fillable)} != {shape[0]}:
            raise InputError(f"the model needs {shape[1]} channels for each reading: {', '.join(self.model.channels)}")
        ruled = apply_rules(replace(readings, truths=truths if len(truths) else None), self.model.rules)
        rows = self._rows(state, readings)
        state.done_with_batch()
        return Batch(
            rows,
            _dense(ruled.times, "i8"),
            _dense(ruled.values, "f8"),
            _dense(ruled.marks, "u1"),
            _dense(truths if ruled.truths is None else ruled.truths, "f8"),
            _dense(fillable, "?"),
            np.zeros(shape, np.bool_),
            np.zeros(shape[0], np.uint8),
            np.zeros(shape[0], np.int64),
        )


def _dense(array: NDArray[Any], kind: str) -> NDArray[Any]:
    """Any other layout would compile the kernels again."""
    return np.require(array, kind, ["C", "A", "W"])


class Engine(Scanner):
    """Repairs streams of readings. One thread may use it at a time."""

    def __init__(self, model: Model, options: RepairOptions | None = None) -> None:
        super().__init__(model, options or RepairOptions())
        self._runner = Runner(model, self.options.device)
        self._warm()

    @property
    def device(self) -> str:
        return str(self._runner.device)

    @property
    def device_failures(self) -> int:
        return self._runner.failures

    def step(self, parts: Sequence[Part]) -> list[Result]:
        """Repairs a batch from each of several streams. Each state may appear once."""
        found: list[list[Records]] = [[] for _ in parts]

        def drain(work: Work, starts: list[tuple[int, int]]) -> None:
            self._runner.run(work, [state.arrays["carry"] for state, _ in parts])
            ends = [start for _, start in starts[1:]] + [int(work.desk["points"])]
            for (number, start), end in zip(starts, ends, strict=False):
                if end > start:
                    finish(self.model.facts, parts[number][0].arrays["tracks"], work.points[start:end])
                    found[number].append(work.points[start:end].view(np.uint8).copy())

        batches = self.scan(parts, drain)
        results = [
            gather(state, batch, points, readings.sensors)
            for (state, readings), batch, points in zip(parts, batches, found, strict=True)
        ]
        for state, _ in parts:
            state.evict_idle(self.horizon)
        return results

    def absorb(self, state: State, readings: Readings) -> None:
        """Brings a state up to date, with output off."""
        settings = {name: self.work.desk[name] for name in ("revise", "shadow_every", "audit_every")}
        for name in settings:
            self.work.desk[name] = 0
        try:
            self.step([(state, readings)])
        finally:
            for name, setting in settings.items():
                self.work.desk[name] = setting

    def _warm(self) -> None:
        """Compiles the kernels and runs both networks once, so that the first real batch does not wait."""
        values = np.tile(self.model.facts["centre"], (12, 1))
        values[9:11] = np.nan
        readings = Readings([""] * 12, np.arange(12) * self.model.period, values, marks_of(values))
        state = self.new_state()
        self.fills_ahead(state, readings)
        self.step([(state, readings)])
        self._states.discard(state)
