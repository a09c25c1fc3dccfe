"""`tsmend status` on records written by hand, which also hold format 1 in place."""

import json
import subprocess
import sys

import pytest

from tests.support.serving import Sent, producer, send
from tsmend_daemon.cli.main import EXIT_CONFIG, EXIT_FAILURE, main

PROFILE = {"kind": "analog", "rhythm": "periodic", "period": 300.0, "step": 0.08123, "spread": 1234.5, "decimals": 2}
EVENT = {
    "cause": "flat",
    "since": "2024-01-01T03:15:00Z",
    "value": 19.4,
    "last_good_value": 19.31,
    "last_good_time": "2024-01-01T03:10:00Z",
}
TABLE = """\
SENSOR  CHANNEL  CAUSE  SINCE                 LAST GOOD  KIND    RHYTHM  STEP    SPREAD  LIMITS  SHADOW  POINTS
stuck   t        flat   2024-01-01T03:15:00Z  19.31      analog  5 min   0.0812  1230    min 0   -       0
mended  t        -      -                     -          analog  5 min   0.0812  1230    min 0   4.00    64
moved   t        -      -                     -          analog  5 min   0.0812  1230    min 0   -       0
1 of 3 series is unhealthy.
"""


def record(sensor, event=None, partition=0, heard="2024-01-01T04:00:00Z", **changes):
    name, health = {"sensor": sensor, "channel": "t"}, "unhealthy" if event else "healthy"
    body = {"version": 1, **name, "partition": partition, "heard": heard, "health": health, "event": event}
    body |= {"profile": PROFILE | {"low": 0.0, "high": None}, "shadow": None} | changes
    return Sent(partition, json.dumps(name).encode(), json.dumps(body).encode())


@pytest.fixture
def command(kafka):
    def arguments(*records):
        send(producer(kafka.address), kafka.topic(2, name=f"{(output := kafka.name())}.series"), records)
        return ["status", "--brokers", kafka.address, "--output-topic", output]

    return arguments


def test_the_newest_record_of_each_series_counts(command, capsys):
    shadow = {"model": "m", "points": 64, "error": 0.4, "hold_error": 0.1, "ratio": 4.0}
    arguments = command(
        record("mended", EVENT),
        record("mended", shadow=shadow),
        record("stuck", EVENT, added_later=True),
        record("deleted", EVENT),
        record("deleted")._replace(value=None),
        record("moved", EVENT, 1),
        record("moved", heard="2024-01-02T00:00:00Z"),
        Sent(1, b"other", b"\xff"),
    )
    assert main([*arguments, "--all"]) == 0
    out, errors = capsys.readouterr()
    assert out == TABLE
    assert "passed over 1 unreadable" in errors
    assert main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [json.loads(record("stuck", EVENT).value)]


@pytest.mark.parametrize("switches", [[], ["--json"]])
def test_a_name_stays_text(command, capsys, switches):
    name = "\x1b[2J\x9b\x7f[bold]\u202e\nPumpe Ö"
    assert main([*command(record(name, EVENT)), *switches]) == 0
    out = capsys.readouterr().out
    assert all(line.isprintable() for line in out.split("\n"))
    assert json.loads(out)[0]["sensor"] == name if switches else r"[bold]\u202e\nPumpe Ö" in out


def test_a_later_format_and_a_missing_topic_are_errors(command, capsys):
    arguments = command(record("m", version=2))
    assert (main(arguments), main([*arguments[:-1], "misspelt"])) == (EXIT_FAILURE, EXIT_CONFIG)
    later, missing = capsys.readouterr().err.splitlines()
    assert "has format 2; this tsmend reads up to 1" in later
    assert "misspelt.series does not exist" in missing


def test_it_loads_no_engine(command):
    program = (
        "import sys, tsmend_daemon.cli.main as m; m.main(); print({'torch', 'numba', 'polars'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", program, *command()], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["No daemon has reported a series yet.", "set()"]
