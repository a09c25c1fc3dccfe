"""The topics: whether they fit together, and making those that are missing. Repairs need all but `OUT.series`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping

from tsmend.durations import format_duration
from tsmend.errors import SettingError
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import Code, check
from tsmend_daemon.kafka.topics import Topic, create, describe
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.settings import ServeSettings

_HEADROOM = 1 << 16  # for the repair block, and the headers of a rejected message
_SEGMENT_MS, _SEGMENT_BYTES = 86_400_000, 64 << 20
_INHERITED = (
    "retention.ms",
    "retention.bytes",
    "min.insync.replicas",
    "message.timestamp.after.max.ms",
)

log = logging.getLogger(__name__)


class MissingTopic(SettingError):
    """A topic does not exist, or not yet."""


def output_names(settings: ServeSettings) -> list[str]:
    return [settings.output_topic, settings.revised_topic, settings.rejected_topic]


def topic_names(settings: ServeSettings) -> list[str]:
    return [settings.input_topic, *output_names(settings)]


def compacted_rejects(name: str) -> SettingError:
    return SettingError(f"{name} is compacted, and would lose messages: set its cleanup.policy to delete")


async def survey(client: Client, settings: ServeSettings) -> dict[str, Topic]:
    """The topics that exist, once they are known to fit together. Writes nothing."""
    topics = await describe(client, optional=settings.series_topic)
    if not (source := topics.get(settings.input_topic)):
        raise MissingTopic(f"the input topic {settings.input_topic} does not exist")
    if (output := topics.get(settings.output_topic)) and output.partitions < source.partitions:
        raise SettingError(
            f"the output topic {output.name} has {output.partitions} partitions, and needs at least "
            f"the {source.partitions} of {source.name}"
        )
    if (rejected := topics.get(settings.rejected_topic)) and rejected.compacted:
        raise compacted_rejects(rejected.name)
    return topics


def cautions(topics: Mapping[str, Topic], settings: ServeSettings, horizon: int) -> Iterator[str]:
    """What weakens a guarantee without stopping the daemon. `horizon` is in microseconds."""
    source, output = topics[settings.input_topic], topics.get(settings.output_topic)
    if 0 <= (kept := int(source.config.get("retention.ms", -1)) * 1000) < horizon:
        text = f"{source.name} keeps {format_duration(kept)}, but a daemon with no snapshot replays"
        yield f"{text} {format_duration(horizon)}: raise its retention.ms"
    if source.compacted:
        yield f"{source.name} is compacted, so a replay finds no history"
    if output and output.compacted:
        yield f"{output.name} is compacted, so it keeps one reading for each key, and takes none without a key"
    if output and output.config.get("message.timestamp.type") == "LogAppendTime":
        yield f"{output.name} uses LogAppendTime, so records lose their timestamps"
    if (series := topics.get(settings.series_topic)) and series.config.get("cleanup.policy", "compact") != "compact":
        yield f"{series.name} will lose the records of series that do not change: set its cleanup.policy to compact"


def _like(source: Topic, name: str) -> Topic:
    config = {key: source.config[key] for key in _INHERITED if key in source.config} | {
        "max.message.bytes": str(min(source.limit + _HEADROOM, 2**31 - 1)),
        "message.timestamp.type": "CreateTime",
        "cleanup.policy": "delete",
    }
    return Topic(name, source.partitions, source.replicas, config)


def _for_series(source: Topic, name: str) -> Topic:
    """Kafka never compacts a log's newest segment, so the segments are kept short."""
    config = {key: source.config[key] for key in ("min.insync.replicas",) if key in source.config}
    config |= {"cleanup.policy": "compact", "segment.ms": str(_SEGMENT_MS), "segment.bytes": str(_SEGMENT_BYTES)}
    return Topic(name, source.partitions, source.replicas, config)


class Topics:
    """Looked at again whenever a partition starts or has failed, since operators change them under a daemon."""

    def __init__(self, client: Client, settings: ServeSettings, stepper: Stepper) -> None:
        self._client, self._settings, self._stepper = client, settings, stepper
        self._first: Mapping[str, Topic] = {}
        self._latest: Mapping[str, Topic] = {}
        self._read_at = -1.0
        self._reading = asyncio.Lock()
        self._making = asyncio.Lock()
        self._cautions: list[str] = []

    def is_replacement(self, topic: Topic) -> bool:
        """Whether a topic of this name was deleted since the daemon started."""
        return topic.id != self._first[topic.name].id

    async def current(self) -> Mapping[str, Topic]:
        """The topics as they are now. Missing outputs are made like the input."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at:
                began = time.monotonic()
                self._adopt(await self._prepare())
                self._read_at = began
            return self._latest

    async def series(self) -> Topic:
        """`OUT.series`, which is made if it is missing."""
        name = self._settings.series_topic
        async with self._making:
            topics = self._latest if self._is_known(name) else await self.current()
            if name not in topics:
                if (code := self._client.layout.errors.get(name)) == Code.TOPIC_AUTHORIZATION_FAILED:
                    check(code, f"find the topic {name}", topic=name)
                await self._create(_for_series(topics[self._settings.input_topic], name))
                topics = await self._await([name], self.current)
        return topics[name]

    def _is_known(self, name: str) -> bool:
        now = self._client.layout.topics.get(name)
        return bool(now and name in self._latest and self._latest[name].id == now.id)

    def _adopt(self, topics: Mapping[str, Topic]) -> None:
        self._first, self._latest = self._first or topics, topics
        self._stepper.partitions = topics[self._settings.input_topic].partitions
        said, self._cautions = self._cautions, [*cautions(topics, self._settings, self._stepper.loaded.engine.horizon)]
        for caution in self._cautions:
            if caution not in said:
                log.warning("%s", caution)

    async def _prepare(self) -> Mapping[str, Topic]:
        topics = await survey(self._client, self._settings)
        missing = [name for name in output_names(self._settings) if name not in topics]
        for name in missing:
            await self._create(_like(topics[self._settings.input_topic], name))
        if missing:
            return await self._await(output_names(self._settings), lambda: survey(self._client, self._settings))
        return topics

    async def _await(self, names: list[str], look: Callable[[], Awaitable[Mapping[str, Topic]]]) -> Mapping[str, Topic]:
        deadline = time.monotonic() + self._settings.broker_timeout
        while True:
            await asyncio.sleep(0.05)
            topics = await look()
            if not (missing := [name for name in names if name not in topics]):
                return topics
            if time.monotonic() > deadline:
                raise MissingTopic(f"{', '.join(missing)} did not appear after being created")

    async def _create(self, topic: Topic) -> None:
        if await create(self._client, topic):
            facts = {"topic": topic.name, "partitions": topic.partitions}
            if topic.name in self._latest:
                log.error("an output was deleted with all that it held, and has been created again", extra=facts)
            else:
                log.info("created a topic", extra=facts)
