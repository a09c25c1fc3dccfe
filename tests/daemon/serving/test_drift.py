"""References in the daemon. Channel a of sensor s0 reads 1 too high."""

import json
import math
import signal

from tests.support.serving import until
from tests.support.streams import PERIOD, START, reading

FORGOTTEN = 4000  # slots, after which neither the rings nor a replay reach the first ones


def true(slot):
    return round(20 + 5 * math.sin(slot * 2 * math.pi / 288), 2)


def drifted(*slots):
    return [reading("s0", slot, a=round(true(slot) + 1, 2)) for slot in slots]


def test_sighup_reads_the_references_again_and_the_last_offset_outlives_the_readings(single, tmp_path, caplog):
    references = tmp_path / "references.csv"
    references.write_text("sensor,time,a\n")

    def repair_of(messages):
        single.send(messages)
        single.drain(daemon)
        body = json.loads(single.read()[-1].value)
        return body["a"], body.get("repair", {}).get("a")

    def reload(rows, result):
        before = daemon.metric("reloads_total", result=result)
        references.write_text(f"sensor,time,a\n{rows}\n")
        daemon.popen.send_signal(signal.SIGHUP)
        until(lambda: daemon.metric("reloads_total", result=result) > before)

    def corrected(slot):
        value, raw = true(slot), round(true(slot) + 1, 2)
        return value, {"raw": raw, "reason": "drift", "method": "offset", "low": value, "high": value}

    with single.process(references=references) as daemon:
        assert repair_of(drifted(*range(300))) == (round(true(299) + 1, 2), None)
        assert "--references" not in daemon.log
        assert repair_of([reading("s0", 300, a=true(300) + 1, a_truth=true(300))])[1]["reason"] == "reference"
        assert "give such values to --references" in daemon.log
        reload(f"s0,{START + 100 * PERIOD},{true(100)}", "loaded")
        assert repair_of(drifted(301)) == corrected(301)
        assert "the offset of channel 'a' of sensor 's0' is now -1" in daemon.log
        accepted = references.read_text()
        reload(f"s0,{START},1\ns0,noon,2", "refused")
        assert "references.csv, line 3" in daemon.log
        assert repair_of(drifted(*range(302, FORGOTTEN))) == corrected(FORGOTTEN - 1)
    references.write_text(accepted)
    with single.thread(references=references) as daemon:
        assert repair_of(drifted(FORGOTTEN)) == corrected(FORGOTTEN)
    with single.thread(references=references, state_dir=tmp_path / "elsewhere") as daemon:
        assert repair_of(drifted(FORGOTTEN + 1))[1] is None
        assert "references.csv, line 2: not used" in caplog.text
