"""Real readings through Apache Kafka give what the file commands give.

Values are equal only without peers on other partitions. tests/support/peers.py measures them with.
"""

import json

import numpy as np
import polars as pl

from tests.support.serving import Pipeline, read
from tsmend_daemon.cli.main import main

CHANNELS = ("flow", "occupancy", "speed")


def tsmend(*arguments):
    assert main(list(map(str, arguments))) == 0


def upsert(points, records):
    for body in (json.loads(record.value) for record in records):
        points |= {(body["sensor"], body["time"], name): body[name] for name in CHANNELS if name in body}
    return points


def assert_equal(points, path, history):
    ours = pl.DataFrame(
        [(*point, value) for point, value in points.items()],
        ["sensor", "time", "variable", "ours"],
        orient="row",
        schema_overrides={"ours": pl.Float64},
    )
    ours = ours.with_columns(pl.col("time").str.to_datetime(time_zone="UTC").dt.epoch("us"))
    theirs = (
        pl.read_parquet(path).with_columns(pl.col("time").dt.epoch("us")).unpivot(CHANNELS, index=["sensor", "time"])
    )
    both = ours.join(theirs, on=["sensor", "time", "variable"])
    assert len(both) == len(ours) == len(theirs)
    for (name,), one in both.group_by("variable"):
        step = np.diff(history[name].drop_nulls().unique().sort()).min()
        np.testing.assert_allclose(one["ours"], one["value"], rtol=0, atol=0.01 * history[name].std() + step)


def test_the_traffic_case(shared, kafka, tmp_path):
    case, model = shared / "cases" / "traffic", tmp_path / "model.safetensors"
    tsmend("train", case / "history.parquet", "--out", model, "--steps", 20)
    repair = "repair", case / "stream.parquet", "--model", model, "--peers", "off"
    tsmend(*repair, "--out", tmp_path / "live.parquet", "--live")
    tsmend(*repair, "--out", tmp_path / "final.parquet")
    pipeline = Pipeline(kafka, tmp_path, model, peers="off")
    tsmend("replay", case / "stream.parquet", "--brokers", kafka.address, "--topic", pipeline.input)
    with pipeline.process() as daemon:
        pipeline.drain(daemon)

    inputs, outputs, history = (
        read(kafka.address, pipeline.input),
        pipeline.outputs(),
        pl.read_parquet(case / "history.parquet"),
    )
    bodies = [json.loads(record.value) for record in outputs[""]]
    filled = [any(point["reason"] == "gap" for point in body.get("repair", {}).values()) for body in bodies]
    passed = [record for record, fill in zip(outputs[""], filled, strict=True) if not fill]
    assert len(passed) == len(inputs) == len(pl.read_parquet(case / "stream.parquet"))
    for came, went in zip(inputs, passed, strict=True):
        faulty = any(value is None or value is True for value in json.loads(came.value).values())
        assert (came.partition, came.key, came.timestamp) == (went.partition, went.key, went.timestamp)
        assert (came.value != went.value) == faulty
    assert not outputs[".rejected"]

    points = upsert({}, outputs[""])
    assert_equal(points, tmp_path / "live.parquet", history)
    assert_equal(upsert(points, outputs[".revised"]), tmp_path / "final.parquet", history)
