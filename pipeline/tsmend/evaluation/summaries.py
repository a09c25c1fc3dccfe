"""The tables that the page and the terminal both show, as text."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tsmend.evaluation.contenders import FINAL, HOLD, IN_FILE, LINEAR, LIVE, MODES
from tsmend.evaluation.detection import RATE, Detection
from tsmend.evaluation.experiment import SHORT, Evaluation
from tsmend.evaluation.metrics import Scores, spell
from tsmend.evaluation.verdict import LEVEL, against_holding, standing
from tsmend.printable import percent

_ALIKE = 20  # times, between the spreads of series that seem to share a unit
MEANINGS = {
    "spike": "One value far off",
    "burst": "Two to four values far off",
    "offset": "Too high or too low by a fixed amount",
    "drift": "An error that grows",
    "gain": "Too high or too low by a fixed share",
    "stuck": "Frozen at the last value",
    "noise": "Added noise",
    "level": "Frozen at zero or some other value",
    "decay": "An error that fades",
    "settling": "Off, and back within a few readings",
    "wander": "An error that wanders",
    "hum": "An added oscillation",
    "lag": "The values of a little earlier",
    "outage": "Nothing from any channel of the sensor",
}
"""Of the kinds of fault."""


class Summary(NamedTuple):
    title: str
    about: str
    columns: list[str]  # the first is that of the rows' names
    rows: dict[str, list[str]]
    poor: frozenset[str] = frozenset()  # the rows in which the model loses
    remarks: Mapping[str, str] = {}  # on some rows, for where there is room


def summaries(evaluation: Evaluation, most_rows: int) -> Iterator[Summary]:
    if LIVE not in evaluation.contenders:
        return
    detection = [_detection(evaluation.detection)] if evaluation.detection else []
    for one in (_channels(evaluation), _standings(evaluation), _sensors(evaluation), *detection):
        rows = dict(list(one.rows.items())[:most_rows])
        cut = f" These are the first {len(rows):,} of {len(one.rows):,}; the JSON has all." * (rows != one.rows)
        if rows:
            yield one._replace(rows=rows, about=one.about + cut)


def _standings(evaluation: Evaluation) -> Summary:
    rows, poor = {}, set()
    for name, board in evaluation.scoreboards().items():
        for mode, model in MODES.items():
            is_repeat = model == IN_FILE and name == SHORT
            if not is_repeat and (found := standing(board.overall, model)):
                ours, theirs, row = board.overall[model.name], board.overall[found.rival], f"{name}, {mode}"
                rows[row] = [spell(ours.mae), found.rival, spell(theirs.mae), f"{found.ratio:.2f}"]
                rows[row] += [percent(ours.coverage)]
                poor |= {row} if found.ratio > 1 + LEVEL else set()
    about = (
        "Errors are in each series' standard deviations, so that all channels count alike. A ratio below 1 is in"
        " tsmend's favour. Coverage is how often the 90% interval held the true value."
        " A file's repairs use both ends of a long fault, and a stream's final ones only near its end."
    )
    columns = ["", "tsmend", "best other", "its error", "ratio", "coverage"]
    return Summary("Against the best other method", about, columns, rows, frozenset(poor))


def _channels(evaluation: Evaluation) -> Summary:
    """A channel of mixed tags has no unit, and is left out."""
    boards = evaluation.scoreboards()
    found = {
        f"{channel}, {name}": board.by_channel[channel]
        for channel, spreads in evaluation.spreads_by_channel().items()
        if spreads and max(spreads) <= _ALIKE * min(spreads)
        for name, board in boards.items()
        if channel in board.by_channel
    }
    rows = {row: [spell(s[method.name].mae) for method in (LIVE, HOLD, FINAL, LINEAR)] for row, s in found.items()}
    about = "The mean distance from the true value, in each channel's own unit."
    columns = ["channel", "live repair", "holding", "final repair", "straight line"]
    return Summary("How far off a repair is", about, columns, rows, _poor(found))


def _sensors(evaluation: Evaluation) -> Summary:
    found, detection = evaluation.injected.by_sensor, evaluation.detection
    ranked = sorted(found, key=lambda name: -against_holding(found[name])) if len(found) > 1 else []
    are_series = len(evaluation.subject.channels) == 1
    units = {sensor: evaluation.spreads[sensor, 0] if are_series else 1.0 for sensor in ranked}
    rows = {sensor: _sensor_row(sensor, found[sensor], unit, detection) for sensor, unit in units.items()}
    unit_name = "the sensor's own unit" if are_series else "standard deviations"
    about = f"On {SHORT}, the worst first. Errors are in {unit_name}. The ratio is live error over that of holding."
    columns = ["sensor", "points", "live", "final", "ratio", "coverage"]
    if detection:
        columns += ["noticed", "false alarms"]
        about += " The last two are the share of unflagged faults noticed, and the share of good points marked."
    return Summary("By sensor", about, columns, rows, _poor(found))


def _sensor_row(sensor: str, scores: Scores, unit: float, detection: Detection | None) -> list[str]:
    live, final = scores[LIVE.name], scores[FINAL.name]
    row = [f"{live.points:,}", *(spell(score.mae and score.mae * unit) for score in (live, final))]
    row += [f"{against_holding(scores):.2f}", percent(live.coverage)]
    if detection:
        recall, alarms = detection.recall_by_sensor.get(sensor), detection.false_alarms_by_sensor.get(sensor)
        row += [percent(recall.fault_recall if recall else None), percent(alarms.share if alarms else None)]
    return row


def _poor(groups: dict[str, Scores]) -> frozenset[str]:
    return frozenset(name for name, scores in groups.items() if against_holding(scores) > 1 + LEVEL)


def _detection(detection: Detection) -> Summary:
    found = {"all short faults": detection.recall, "all long faults": detection.recall_of_long}
    rows = {
        name: [f"{recall.faults:,}", percent(recall.fault_recall), percent(recall.point_recall)]
        for name, recall in (found | detection.recall_by_kind).items()
        if recall
    }
    about = (
        f"Here {RATE:.0%} of the points have short faults, and no flag says so. Long faults are tried apart from those."
        " A fault is noticed if any of its points is marked or replaced."
    )
    columns = ["fault", "tried", "noticed", "points marked"]
    return Summary("Faults that nobody flagged", about, columns, rows, remarks=MEANINGS)
