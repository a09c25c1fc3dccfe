"""The engine that files, the daemon and training share.

It reads no clock and does no I/O. A stream's output is a function of the model, the rules and its readings, however
they are cut into batches. Peers in other streams are read as they stand.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tsmend.engine import handover
from tsmend.engine.audit import AUDIT_EVERY
from tsmend.engine.buffers import Scan, ScanConfig, clear, make_output, make_scratch
from tsmend.engine.catalog import Catalog, Key
from tsmend.engine.directory import Directory
from tsmend.engine.plausible import restore_plausible
from tsmend.engine.results import gather
from tsmend.engine.scan import PROBE, ScanInput, count_ahead, scan_readings
from tsmend.engine.state import State, sensor_bytes
from tsmend.engine.stowing import STOWED_BYTES, stow
from tsmend.engine.turns import turns
from tsmend.errors import InputError
from tsmend.formats.records import Arrays
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.peers.table import Peers
from tsmend.readings import HOUR, WEEK, Mark, Readings, marks_of
from tsmend.repairers.finish import finish
from tsmend.repairers.points import Output
from tsmend.repairers.runner import Runner
from tsmend.repairs import Cause, Note, Points, Result
from tsmend.series.rules import Rules
from tsmend.windows.long_ring import fit_rings, span_of
from tsmend.windows.rings import RING

STATE_BUDGET = 4 * 2**30
"""Bytes of rings, where the options set no limit on sensors."""
_USUAL_CHANNELS = 4  # of a sensor, where the model does not know

Part = tuple[State, Readings]
Drain = Callable[[Output], None]


class Scanner:
    """The engine without its networks: it moves the rings, and describes the points that need repair."""

    def __init__(self, catalog: Catalog, options: RepairOptions, **training: Any) -> None:
        """`training` sets the parts of ScanConfig that only training uses."""
        self.catalog, self.model, self.options = catalog, catalog.model, options
        model, channels = self.model, len(self.model.channels)
        period = min(max(model.settings.periods), max(model.period, HOUR))
        span = span_of(model.longest_lag, period)
        max_outage = WEEK if options.max_outage is None else options.max_outage
        self.horizon = max(span, max_outage) + (3 * RING + options.max_gap) * period
        # The base model has the channels of every kind of sensor, so its budget is counted in series.
        self.max_sensors = options.max_sensors or STATE_BUDGET // sensor_bytes(model, None if model.is_trained else 1)
        self.max_series = sys.maxsize if model.is_trained or options.max_sensors else self.max_sensors
        self.audited = catalog.may_replace and options.revise
        self.config = ScanConfig(
            max_gap=int(options.max_gap),
            max_outage=int(max_outage),
            outlast=options.max_outage is None,
            horizon=int(self.horizon),
            fill_silence=bool(options.fill_silence),
            revise=bool(options.revise),
            shadow_every=int(options.shadow_every) * (channels if model.is_trained else min(channels, _USUAL_CHANNELS)),
            audit_every=AUDIT_EVERY * self.audited,
        )._replace(**training)
        self.output, self.scratch = make_output(channels, options.max_gap), make_scratch(channels, model.cells)
        self._states: WeakKeyDictionary[State, Directory] = WeakKeyDictionary()
        self.tick = model.peer_period if options.peers == "all" else 0  # unless 0, streams are taken in steps of this
        self._shared = Directory(len(model.peers)) if self.tick else None

    def new_state(self) -> State:
        self._hold(state := State(self.catalog))
        return state

    def _hold(self, state: State) -> None:
        self._states[state] = self._shared or Directory(len(self.model.peers))

    def release(self, state: State) -> None:
        """The state is of no more use: no other reads its series as peers, and its sensors make room."""
        self._states.pop(state, None)

    def retrace(self, state: State) -> State | None:
        """A state for a second scan of all that `state` has seen, if that had long runs. `state` is of no more use."""
        if not state.ends:
            return None
        again, ends = self.new_state(), np.concatenate(state.ends, dtype=state.foreseen.dtype)
        again.foreseen = ends[np.lexsort((ends["since"], ends["row"]))]
        del self._states[state]
        return again

    @property
    def second_config(self) -> ScanConfig:
        return self.config._replace(revise=False, shadow_every=0, audit_every=0, keep_ends=False, second_scan=True)

    def restore(self, arrays: Arrays, meta: dict[str, str]) -> State:
        handover.restore(state := self.new_state(), arrays, meta)
        return state

    def adopt(self, state: State) -> None:
        handover.hand_over(state, self.catalog)
        self._hold(state)

    def fills_ahead(self, state: State, readings: Readings) -> NDArray[np.int64]:
        """How many slots each reading may fill, or revise of the runs now open."""
        rows, fills = (
            self._series_of(state, readings, self._sensors_of(state, readings)),
            np.zeros(len(readings), np.int64),
        )
        times, marks = _dense(readings.times, "i8"), _dense(readings.marks, "u1")
        count_ahead(state.series, rows, times, marks, self.config.max_gap, np.empty(len(state.series), PROBE), fills)
        return fills

    def scan(self, parts: Sequence[Part], drain: Drain, config: ScanConfig | None = None) -> list[ScanInput]:
        """Scans every part. When the output is full, and at the end, `drain` gets it."""
        output, batches = self.output, [self._input(state, readings) for state, readings in parts]
        held = [state for state in self._states if state.catalog is self.catalog] if self.tick else []
        scans = [self._scan_of(number, state, held, config or self.config) for number, (state, _) in enumerate(parts)]
        given = list(zip(scans, (state.sensors for state, _ in parts), batches, strict=True))
        stowed, done = np.empty((len(parts), STOWED_BYTES), np.uint8), np.zeros(len(parts), np.int64)
        for number in range(1, len(parts)):
            stow(stowed[number], given[number])
        order, turn = turns([batch.times for batch in batches], self.tick), 0
        clear(output)
        while parts and (turn := scan_readings(given[0], stowed, order, done, turn)) < len(order):
            if count := int(output.counts["ends"]):
                parts[order[turn, 0]][0].ends.append(output.ends[:count].copy())
                output.counts["ends"] = 0
            else:
                drain(output)
                clear(output)
        drain(output)
        if self._room_for_series() <= 0:
            for (state, readings), batch in zip(parts, batches, strict=True):
                self._mark_unheld(state, readings, batch)
        return batches

    def _room_for_series(self) -> int:
        if self.max_series == sys.maxsize:
            return self.max_series
        return self.max_series - sum(state.series_held for state in self._states)

    def _mark_unheld(self, state: State, readings: Readings, batch: ScanInput) -> None:
        """A sensor's new series that found no room passes unchanged, but as a suspect where it is known to be bad."""
        tracked = np.flatnonzero(batch.sensors >= 0)
        unheld = (state.table[batch.sensors[tracked]] < 0) & ~np.isnan(readings.values[tracked])
        rows, unheld = tracked[some := unheld.any(axis=1)], unheld[some]
        batch.notes[rows] = np.where(batch.notes[rows], batch.notes[rows], Note.UNTRACKED)
        bad = unheld & np.isin(self.catalog.ruled_marks(readings, rows)[rows], (Mark.FLAGGED, Mark.UNSURE))
        causes = np.where(readings.marks[rows] == Mark.GOOD, Cause.RANGE, Cause.QUALITY)
        batch.suspects[rows] |= bad
        batch.causes[rows] = np.where(bad, causes, batch.causes[rows])

    def _scan_of(self, number: int, state: State, held: list[State], config: ScanConfig) -> Scan:
        """`held` is every state that the part's peers may lie in, or none if they lie in its own."""
        model, catalog, directory = self.model, self.catalog, self._states[state]
        if not (held and number):
            directory.refresh(held or [state])
        peers = Peers(model.peers, model.precisions, directory.addresses, state.store, self.options.peers == "off")
        return Scan(
            config, catalog.schema, catalog.rules, peers, state.foreseen, number, state.store, self.output, self.scratch
        )

    def _sensors_of(self, state: State, readings: Readings) -> NDArray[np.int64]:
        keys: Sequence[Key] = readings.sensors
        if readings.labels is not None:
            pairs = zip(readings.sensors, readings.labels, strict=True)
            keys = [sensor if label is None else (sensor, label) for sensor, label in pairs]
        if len(readings) and state.look_up(keys).min() < 0:
            state.admit(keys, min(self.max_sensors - sum(map(len, self._states)), self._room_for_series()))
        return state.look_up(keys)

    def _series_of(self, state: State, readings: Readings, sensors: NDArray[np.int64]) -> NDArray[np.int32]:
        """(n, C): the row of each point's series, or -1. A series gets its row with its first point.

        Under the base model that is its first value, since another sensor's channel may be this one's text.
        """
        if not len(state.table):
            return np.full(readings.marks.shape, -1, np.int32)
        rows = state.table.take(sensors, axis=0)
        if (new := rows < 0).any():
            reported = readings.marks != Mark.ABSENT.value if self.model.is_trained else ~np.isnan(readings.values)
            new &= reported if readings.truths is None else reported | np.isfinite(readings.truths)
            reading, column = np.nonzero(new & (sensors >= 0)[:, None])
            if len(reading):
                chosen = self._with_room(state, sensors[reading] * rows.shape[1] + column, sensors[sensors >= 0])
                state.add_series(sensors[reading[chosen]], column[chosen])
                rows = state.table.take(sensors, axis=0)
        rows[sensors < 0] = -1
        return rows

    def _with_room(self, state: State, series: NDArray[np.int64], spared: NDArray[np.int64]) -> NDArray[np.int64]:
        """The first point of each new series for which there is room, in order of arrival."""
        firsts = np.sort(np.unique(series, return_index=True)[1])
        if (short := len(firsts) - self._room_for_series()) > 0:
            state.evict(short, spared)
        return firsts[: max(self._room_for_series(), 0)]

    def _input(self, state: State, readings: Readings) -> ScanInput:
        shape = len(readings), len(self.model.channels)
        tables = (readings.values, readings.marks, readings.truths, readings.spellings)
        fillable = np.ones(shape[0], np.bool_) if readings.fillable is None else readings.fillable
        if {t.shape for t in tables if t is not None} != {shape} or {len(readings.sensors), len(fillable)} != {
            shape[0]
        }:
            raise InputError(f"the model needs {shape[1]} channels for each reading: {', '.join(self.model.channels)}")
        sensors = self._sensors_of(state, readings)
        state.done_with_batch()
        self._series_of(state, readings, sensors)
        if len(sensors) and sensors.min() < 0:
            tables = readings.values, self.catalog.ruled_marks(readings, np.flatnonzero(sensors < 0)), *tables[2:]
        values, marks, truths, spellings = (
            np.zeros((0, shape[1]), kind) if table is None else _dense(table, kind)
            for table, kind in zip(tables, ("f8", "u1", "f8", "u1"), strict=True)
        )
        said = (
            np.zeros(shape, np.bool_),
            np.zeros(shape, np.uint8),
            np.zeros(shape[0], np.uint8),
            np.zeros(shape[0], np.int64),
        )
        times, fillable = _dense(readings.times, "i8"), _dense(fillable, "?")
        return ScanInput(sensors, times, values, marks, truths, spellings, fillable, bool(readings.long_form), *said)


