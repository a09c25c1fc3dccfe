"""Seeded JSON streams with faults in them, and the comparison of two runs' outputs."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from tests.support.serving import Sent

PERIOD = 300
START = 1_704_067_200
NOISE = np.random.default_rng(0).bytes(30_000).hex()
"""Text that compresses only to half its size."""
TOLERANCE = {"a": 0.035 + 0.01, "b": 0.07 + 0.1, "c": 0.28 + 1}  # 0.01 standard deviations, plus one output step


def reading(sensor, slot, partition=0, headers=(), **fields):
    body = {"sensor": sensor, "time": START + slot * PERIOD, "a": 20.0, "b": 50.0, "c": 100} | fields
    return Sent(partition, sensor.encode(), json.dumps(body).encode(), headers)


def faulty_stream(sensors, slots, partitions=4, seed=0, *, mess=True):
    """Yields each slot's messages. About one in twenty is flagged, in runs; `mess` adds gaps and garbage."""
    rng = np.random.default_rng(seed)
    phases, keys = np.arange(sensors) % 7 / 30, [b"s%d" % sensor for sensor in range(sensors)]
    flagged_until, silent_until, drift = np.zeros(sensors), np.zeros(sensors), np.zeros(sensors)
    for slot in range(slots):
        drift = 0.99 * drift + rng.normal(0, 0.08, sensors)
        wave = 5 * np.sin(2 * np.pi * (slot / 288 + phases)) + drift
        values = rng.normal([20, 50, 100], [0.03, 0.15, 2], (sensors, 3)) + np.outer(wave, [1, -2, 8])
        for ends, chance in ((flagged_until, 0.01), (silent_until, 0.001 * mess)):
            starts = (rng.random(sensors) < chance) & (slot > 0)
            ends[starts] = slot + np.minimum(rng.pareto(1.1, starts.sum()) + 1, 150)
        values[flagged_until > slot, 0] += 40
        flags, heard = (flagged_until > slot).tolist(), (silent_until <= slot).tolist()
        time, messages = START + slot * PERIOD, []
        for sensor, (key, row, flag) in enumerate(zip(keys, values.tolist(), flags, strict=True)):
            if heard[sensor]:
                tail = b',"a_flag":true' * flag
                body = b'{"sensor":"%s","time":%d,"a":%.2f,"b":%.1f,"c":%d%s}' % (key, time, *row, tail)
                messages.append(Sent(sensor % partitions, key, body, (), time * 1000))
        if mess and slot % 97 == 50:
            messages.append(Sent(slot % partitions, b"noise", b"{slot %d" % slot, (("origin", b"test"),), time * 1000))
        yield messages


def flat(slots):
    return [message for messages in slots for message in messages]


def _parsed(record):
    try:
        return msgspec.json.decode(record.value)
    except (TypeError, msgspec.DecodeError):
        return record.value


def _close(left, right, tolerance=0):
    if isinstance(left, dict) and isinstance(right, dict):
        fields = ((left[name], right[name], TOLERANCE.get(name, tolerance)) for name in left)
        return left.keys() == right.keys() and all(_close(*field) for field in fields)
    numbers = isinstance(left, float | int) and isinstance(right, float | int)
    return math.isclose(left, right, rel_tol=0, abs_tol=tolerance) if numbers else left == right


class _Identity(NamedTuple):
    partition: int
    key: bytes | None
    time: object


def _identity(record):
    body = _parsed(record)
    return _Identity(record.partition, record.key, body.get("time") if isinstance(body, dict) else body)


@dataclass
class Verdict:
    lost: int = 0
    duplicated: int = 0
    misplaced: int = 0  # all there, but in another order
    different: int = 0


def compare(got, expected):
    """How one run's output topics differ from another's. Verdict() is no difference."""
    verdict = Verdict()
    for topic, theirs in expected.items():
        ours = got[topic]
        our_names, their_names = list(map(_identity, ours)), list(map(_identity, theirs))
        surplus = Counter(our_names)
        surplus.subtract(their_names)
        verdict.lost += (-surplus).total()
        verdict.duplicated += (+surplus).total()
        if not any(surplus.values()):
            verdict.misplaced += sum(one != other for one, other in zip(our_names, their_names, strict=True))
            verdict.different += sum(not _alike(one, other) for one, other in zip(ours, theirs, strict=True))
    return verdict


def _alike(one, other):
    if one == other:
        return True
    return one._replace(value=None) == other._replace(value=None) and _close(_parsed(one), _parsed(other))


def unaccounted(inputs, outputs):
    """How many input messages are not in the output, or among the rejected, exactly as often as they came."""
    seen = Counter(map(_identity, outputs[""] + outputs[".rejected"]))
    return sum(seen[identity] != times for identity, times in Counter(map(_identity, inputs)).items())
