"""What an evaluation comes to, in plain sentences."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from tsmend.evaluation.contenders import (
    FINAL,
    HOLD,
    IMR,
    JOINT,
    JOINT_SMOOTHER,
    LINEAR,
    LIVE,
    RIVALS,
    SEASONAL,
    Contender,
)
from tsmend.evaluation.detection import Detection
from tsmend.evaluation.experiment import ENOUGH_FAULTS, LONG, SHORT, Evaluation
from tsmend.evaluation.metrics import Scoreboard, Scores
from tsmend.printable import percent, printable
from tsmend.repairers.classical import COVERAGE

LEVEL = 0.05  # a difference in error, or in coverage, that is too small to speak of
_FEWEST_POINTS = 100  # before a sensor is named
_NAMED = 5
_BETTER, _AS_WELL, _WORSE = "better than", "about as well as", "worse than"
_PLAIN = {
    HOLD.name: "holding the last value",
    SEASONAL.name: "the pattern of past days",
    JOINT.name: "a Kalman filter over all sensors",
    LINEAR.name: "a straight line",
    IMR.name: "iterative minimum repairing",
    JOINT_SMOOTHER.name: "a Kalman smoother over all sensors",
}


class Standing(NamedTuple):
    """The model against the best other method. A live repair competes only with methods that do not look ahead."""

    rival: str
    ratio: float  # of their mean absolute errors


class Verdict(NamedTuple):
    headline: str
    findings: list[str]

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {finding}" for finding in self.findings)])


def ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else inf if ours else 1.0


def standing(scores: Scores, model: Contender) -> Standing | None:
    """None where the model gave no value."""
    fair = (rival.name for rival in RIVALS if rival.name in scores and model.looks_ahead >= rival.looks_ahead)
    errors = {name: error for name in fair if (error := scores[name].mae) is not None}
    if model.name not in scores or (ours := scores[model.name].mae) is None:
        return None
    return Standing(best := min(errors, key=errors.__getitem__), ratio(ours, errors[best]))


def verdict(evaluation: Evaluation) -> Verdict:
    boards = evaluation.scoreboards()
    standings = {name: (standing(b.overall, LIVE), standing(b.overall, FINAL)) for name, b in boards.items()}
    judged = {name: (live, final) for name, (live, final) in standings.items() if live and final}
    if not judged:
        return Verdict("No repair by tsmend's own model was scored.", [])
    findings = [
        *(line for name, both in judged.items() for line in _repairs(name, boards[name], *both)),
        _intervals({name: boards[name] for name in judged}),
        *_sensors(evaluation.injected),
        *_detection(evaluation.detection),
    ]
    return Verdict(_headline(judged), findings)


def _headline(judged: dict[str, tuple[Standing, Standing]]) -> str:
    faults: dict[str, list[str]] = {_BETTER: [], _AS_WELL: [], _WORSE: []}
    for name, (live, final) in judged.items():
        wins, loses = min(live.ratio, final.ratio) < 1 - LEVEL, max(live.ratio, final.ratio) > 1 + LEVEL
        faults[_AS_WELL if wins == loses else _BETTER if wins else _WORSE].append(name)
    first, *others = (f"{_listed(names)} {how}" for how, names in faults.items() if names)
    return f"tsmend repairs {first} the best other method{''.join(f', and {other} it' for other in others)}."


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _few(faults: int) -> str:
    return f" (only {faults} tried)" if faults < ENOUGH_FAULTS else ""


def _error(share: float) -> str:
    if abs(share - 1) <= LEVEL:
        return "about the same error as"
    if share >= 2:
        return "more error than" if share == inf else f"{share:.1f} times the error of"
    return f"{abs(share - 1):.0%} {'less' if share < 1 else 'more'} error than"


def _repairs(name: str, board: Scoreboard, live: Standing, final: Standing) -> Iterator[str]:
    ours, hold = board.overall[LIVE.name], board.overall[HOLD.name]
    text = (
        f"On {name}{_few(board.faults)}, a live repair has {_error(against_holding(board.overall))} {_PLAIN[HOLD.name]}"
    )
    if live.rival != HOLD.name:
        text += f", and {_error(live.ratio)} the best other live method, {_PLAIN[live.rival]}"
    yield f"{text}. A final repair has {_error(final.ratio)} the best other method, {_PLAIN[final.rival]}."
    if (empty := 1 - ours.points / hold.points) > 0.01:
        yield f"tsmend left {percent(empty)} of the points of {name} empty. Those are not in its error."


def _intervals(boards: dict[str, Scoreboard]) -> str:
    def judged(name: str, share: float) -> str:
        how = "too narrow" if share < COVERAGE - LEVEL else "wider than needed" if share > COVERAGE + LEVEL else ""
        return f"{percent(share)} of the time on {name} ({how or 'about right'})"

    shares = (judged(name, board.overall[LIVE.name].coverage or 0) for name, board in boards.items())
    return f"A live repair's {COVERAGE:.0%} interval holds the true value {_listed(list(shares))}."


def against_holding(scores: Scores) -> float:
    return ratio(scores[LIVE.name].mae or 0, scores[HOLD.name].mae or 0)


def _sensors(board: Scoreboard) -> Iterator[str]:
    judged = {name: against_holding(s) for name, s in board.by_sensor.items() if s[LIVE.name].points >= _FEWEST_POINTS}
    if len(board.by_sensor) < 2 or not judged:
        return
    if worse := sorted((name for name in judged if judged[name] > 1 + LEVEL), key=lambda name: -judged[name]):
        names = ", ".join(map(printable, worse[:_NAMED])) + f" and {len(worse) - _NAMED:,} more" * (len(worse) > _NAMED)
        yield f"On short faults, holding beats live repairs for {len(worse):,} of {len(judged):,} sensors: {names}."
    else:
        yield f"On short faults, live repairs match or beat holding for all {len(judged):,} sensors with enough data."


def _how_often(a_week: float) -> str:
    return f"{a_week:,.0f} alarms a week" if a_week >= 2 else f"an alarm every {7 / a_week:,.0f} days"


def _detection(detection: Detection | None) -> Iterator[str]:
    if detection is None:
        return
    recalls = {
        "spikes": detection.recall_by_kind.get("spike"),
        "other short faults": detection.recall_of_lasting,
        "long faults": detection.recall_of_long,
    }
    if noticed := [f"{percent(r.fault_recall)} of {name}{_few(r.faults)}" for name, r in recalls.items() if r]:
        yield f"Where nobody flags a fault, tsmend notices {_listed(noticed)}."
    lengths = {SHORT: detection.recall, LONG: detection.recall_of_long}
    if marked := [f"{percent(r.point_recall)} of the points of {name}" for name, r in lengths.items() if r]:
        yield f"With no flags, it marks {_listed(marked)}."
    if alarms := detection.false_alarms:
        text = f"With no fault added, it marks {percent(alarms.share)} of the points"
        if alarms.per_series_week:
            text += f", or {_how_often(alarms.per_series_week)} for each series. Some may be real faults"
        yield f"{text}."
