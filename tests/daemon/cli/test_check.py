import math

import pytest

from tests.support.devices import lend_gpu
from tests.support.models import CHANNELS, small_model_path, synthetic
from tests.support.monitoring import flags
from tests.support.serving import Pipeline, Sent
from tests.support.streams import START, reading
from tsmend.model import Model
from tsmend_daemon.cli.main import EXIT_CONFIG, main

HEALTHY = [reading(f"s{sensor}", slot, sensor) for slot in range(20) for sensor in range(4)]


@pytest.fixture
def pipeline(kafka, tmp_path):
    return Pipeline(kafka, tmp_path, small_model_path())


@pytest.fixture
def check(capfd):
    """The status, the warnings, and all that was said."""

    def run(pipeline, **settings):
        status = main(["check", *flags(pipeline.settings | settings)])
        out, errors = capfd.readouterr()
        assert len(errors.splitlines()) == bool(status)
        return status, [line for line in out.splitlines() if line.startswith("warning")], out + errors

    return run


def test_a_sound_pipeline_passes_and_nothing_is_written(pipeline, check):
    pipeline.send(HEALTHY)
    status, warnings, report = check(pipeline)
    assert (status, warnings) == (0, [])
    assert "readings 80, sensors 4" in report
    admin = pipeline.cluster.admin()
    assert not [topic for topic in admin.list_topics(timeout=60).topics if topic.startswith(pipeline.output)]
    assert pipeline.group not in [group.group_id for group in admin.list_consumer_groups().result(60).valid]
    assert not pipeline.settings["state_dir"].exists()


def test_a_gpu_is_compared_with_the_cpu_before_a_broker_is_needed(monkeypatch, capfd, tmp_path):
    lend_gpu(monkeypatch, seconds=lambda points: 0.0195)
    (file := tmp_path / "in the way").touch()
    settings = {"model": small_model_path(), "input_topic": "in", "output_topic": "out", "state_dir": file}
    assert main(["check", "--device", "cuda", *flags(settings | {"brokers": "127.0.0.1:1"})]) == EXIT_CONFIG
    report = capfd.readouterr().out
    assert "cuda; the GPU's results are within" in report
    assert "live repairs, 256 at once: 256.00 ms on the CPU, 19.50 ms on the GPU" in report
    assert "--device auto makes final repairs on the GPU from 20 at once" in report


def test_it_runs_on_any_broker_and_an_empty_topic(broker, tmp_path, check):
    status, (warning,), _ = check(Pipeline(broker, tmp_path, small_model_path()))
    assert status == 0
    assert "empty" in warning


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([*HEALTHY, Sent(0, b"s0", b"{torn")], "1 would be rejected"),
        ([message._replace(key=None) for message in HEALTHY], "have no key"),
        ([reading("s0", slot, slot % 2) for slot in range(4)], "s0 is on 2 partitions"),
        ([reading("s0", slot, a_flag=True) for slot in range(20)], "100% of a is flagged"),
        ([reading("s0", slot, a_flag=192) for slot in range(20)], "outside the scheme"),
        ([Sent(0, b"s0", b'{"time":1700000100,"a":1,"b":2,"C2":3}')], "none has the channel c"),
    ],
)
def test_doubtful_messages_get_one_warning(pipeline, check, messages, expected):
    pipeline.send(messages)
    status, (warning,), _ = check(pipeline)
    assert status == 0
    assert expected in warning


def test_mixed_periods_are_no_fault_and_unknown_series_are_counted(pipeline, check):
    hourly, quick = ([reading(name, step * slot) for slot in range(20)] for name, step in (("s0", 12), ("new", 0.2)))
    pipeline.send(hourly + quick)
    status, warnings, report = check(pipeline)
    assert (status, warnings) == (0, [])
    assert "does not know 3 of 6, such as a of sensor 'new'" in report


def test_a_new_label_is_a_series_that_the_model_does_not_know(pipeline, check):
    pipeline.send([reading("s0", 0, tag=tag, value=None if tag in "xy" else 1) for tag in "abcxy"])
    status, warnings, report = check(pipeline, channel_field="tag")
    assert (status, warnings) == (0, [])
    assert "does not know 2 of 5, such as x of sensor 's0'" in report


