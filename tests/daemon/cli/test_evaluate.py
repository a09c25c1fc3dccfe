import json
import subprocess
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from tests.support.models import small_model_path, synthetic
from tests.support.monitoring import installed
from tsmend.evaluation.metrics import METRICS
from tsmend_daemon.cli.main import main

SENSOR = "<script>document.title = 'ran'</script>"
CHANNEL = "<b>[/red]$x^$"
SIMPLE = {"dirty": False, "hold": False, "seasonal": False, "linear": True, "IMR": True}
JOINT = {"joint Kalman": False, "joint smoother": True}


def history(slots):
    readings = synthetic(1, slots, seed=5)
    return pl.DataFrame(readings.values, ["a", "b", "c"]).with_columns(time=readings.times // 10**6)


def evaluate(*arguments):
    return main(["evaluate", *map(str, arguments)])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The outcome of a run on a file with hostile names, whose last 100 values of `a` are 3 too high."""
    folder = tmp_path_factory.mktemp("evaluate")
    wrong = pl.int_range(pl.len()) >= pl.len() - 100
    table = history(1_500).rename({"b": CHANNEL})
    table = table.with_columns(
        sensor=pl.lit(SENSOR), a=pl.col("a") + 3 * wrong, a_flag=wrong, a_truth=pl.when(wrong).then("a")
    )
    table.write_csv(folder / "history.csv")
    assert evaluate(folder / "history.csv", "--steps", 20, "--out", folder / "report.html") == 0
    return folder


def test_the_json_has_every_method_metric_and_breakdown(folder):
    found = json.loads((folder / "report.json").read_text())
    methods = SIMPLE | JOINT | {"model, live": False, "model, final": True, "model, in a file": True}
    assert {method["name"]: method["looks_ahead"] for method in found["methods"]} == methods
    board = found["injected"]
    assert list(board["by_rate"]) == ["10%", "20%", "30%", "40%", "50%"]
    assert list(board["by_channel"]) == ["a", CHANNEL, "c"]
    for name in ("by_rate", "by_kind", "by_channel", "by_run_length", "by_sensor"):
        for method in methods:
            assert sum(group[method]["points"] for group in board[name].values()) == board["overall"][method]["points"]
    assert all(figure > 0 for score in board["overall"].values() for figure in map(score.get, METRICS))


def test_real_references_are_scored_against_and_not_seen(folder):
    scores = json.loads((folder / "report.json").read_text())["references"]["by_channel"]["a"]
    assert scores["dirty"]["mae"] == pytest.approx(3)
    assert all(score["points"] == 100 and score["mae"] > 0.01 for score in scores.values())


def test_a_browser_shows_hostile_names_as_text_and_loads_nothing(folder):
    options = [
        "--headless",
        "--no-sandbox",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder}/browser",
    ]
    command = [installed("chromium"), *options, "--dump-dom", (folder / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout)
    assert {SENSOR, CHANNEL, "tsmend evaluation of history.csv"} <= set(page.text)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) > 3
    assert all(source.startswith("data:image/") for source in sources)


def test_a_trained_model_beats_holding_and_revision_beats_live(tmp_path, capsys):
    history(3_000).write_parquet(tmp_path / "h.parquet")
    arguments = "--model", small_model_path(), "--rates", 0.3, "--out", tmp_path / "r.html", "--json", tmp_path / "j"
    assert evaluate(tmp_path / "h.parquet", *arguments) == 0
    found = json.loads((tmp_path / "j").read_text())["injected"]
    mae, wandering = ({name: s["mae"] for name, s in of.items()} for of in (found["overall"], found["by_channel"]["a"]))
    assert mae["model, live"] < mae["hold"] < mae["dirty"]
    assert mae["model, final"] < mae["linear"]
    assert wandering["model, final"] < wandering["model, live"]  # in b and c, hindsight meets only white noise
    assert f"{mae['model, live']:#.3g}" in capsys.readouterr().out


def test_the_terminal_opens_with_the_verdict_and_shows_hostile_names_as_text(tmp_path, capsys):
    names = ["\x1b[2J[red]x", "two\nlines"]
    table = pl.concat(history(600).with_columns(sensor=pl.lit(name)) for name in names)
    table.write_parquet(tmp_path / "h.parquet")
    arguments = "--model", small_model_path(), "--rates", 0.3, "--out", tmp_path / "r.html"
    assert evaluate(tmp_path / "h.parquet", *arguments) == 0
    shown = capsys.readouterr().out
    assert shown.split()[:2] == ["tsmend", "repairs"]
    assert "\x1b" not in shown
    assert all(repr(name)[1:-1] in shown for name in names)


def test_baselines_are_trained_on_an_npz(tmp_path):
    np.savez(tmp_path / "h.npz", data=synthetic(2, 400).values.reshape(400, 2, 3))
    arguments = "--period", "5min", "--baselines", "--steps", 2, "--rates", 0.3, "--out", tmp_path / "r.html"
    assert evaluate(tmp_path / "h.npz", *arguments) == 0
    found = json.loads((tmp_path / "r.json").read_text())
    has_critic = {name: "critic" in training["curves"] for name, training in found["trainings"].items()}
    assert [name for name in has_critic if has_critic[name]] == ["GAN", "IMR-WGAN, no AT or WMSE", "IMR-WGAN"]
    assert {"GRU", "IMR-WGAN, no critic", *SIMPLE} <= found["injected"]["overall"].keys()


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        (500, ["--rates", "10"], "fault rates"),
        (500, ["--out", "report.txt"], ".html"),
        (500, ["--out", "h.html"], "overwrite an input"),
        (500, ["--out", "nowhere/r.html"], "cannot write"),
        (500, ["--validation", "0.3"], "60/20/20"),
        (1, ["--period", "5min"], "too little history"),
        (4, [], "too little history"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, rows, arguments, cause):
    monkeypatch.chdir(tmp_path)
    history(rows).write_ndjson("h.json")
    assert evaluate("h.json", *arguments) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["h.json"]
