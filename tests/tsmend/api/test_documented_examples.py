import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cyclopts import App

from tsmend.readings import SECOND
from tsmend.tables.history import read_history
from tsmend_daemon.cli.main import main
from tsmend_daemon.cli.train import train

DOCS = Path(__file__).parents[3] / "docs"
FILES = (DOCS / "files.md").read_text()
BLOCK = r"```\w+\n(.*?)```"
SOURCES = re.findall(rf"### [^\n]+\n\n`tsmend train ([^\n]+)`\n\n{BLOCK}", FILES, re.DOTALL)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_source_has_an_example():
    assert len(SOURCES) == FILES.count("\n### ") > 0


@pytest.mark.parametrize(("command", "text"), SOURCES, ids=[command.split()[0] for command, _ in SOURCES])
def test_a_source_is_read_with_the_flags_shown(command, text):
    _, bound, _ = App(default_command=train).parse_args([*shlex.split(command), "--out", "model"], exit_on_error=False)
    bound.apply_defaults()
    bound.args[0][0].write_text(text)
    readings = read_history(bound.args[0], bound.kwargs["mapping"].overrides()).readings
    start = datetime(2024, 3, 4, 10, tzinfo=UTC).timestamp()
    assert (readings.times / SECOND - start).tolist() == [0, 600]
    assert readings.values[0, 0] == 3.41


def test_the_repaired_file_is_as_shown():
    before, command, after = re.search(rf"```csv\n(.*?)```\n\n`tsmend (.*?)`.*?{BLOCK}", FILES, re.DOTALL).groups()
    Path("pump.csv").write_text(before)
    assert main(command.split()) == 0
    assert [line.rsplit(",", 4)[0] for line in Path("repaired.csv").read_text().splitlines()] == after.splitlines()


def test_the_python_page_runs():
    code = "\n".join(re.findall(BLOCK, (DOCS / "python.md").read_text(), re.DOTALL))
    assert "assert" in code
    exec(code, {})
