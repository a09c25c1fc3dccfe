"""The four topics: what they are like, whether they fit together, and making those that are missing."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.metadata import MetadataRequest

from tsmend.errors import SettingError
from tsmend_daemon.settings import ServeSettings

_DEFAULT_LIMIT = 1_048_588
_HEADROOM = 1 << 16  # for the repair block, and the headers of a rejected message
_INHERITED = (
    "retention.ms",
    "retention.bytes",
    "min.insync.replicas",
    "message.timestamp.after.max.ms",
)

log = logging.getLogger(__name__)


class MissingTopic(SettingError):
    """A topic does not exist, or not yet."""


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    partitions: int
    replicas: int
    config: Mapping[str, str]  # empty where the broker will not tell

    @property
    def limit(self) -> int:
        """The most bytes in one batch, once compressed."""
        return int(self.config.get("max.message.bytes", _DEFAULT_LIMIT))

    @property
    def compacted(self) -> bool:
        return "compact" in self.config.get("cleanup.policy", "")


def _outputs(settings: ServeSettings) -> list[str]:
    return [settings.output_topic, settings.revised_topic, settings.rejected_topic]


async def _configs(client: AIOKafkaClient, names: Sequence[str]) -> dict[str, dict[str, str]]:
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, name, None) for name in names])
    try:
        response = await client.send(client.get_random_node(), request)
    except errors.IncompatibleBrokerVersion:
        return {}
    return {name: {row[0]: row[1] for row in rows if row[1] is not None} for *_, name, rows in response.resources}


async def describe(client: AIOKafkaClient, names: Sequence[str], *, auto_create: bool = False) -> dict[str, Topic]:
    """Those of these topics that exist."""
    response = await client.send(client.get_random_node(), MetadataRequest(list(names), auto_create))
    configs = await _configs(client, names)
    topics = {}
    for code, name, _, partitions in response.topics:
        if code == errors.TopicAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError(name)
        if not code and partitions:
            topics[name] = Topic(name, len(partitions), len(partitions[0][3]), configs.get(name, {}))
    return topics


async def survey(client: AIOKafkaClient, settings: ServeSettings) -> dict[str, Topic]:
    """The topics that exist, once they are known to fit together. Writes nothing."""
    topics = await describe(client, [settings.input_topic, *_outputs(settings)])
    if not (source := topics.get(settings.input_topic)):
        raise MissingTopic(f"the input topic {settings.input_topic} does not exist")
    if (output := topics.get(settings.output_topic)) and output.partitions < source.partitions:
        raise SettingError(
            f"the output topic {output.name} has {output.partitions} partitions, and needs at least "
            f"the {source.partitions} of {source.name}"
        )
    if (rejected := topics.get(settings.rejected_topic)) and rejected.compacted:
        raise SettingError(f"{rejected.name} is compacted, and would lose messages: set its cleanup.policy to delete")
    return topics


async def _create(client: AIOKafkaClient, names: Sequence[str], like: Topic, timeout: float) -> None:
    config = {name: like.config[name] for name in _INHERITED if name in like.config} | {
        "max.message.bytes": str(min(like.limit + _HEADROOM, 2**31 - 1)),
        "message.timestamp.type": "CreateTime",
        "cleanup.policy": "delete",
    }
    wanted: list[tuple[object, ...]] = [
        (name, like.partitions, like.replicas, [], list(config.items())) for name in names
    ]
    node = client.cluster.controller.nodeId if client.cluster.controller else client.get_random_node()
    response = await client.send(node, CreateTopicsRequest(wanted, round(timeout * 1000), False))
    for name, code, reason in response.topic_errors:
        if not code:
            log.info("created a topic", extra={"topic": name, "partitions": like.partitions})
        elif (error := errors.for_code(code)).retriable:
            raise error(name)
        elif error is not errors.TopicAlreadyExistsError:
            raise SettingError(f"the topic {name} does not exist, and Kafka will not create it: {reason or error()}")


async def prepare(client: AIOKafkaClient, settings: ServeSettings) -> dict[str, Topic]:
    """All four topics. Missing outputs are made like the input."""
    topics = await survey(client, settings)
    if missing := [name for name in _outputs(settings) if name not in topics]:
        try:
            await _create(client, missing, topics[settings.input_topic], settings.broker_timeout)
        except errors.IncompatibleBrokerVersion:  # no admin API: such a broker makes a topic when asked about it
            await describe(client, missing, auto_create=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.broker_timeout):
                while not (topics := await survey(client, settings)).keys() >= set(missing):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                return topics
        raise MissingTopic(f"{', '.join(missing)} did not appear after being created")
    return topics