def test_rules_apply_to_the_sample_and_wrong_ones_are_named(pipeline, check, tmp_path):
    pipeline.send(HEALTHY)
    (rules := tmp_path / "rules.toml").write_text('[[series]]\nsensor = "s[0]*"\nchannel = "b"\nbounds = [0, 1]')
    assert check(pipeline, rules=rules)[:2] == (0, [])
    rules.write_text('[[series]]\nsensor = "s?"\nchannel = "b"\nbounds = [0, 1]')
    (warning,) = check(pipeline, rules=rules)[1]
    assert "100% of b is flagged" in warning
    rules.write_text("[[series]]\nbonds = [0, 1]")
    for expected, settings in {"bonds": {"rules": rules}, "'d' is not a channel": {"counter": "d"}}.items():
        status, _, report = check(pipeline, **settings)
        assert status == EXIT_CONFIG
        assert expected in report.splitlines()[-1]


def test_it_fails_until_the_mapping_matches(pipeline, check, monkeypatch):
    pipeline.send([Sent(0, b"s0", b'{"time":1700000100,"data":{"a":1,"b":2,"c":3}}')])
    status, _, report = check(pipeline)
    assert status == EXIT_CONFIG
    assert "none has any of the channels a, b, c" in report
    monkeypatch.setenv("TSMEND_FIELDS", "a=data.a,b=data.b,c=data.c")
    assert check(pipeline)[:2] == (0, [])


def test_only_the_newest_messages_count(pipeline, check):
    pipeline.send([Sent(0, b"s0", b"an old format")] * 100 + [reading("s0", slot) for slot in range(500)])
    assert check(pipeline)[:2] == (0, [])


def wave(sensor, slots, partition=0, **fields):
    """What the model was trained on."""
    rows = synthetic(1, max(slots) + 1).values.tolist()
    return [reading(sensor, slot, partition, **dict(zip(CHANNELS, rows[slot], strict=True)) | fields) for slot in slots]


def test_it_says_what_would_happen_to_the_sample(pipeline, check):
    faulty = [*wave("s0", range(50)), *wave("s0", range(60, 80), a_flag=True), *wave("s0", range(80, 110))]
    doubted = [*wave("s1", range(88), 1), *wave("s1", range(88, 100), 1, b_flag=7)]
    counted = [Sent(2, b"m", b'{"time":%d,"c":%d}' % (START + 60 * slot, slot**2)) for slot in range(100)]
    pipeline.send([*faulty, *doubted, *counted, *[Sent(3, b"s0", b"{torn")] * 20])
    status, _, report = check(pipeline, detect="off")
    assert status == 0
    for line in (
        "6 × analog, every 5 min",
        "1 × counter, every 1 min",
        "2.9% of 700 points would be repaired, the most in a of sensor 's0'",
        "1.7% of 700 points would be marked as suspect, the most in b of sensor 's1'",
        "4.1% of 730 output points would be fills",
        "6.2% of 320 messages would be rejected",
    ):
        assert line in report


@pytest.mark.parametrize(
    ("messages", "rule", "cause"),
    [
        (wave("s0", range(100), flag=True), "", "100% of 300 points would be repaired"),
        (wave("s0", range(100), flag=192), "", "100% of 300 points would be marked"),
        (wave("s0", range(100)), 'period = "1min"', "output points would be fills"),
        ([*wave("s0", range(10)), *[Sent(0, b"s0", b"{torn")] * 190], "", "95% of 200 messages would be rejected"),
    ],
)
def test_an_absurd_outcome_fails(pipeline, check, tmp_path, messages, rule, cause):
    pipeline.send(messages)
    (rules := tmp_path / "rules.toml").write_text(f'[[series]]\nsensor = "*"\n{rule or "keep_nulls = false"}')
    status, _, report = check(pipeline, rules=rules)
    assert status == EXIT_CONFIG
    assert cause in report.splitlines()[-1]


