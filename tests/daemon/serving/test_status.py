"""What daemons write to `OUT.series`, the gauge and the log."""

import json
import shutil
from collections import Counter

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support.models import small_model_path
from tests.support.serving import Pipeline, after_each_answer, until
from tests.support.streams import faulty_stream, flat, reading
from tests.support.unhealthy import causes, play, records, status
from tsmend_daemon.kafka.errors import BrokerError
from tsmend_daemon.serving import reporting


@pytest.fixture(autouse=True)
def _quick_reviews(monkeypatch):
    monkeypatch.setattr(reporting, "_REVIEW_EVERY", 0.1)


def healthy(sensors, slots):
    return [reading(name, slot, a=20 + slot % 5 / 10) for slot in slots for name in sensors]


def dead(sensors, slots):
    return [reading(name, slot, a_flag=True) for slot in slots for name in sensors]


def test_a_dead_a_frozen_and_a_silent_tag_are_named_through_kills_until_they_recover(kafka, tmp_path):
    play(kafka, tmp_path, healthy=40, minute="2s")


def test_a_short_run_and_a_restart_write_no_record(single):
    single.send(healthy("xy", range(40)))
    with single.thread(shadow_every=0):
        until(lambda: len(records(single, "--all")) == 6)
        single.send(dead("x", range(40, 51)) + healthy("y", range(40, 51)) + dead("z", range(30, 51)))
        until(lambda: len(records(single, "--all")) == 9)
    before = single.read(".series")
    with single.thread(shadow_every=0):
        single.send(healthy("xyz", [51]))
        until(lambda: not causes(single))
    assert [json.loads(one.key) for one in single.read(".series")[len(before) :]] == [{"sensor": "z", "channel": "a"}]
    assert [one.key for one in before if json.loads(one.value)["event"]] == [b'{"sensor":"z","channel":"a"}']


def test_a_record_lands_with_its_transaction_and_so_only_once(single, monkeypatch):
    single.send(dead("x", range(20)))
    failures = iter([True])

    def fail_the_first(response):
        if response.topics[0][0].endswith(".series") and next(failures, False):
            raise BrokerError("the batch was written, and then the commit failed")

    after_each_answer(monkeypatch, "ProduceRequest", fail_the_first)
    with single.thread() as daemon:
        until(lambda: daemon.check() or len(records(single, "--all")) == 3)
        assert daemon.metric("commit_failures_total") >= 1
    assert (set(Counter(one.key for one in single.read(".series")).values()), len(single.read())) == ({1}, 20)


def test_thousands_that_fail_at_once_are_all_listed_in_small_commits_and_few_are_named(single, caplog, monkeypatch):
    names, sizes, take = [f"tag{number}" for number in range(2100)], [], reporting.Ledger.take
    monkeypatch.setattr(reporting.Ledger, "take", lambda *given: sizes.append(len(found := take(*given))) or found)
    single.send(dead(names, range(12)))
    with single.thread() as daemon:
        until(lambda: daemon.check() or sum(sizes) >= 3 * len(names))
        until(lambda: len(records(single)) == len(names))
        named = [family for family in daemon.health.metrics.registry.collect() if "since" in family.name]
        assert (daemon.metric("unhealthy_series"), len(named[0].samples)) == (len(names), 100)
    assert max(sizes) == 2000
    lines = [record for record in caplog.records if "unhealthy" in record.msg]
    assert len(lines) < 50
    assert sum(record.args[0] if record.args else 1 for record in lines) == len(names)


