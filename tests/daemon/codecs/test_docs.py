"""Holds docs/messages.md to the code, and runs the examples of both pages."""

import json
import re
import shlex
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import get_args

import fastavro
import pytest
from cyclopts import App

from tests.support.models import small_model_path, synthetic
from tests.support.registry import schema_registry
from tests.support.streams import START
from tests.support.wire import NOON_US, Point, bad_points, codec_for, records_of, result_for, through
from tsmend.engine.engine import Engine
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.repairs import Method, Reason
from tsmend.tables.mapping import Mapping
from tsmend_daemon.cli.serve import serve
from tsmend_daemon.codecs import headers, messages
from tsmend_daemon.codecs.changes import Repair
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.codecs.options import Format
from tsmend_daemon.serving.packing import PART_HEADER
from tsmend_daemon.settings import MappingSettings

DOCS = Path(__file__).parents[3] / "docs"
MESSAGES, SOURCES = (DOCS / "messages.md").read_text(), (DOCS / "sources.md").read_text()
EXAMPLES = re.findall(r"```sh\n(.*)\n```\n```text\n([^`]*)\n```\n```text\n([^`]*)\n```", SOURCES)
LAB = ("temperature", "humidity")


def column(heading, index=0):
    (table,) = re.findall(rf"^\| {heading} \|.*\n\|---.*\n((?:\|.*\n)+)", MESSAGES, re.MULTILINE)
    return [row.split("|")[index + 1].strip(" `") for row in table.splitlines()]


def test_the_reference_names_all_that_the_code_can_write():
    names = {value for value in vars(headers).values() if isinstance(value, str) and value.startswith("tsmend-")}
    assert set(column("Header")) == names | {PART_HEADER}
    assert column("Key") == list(Repair.__struct_fields__)
    for heading, kinds in (("Reason", Reason), ("Method", Method), ("Cause", messages.Cause)):
        assert set(column(heading)) == {kind.name.lower() for kind in kinds}
    limits = [value for name, value in vars(messages).items() if name.startswith("MAX_")]
    assert column("Limit", 1) == [f"{limit:,}" for limit in limits]
    assert f"in output format {headers.FORMAT_VERSION}." in MESSAGES


def test_the_references_examples():
    shown = [json.loads(block) for block in re.findall(r"```json\n([^`]*)```", MESSAGES)]
    bad = {"sensor": "m2", "time": "2004-03-01T00:00:30Z", "temperature": 122.1, "temperature_flag": True}
    records = records_of(bad | {"humidity": 38.1}, bad | {"time": "2004-03-01T00:01:30Z", "site": "lab"})
    live = Point(0, "m2", 1_078_099_230_000_000, 0, 122.1, 19.31, 19.24, 19.38)
    fill = live._replace(reading=1, time=live.time + 30_000_000, raw=float("nan"), value=19.3, reason=Reason.GAP)
    final = live._replace(reading=1, value=19.29, low=19.26, high=19.32)
    encoded = through(codec_for(channels=LAB), records, repairs=[live], fills=[fill], revisions=[final])
    assert [json.loads(message.value) for message in (*encoded.output[:2], *encoded.revised)] == shown


def iso(second):
    return datetime.fromtimestamp(second, UTC).isoformat().replace("+00:00", "Z")


def flat(second, value, bad):
    return {"sensor": "s0", "time": iso(second), "temperature": value, "flag": bad}


def mapped(second, value, bad):
    return {"device": {"id": 17}, "ts": second * 1000 + 123, "data": {"t": str(value)}, "q": 0 if bad else 192}


def telegraf(second, value, bad):
    tags = {"host": "m2", "Quality": "Bad" if bad else "Good"}
    return {"fields": {"temperature": value}, "name": "air", "tags": tags, "timestamp": second * 10**9 + 123_456_789}


def one_value(second, value, bad):
    return {"sensor": "s0", "time": second, "metric": "temperature", "value": value, "flag": bad}


MAPPED = {"sensor_field": "device.id", "time_field": ("ts",), "fields": {"temperature": "data.t"}}
LAYOUTS = {
    "FLAT": (flat, {}, "json", "s0"),
    "MAPPED": (mapped, MAPPED | {"quality": "opc-da", "flag_field": "q"}, "json", "17"),
    "TELEGRAF": (telegraf, {"quality": "opc-ua", "flag_field": "Quality"}, "telegraf", "air,m2"),
    "ONE_VALUE": (one_value, {"channel_field": "metric", "value_field": "value"}, "json", "s0"),
}
TRUTH = synthetic(1, 40).values[:, 2].tolist()


@pytest.fixture
def recipe():
    exec(re.search(r"```python\n([^`]*)```", MESSAGES)[1], example := {})
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(example["TABLE"])
        yield example | {"database": database}