def test_a_short_sample_only_gets_a_warning(pipeline, check):
    pipeline.send(wave("s0", range(20), flag=True))
    status, warnings, _ = check(pipeline)
    assert status == 0
    assert "100% of 60 points would be repaired" in warnings[-1]


def test_one_outage_and_a_cold_start_in_another_range_are_not_absurd(pipeline, check):
    outage = [one for sensor in range(4) for one in wave(f"s{sensor}", [*range(10), *range(100, 110)], sensor)]
    pipeline.send(outage)
    status, warnings, report = check(pipeline)
    assert (status, warnings) == (0, [])
    assert "82% of 1,320 output points would be fills" in report
    hot = {"a": 900, "b": 900, "c": 9000}
    pipeline.send([reading(f"s{n}", 200 + k, n % 4, **hot) for k in range(2) for n in range(4, 200)])
    assert check(pipeline)[:2] == (0, [])


def test_a_wide_topic_is_read_back_until_its_series_show_their_period(pipeline, check):
    tags = [(slot, b"t%d" % tag, tag % 4) for slot in range(30) for tag in range(500)]
    body = b'{"time":%d,"tag":"x","value":%.2f}'
    pipeline.send([Sent(home, key, body % (START + 7 * slot, math.sin(slot / 5))) for slot, key, home in tags])
    pipeline.send([reading("s0", 0, tag=tag, value=50) for tag in CHANNELS])
    status, warnings, report = check(pipeline, channel_field="tag")
    assert (status, warnings) == (0, [])
    assert "500 × analog, every 7 s" in report


def test_short_retention_gets_a_warning(kafka, tmp_path, check):
    brief = kafka.topic(config={"retention.ms": "3600000"})
    assert "keeps 1 h" in check(Pipeline(kafka, tmp_path, small_model_path(), input_topic=brief))[1][0]


def test_each_fault_that_would_stop_the_daemon_is_named(pipeline, check, tmp_path):
    (file := tmp_path / "file").write_text("text")
    faults = {
        "absent does not exist": {"input_topic": "absent"},
        "has 2 partitions": {"output_topic": pipeline.cluster.topic(2)},
        "cannot use state_dir": {"state_dir": file / "state"},
        str(file): {"model": file},
    }
    for expected, settings in faults.items():
        status, _, report = check(pipeline, **settings)
        assert status == EXIT_CONFIG
        assert expected in report.splitlines()[-1]


def test_a_cluster_too_small_for_transactions_is_named(own_kafka, tmp_path, check):
    with own_kafka(tmp_path, properties={"transaction.state.log.replication.factor": 3}) as kafka:
        pipeline = Pipeline(kafka, tmp_path, small_model_path())
        assert "transactions need 3 brokers" in check(pipeline)[2]
        assert check(pipeline, delivery="at-least-once")[0] == 0


def test_it_counts_the_peers_within_reach(kafka, tmp_path, peered_model, check):
    model, names = Model.load(peered_model), [f"s{sensor}" for sensor in range(11)]
    pipeline = Pipeline(kafka, tmp_path, peered_model)
    pipeline.send([reading(name, slot, number % 4) for slot in range(3) for number, name in enumerate(names)])
    owners = [int(sensor[1:]) for sensor, _ in model.peer_names]
    pairs = [
        (owner, owners[peer])
        for owner, own in zip(owners, model.peers, strict=True)
        for peer in own["peers"][: own["count"]]
        if owner < 11
    ]
    heard = [pair for pair in pairs if pair[1] < 11]
    together = sum(ours % 4 == theirs % 4 for ours, theirs in heard)
    reach = {"all": len(heard), "partition": together, "off": sum(ours == theirs for ours, theirs in heard)}
    assert reach["off"] < reach["partition"] < reach["all"] < len(pairs)
    for scope, count in reach.items():
        status, _, report = check(pipeline, peers=scope)
        assert status == 0
        assert f"{count} of {len(pairs)} (" in report
        assert f"{len(pairs) - len(heard)} are on sensors that sent nothing" in report
        assert (
            (f"{len(heard) - together} lie on another partition" in report) == ("by site" in report) == (scope != "off")
        )
