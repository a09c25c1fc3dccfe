"""Seeded JSON streams with faults in them, and the comparison of two runs' outputs."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import msgspec
import numpy as np

from tests.support.serving import Sent
from tsmend.readings import SECOND, Readings, marks_of

PERIOD = 300
START = 1_704_067_200
NOISE = np.random.default_rng(0).bytes(30_000).hex()
"""Text that compresses only to half its size."""
GUSTS = 0.3
SPREADS = {"a": 3.5, "b": 7, "c": 28}
TOLERANCE = {"a": 0.035 + 0.01, "b": 0.07 + 0.1, "c": 0.28 + 1}  # 0.01 standard deviations, plus one output step


def reading(sensor, slot, partition=0, headers=(), **fields):
    body = {"sensor": sensor, "time": START + slot * PERIOD, "a": 20.0, "b": 50.0, "c": 100} | fields
    return Sent(partition, sensor.encode(), json.dumps(body).encode(), headers)


class _Sample(NamedTuple):
    """One sensor in one slot."""

    truth: list[float]
    flagged: bool
    heard: bool

    def message(self, key, time, partition, slot):
        """`time` is by the sensor's clock, and the record has that of the slot in which it arrives."""
        a, b, c = self.truth
        fields = (key, time, a + 40 * self.flagged, b, c, b',"a_flag":true' * self.flagged)
        body = b'{"sensor":"%s","time":%d,"a":%.2f,"b":%.1f,"c":%d%s}' % fields
        return Sent(partition, key, body, (), (START + slot * PERIOD) * 1000)


def _samples(sensors, slots, seed, gaps=True, period=PERIOD, gusts=0):
    """Yields each slot's samples. About one in twenty is flagged, in runs. All sensors' `a` share the `gusts`."""
    rng, phases = np.random.default_rng(seed), np.arange(sensors) % 7 / 30
    flagged_until, silent_until, drift = np.zeros(sensors), np.zeros(sensors), np.zeros(sensors)
    gust = 0
    for slot in range(slots):
        drift = 0.99 * drift + rng.normal(0, 0.08, sensors)
        wave = 5 * np.sin(2 * np.pi * (slot * period / 86_400 + phases)) + drift
        values = rng.normal([20, 50, 100], [0.03, 0.15, 2], (sensors, 3)) + np.outer(wave, [1, -2, 8])
        if gusts:
            gust = 0.9 * gust + rng.normal(0, gusts)
            values[:, 0] += gust
        for ends, chance in ((flagged_until, 0.01), (silent_until, 0.001 * gaps)):
            starts = (rng.random(sensors) < chance) & (slot > 0)
            ends[starts] = slot + np.minimum(rng.pareto(1.1, starts.sum()) + 1, 150)
        flagged, sent = (flagged_until > slot).tolist(), (silent_until <= slot).tolist()
        yield list(map(_Sample, values.tolist(), flagged, sent, strict=True))


def gusty_history(sensors, slots=2500):
    """Healthy readings in which other sensors say what a sensor's own channels do not."""
    samples = _samples(sensors, slots, 99, gusts=GUSTS)
    values = np.array([sample.truth for slot in samples for sample in slot])
    values = np.stack([values[:, 0].round(2), values[:, 1].round(1), values[:, 2].round()], axis=1)
    times = np.repeat(START + (np.arange(slots) - slots) * PERIOD, sensors) * SECOND
    return Readings([f"s{sensor}" for sensor in range(sensors)] * slots, times, values, marks_of(values))


def faulty_stream(sensors, slots, partitions=4, seed=0, *, mess=True, truth=None, gusts=0):
    """Yields each slot's messages. `mess` adds gaps and garbage, and `truth` gets the true values by (key, time)."""
    keys = [b"s%d" % sensor for sensor in range(sensors)]
    for slot, samples in enumerate(_samples(sensors, slots, seed, mess, gusts=gusts)):
        time, messages = START + slot * PERIOD, []
        for sensor, (key, sample) in enumerate(zip(keys, samples, strict=True)):
            if truth is not None:
                truth[key, time] = sample.truth
            if sample.heard:
                messages.append(sample.message(key, time, sensor % partitions, slot))
        if mess and slot % 97 == 50:
            messages.append(Sent(slot % partitions, b"noise", b"{slot %d" % slot, (("origin", b"test"),), time * 1000))
        yield messages


