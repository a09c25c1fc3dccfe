"""An evaluation as terminal tables. The breakdowns show MAE alone; the report and the JSON have all four metrics."""

from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.table import Column, Table
from rich.text import Text

from tsmend.evaluation.experiment import Evaluation
from tsmend.evaluation.metrics import METRICS, Scores, spell

_GROUPS_ACROSS = 5


def table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> Table:
    """Rows of figures by name. Nothing in it is read as markup."""
    headers = (Column(Text(name), justify="right", overflow="fold") for name in columns)
    made = Table(Column(Text(title), overflow="fold"), *headers, box=box.SIMPLE_HEAD, pad_edge=False)
    for name, cells in rows.items():
        made.add_row(*map(Text, (name, *cells)))
    return made


def tables(evaluation: Evaluation) -> Iterator[Table | Text]:
    for heading, board in evaluation.scoreboards().items():
        yield Text(f"\n{heading}. Errors are in standard deviations.", style="bold")
        rows = {}
        for name, looks_ahead, _ in evaluation.contenders:
            score = board.overall[name]
            figures = (spell(getattr(score, metric)) for metric in METRICS)
            rows[name] = ["yes" if looks_ahead else "no", *figures, f"{score.points:,}"]
        yield table("method", ["looks ahead", *METRICS.values(), "points"], rows)
        for title, groups in board.breakdowns().items():
            yield from _breakdown(f"MAE {title}", groups, list(board.overall))


def _breakdown(title: str, groups: dict[str, Scores], methods: list[str]) -> Iterator[Table]:
    for start in range(0, len(groups), _GROUPS_ACROSS):
        names = list(groups)[start : start + _GROUPS_ACROSS]
        yield table(title, names, {method: [spell(groups[name][method].mae) for name in names] for method in methods})