def served(layout, detect="off", spike=0):
    """Slot 10 never comes, slot 20 comes late and 30 higher, and slot 30 is flagged. The last may have a spike."""
    write, mapping, form, _ = LAYOUTS[layout]
    sent = [write(START + 300 * slot, 9999 if slot == 30 else value, slot == 30) for slot, value in enumerate(TRUTH)]
    sent[39] = write(START + 300 * 39, TRUTH[39] + spike, False)
    sent.insert(24, write(START + 300 * 20 + 7, TRUTH[20] + 30, False))
    del sent[20], sent[10]
    codec = codec_for(mapping, ("a", "b", "temperature"), format=form)
    decoded = codec.decode(records_of(*sent, None))
    engine = Engine(Model.load(small_model_path()), RepairOptions(detect=detect))
    encoded = codec.encode(decoded, *engine.step([(engine.new_state(), decoded.readings)]))
    return [("out", one) for one in encoded.output] + [("out.revised", one) for one in encoded.revised]


def stored(recipe, layout, records, query):
    for topic, record in records:
        recipe["store"](recipe["database"], layout, topic, record.value, record.headers)
    return recipe["database"].execute(recipe[query] + " ORDER BY 2").fetchall()


def last_word(recipe, layout, records, slot):
    paths, written = recipe[layout], [json.loads(record.value) for _, record in records if record.value]
    at_slot = [m for m in written if int(recipe["seconds"](m[paths["time"]])) == START + 300 * slot]
    return float(recipe["find"](at_slot[-1], paths.get("value") or paths["channels"]["temperature"]))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_recipe_keeps_each_slot_once_with_its_final_value(recipe, layout, order):
    records = served(layout)
    sensors, times, _, values, statuses = zip(*stored(recipe, recipe[layout], records[::order], "USABLE"), strict=True)
    assert set(sensors) == {LAYOUTS[layout][3]}
    assert [int(time) for time in times] == [START + 300 * slot for slot in range(40)]
    assert {slot: status for slot, status in enumerate(statuses) if status != "good"} == {
        10: "repaired",
        30: "repaired",
    }
    expected = [*TRUTH[:10], values[10], *TRUTH[11:20], TRUTH[20] + 30, *TRUTH[21:30], values[30], *TRUTH[31:]]
    assert list(values) == expected
    assert (values[10], values[30]) == pytest.approx((TRUTH[10], TRUTH[30]), abs=10)
    assert [values[10], values[30]] == [last_word(recipe, layout, records, slot) for slot in (10, 30)]
    assert stored(recipe, recipe[layout], [], "DAILY_SUMS") == [
        (sensors[0], "2024-01-01", "temperature", sum(expected))
    ]


def test_the_recipe_s_dashboard_leaves_out_a_suspect(recipe):
    rows = stored(recipe, recipe["TELEGRAF"], served("TELEGRAF", detect="mark", spike=5000), "USABLE")
    assert [int(time) for _, time, *_ in rows] == [START + 300 * slot for slot in range(39)]


def test_the_recipe_does_not_store_nothing_in_silence(recipe):
    with pytest.raises(KeyError, match="temperature"):
        stored(recipe, recipe["FLAT"], served("TELEGRAF"), "USABLE")


def test_every_format_has_an_example():
    assert {*re.findall(r"--format (\w+)", " ".join(flags for flags, *_ in EXAMPLES)), "json"} == set(get_args(Format))
    assert len(EXAMPLES) == SOURCES.count("```sh")


def parts_of(block):
    *labelled, value = block.splitlines()
    return dict(line.split(": ", 1) for line in labelled), value.encode()


@pytest.mark.parametrize(("flags", "before", "after"), EXAMPLES, ids=[flags for flags, *_ in EXAMPLES])
def test_a_sources_example(flags, before, after):
    (labels, value), (new_labels, new_value) = parts_of(before), parts_of(after)
    with schema_registry() as registry:
        words = shlex.split(flags.replace("http://localhost:8081", registry.url))
        given = {name: value for name, value in App(default_command=serve).parse_args(words)[1].kwargs.items() if value}
        settings = MappingSettings(brokers="127.0.0.1:1", **given)
        if schema := json.loads(labels.get("schema", "null")):
            header = registry.register(schema)
            value, new_value = (header + as_avro(schema, json.loads(text)) for text in (value, new_value))
        codec = Codec(Mapping(channels=LAB).overridden(settings.mapping), LAB, settings.wire_options)
        decoded = codec.decode(records_of(value, key=labels.get("key", "").encode() or None), wait=True)
    (point,) = bad_points(decoded, value=19.31, low=19.24, high=19.38)
    point = point._replace(reason=Reason.FLAGGED if point.raw > 0 else Reason.MISSING)
    (message,) = codec.encode(decoded, result_for(decoded, repairs=[point])).output
    assert (point.time, point.sensor in ("m2", "17", "air,host=m2", "air,host=m2,site=lab"), message.value) == (
        NOON_US,
        True,
        new_value,
    )
    assert {name: text.decode() for name, text in [("key", message.key), *message.headers] if text} == new_labels


def as_avro(schema, record):
    fastavro.schemaless_writer(stream := BytesIO(), schema, record)
    return stream.getvalue()
