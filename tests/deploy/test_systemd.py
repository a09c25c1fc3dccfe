import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.models import small_model_path
from tests.support.monitoring import NotifySocket, installed
from tests.support.serving import Pipeline
from tsmend_daemon.cli.main import EXIT_CONFIG
from tsmend_daemon.health import WEDGED_AFTER
from tsmend_daemon.settings import ServeSettings
from tsmend_daemon.sources import load_settings

FOLDER = Path(__file__).parents[2] / "deploy/systemd"
UNIT = FOLDER / "tsmend@.service"
WATCHDOG = 0.4
WEDGE = """
import os, signal
from tsmend_daemon.systemd import Notifier

def wedge(*_):
    Notifier().send(WEDGED=1)
    os.read(0, 1)

signal.signal(signal.SIGUSR1, wedge)
"""


def directive(name):
    return re.search(f"^{name}=(.*)$", UNIT.read_text(), re.MULTILINE)[1]


def analyze(*arguments):
    return subprocess.run([installed("systemd-analyze"), *arguments, UNIT], capture_output=True, text=True)


def test_the_unit_is_valid():
    verdict = analyze("verify", "--recursive-errors=no")
    assert verdict.returncode == 0
    assert "tsmend" not in verdict.stderr


def test_the_unit_is_hardened_and_may_use_a_gpu():
    report = analyze("security", "--offline=true").stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.0
    assert "nvidia" in report
    assert not re.search("^(PrivateDevices|MemoryDenyWriteExecute|ProcSubset)=", UNIT.read_text(), re.MULTILINE)


def test_the_unit_and_its_example_agree_with_the_daemon():
    example = load_settings(ServeSettings, {}, FOLDER / "example.toml")
    assert int(directive("RestartPreventExitStatus")) == EXIT_CONFIG
    assert int(directive("WatchdogSec")) == WEDGED_AFTER
    assert int(directive("TimeoutStopSec")) > 2 * example.stop_timeout


@pytest.fixture
def service(broker, tmp_path):
    """The unit's own command, with systemd's environment. SIGUSR1 wedges its loop until its input gives a byte."""
    settings = Pipeline(broker, tmp_path, shutil.copy(small_model_path(), tmp_path / "model")).settings
    (tmp_path / "plant.toml").write_text("".join(f'{name} = "{value}"\n' for name, value in settings.items()))
    (tmp_path / "sitecustomize.py").write_text(WEDGE)
    command = shlex.split(directive("ExecStart").replace("/etc/tsmend/%i", str(tmp_path / "plant")))
    paths = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": str(tmp_path)}
    with NotifySocket() as systemd:
        environment = os.environ | paths | systemd.environment(WATCHDOG)
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, bufsize=0) as process:
            yield systemd, process
            process.kill()


def test_systemd_hears_of_each_turn_in_the_life_of_the_daemon(service, tmp_path):
    systemd, process = service
    assert "WATCHDOG=1" not in systemd.heard_until("READY=1")
    systemd.heard_until("STATUS=repairing")
    for _ in range(3):
        systemd.heard_until("WATCHDOG=1")

    for model in (small_model_path().read_bytes(), b"damaged"):
        (tmp_path / "model").write_bytes(model)
        process.send_signal(signal.SIGHUP)
        assert "RELOADING=1" in systemd.heard_until("READY=1")

    process.send_signal(signal.SIGUSR1)
    systemd.heard_until("WEDGED=1")
    assert systemd.heard_in(4 * WATCHDOG) == []
    process.stdin.write(b".")
    systemd.heard_until("WATCHDOG=1")

    process.terminate()
    systemd.heard_until("STOPPING=1")
    assert process.wait(120) == 0
