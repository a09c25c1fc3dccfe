"""What topics and brokers are set to, and making topics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from tsmend.errors import SettingError
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import RETRIABLE, Code, Refused, Unsupported, check

_DEFAULT_LIMIT = 1_048_588


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    partitions: int
    replicas: int
    config: Mapping[str, str]  # empty where the broker will not tell
    id: str | None = None  # None before Kafka 2.8

    @property
    def limit(self) -> int:
        """The most bytes in one batch, once compressed."""
        return int(self.config.get("max.message.bytes", _DEFAULT_LIMIT))

    @property
    def compacted(self) -> bool:
        return "compact" in self.config.get("cleanup.policy", "")


def _values(rows: Sequence[Sequence[Any]]) -> dict[str, str]:
    return {name: value for name, value, *_ in rows if value is not None}


async def _configs(client: Client, names: Sequence[str]) -> dict[str, dict[str, str]]:
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, name, None) for name in names])
    try:
        response = await client.send(client.any_broker(), request)
    except Unsupported:
        return {}
    for code, *_, name, _ in response.resources:
        if code in RETRIABLE:
            raise Refused(code, f"read the configuration of {name}")
    return {name: _values(rows) for *_, name, rows in response.resources}


async def describe(client: Client, optional: str | None = None) -> dict[str, Topic]:
    """Those of the client's topics that exist. The `optional` one may also be hidden from this user."""

    async def attempt() -> dict[str, Topic]:
        layout = client.layout
        for name, code in layout.errors.items():
            if name != optional and code not in (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.LEADER_NOT_AVAILABLE):
                check(code, f"find the topic {name}", topic=name)
        configs = await _configs(client, list(layout.topics)) if layout.topics else {}
        return {
            name: Topic(name, len(topic.leaders), topic.replicas, configs.get(name, {}), topic.id)
            for name, topic in layout.topics.items()
        }

    await client.refresh()
    return await client.retrying(attempt)


async def broker_setting(client: Client, name: str) -> str | None:
    """None where the broker will not tell."""
    broker = client.any_broker()
    request = DescribeConfigsRequest([(ConfigResourceType.BROKER, str(broker.id), [name])])
    try:
        return _values((await client.send(broker, request)).resources[0][-1]).get(name)
    except Unsupported:
        return None


async def create(client: Client, topic: Topic) -> bool:
    """False if somebody else made it first. It takes a moment until every broker knows of it."""
    wanted = (topic.name, topic.partitions, topic.replicas, list[object](), list(topic.config.items()))
    request = CreateTopicsRequest([wanted], round(client.timeout * 1000), False)

    async def attempt() -> bool:
        controller = client.layout.brokers.get(client.layout.controller) or client.any_broker()
        ((_, code, reason),) = (await client.send(controller, request)).topic_errors
        if code in RETRIABLE:
            raise Refused(code, f"create {topic.name}")
        if code and code != Code.TOPIC_ALREADY_EXISTS:
            why = reason or Refused(code, "create it")
            raise SettingError(f"the topic {topic.name} does not exist, and Kafka will not create it: {why}")
        return not code

    try:
        return await client.retrying(attempt)
    except Unsupported:  # no admin API: such a broker makes a topic when asked about it
        await client.layout_of([topic.name], create=True)
        return True
