import json
import logging
import subprocess
import sys

import pytest

from tsmend_daemon.logs import BURST, WINDOW, Lines, RateLimit


def record(message, line=1, **extra):
    return logging.makeLogRecord({"msg": message, "levelname": "WARNING", "lineno": line, "created": 0, **extra})


def test_a_plain_line_carries_its_fields():
    line = Lines("plain").format(record("restored", partition=3, topic="in"))
    assert line == '1970-01-01T00:00:00.000Z WARNING restored partition=3 topic="in"'


@pytest.mark.parametrize("style", ["plain", "json"])
def test_a_name_cannot_forge_a_line_or_steer_a_terminal(style):
    name = "m2\nERROR forged\r\x1b[2J\u2028\udc80"
    assert Lines(style).format(record(name, sensor=name)).isprintable()


def test_a_traceback_is_a_field_of_one_json_line():
    with pytest.raises(ZeroDivisionError) as caught:
        divmod(1, 0)
    event = json.loads(Lines("json").format(record("failed", exc_info=(caught.type, caught.value, caught.tb))))
    assert (event["level"], event["message"]) == ("warning", "failed")
    assert "ZeroDivisionError" in event["exception"]


def test_a_flood_is_cut_short_and_counted_and_hides_no_other_event():
    now = 0
    limit = RateLimit(lambda: now)
    assert sum(limit.filter(record(f"rejected {n}")) for n in range(1000)) == BURST
    assert limit.filter(record("stopped", line=2))
    now = WINDOW
    assert limit.filter(following := record("rejected"))
    assert following.suppressed == 1000 - BURST


def test_debug_opens_our_log_but_not_that_of_libraries():
    program = """
import logging, tsmend_daemon.logs
tsmend_daemon.logs.start_logging("json", "debug")
logging.getLogger("aiokafka.conn").debug("a password")
logging.getLogger("tsmend_daemon.serving").debug("ours")
"""
    log = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr
    assert [json.loads(line)["message"] for line in log.splitlines()] == ["ours"]