def _dense(array: NDArray[Any], kind: str) -> NDArray[Any]:
    """Any other layout would compile the kernels again."""
    return np.require(array, kind, ["C", "A", "W"])


class Engine(Scanner):
    """Repairs streams of readings. One thread may use it at a time. `rules` win over the model's own."""

    def __init__(
        self,
        model: Model,
        options: RepairOptions | None = None,
        rules: Rules = (),
        *,
        twice: bool = False,
        earlier: Engine | None = None,
    ) -> None:
        """`twice` says that the readings can be scanned again: see `retrace`.

        An `earlier` engine of the same options and thread lends its networks if they are the same, so that a new
        channel costs no second trial of the GPU.
        """
        options = options or RepairOptions()
        super().__init__(Catalog(model, rules, options.detect), options, keep_ends=twice and options.revise)
        if earlier and (earlier.catalog.model_id, earlier.model.settings.sizes) == (model.id, model.settings.sizes):
            self._runner: Runner = earlier._runner
        else:
            self._runner = Runner(model.networks, options.device)
        self._warm()

    @property
    def device(self) -> str:
        return str(self._runner.device)

    @property
    def device_failures(self) -> int:
        return self._runner.failures

    def step(self, parts: Sequence[Part], config: ScanConfig | None = None) -> list[Result]:
        """Repairs a batch from each of several streams. Each state may appear once."""
        found: list[list[NDArray[np.uint8]]] = [[] for _ in parts]

        def drain(output: Output) -> None:
            self._runner.run(output, [state.carry for state, _ in parts])
            points = output.points[: output.counts["points"]]
            owners, rows = points["part"], points.view(np.uint8).reshape(-1, points.itemsize)
            for number in np.flatnonzero(np.bincount(owners)).tolist():
                found[number].append((rows.copy() if len(parts) == 1 else rows[owners == number]).reshape(-1))
                finish(parts[number][0].series, found[number][-1].view(points.dtype))
                if self.audited:
                    restore_plausible(found[number][-1].view(points.dtype))

        batches = self.scan(parts, drain, config)
        return [
            gather(state, batch, points, readings)
            for (state, readings), batch, points in zip(parts, batches, found, strict=True)
        ]

    def revisit(self, state: State, readings: Readings) -> Result:
        """With a state from `retrace`: revises the points that had left the rings when their runs ended."""
        return self.step([(state, readings)], self.second_config)[0]

    def end(self, state: State) -> Points:
        """At the end of a stream: the revisions that a last audit makes of each sensor's last slots."""
        keys = [key if isinstance(key, tuple) else (key, None) for key in state.rows if self.audited]
        values, labels = np.full((len(keys), len(self.model.channels)), np.nan), [label for _, label in keys]
        marks, times = np.full(values.shape, Mark.ABSENT, np.uint8), np.zeros(len(keys), np.int64)
        readings = Readings([sensor for sensor, _ in keys], times, values, marks, labels=labels)
        return self.step([(state, readings)], self.config._replace(ending=True, fill_silence=False))[0].revisions

    def absorb(self, state: State, readings: Readings) -> None:
        """Brings a state up to date, with output off."""
        self.absorb_together([(state, readings)])

    def absorb_together(self, parts: Sequence[Part]) -> None:
        self.step(parts, self.config._replace(revise=False, shadow_every=0, audit_every=0))

    def _warm(self) -> None:
        """Compiles the kernels and runs both networks once, so that the first real batch does not wait."""
        values = np.tile(self.model.profiles["scale"]["centre"][-1], (12, 1)) + np.arange(12)[:, None] * 1e-3
        values[9:11] = np.nan
        readings = Readings([""] * 12, np.arange(12) * self.model.period, values, marks_of(values))
        state = self.new_state()
        self.fills_ahead(state, readings)
        self.step([(state, readings), (other := self.new_state(), readings.take(slice(0)))])
        fit_rings(self.catalog.schema.layout, state.series[:0], state.long, state.long)
        del self._states[state], self._states[other]
