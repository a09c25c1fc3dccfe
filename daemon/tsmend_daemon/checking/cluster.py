"""Whether the topics and the cluster are set up as the guarantees need."""

from collections.abc import Iterator, Mapping

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import DescribeConfigsRequest

from tsmend.errors import SettingError
from tsmend.tables.durations import format_duration
from tsmend_daemon.checking.finding import Finding
from tsmend_daemon.serving.topics import Topic
from tsmend_daemon.settings import ServeSettings

_TRANSACTION_REPLICAS = "transaction.state.log.replication.factor"


def judge_topics(topics: Mapping[str, Topic], settings: ServeSettings, horizon: int) -> Iterator[Finding]:
    for name in (settings.input_topic, settings.output_topic, settings.revised_topic, settings.rejected_topic):
        fate = f"{topics[name].partitions} partition(s)" if name in topics else "missing, and serve will create it"
        yield Finding("topic", f"{name}: {fate}")
    source, output = topics[settings.input_topic], topics.get(settings.output_topic)
    if 0 <= (kept := int(source.config.get("retention.ms", -1)) * 1000) < horizon:
        text = f"{source.name} keeps {format_duration(kept)}, but a daemon with no snapshot replays"
        yield Finding("topic", f"{text} {format_duration(horizon)}: raise its retention.ms", warning=True)
    if source.compacted:
        yield Finding("topic", f"{source.name} is compacted, so a replay finds no history", warning=True)
    if output and output.config.get("message.timestamp.type") == "LogAppendTime":
        yield Finding("topic", f"{output.name} uses LogAppendTime, so records lose their timestamps", warning=True)


async def judge_transactions(client: AIOKafkaClient) -> Finding:
    """Kafka's default is three replicas of its transaction log, which a smaller cluster never gets."""
    node, brokers = client.get_random_node(), len(client.cluster.brokers())
    request = DescribeConfigsRequest([(ConfigResourceType.BROKER, str(node), [_TRANSACTION_REPLICAS])])
    try:
        rows = (await client.send(node, request)).resources[0][-1]
    except errors.IncompatibleBrokerVersion:
        rows = []
    if not rows:
        return Finding("delivery", "exactly-once, but the broker will not tell if it has transactions", warning=True)
    if (needed := int(rows[0][1])) > brokers:
        raise SettingError(
            f"transactions need {needed} brokers and the cluster has {brokers}: "
            f"lower its {_TRANSACTION_REPLICAS}, or use --delivery at-least-once"
        )
    return Finding("delivery", "exactly-once: the cluster has enough brokers for transactions")
