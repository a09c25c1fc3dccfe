"""An evaluation as JSON, and as one HTML page that loads nothing and runs no script."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from tsmend.evaluation import plots
from tsmend.evaluation.contenders import DIRTY, MODES, Contender
from tsmend.evaluation.experiment import Evaluation
from tsmend.evaluation.metrics import METRICS, Scoreboard, Scores, spell
from tsmend.evaluation.summaries import MEANINGS, summaries
from tsmend.evaluation.verdict import standing, verdict
from tsmend.readings import SECOND
from tsmend.report.rendering import embedded, render
from tsmend.training.faults import UNTRAINED_KINDS
from tsmend.training.findings import sort_text

FORMAT = "tsmend-evaluation"
VERSION = 1
_MOST_ROWS = 100


def _iso(time: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(time), "us"), "s", "UTC"))


def _median_spreads(evaluation: Evaluation) -> dict[str, float]:
    """Of each channel's series."""
    return {name: float(np.median(spreads or 1.0)) for name, spreads in evaluation.spreads_by_channel().items()}


def _boards(evaluation: Evaluation) -> dict[str, Scoreboard | None]:
    return {"injected": evaluation.injected, "long": evaluation.long, "references": evaluation.references}


def _standing(scores: Scores, model: Contender) -> dict[str, Any] | None:
    found = standing(scores, model)
    return found._asdict() if found else None


def summary(evaluation: Evaluation) -> dict[str, Any]:
    subject = evaluation.subject
    return {
        "format": FORMAT,
        "version": VERSION,
        "verdict": verdict(evaluation)._asdict(),
        "notes": evaluation.notes,
        "ratios": {
            key: {mode: _standing(board.overall, model) for mode, model in MODES.items()}
            for key, board in _boards(evaluation).items()
            if board
        },
        "readings": len(subject.readings),
        "sensors": len(set(subject.readings.sensors)),
        "period_seconds": evaluation.period / SECOND,
        "test_from": _iso(evaluation.test_from),
        "standard_deviations": _median_spreads(evaluation),
        "methods": [contender._asdict() for contender in evaluation.contenders],
        "untrained": evaluation.untrained,
        "trainings": {
            name: {"steps": report.steps, "findings": report.findings, "curves": report.curves}
            for name, report in evaluation.trainings.items()
        },
        **msgspec.to_builtins(_boards(evaluation) | {"detection": evaluation.detection}),
    }


def as_json(evaluation: Evaluation) -> bytes:
    return msgspec.json.format(msgspec.json.encode(summary(evaluation))) + b"\n"


def leaders(scores: Scores, metric: str, contenders: list[Contender]) -> set[str]:
    """The best live method and the best that looks ahead. The dirty data has fewer points, and does not compete."""
    values = {c: value for c in contenders if c != DIRTY and (value := getattr(scores[c.name], metric)) is not None}
    return {
        contender.name
        for contender, value in values.items()
        if value == min(other for rival, other in values.items() if rival.looks_ahead == contender.looks_ahead)
    }


def as_html(evaluation: Evaluation, title: str) -> str:
    return render(
        "evaluation/report.html",
        {"spell": spell, "embedded": embedded, "iso": _iso},
        title=title,
        evaluation=evaluation,
        verdict=verdict(evaluation),
        summaries=summaries(evaluation, _MOST_ROWS),
        meanings=MEANINGS,
        most_rows=_MOST_ROWS,
        contenders=evaluation.contenders,
        sensors=sorted(set(evaluation.subject.readings.sensors)),
        sorts=Counter(sort_text(each.profile) for each in evaluation.timelines).most_common(),
        metrics=METRICS,
        untrained=UNTRAINED_KINDS,
        leaders=leaders,
        plots=plots,
    )