def test_shadow_accuracy_is_given_for_each_series_and_outlives_a_restart(single):
    stream = list(faulty_stream(1, 700, 1, mess=False))
    single.send(flat(stream))
    with single.thread(shadow_every=1) as daemon:
        single.drain(daemon)
        until(lambda: [one["shadow"] is not None for one in records(single, "--all").values()] == [True] * 3)
    shadows = {channel: one["shadow"] for (_, channel), one in records(single, "--all").items()}
    assert sum(one["points"] for one in shadows.values()) == daemon.metric("shadow_points_total")
    for method, field in (("model", "error"), ("hold", "hold_error")):
        total = sum(one[field] * one["points"] for one in shadows.values())
        assert total == pytest.approx(daemon.metric("shadow_error_total", method=method))
    assert len({one["ratio"] for one in shadows.values()}) == 3
    with single.thread(shadow_every=0):
        single.send(dead(["s0"], range(700, 720)))
        until(lambda: causes(single))
    assert records(single)["s0", "a"]["shadow"] == pytest.approx(shadows["a"])
    row = status(single, "--all").splitlines()[2].split()
    assert row[:2] + row[-2:] == ["s0", "b", f"{shadows['b']['ratio']:.2f}", str(shadows["b"]["points"])]


def test_a_silent_series_that_a_restore_has_lost_stays_listed_until_a_rule_passes_it(single, tmp_path):
    (rules := tmp_path / "rules.toml").write_text("")
    silent = {("gone", channel, "silent") for channel in "abc"}
    single.send(healthy(["gone", *"xyz"], range(10)) + healthy("xyz", range(10, 30)))
    with single.thread():
        until(lambda: causes(single) == silent)
    shutil.rmtree(single.settings["state_dir"])
    single.cluster.delete(single.input)
    single.cluster.topic(1, name=single.input)
    single.send(healthy("x", range(30, 40)))
    with single.thread(rules=rules) as daemon:
        until(lambda: {sensor for sensor, _ in records(single, "--all")} == {"gone", "x"})
        assert (causes(single), daemon.metric("unhealthy_series", cause="silent")) == (silent, 3)
        rules.write_text('[[series]]\nsensor = "gone"\nkind = "pass"\n[[series]]\nchannel = "c"\nkind = "pass"')
        daemon.daemon.ask_to_reload()
        until(lambda: records(single, "--all").keys() == {("x", "a"), ("x", "b")})
        assert daemon.metric("unhealthy_series") == 0


def test_a_deleted_series_topic_is_made_again_compacted_and_whole(single):
    single.send(dead("x", range(20)))
    with single.thread() as daemon:
        until(lambda: causes(single))
        single.cluster.delete(f"{single.output}.series")
        until(lambda: daemon.check() or len(records(single, "--all")) == 3)
    assert single.cluster.setting(f"{single.output}.series", "cleanup.policy") == "compact"


def test_partitions_that_share_one_of_the_series_topic_keep_to_their_own_records(kafka, tmp_path, caplog):
    pipeline = Pipeline(kafka, tmp_path, small_model_path(), input_topic=kafka.topic(2), delivery="at-least-once")
    kafka.topic(1, name=f"{pipeline.output}.series")
    for count, sensors in ((6, "xy"), (12, "XY")):
        pipeline.send(reading(sensor, 0, partition) for partition, sensor in enumerate(sensors))
        with pipeline.thread():
            until(lambda count=count: len(records(pipeline, "--all")) == count)
    assert len(pipeline.read(".series")) == 12
    assert "set its cleanup.policy to compact" in caplog.text


def test_a_sensor_that_moves_when_the_input_grows_is_not_silent(single):
    single.cluster.topic(2, name=single.output)
    single.send(healthy(["moved", "gone", *"xyz"], range(10)))
    with single.thread() as daemon:
        until(lambda: len(records(single, "--all")) == 15)
        admin = single.cluster.admin()
        admin.create_partitions([NewPartitions(single.input, 2)])[single.input].result(60)
        single.send(one._replace(partition=1) for one in healthy(["moved"], range(10, 30)))
        until(lambda: records(single, "--all")["moved", "a"]["partition"] == 1)
        single.send(healthy("xyz", range(10, 30)))
        until(lambda: daemon.metric("unhealthy_series") == 3)
        until(lambda: causes(single) == {("gone", channel, "silent") for channel in "abc"})
    assert records(single, "--all")["moved", "a"]["partition"] == 1
