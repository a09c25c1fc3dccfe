"""Any bytes give readings, a rejection or a message of another kind, whatever else is in the batch."""

import random

import numpy as np
import pytest

from tests.support.formats import FORMATS
from tests.support.registry import schema_registry
from tests.support.wire import NOON_US, NOTHING, bad_points, codec_for, result_for
from tsmend.readings import TIME_RANGE, Mark
from tsmend.repairs import Note
from tsmend_daemon.codecs.messages import Message

PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \n=.-eE0179iu#\0\x7f\x80\xff'),
    *b'null true NaN -Infinity 1e999 "" {} [] \\ud800 \\u0000 \\" "a":1 ,"a":null ,"a_truth":2 ,"repair":1'.split(),
    b"9" * 30,
    b"9" * 5000,
    b"[" * 70,
    "\ufeff".encode(),
    "é".encode(),
]


def mutated(data, rng):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(rng.randrange(4))])
        data = data[:at] + piece + data[at + rng.choice([0, 1, 1, 2, 4, 12]) :]
    return data


def hostile_records(write, count, rng):
    records = []
    while len(records) < count:
        values = dict(zip("abc", (rng.choice([21.5, -3.25, 1e30]), 7, 0.5), strict=True))
        for key, value in write("s1", NOON_US, values, rng.choice([None, "a"])):
            key = rng.choice([key] * 6 + [None, mutated(key, rng)])
            value = rng.choice([mutated(value, rng)] * 20 + [None, rng.randbytes(20)])
            records.append(Message(len(records), NOON_US // 1000, key, value))
    return records


def outcomes(decoded):
    found = {rejection.position: rejection.cause for rejection in decoded.rejections}
    readings = decoded.readings
    for row, position in enumerate(decoded.positions.tolist()):
        seen = (readings.sensors[row], readings.times[row], readings.values[row].tobytes(), bytes(readings.marks[row]))
        found[position] = (*found.get(position, ()), seen)
    return [found.get(position) for position in range(len(decoded.records))]


@pytest.fixture(scope="module", params=FORMATS, ids=lambda each: each.name)
def subject(request):
    with schema_registry() as registry:
        form = request.param
        codec = codec_for(form.mapping, **form.options(registry.url))
        yield codec, hostile_records(form.writer(registry.url), 1500, random.Random(0))


def test_each_record_has_one_outcome_of_its_own(subject):
    codec, records = subject
    decoded = codec.decode(records, partitions=2)
    readings, together = decoded.readings, outcomes(decoded)
    assert together.count(None) == decoded.others
    assert not {rejection.position for rejection in decoded.rejections} & set(decoded.positions.tolist())
    assert len(records) / 10 < len(readings) < len(records)
    assert all(type(sensor) is str for sensor in readings.sensors)
    assert ((readings.times >= TIME_RANGE[0]) & (readings.times < TIME_RANGE[1])).all()
    assert np.isfinite(readings.values[readings.marks == Mark.GOOD]).all()
    assert [outcomes(codec.decode([record]))[0] for record in records[:400]] == together[:400]


@pytest.mark.parametrize("repair", [{"value": 4.0}, NOTHING])
def test_whatever_was_read_can_be_repaired_filled_and_revised(subject, repair):
    codec, records = subject
    decoded = codec.decode(records)
    reported = decoded.readings.marks != Mark.ABSENT
    decoded.readings.marks[reported] = Mark.FLAGGED
    points = bad_points(decoded, **repair)
    earlier = [point._replace(time=point.time - 10**6) for point in points]
    notes = [(row, Note.SUPERSEDES, time) for row, time in enumerate(decoded.readings.times)]
    encoded = codec.encode(decoded, result_for(decoded, points, earlier, earlier, notes=notes))
    assert len(encoded.output) - encoded.fills + len(encoded.rejected) == len(records)
    again = codec.decode(encoded.output)
    assert not again.rejections
    numbers = again.readings.values[np.isfinite(again.readings.values)]
    assert set(numbers.tolist()) - {1.0} == ({4.0} if repair is not NOTHING else set())  # 1 is a boolean's true
