"""The demo's steps: stream faults through the daemon, score, plot. On request it trains first."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich.console import Console
from rich.table import Table

from tsmend.api.training import ProgressLines
from tsmend.atomic import atomic_path
from tsmend.evaluation.contenders import DIRTY, HOLD, LINEAR, Contender, ModelValues, without_model
from tsmend.evaluation.examples import Example
from tsmend.evaluation.metrics import Score, spell
from tsmend.evaluation.plots import repair_figure
from tsmend.evaluation.terminal import table
from tsmend.evaluation.timeline import find_timelines
from tsmend.evaluation.trials import Holdout, Trial, injected_trial, spreads_of
from tsmend.options import TrainOptions
from tsmend.readings import DAY, WEEK, Mark
from tsmend.repairers.classical import Values
from tsmend.tables.history import read_history
from tsmend.training.history import arrange
from tsmend_daemon.demo.broker import embedded_broker
from tsmend_daemon.demo.relay import relay
from tsmend_daemon.demo.stream import CHANNEL, SENSOR, from_messages, to_messages
lazy from tsmend.training.trainer import fit

DATA = Path(__file__).with_name("data") / "serf_east.csv.gz"
TRAINING_DAYS = 64
FAULT_RATE = 0.2
PLOT_DAYS = 3

_say = partial(print, flush=True)


def run(plot: Path, steps: int | None) -> None:
    """With no `steps` of training, the daemon gets no model."""
    history = read_history(DATA)
    readings = replace(history.readings, sensors=[SENSOR] * len(history.readings))
    test_from = int(readings.times[0]) + TRAINING_DAYS * DAY
    _say("The data: the power of a solar array, in watts, every 15 minutes. Measured by NREL in 2016.")
    model = None
    if steps is None:
        _say("1. No training: the daemon uses the base model. A first run compiles the engine.")
    else:
        _say(f"1. Training on the first {TRAINING_DAYS} days. A first run also compiles the engine.")
        past, mapping = readings.take(np.flatnonzero(readings.times < test_from)), history.mapping.to_builtins()
        progress = ProgressLines(partial(_say, "  "))
        model = fit(past, [CHANNEL], TrainOptions(steps=steps), mapping=mapping, progress=progress).model

    recent = readings.take(np.flatnonzero(readings.times >= test_from - WEEK))
    series = find_timelines(recent, [CHANNEL], ())
    test = Holdout(arrange(recent, [CHANNEL]), series, test_from, spreads_of(recent, series))
    trial = injected_trial(test, FAULT_RATE, seed=0)
    messages, faults = to_messages(trial.readings), np.count_nonzero(trial.kinds)
    _say(f"2. Streaming {len(messages):,} readings through an embedded broker and tsmend serve.")
    _say(f"   After a healthy week come four more, with {faults} points made faulty.")
    with TemporaryDirectory(prefix="tsmend-demo-") as folder, embedded_broker() as address:
        if model:
            model.save(Path(folder, "model.safetensors"))
        output, revised = relay(address, Path(folder), "model.safetensors" if model else None, SENSOR, messages)
    values = from_messages(trial.readings, output, revised)

    _show_messages(trial, values, messages, output)
    Console().print(_errors(trial, values, without_model(trial)))
    figure = repair_figure(_busiest_days(trial, values), width=13, height=4.5)
    figure.axes[0].set(xlabel="UTC", ylabel="AC power, in watts")
    with atomic_path(plot) as scratch:
        figure.savefig(scratch, dpi=120)
    _say(f"Raw, repaired and true values are plotted in {plot}")
    if not model:
        _say("The second step is to train on a history of the sensor. `tsmend demo --train` shows what that adds.")


def _show_messages(trial: Trial, values: ModelValues, messages: list[bytes], output: list[bytes]) -> None:
    daylight = np.flatnonzero((trial.readings.marks == Mark.FLAGGED) & (trial.truth > np.mean(trial.truth)))
    shown = daylight[np.abs(values.live - trial.truth)[daylight, 0].argsort()[len(daylight) // 2]]
    healthy = {messages[row] for row in np.flatnonzero(~trial.faulty[:, 0])}
    _say(f"3. {len(healthy & set(output)):,} of {len(healthy):,} healthy messages passed byte for byte.")
    _say(
        f"   Of the flagged ones in daylight, this has the median error. Its true value is {trial.truth[shown, 0]:g}:\n"
    )
    _say(f"   in:  {messages[shown].decode()}\n   out: {output[shown].decode()}")


def _errors(trial: Trial, values: ModelValues, simple: dict[Contender, Values]) -> Table:
    rows = {
        "before repair (missing points left out)": simple[DIRTY],
        "holding the last value": simple[HOLD],
        "tsmend, live": values.live,
        "a straight line, once the run has ended": simple[LINEAR],
        "tsmend, final, once the run has ended": values.final,
    }
    truth = trial.truth[trial.faulty]
    scores = {name: Score.of(estimate[trial.faulty] - truth, truth) for name, estimate in rows.items()}
    figures = {name: [spell(score.mae), spell(score.rmse)] for name, score in scores.items()}
    return table("Error on the faulty points, in watts", ["MAE", "RMSE"], figures)


def _busiest_days(trial: Trial, values: ModelValues) -> Example:
    """The days in which most of the power fell on faulty points, however well they were repaired."""
    length = PLOT_DAYS * DAY // trial.timelines[0].period
    start = int(np.convolve((trial.faulty * trial.truth)[:, 0], np.ones(length), "valid").argmax())
    rows = slice(start, start + length)
    truth, raw, *repaired = (column[rows, 0] for column in (trial.truth, trial.readings.values, *values))
    return Example(SENSOR, CHANNEL, "", trial.readings.times[rows], truth, raw, ModelValues(*repaired))
