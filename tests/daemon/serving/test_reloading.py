"""SIGHUP: other rules, and models of another shape, take over each partition's state."""

import json
import shutil
import signal
import threading
from asyncio import to_thread
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as with_settings

from tests.support.models import small_model_path
from tests.support.serving import until
from tests.support.streams import SPREADS, START, Stream, flat, reading
from tsmend.model import Model
from tsmend.readings import SECOND
from tsmend_daemon.kafka.errors import Code, Refused
from tsmend_daemon.serving.writing import Writer


def reshaped(columns="abc", channels=None, **settings):
    """The frozen model, with each of `channels` made from the channel at that place in `columns`."""
    old, order = Model.load(small_model_path()), ["abc".index(column) for column in columns]
    siblings = [[columns.index("abc"[sibling]) for sibling in old.siblings[column]] for column in order]
    changed = with_settings(old.settings, channels=tuple(channels or columns), **settings)
    return replace(old, settings=changed, profiles=old.profiles[:, order].copy(), siblings=np.array(siblings, np.int32))


SUCCESSORS = {
    "another order": lambda: reshaped("cab"),
    "an added channel": lambda: reshaped("abca", "abcd"),
    "other periods": lambda: reshaped(periods=(60 * SECOND, 300 * SECOND)),
    "other windows": lambda: reshaped(segments=(0, 2, 0)),
}


@pytest.mark.parametrize("successor", SUCCESSORS)
def test_a_model_of_another_shape_takes_over_while_output_is_pending(single, tmp_path, monkeypatch, successor):
    """The commit of the old model's last step fails after the reload, and is sent again with a run still open."""
    commit, pending, reloaded = Writer.commit, threading.Event(), threading.Event()

    async def fail_once(writer, offset, metadata, work=None, report=None):
        if work and not pending.is_set():
            pending.set()
            await to_thread(reloaded.wait, 120)
            raise Refused(Code.PRODUCER_FENCED, "commit")
        return await commit(writer, offset, metadata, work, report)

    stream, model = Stream.uniform(4, 450, 1, seed=2), shutil.copy(small_model_path(), tmp_path / "model")
    for slot in range(295, 305):
        _, b, c = stream.truth[b"s0", START + slot * 300]
        stream.slots[slot][0] = reading("s0", slot, a=None, b=round(b, 1), c=round(c))
    later = [reading("new", slot, d=None if slot == 9 else 20.5) for slot in range(10)]
    single.send(flat(stream.slots[:290]))
    with single.thread(model=model) as daemon:
        single.drain(daemon)
        monkeypatch.setattr(Writer, "commit", fail_once)
        try:
            single.send(flat(stream.slots[290:300]))
            assert pending.wait(120)
            SUCCESSORS[successor]().save(model)
            daemon.daemon.ask_to_reload()
            until(lambda: daemon.metric("reloads_total"))
        finally:
            reloaded.set()
        single.send(flat(stream.slots[300:]) + later)
        single.drain(daemon)
    assert (daemon.metric("reloads_total", result="loaded"), daemon.metric("commit_failures_total")) == (1, 1)
    bodies = [json.loads(record.value) for record in single.read()]
    assert (bodies[-1]["d"] == pytest.approx(20.5, abs=0.2)) is (successor == "an added channel")
    bodies = bodies[: -len(later)]
    assert sorted((body["sensor"].encode(), body["time"]) for body in bodies) == sorted(stream.truth)
    for body in bodies:
        for channel in body.get("repair", ()):
            true = stream.truth[body["sensor"].encode(), body["time"]]["abc".index(channel)]
            assert body[channel] == pytest.approx(true, abs=SPREADS[channel] / 2)
    revised = {(body["sensor"], body["time"]) for body in (json.loads(one.value) for one in single.read(".revised"))}
    assert revised >= {("s0", START + slot * 300) for slot in range(295, 305)}


def test_sighup_reads_the_rules_again_and_a_wrong_file_changes_nothing(single, tmp_path):
    rules, slots = tmp_path / "rules.toml", iter(range(100))
    rules.write_text("")

    def repaired():
        """The channels that are repaired of a reading whose values are all a little high."""
        single.send([reading("s0", next(slots)), reading("s0", next(slots), a=20.1, b=50.2, c=101)])
        single.drain(daemon)
        return sorted(json.loads(single.read()[-1].value).get("repair", ()))

    def reload(text, result):
        before = daemon.metric("reloads_total", result=result)
        rules.write_text(text)
        daemon.popen.send_signal(signal.SIGHUP)
        until(lambda: daemon.metric("reloads_total", result=result) > before)

    with single.process(rules=rules, no_data="c=101") as daemon:
        assert repaired() == ["c"]
        reload('[[series]]\nsensor = "s*"\nchannel = "a"\nbounds = [0, 20.05]', "loaded")
        assert repaired() == ["a", "c"]
        reload('[[series]]\nchannel = "b"\nbounds = [50.1, 0]', "refused")
        assert "entry 1 of the rules file" in daemon.log
        assert repaired() == ["a", "c"]
        reload('[[series]]\nchannel = "b"\nno_data = 50.2', "loaded")
        assert repaired() == ["b", "c"]
    assert daemon.log.count(" restored ") == 1
