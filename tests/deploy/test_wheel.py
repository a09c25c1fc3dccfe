"""The wheel, installed away from the checkout, repairs a topic with no model and no network."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from tests.support.serving import Pipeline
from tests.support.streams import reading

ROOT = Path(__file__).parents[2]
GUARD = f"""
import os, sys

def guard(event, arguments):
    remote = event == "socket.connect" and arguments[1][0] != "127.0.0.1"
    remote |= event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1"
    if remote or (event == "open" and str(arguments[0]).startswith(("{ROOT}/pipeline", "{ROOT}/daemon"))):
        print("forbidden:", event, arguments, file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(guard)
"""


def lend_compiled_kernels(package):
    """numba takes its cache if each source file has the time and size that it had then."""
    source = ROOT / "pipeline/tsmend"
    for path in source.rglob("*.py"):
        shutil.copystat(path, package / path.relative_to(source))
    for path in source.rglob("*.nb[ic]"):
        (copy := package / path.relative_to(source)).parent.mkdir(exist_ok=True)
        shutil.copy(path, copy)


def test_the_installed_wheel_repairs_a_topic_with_the_one_command(kafka, tmp_path):
    pytest.importorskip("hatchling")
    site, pipeline = tmp_path / "site", Pipeline(kafka, tmp_path, None, input_topic=kafka.topic(1))
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        assert 0 < archive.getinfo("tsmend/base.safetensors").file_size < 3_000_000
    install = ["install", "--isolated", "--no-index", "--no-deps", "--no-compile", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    lend_compiled_kernels(site / "tsmend")
    (site / "sitecustomize.py").write_text(GUARD)

    sent = [reading("s0", slot, a=99.0 if slot == 30 else 20 + slot / 100, a_flag=slot == 30) for slot in range(40)]
    pipeline.send(sent)
    topics = ["--input-topic", pipeline.input, "--output-topic", pipeline.output]
    environment = os.environ | {"PYTHONPATH": str(site), "XDG_STATE_HOME": str(tmp_path)}
    with subprocess.Popen(
        [site / "bin/tsmend", "serve", "--brokers", kafka.address, *topics], cwd=tmp_path, env=environment
    ) as daemon:
        try:
            pipeline.drain(SimpleNamespace(check=lambda: daemon.poll() is None or pytest.fail("it ended")), timeout=600)
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    output = [one.value for one in pipeline.read()]
    repaired = json.loads(output.pop(30))
    assert output == [one.value for one in sent[:30] + sent[31:]]
    assert (repaired["a"], repaired["repair"]["a"]["raw"]) == (pytest.approx(20.3, abs=0.1), 99)
