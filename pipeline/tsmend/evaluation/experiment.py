"""An evaluation: split a history 60/20/20 in time, train on the first two parts, and score every method on the last.

Each model is trained once. Only the test part's faults vary.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tsmend.engine.engine import Engine
from tsmend.errors import InputError, SettingError
from tsmend.evaluation.contenders import FINAL, IN_FILE, LIVE, MODES, Contender, with_model, without_model
from tsmend.evaluation.detection import Detection, try_detection
from tsmend.evaluation.examples import Pair, Picker
from tsmend.evaluation.joint import Joint
from tsmend.evaluation.metrics import Errors, Scoreboard, errors_of, scoreboard
from tsmend.evaluation.screening import screened
from tsmend.evaluation.timeline import Timeline, find_timelines
from tsmend.evaluation.trials import (
    REAL_KINDS,
    Holdout,
    Spreads,
    Trial,
    injected_trial,
    long_trial,
    reference_trial,
    spreads_of,
)
from tsmend.model import Model
from tsmend.options import Detect, PeerScope, RepairOptions, TrainOptions
from tsmend.paper.segments import TRAIN_END, VALIDATION_END
from tsmend.readings import Readings
from tsmend.series.rules import ALL, Rules, apply_rules, for_channels, rule_for
from tsmend.tables.history import read_history
from tsmend.tables.mapping import Mapping, Overrides
from tsmend.tables.opening.sources import Source
from tsmend.training.epochs import OnProgress
from tsmend.training.faults import KINDS
from tsmend.training.history import arrange, trusted_values
from tsmend.training.preparation import FEWEST_ROWS
from tsmend.training.trainer import Report, fit

RATES = (0.1, 0.2, 0.3, 0.4, 0.5)
MAX_RATE = 0.8
VALIDATION_SHARE = round(1 - TRAIN_END / VALIDATION_END, 6)  # of the history before the test part
REAL, SHORT, LONG = "real faults", "short faults", "long faults"
ENOUGH_FAULTS = 30  # for a score to be more than a rough guide
_LONG_DRAWS = 4
_PEERS: PeerScope = "partition"  # a trial is one stream of all sensors, and must never read what another has left
_NO_LONG_FAULTS = (
    "Long faults were not tried. They need 200 readings of a series in the last fifth, and 100 readings in a week."
)

Watcher = Callable[[str], OnProgress | None]
"""Gives the progress callback for the training of the method so named."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    """The history under test, in time order."""

    readings: Readings
    channels: Sequence[str]
    rules: Rules = ()
    timezone: str = "UTC"
    notes: Sequence[str] = ()  # on how it was read

    @classmethod
    def read(
        cls,
        source: Source,
        overrides: Overrides,
        rules: Rules = (),
        model: Model | None = None,
        *,
        booleans: bool = False,
    ) -> Self:
        """With a model, the history is read as that model's was, and `rules` win over the model's own."""
        stored = Mapping.from_builtins({"timezone": model.timezone} | model.mapping, model.channels) if model else None
        period = rule_for(rules, None, ALL).period_length or (model.period if model else None)
        history = read_history(source, overrides, stored=stored, period=period, booleans=booleans)
        mapping = history.mapping
        given = for_channels(rules, mapping.channels, open_ended=model is not None and mapping.is_long)
        return cls(
            readings=history.readings,
            channels=mapping.channels,
            rules=(*(model.rules if model else ()), *given),
            timezone=mapping.timezone,
            notes=history.notes,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """`models` holds what to train, or a model that is trained already. The one under LIVE is scored final too."""

    models: dict[Contender, TrainOptions | Model]
    rates: Sequence[float] = RATES
    seed: int = 0
    detect: Detect = "mark"
    device: str = "auto"

    def __post_init__(self) -> None:
        if not self.rates or len(set(self.rates)) < len(self.rates) or not all(0 < r <= MAX_RATE for r in self.rates):
            raise SettingError(f"fault rates must be distinct shares above 0 and up to {MAX_RATE}, such as 0.1 0.3")


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    subject: Subject
    test_from: int
    timelines: list[Timeline]
    spreads: Spreads
    contenders: list[Contender]
    trainings: dict[str, Report]
    untrained: bool  # the base model was scored
    injected: Scoreboard
    long: Scoreboard | None  # where the test part has room for long faults
    references: Scoreboard | None  # where it has `_truth` values
    detection: Detection | None
    examples: dict[str, list[Pair]]  # by the scoreboard's name
    notes: list[str]  # on what was left out, and why

    @property
    def period(self) -> int:
        """That of most series."""
        return Counter(each.period for each in self.timelines).most_common(1)[0][0]

    def spreads_by_channel(self) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {name: [] for name in self.subject.channels}
        for (_, channel), spread in self.spreads.items():
            found[self.subject.channels[channel]].append(spread)
        return found

    def scoreboards(self) -> dict[str, Scoreboard]:
        boards = {REAL: self.references, SHORT: self.injected, LONG: self.long}
        return {name: board for name, board in boards.items() if board}


def evaluate(subject: Subject, plan: Plan, watch: Watcher = lambda _: None) -> Evaluation:
    channels, rules = subject.channels, subject.rules
    readings = apply_rules(subject.readings, rules, channels)
    test_from, past = _split(readings)
    engines, trainings = _engines(replace(subject, readings=readings.take(past)), plan, watch)
    timelines = find_timelines(readings, channels, rules, subject.timezone)
    sound, screening_notes = screened(readings, timelines, channels, rules)
    lead_in = max(engine.horizon for engine in engines.values())
    recent = slice(int(np.searchsorted(readings.times, test_from - lead_in)), None)
    test = Holdout(arrange(sound.take(recent), channels, rules), timelines, test_from, spreads_of(sound, timelines))
    joint = Joint.fit(sound.take(past), timelines, subject.timezone)
    contest = _Contest(channels, engines, joint, test.spreads)
    real = reference_trial(readings.take(recent), timelines, test_from)
    references = contest.scoreboard(REAL, [real], REAL_KINDS) if real else None
    trials = (injected_trial(test, rate, plan.seed) for rate in plan.rates)
    if not (injected := contest.scoreboard(SHORT, trials, KINDS, plan.rates)):
        raise InputError("too little history to evaluate on: no fault fell in its last fifth")
    long = contest.scoreboard(LONG, _long_trials(test, plan.seed), KINDS)
    return Evaluation(
        subject=subject,
        test_from=test_from,
        timelines=timelines,
        spreads=test.spreads,
        contenders=contest.contenders,
        trainings=trainings,
        untrained=LIVE in engines and not engines[LIVE].model.is_trained,
        injected=injected,
        long=long,
        references=references,
        detection=try_detection(engines[LIVE], test, plan.seed) if LIVE in engines and plan.detect != "off" else None,
        examples=contest.examples,
        notes=[*screening_notes, *joint.notes, *([] if long else [_NO_LONG_FAULTS])],
    )


def _split(readings: Readings) -> tuple[int, slice]:
    """When the test part starts, and the readings before it."""
    test_from = int(readings.times[int(VALIDATION_END * len(readings))]) if len(readings) else 0
    if not (count := int(np.searchsorted(readings.times, test_from))):
        raise InputError("too little history to evaluate on: it cannot be split in time")
    if not np.isfinite(trusted_values(readings)[count:]).any():
        raise InputError("the last fifth of the history has no trusted values to score against")
    if count < FEWEST_ROWS:
        raise InputError(f"too little history to evaluate on: {FEWEST_ROWS} readings must come before its last fifth")
    return test_from, slice(count)


def _long_trials(test: Holdout, seed: int) -> Iterator[Trial]:
    """A small test part holds few long faults, so it is used several times."""
    rng, faults = np.random.default_rng(seed), 0
    for _ in range(_LONG_DRAWS):
        yield (trial := long_trial(test, rng))
        faults += int(trial.fault_numbers().max())
        if faults >= ENOUGH_FAULTS:
            return


def _engines(past: Subject, plan: Plan, watch: Watcher) -> tuple[dict[Contender, Engine], dict[str, Report]]:
    engines, trainings = {}, {}
    for contender, model in plan.models.items():
        if isinstance(model, TrainOptions):
            name = "model" if contender == LIVE else contender.name
            model, trainings[name] = fit(
                past.readings,
                past.channels,
                replace(model, validation=VALIDATION_SHARE),
                rules=past.rules,
                timezone=past.timezone,
                progress=watch(name),
            )
        options = RepairOptions(detect=plan.detect, revise=contender == LIVE, device=plan.device, peers=_PEERS)
        engines[contender] = Engine(model, options, past.rules, twice=True)
    return engines, trainings


@dataclass
class _Contest:
    """Runs every method on each trial."""

    channels: Sequence[str]
    engines: dict[Contender, Engine]
    joint: Joint
    spreads: Spreads
    contenders: list[Contender] = field(default_factory=list)
    examples: dict[str, list[Pair]] = field(default_factory=dict)

    def scoreboard(
        self, name: str, trials: Iterable[Trial], kinds: Sequence[str], rates: Sequence[float] = ()
    ) -> Scoreboard | None:
        """None if the trials have no point to score."""
        picker = Picker(self.channels, self.spreads, by_kind=name != LONG)
        errors = [self._errors(trial, number, picker) for number, trial in enumerate(trials) if trial.kinds.any()]
        if not any(len(part.truth) for part in errors):
            return None
        self.examples[name] = picker.pairs()
        methods = [contender.name for contender in self.contenders]
        return scoreboard(errors, methods, rates, kinds, self.channels, long=name == LONG)

    def _errors(self, trial: Trial, number: int, picker: Picker) -> Errors:
        values, intervals = without_model(trial), {}
        values |= self.joint.values(trial, values)
        for contender, engine in self.engines.items():
            repaired = with_model(engine, trial.readings, twice=True)
            intervals[contender] = repaired.live
            if contender == LIVE:
                intervals |= {FINAL: repaired.final, IN_FILE: repaired.in_file}
                picker.add(trial, repaired.values)
        values |= {contender: estimates.value for contender, estimates in intervals.items()}
        self.contenders = sorted(values, key=lambda contender: (contender.looks_ahead, contender in MODES.values()))
        return errors_of(trial, number, {each: values[each] for each in self.contenders}, self.spreads, intervals)
