"""`tsmend train`"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from math import isfinite
from pathlib import Path

lazy from rich.progress import Progress

from tsmend_daemon.cli.compiling import notice_of_compiling
from tsmend_daemon.cli.groups import DEFAULT_TRAINING, NO_MAPPING, NO_RULES, MappingFlags, RuleFlags, TrainFlags
lazy from tsmend.api.training import ProgressLines, Training, curves_path


def train(
    history: list[Path],
    /,
    *,
    out: Path,
    mapping: MappingFlags = NO_MAPPING,
    declared: RuleFlags = NO_RULES,
    training: TrainFlags = DEFAULT_TRAINING,
) -> None:
    """Train a model on a history file.

    The same command resumes a run that was stopped.

    Parameters
    ----------
    history
        CSV, TSV, Parquet, JSON Lines, Excel or npz files, or a folder of them.
    out
        The model file to write.
    """
    job = Training(training, mapping.overrides(), declared.read())
    say = partial(print, flush=True)
    shown = _progress_bar() if sys.stdout.isatty() else nullcontext(ProgressLines(say))
    with notice_of_compiling(), shown as progress:
        job.run(history, out, say, progress)
    say(f"wrote {out}, and its loss curves to {curves_path(out)}")


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int, float], None]]:
    with Progress(transient=True) as bar:
        task = bar.add_task("preparing", total=None)

        def show(step: int, steps: int, error: float) -> None:
            text = f"training, best validation error {error:.4f}" if isfinite(error) else "training"
            bar.update(task, completed=step, total=steps, description=text)

        yield show
