import os
import re
import subprocess
import sys

import pytest
from matplotlib.image import imread

from tsmend.errors import TsmendError
from tsmend_daemon.cli.main import main
from tsmend_daemon.demo.broker import embedded_broker
from tsmend_daemon.demo.relay import relay


@pytest.mark.parametrize("flags", [[], ["--steps", "30"]], ids=["untrained", "trained"])
def test_the_demo_repairs_better_than_holding_whatever_the_user_s_settings(tmp_path, flags):
    command = [sys.executable, "-m", "tsmend_daemon", "demo", *flags]
    environment = os.environ | {"TSMEND_FORMAT": "influx", "TSMEND_START": "latest"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert ("1. Training" in done.stdout) == bool(flags)

    def mae(row):
        return float(re.search(rf"{row}\D+([\d,.]+)", done.stdout)[1].replace(",", ""))

    assert max(mae("tsmend, final"), mae("tsmend, live")) < mae("holding") < mae("before repair")
    assert re.search(r" ([\d,]+) of \1 healthy messages", done.stdout)
    assert [path.name for path in tmp_path.iterdir()] == ["tsmend-demo.png"]
    assert imread(tmp_path / "tsmend-demo.png").std() > 0


def test_a_daemon_that_fails_is_reported_in_its_own_words(tmp_path):
    with embedded_broker() as address, pytest.raises(TsmendError, match="no model file"):
        relay(address, tmp_path, "absent", "key", [b"{}"])


def test_a_plot_that_cannot_be_written_is_refused_at_once(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "plot.txt")]) != 0
    assert ".png" in capsys.readouterr().err
