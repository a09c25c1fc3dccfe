"""An evaluation in the terminal: the verdict and the main tables. The report and the JSON have every breakdown."""

from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.table import Column, Table
from rich.text import Text

from tsmend.evaluation.experiment import Evaluation
from tsmend.evaluation.metrics import spell
from tsmend.evaluation.summaries import summaries
from tsmend.evaluation.verdict import verdict
from tsmend.printable import printable

_MOST_ROWS = 16
_WIDEST_NAME = 32


def table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> Table:
    """Rows of figures by name. Nothing in it is read as markup, or as the terminal's control codes."""
    headers = (Column(Text(name), justify="right", overflow="fold") for name in columns)
    widest = max(cell_len(printable(name)) for name in (title, *rows))
    names = Column(Text(title), overflow="fold", width=min(widest, _WIDEST_NAME))
    made = Table(names, *headers, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, cells in rows.items():
        made.add_row(*map(Text, (printable(name), *cells)))
    return made


def tables(evaluation: Evaluation) -> Iterator[Table | Text]:
    headline, findings = verdict(evaluation)
    yield Text(f"\n{headline}\n", style="bold")
    bullets = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for line in (*findings, *evaluation.notes):
        bullets.add_row("-", Text(line))
    yield bullets
    for one in summaries(evaluation, _MOST_ROWS):
        yield Text.assemble((f"\n{one.title}\n", "bold"), one.about)
        yield table(one.columns[0], one.columns[1:], one.rows)
    boards = evaluation.scoreboards()
    yield Text.assemble(("\nEvery method\n", "bold"), "The mean absolute error, in standard deviations.")
    rows = {
        name: ["yes" if looks_ahead else "no", *(spell(board.overall[name].mae) for board in boards.values())]
        for name, looks_ahead, _ in evaluation.contenders
    }
    yield table("method", ["looks ahead", *boards], rows)
