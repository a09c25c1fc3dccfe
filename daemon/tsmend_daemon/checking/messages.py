"""Whether the newest messages are what the model and its mapping expect."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tsmend.errors import SettingError
from tsmend.model import Model
from tsmend.readings import Mark, Readings
from tsmend.series.rules import Rules, apply_rules, rule_for
from tsmend.tables.roles.naming import NO_CHANNELS
from tsmend_daemon.checking.finding import Finding
from tsmend_daemon.checking.preview import reported_series
from tsmend_daemon.codecs.messages import Decoded


def judge_messages(partitions: Sequence[Decoded], model: Model, rules: Rules) -> Iterator[Finding]:
    total = sum(len(decoded.records) for decoded in partitions)
    matched = [decoded for decoded in partitions if len(decoded.readings)]
    if not total:
        yield Finding("messages", "the input topic is empty, so the mapping is untried", warning=True)
        return
    if not matched:
        lack = "a number" if model.channels == NO_CHANNELS else f"any of the channels {', '.join(model.channels)}"
        cause = _first_rejection(partitions) or f"none has {lack}"
        raise SettingError(f"none of the newest {total:,} messages matches the mapping: {cause}")
    readings = sum(len(decoded.readings) for decoded in matched)
    homes = Counter(sensor for decoded in matched for sensor in set(decoded.readings.sensors))
    others = sum(decoded.others for decoded in partitions)
    text = f"of the newest {total:,}: readings {readings:,}, sensors {len(homes):,}, of another kind {others:,}"
    yield Finding("messages", text)
    yield Finding("series", _series(matched, model))
    for doubt in (*_routing(partitions, homes), *_channels(matched, model.channels, (*model.rules, *rules))):
        yield Finding("messages", doubt, warning=True)


def _first_rejection(partitions: Sequence[Decoded]) -> str | None:
    for number, decoded in enumerate(partitions):
        for position, _, detail in decoded.rejections:
            return f"{detail} (partition {number}, offset {decoded.records[position].offset})"
    return None


def _routing(partitions: Sequence[Decoded], homes: Counter[str]) -> Iterator[str]:
    if rejected := sum(len(decoded.rejections) for decoded in partitions):
        yield f"{rejected:,} would be rejected; the first: {_first_rejection(partitions)}"
    if keyless := sum(decoded.keyless for decoded in partitions):
        yield f"{keyless:,} have no key, so their gaps are not filled: set the producer's record key to the sensor"
    elif (spread := homes.most_common(1)[0])[1] > 1:
        yield f"sensor {spread[0]} is on {spread[1]} partitions: set the producer's record key to the sensor alone"
    if crowded := sum(decoded.crowded for decoded in partitions):
        yield f"{crowded:,} have fields over the limits on channels, which pass unrepaired: choose with --channels"
    if unknown := sum(decoded.unknown_codes for decoded in partitions):
        yield f"{unknown:,} points have a quality code outside the scheme, and pass as suspects: check --quality"


def _series(matched: Sequence[Decoded], model: Model) -> str:
    """A series that the model does not know is no fault: it learns its profile from the stream."""
    series = {one for decoded in matched for one in reported_series(decoded.readings, model.channels)}
    if not model.is_trained:
        return f"{len(series):,}, each of which learns from its own readings"
    new = sorted(one for one in series if one[0] not in model.trained_sensors or one[1] not in model.channels)
    if not new:
        return f"the model knows all {len(series):,}"
    example = f"such as {new[0][1]} of sensor {new[0][0]!r}"
    return f"the model does not know {len(new):,} of {len(series):,}, {example}: each learns from its own readings"


def _channels(matched: Sequence[Decoded], channels: Sequence[str], rules: Rules) -> Iterator[str]:
    marks = np.concatenate([apply_rules(_of_the_model(each.readings), rules, channels).marks for each in matched])
    for channel, column in zip(channels, marks.T, strict=True):
        reported, faulty = np.count_nonzero(column != Mark.ABSENT), np.isin(column, (Mark.FLAGGED, Mark.MISSING)).sum()
        if not reported and rule_for(rules, None, channel).kind != "pass":
            yield f"none has the channel {channel}: check --fields"
        elif faulty > reported / 2:
            yield f"{faulty / reported:.0%} of {channel} is flagged or missing: check --quality and the bounds"


def _of_the_model(readings: Readings) -> Readings:
    if readings.labels is None:
        return readings
    return readings.take(np.flatnonzero([label is None for label in readings.labels]))