@dataclass
class Stream:
    """Each slot's messages, and the true values by (key, time)."""

    slots: list[list[Sent]]
    truth: dict[tuple[bytes, int], list[float]]

    @classmethod
    def uniform(cls, sensors, slots, partitions, seed=0, gusts=0):
        truth = {}
        return cls(list(faulty_stream(sensors, slots, partitions, seed, truth=truth, gusts=gusts)), truth)

    @classmethod
    def mixed(cls, sensors, slots, partitions, seed=0, gusts=0):
        """The same with odd devices, which the first partitions have alone and in pairs."""
        stream = cls.uniform(sensors, slots, partitions, seed, gusts)
        for first in (0, 1):
            stream.add_wild_clock(first % partitions, name=f"wild{first}")
            stream.add_backlog((first + 1) % partitions, slots * 3 // 4, name=f"backlog{first}")
            stream.add(f"fast{first}", (first + 2) % partitions, period=100)
        for partition in range(partitions):
            stream.add(f"hourly{partition}", partition, period=3600)
        return stream

    def add(self, name, partition, period=PERIOD, clock=lambda time: time, arrival=lambda slot: slot):
        """One more device. `clock` gives the time that it writes, and `arrival` the slot in which a reading comes."""
        key, count = name.encode(), len(self.slots) * PERIOD // period
        for number, (sample,) in enumerate(_samples(1, count, [*key, len(self.truth)], period=period)):
            time, slot = clock(START + number * period), arrival(number * period // PERIOD)
            self.truth[key, time] = sample.truth
            if sample.heard:
                self.slots[slot].append(sample.message(key, time, partition, slot))

    def add_wild_clock(self, partition, name="wild"):
        """It starts in 1970, is set right, falls back to 1970, and now and then writes a time years ahead."""

        def clock(time):
            slot = (time - START) // PERIOD
            return time + 10**9 if slot % 701 == 700 else time if slot * 3 // len(self.slots) == 1 else time - START

        self.add(name, partition, clock=clock)

    def add_backlog(self, partition, upload, name="backlog"):
        """It is offline for the ten days before the slot `upload`, and then sends all that it has measured."""
        offline = range(max(upload - 10 * 86_400 // PERIOD, upload // 4), upload)
        self.add(name, partition, arrival=lambda slot: upload if slot in offline else slot)


def flat(slots):
    return [message for messages in slots for message in messages]


def _parsed(record):
    try:
        return msgspec.json.decode(record.value)
    except TypeError, msgspec.DecodeError:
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
    inaccurate: int = 0  # topics on which the mean error after a restore from the log is off by more than 3%


def compare(got, expected, from_log=lambda record: False, truth=None, report=lambda line: None, may_be_better=False):
    """How one run's output topics differ from another's. Verdict() is no difference.

    Values must be equal within the tolerance, except in the records that come `from_log`: those of a state that was
    rebuilt from the log alone. There the same points must be repaired, with the same mean error against the `truth`,
    or a lower one if it `may_be_better`.
    """
    verdict = Verdict()
    for topic, theirs in expected.items():
        ours = got[topic]
        if topic == ".revised":
            ours, theirs = _in_step(ours, theirs, from_log)
        their_names = list(map(_identity, theirs))
        twins = chain(zip(theirs, their_names, strict=True), repeat((None, None)))  # most need no second parsing
        our_names = [name if one == twin else _identity(one) for one, (twin, name) in zip(ours, twins, strict=False)]
        surplus = Counter(our_names)
        surplus.subtract(their_names)
        verdict.lost += (-surplus).total()
        verdict.duplicated += (+surplus).total()
        if any(surplus.values()):
            continue
        verdict.misplaced += sum(one != other for one, other in zip(our_names, their_names, strict=True))
        pairs = list(zip(ours, theirs, strict=True))
        rebuilt = [pair for pair in pairs if from_log(pair[0])]
        verdict.different += sum(not _alike(*pair) for pair in pairs if not from_log(pair[0]))
        outline = _revision_outline if topic == ".revised" else _outline
        verdict.different += sum(one != other and outline(one) != outline(other) for one, other in rebuilt)
        our_error, their_error = (total_error((pair[side] for pair in rebuilt), truth) for side in (0, 1))
        verdict.inaccurate += not 0.97 * their_error * (not may_be_better) <= our_error <= 1.03 * their_error
        if their_error:
            share = f"{len(rebuilt):,} of {len(pairs):,} messages need not be equal"
            report(f"OUT{topic}: {share}, with {our_error / their_error:.4f} times the undisturbed mean error")
    return verdict


def _in_step(ours, theirs, from_log):
    """Both runs' revisions, less what follows from a verdict that need not be equal.

    A suspect makes a run end later, so its revisions change places. After a gap it also makes the fills live ones,
    which are revised in that run alone. More of those than one in a hundred are left to count as lost or repeated.
    """

    def name(record):
        return _identity(record), *_repairs(_parsed(record))

    def is_fill(record):
        return all(repair["reason"] == "gap" for repair in _repairs(_parsed(record)).values())

    free = {name(record) for record in ours + theirs if from_log(record)}
    alone = free & (set(map(name, ours)) ^ set(map(name, theirs)))
    spare = {name(record) for record in ours + theirs if name(record) in alone and is_fill(record)}
    spare = spare if len(spare) <= len(theirs) / 100 else set()
    return [
        [record for record in side if name(record) not in free]
        + sorted((record for record in side if name(record) in free and name(record) not in spare), key=name)
        for side in (ours, theirs)
    ]


def _alike(one, other):
    if one == other:
        return True
    return one._replace(value=None) == other._replace(value=None) and _close(_parsed(one), _parsed(other))


def _repairs(body):
    return body.get("repair", {}) if isinstance(body, dict) else {}


def _outline(record):
    """All of a record but what the engine estimates: a repair's number, interval and method, and what is suspect."""
    body = _parsed(record)
    for channel, repair in _repairs(body).items():
        body[channel], body["repair"][channel] = body[channel] is None, (repair["raw"], repair["reason"])
    return record._replace(
        value=body, headers=[one for one in record.headers if not one[0].startswith("tsmend-suspect")]
    )


def _revision_outline(record):
    """A revision has the timestamp of the reading that ended its run, which depends on what is suspect."""
    return _outline(record)._replace(timestamp=None)


def _error(record, truth):
    """The sum over its repaired points, in standard deviations. A fill for a wild reading's slot has no truth."""
    body = _parsed(record) if b'"repair"' in (record.value or b"") else None
    if not _repairs(body) or not (true := truth.get((record.key, body["time"]))):
        return 0
    repaired = [channel for channel in _repairs(body) if body[channel] is not None]
    return sum(abs(body[channel] - true["abc".index(channel)]) / SPREADS[channel] for channel in repaired)


def total_error(records, truth):
    return sum(_error(record, truth) for record in records)


def unaccounted(inputs, outputs):
    """How many input messages are not in the output, or among the rejected, exactly as often as they came."""
    seen = Counter(map(_identity, outputs[""] + outputs[".rejected"]))
    return sum(seen[identity] != times for identity, times in Counter(map(_identity, inputs)).items())
