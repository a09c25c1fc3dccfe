"""A daemon with no model, on Apache Kafka."""

import json
import shutil
import signal

import pytest

from tests.support.models import small_model_path
from tests.support.monitoring import flags
from tests.support.serving import Pipeline, Sent, until
from tests.support.streams import PERIOD, START, Stream, Verdict, compare, flat, reading
from tsmend_daemon.cli.main import main


@pytest.fixture
def bare(kafka, tmp_path):
    def make(partitions=2, **settings):
        pipeline = Pipeline(kafka, tmp_path, None, **{"input_topic": kafka.topic(partitions)} | settings)
        del pipeline.settings["model"]
        return pipeline

    return make


def pump(slot, **fields):
    body = {"sensor": "pump", "time": START + slot * PERIOD, "running": True, "flow": 3.5} | fields
    return Sent(1, b"pump", json.dumps(body).encode())


@pytest.mark.parametrize("source", ["snapshot", "log"])
def test_an_empty_topic_a_new_kind_of_sensor_and_a_restart(bare, source):
    pipeline, stream = bare(), Stream.uniform(4, 400, 2, seed=3)
    with pipeline.process() as daemon:
        daemon.says("repairing")
        for messages in (flat(stream.slots[:200]), [pump(200), *flat(stream.slots[200:300])]):
            pipeline.send(messages)
            pipeline.drain(daemon)
    assert (
        daemon.log.count("found how to read the messages: --format json; --sensor-field sensor; --time-field time") == 1
    )
    if source == "log":
        shutil.rmtree(daemon.state_dir)
    pipeline.send([*flat(stream.slots[300:]), pump(201, running=None, flow=None)])
    with pipeline.process() as daemon:
        pipeline.drain(daemon)
    assert daemon.log.count(f'source="{source}"') == 2
    last = json.loads(pipeline.read()[-1].value)
    assert (last["running"], last["flow"]) == (True, 3.5)
    (calm := bare(input_topic=pipeline.input)).run()
    assert compare(pipeline.outputs(), calm.outputs()) == Verdict()


def test_a_partition_keeps_its_form_when_its_first_messages_are_not_read_again(bare):
    def value(slot, number):
        return Sent(0, b"s", json.dumps({"time": START + slot, "metric": "level", "value": number}).encode())

    pipeline = bare(1)
    pipeline.send([Sent(0, b"s", b'{"hello":"world"}'), value(0, 1.5)])
    pipeline.run()
    pipeline.send([reading("other", 0), value(1, None)])
    pipeline.run()
    assert list(json.loads(pipeline.read()[-1].value)["repair"]) == ["level"]


def test_sighup_takes_the_model_that_the_config_file_has_come_to_name(bare, tmp_path):
    pipeline, config, slots = bare(1), tmp_path / "plant.toml", iter(range(100))

    def repaired(**fields):
        slot = next(slots)
        body = {"sensor": "s0", "ts": START + slot * PERIOD, "a": 20.0, "b": 50.0, "d": 7} | fields
        pipeline.send([Sent(0, b"s0", json.dumps(body).encode())])
        pipeline.drain(daemon)
        return json.loads(pipeline.read()[-1].value).get("repair", {})

    def reload(text, result):
        before = daemon.metric("reloads_total", result=result)
        config.write_text(text)
        daemon.popen.send_signal(signal.SIGHUP)
        until(lambda: daemon.metric("reloads_total", result=result) > before)

    config.write_text("")
    with pipeline.process(config=config) as daemon:
        assert repaired() == {}
        reload("", "loaded")
        reload(f'model = "{small_model_path()}"', "refused")
        assert "must say how the messages have been read" in daemon.log
        assert list(repaired(a=None, d=None)) == ["a", "d"]
        reload(f'model = "{small_model_path()}"\ntime_field = "ts"', "loaded")
        assert list(repaired(a=None, d=None)) == ["a"]
    assert daemon.log.count(" restored ") == 1
    assert json.loads(pipeline.read()[-1].value)["a"] == pytest.approx(20, abs=1)


def test_check_says_what_it_finds(bare, capfd):
    pipeline = bare()
    assert main(["check", *flags(pipeline.settings)]) == 0
    assert "empty" in capfd.readouterr().out
    pipeline.send([*(reading("s0", slot) for slot in range(20)), *map(pump, range(20))])
    assert main(["check", *flags(pipeline.settings)]) == 0
    said = capfd.readouterr().out
    assert all(text in said for text in ("base model", "--time-field time", "'a', 'b', 'c', 'flow', 'running'"))
    assert "warning" not in said
