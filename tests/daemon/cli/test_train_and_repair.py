import json

import numba
import numpy as np
import polars as pl
import pytest

import tsmend
from tests.support.models import synthetic
from tsmend.api.training import Training
from tsmend.options import TrainOptions
from tsmend_daemon.cli.compiling import notice_of_compiling
from tsmend_daemon.cli.main import main


@pytest.fixture
def history(tmp_path):
    """A European spreadsheet, with names and quality codes of its own."""
    readings = synthetic(2, 700)
    times = pl.Series(readings.times).cast(pl.Datetime("us")).dt.offset_by("11d").dt.strftime("%d.%m.%Y %H:%M")
    frame = pl.DataFrame({"Probe": readings.sensors, "Zeit": times, "Temp": readings.values[:, 0], "QC": 192})
    frame[1000, "QC"], frame[1100, "Temp"] = 0, -200
    frame.write_csv(tmp_path / "history.csv", separator=";", decimal_comma=True)
    return tmp_path / "history.csv"


def run(*arguments):
    return main(list(map(str, arguments)))


def test_a_model_remembers_what_train_was_told(history, tmp_path, capsys):
    model, out = tmp_path / "model", tmp_path / "out.csv"
    flags = "--sensor-field Probe --flag-field QC --quality opc-da --no-data -200 --timezone Europe/Berlin --steps 10"
    assert run("train", history, "--out", model, *flags.split()) == 0
    said = capsys.readouterr().out
    assert all(
        part in said
        for part in (
            "sensors: 2",
            "2 series: analog, every 5 min",
            "'Zeit' (dmy, Europe/Berlin)",
            "channels: 'Temp'",
            "step 10 of 10",
        )
    )
    assert {path.name for path in tmp_path.iterdir()} == {"history.csv", "model", "model.losses.json"}
    assert any(json.loads((tmp_path / "model.losses.json").read_text())["curves"].values())

    assert run("repair", history, "--model", model, "--out", out, "--detect", "off") == 0
    assert "points repaired: 2 (2 flagged)" in capsys.readouterr().out
    before, after = history.read_text().splitlines(), out.read_text().splitlines()
    changed = [row for row, (old, new) in enumerate(zip(before, after, strict=True)) if new != f"{old};;;;;;"]
    assert changed == [0, 1001, 1101]
    assert 10 < float(after[1101].split(";")[2].replace(",", ".")) < 30


def test_a_stopped_run_resumes_from_beside_its_output(tmp_path, capsys):
    frame = synthetic(2, 400).values.reshape(400, 2, 3)
    job = Training(TrainOptions(steps=40, device="cpu"), {}, (tsmend.Rule(period="5min"),))

    def stop_once_saved(*_):
        if (tmp_path / "model.checkpoint").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(frame, tmp_path / "model", print, stop_once_saved)
    assert not (tmp_path / "model").exists()
    job.run(frame, tmp_path / "model", print, lambda *_: None)
    assert "Resumed" in capsys.readouterr().out
    assert tsmend.load(tmp_path / "model").id == tsmend.train(frame, period="5min", steps=40, device="cpu").id


def test_imr_through_the_command_matches_its_paper(tmp_path):
    """The example of Zhang, Song, Wang and Yu, VLDB 2017."""
    dirty = [6, 10, 9.6, 8.3, 7.7, 5.4, 5.6, 5.9, 6.3, 6.8, 7.5, 8.5]
    labels = [6, 5.6, 5.4, None, None, 5.4, None, None, None, None, None, 8.5]
    pl.DataFrame({"t": range(12), "x": dirty, "label": labels}, strict=False).write_csv(tmp_path / "in.csv")
    flags = "--method imr --truth-fields x=label --imr-threshold 0.1 --no-imr-clip"
    assert run("repair", tmp_path / "in.csv", "--out", tmp_path / "out.csv", *flags.split()) == 0
    np.testing.assert_allclose(pl.read_csv(tmp_path / "out.csv")["x"][:5], [6, 5.6, 5.4, 5.198030, 5.389003], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        ("train missing.csv --out model", 1, "missing.csv"),
        ("train history.csv --out nowhere/model", 78, "nowhere/model"),
        ("train history.csv --out history.csv", 78, "overwrite"),
        ("train history.csv --out model", 78, "--sensor-field"),
        ("train history.csv --out model --period soon", 78, "--period"),
        ("train history.csv --out model --sensor-field Probe --flag-field QC", 1, "--quality"),
        ("train history.csv --out model --sensor-field Probe --angle wind", 78, "'wind'"),
        ("repair history.csv --out out.csv", 78, "times repeat"),
        ("repair history.csv --out out.csv --model history.csv", 78, "history.csv"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(history, monkeypatch, capsys, arguments, status, named):
    monkeypatch.chdir(history.parent)
    assert main(arguments.split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line
    assert list(history.parent.iterdir()) == [history]


def test_compiling_is_announced_once_and_only_when_it_happens(capsys):
    double = numba.njit(lambda x: 2 * x)
    for lines in (1, 0):
        with notice_of_compiling():
            assert (double(1), double(1.5)) == (2, 3)
        assert len(capsys.readouterr().out.splitlines()) == lines
