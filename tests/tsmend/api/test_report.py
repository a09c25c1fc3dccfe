"""The report's page, and the plot of one series."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import tsmend
from tsmend.engine.engine import Engine
from tsmend.report import page

HOSTILE = '<img src=x onerror="alert(1)">$\\frac{$ {{7*7}}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.text += " " * (tag != "bdi")

    def handle_data(self, data):
        self.text += data

    def paths(self, kind):
        return [attributes["d"] for tag, attributes in self.tags if tag == "path" and attributes["class"] == kind]


@pytest.fixture(autouse=True)
def few_plots(monkeypatch):
    monkeypatch.setattr(page, "_MOST_EVENTS", 2)
    monkeypatch.setattr(page, "_REPAIRED_EVENTS", 1)


@pytest.fixture(scope="module")
def review(model, faulty):
    def with_peers(result):
        peers = [(("s1", "b"), (HOSTILE, "c"), ("absent", "a"))] * len(result.revisions)
        return replace(result, revisions=replace(result.revisions, peers=peers))

    step = Engine.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "step", lambda *args: list(map(with_peers, step(*args))))
        return tsmend.review(faulty.with_columns(pl.col("sensor").replace("s0", HOSTILE)), model, detect="off")


def test_the_page_sums_up_draws_each_series_and_keeps_names_as_text(review, tmp_path):
    review.write_report(tmp_path / "report.html")
    shown = Page(tmp_path / "report.html")
    assert "23 points (0.37%) were faulty, suspect or missing, in 5 events" in shown.text
    assert f"s2 2,100 0.57% 3 12 0 0 15 min a {HOSTILE} 2,100 0.38% 1 8 0 0 35 min a s1 " in shown.text
    assert f"a of {HOSTILE}: 2024-01-03 02:00 to 2024-01-03 02:35" in shown.text
    assert f"leaned on, as drawn below it: ━ b of s1 ━ c of {HOSTILE}" in shown.text
    assert (len(shown.paths("values")), len(shown.paths("replaced"))) == (9, 5)
    assert "M772 0H782" in shown.paths("replaced")  # slots 600 to 607 of 700, in 900 columns
    sources = [value for _, attributes in shown.tags for name, value in attributes.items() if name in ("src", "href")]
    assert sorted(source[:2] for source in sources) == ["#e", *["#s"] * 4, "da", "da"]


def test_a_plot_has_the_raw_values_the_repair_its_interval_and_the_peers(review, faulty):
    figure = review.plot("a", HOSTILE, start="2024-01-03 01:00", end="2024-01-03 04:00")
    figure.draw_without_rendering()
    assert [axes.get_title("left") for axes in figure.axes] == [f"{HOSTILE}/a", "s1/b", f"{HOSTILE}/c", "absent/a"]
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    repaired = review.table.filter(a_repair="flagged")
    assert lines["repair"][12:20].tolist() == repaired["a"].to_list()
    assert (
        len(
            next(
                line for line in figure.axes[0].lines if line.get_marker() == "^" and len(line.get_xdata())
            ).get_xdata()
        )
        == 8
    )
    assert figure.axes[0].collections[0].get_paths()[0].vertices[:, 1].max() >= repaired["a_high"].max()
    assert figure.axes[1].lines[0].get_ydata()[:12].tolist() == faulty.filter(sensor="s1")["b"][588:600].to_list()


def test_a_plot_of_a_long_series_keeps_its_extremes():
    values = np.sin(np.arange(50_000) / 900)
    values[[777, 31_111]] = 1.5, np.nan
    lines = tsmend.review(values, method="linear").plot("feature0").axes[0].lines
    drawn = {line.get_label(): line.get_ydata() for line in lines}
    assert (len(drawn["trusted"]) < 5000, np.nanmax(drawn["trusted"]), np.isfinite(drawn["repair"]).any()) == (
        True,
        1.5,
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(("a",), "3 sensors: name one"), (("z", "s1"), "no points of channel 'z'"), (("a", "s1", "soon"), "'soon'")],
)
def test_a_plot_of_nothing_is_refused(review, arguments, complaint):
    with pytest.raises(tsmend.TsmendError, match=complaint):
        review.plot(*arguments)


@pytest.mark.parametrize(
    ("times", "values", "said"),
    [
        ([1], [1.0], "No point was faulty"),
        ([1, 2], [np.nan, np.nan], "The table has no values"),
        ([1, 2, 3, 4, 900, 901], [1.5, 2.5, 3.25, 4.0, 5.0, 6.0], "No readings came. Points: 895 with no value"),
    ],
)
def test_a_page_of_next_to_nothing(tmp_path, times, values, said):
    data = pl.DataFrame({"time": times, "a": values})
    tsmend.repair(data, method="hold", period=1, channels="a", report=tmp_path / "report.html")
    assert said in Page(tmp_path / "report.html").text


def test_of_very_many_series_the_worst_are_drawn_and_the_page_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_MOST_SERIES", 3)
    values = np.random.default_rng(0).normal(size=(30, 10, 1))
    values[5, 7] = np.nan
    tsmend.repair(values, method="linear", report=tmp_path / "report.html")
    shown = Page(tmp_path / "report.html")
    assert re.search("the worst 3 of 10 series.*? 7 feature0 1 event", shown.text)
    assert len(shown.paths("values")) == 3
