"""`tsmend evaluate`"""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy from rich.console import Console

from tsmend.options import Detect
from tsmend_daemon.cli.compiling import notice_of_compiling
from tsmend_daemon.cli.groups import DEFAULT_TRAINING, NO_MAPPING, NO_RULES, MappingFlags, RuleFlags, TrainFlags
lazy from tsmend.api.evaluating import Evaluating, report_paths
lazy from tsmend.evaluation import terminal


def evaluate(
    history: list[Path],
    /,
    *,
    out: Path = Path("tsmend-evaluation.html"),
    json: Path | None = None,
    model: Path | None = None,
    train: Annotated[bool, Parameter(negative=())] = False,
    baselines: Annotated[bool, Parameter(negative=())] = False,
    rates: Annotated[tuple[float, ...], Parameter(consume_multiple=True, negative=())] = (0.1, 0.2, 0.3, 0.4, 0.5),
    detect: Detect = "mark",
    mapping: MappingFlags = NO_MAPPING,
    declared: RuleFlags = NO_RULES,
    training: TrainFlags = DEFAULT_TRAINING,
) -> None:
    """Say how well a history file can be repaired, against other methods.

    It injects short and long faults into the last 20% of the history, and scores the base model on them. Where
    that part has `_truth` values, it also hides them from the methods and scores against them.

    Parameters
    ----------
    history
        CSV, TSV, Parquet, JSON Lines, Excel or npz files, or a folder of them.
    out
        The HTML report.
    json
        The same figures as JSON. By default, beside the report.
    model
        Score this model instead. It brings its mapping and rules. Rules given here win over those.
    train
        Score a model trained on the first 60% and validated on the next 20%. --baselines and training flags imply it.
    baselines
        Also train IMR-WGAN and its baselines: five more runs, each with the same steps and minutes.
    rates
        The shares of the test part's points that get short faults.
    detect
        What a model does with a faulty value that nobody flagged.
    """
    rules = declared.read()

    job = Evaluating(training, mapping.overrides(), rules, rates, baselines, detect, train)
    with notice_of_compiling():
        outcome = job.run(history, model, out, json, partial(print, flush=True))
    Console().print(*terminal.tables(outcome.evaluation))
    print("wrote {} and {}".format(*report_paths(out, json, ())))
