"""The checks, quickest first: warming the model may mean compiling it."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from statistics import median

from tsmend.base import stored_base
from tsmend.durations import format_duration
from tsmend.errors import SettingError
from tsmend.model import Model
from tsmend.printable import printable
from tsmend.repairers.runner import Runner
from tsmend.tables.table import listing
from tsmend_daemon.checking.cluster import judge_topics, judge_transactions
from tsmend_daemon.checking.device import judge_device
from tsmend_daemon.checking.finding import Finding
from tsmend_daemon.checking.messages import judge_messages
from tsmend_daemon.checking.outcome import judge_outcome
from tsmend_daemon.checking.peers import judge_peers
from tsmend_daemon.checking.preview import preview, reported_series
from tsmend_daemon.codecs.forms import Form
from tsmend_daemon.codecs.messages import Decoded, Record
from tsmend_daemon.serving.loading import Loaded
from tsmend_daemon.serving.topics import survey, topic_names
from tsmend_daemon.settings import ServeSettings
from tsmend_daemon.transfer.receiving import reading

_SAMPLE = 2000
_LEAST_A_PARTITION = 10
_READINGS_A_SERIES = 40
_LARGEST_SAMPLE = 200_000
_MOST_POINTS = 20_000_000
_BASE = "the base model, which needs no training"


async def run_checks(settings: ServeSettings, report: Callable[[Finding], None]) -> None:
    model = Model.load(settings.model) if settings.model else stored_base()
    report(Finding("model", _describe(model) if settings.model else _BASE))
    for finding in judge_device(Runner(model.networks, settings.device)):
        report(finding)
    if rules := settings.read_rules():
        report(Finding("rules", f"{len(rules):,} besides the model's own"))
    report(_judge_folder(settings.state_dir))
    async with reading(settings.input_topic, settings, also=topic_names(settings)) as reader:
        report(Finding("broker", f"{settings.brokers} over {settings.protocol}"))
        topics = await survey(reader.client, settings)
        if settings.delivery == "exactly-once":
            report(await judge_transactions(reader.client, settings))
        partitions = topics[settings.input_topic].partitions
        newest = await reader.newest(count := max(_SAMPLE // partitions, _LEAST_A_PARTITION))
    loaded = Loaded.load(settings)
    for finding in judge_topics(topics, settings, loaded.engine.horizon):
        report(finding)
    forms = [_form_of(newest.get(number, []), loaded) for number in range(partitions)]
    decoded = _decode(newest, forms, loaded)
    loaded = loaded.grown()
    for finding in chain(_found(loaded), judge_messages(decoded, loaded.model, loaded.rules)):
        report(finding)
    if any(len(each.readings) for each in decoded):
        sample = await _deepened(decoded, count, forms, loaded)
        sensors = [set(each.readings.sensors) for each in sample]
        peers = judge_peers(loaded.model, sensors, settings.peers) if loaded.model.is_trained else ()
        for finding in chain(peers, _judge_sample(sample, decoded, forms, loaded.grown())):
            report(finding)


def _describe(model: Model) -> str:
    return f"{model.id}: {', '.join(model.channels)}, most often every {format_duration(model.period)}"


def _form_of(records: Sequence[Record], loaded: Loaded) -> Form | None:
    first = loaded.finder and loaded.finder.first_form(records, wait=True)
    return first[1] if first else None


def _found(loaded: Loaded) -> Iterator[Finding]:
    if loaded.finder and loaded.finder.description:
        yield Finding("found", printable(loaded.finder.description))
        yield Finding("channels", listing(loaded.model.channels, 30))


def _decode(records: dict[int, list[Record]], forms: Sequence[Form | None], loaded: Loaded) -> list[Decoded]:
    """All with the same channels, though a later partition may bring new ones."""
    while True:
        pairs = [
            loaded.decode(records.get(number, []), form, len(forms), wait=True) for number, form in enumerate(forms)
        ]
        if pairs[0][0].channels == pairs[-1][0].channels:
            return [decoded for _, decoded in pairs]


async def _deepened(
    newest: Sequence[Decoded], count: int, forms: Sequence[Form | None], loaded: Loaded
) -> Sequence[Decoded]:
    """Reads further back than `count` offsets, until most series have enough readings to show their kind and period."""
    decoded, settings = newest, loaded.settings
    while any(len(each.records) > count // 4 for each in decoded):  # transactions' markers take offsets too
        channels = loaded.codec(None).channels
        most = min(_LARGEST_SAMPLE, _MOST_POINTS // len(channels)) // len(forms)
        if (deeper := min(count * _shortfall(decoded, channels), most)) <= count:
            break
        async with reading(settings.input_topic, settings) as reader:
            decoded = _decode(await reader.newest(count := deeper), forms, loaded)
    return decoded


def _shortfall(decoded: Sequence[Decoded], channels: Sequence[str]) -> int:
    """How many times larger the sample should be."""
    points = Counter(series for each in decoded for series in reported_series(each.readings, channels))
    return math.ceil(_READINGS_A_SERIES / median(points.values() or [1]))


def _judge_sample(
    sample: Sequence[Decoded], newest: Sequence[Decoded], forms: Sequence[Form | None], loaded: Loaded
) -> Iterator[Finding]:
    found = preview(loaded, [each.records for each in sample], forms)
    offsets = {(number, record.offset) for number, each in enumerate(newest) for record in each.records}
    refused = {(number, each.records[at].offset) for number, each in enumerate(newest) for at, *_ in each.rejections}
    return judge_outcome(found, len(refused | (found.rejected & offsets)), len(offsets))


def _judge_folder(folder: Path) -> Finding:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.access(path, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise SettingError(f"cannot use state_dir {folder}: {nearest} is not a folder that this user may write to")
    return Finding("state", f"snapshots go to {folder}")
