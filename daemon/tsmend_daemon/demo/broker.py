"""A Kafka broker inside this process: librdkafka's mock cluster.

It speaks the real protocol on loopback and needs no Java. It does not fence producers or honour transactions, so a
daemon on it must run at-least-once. Topics create themselves with four partitions, each keeping its last 5 MiB.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yields the broker's address as HOST:PORT."""
    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as owner:
        (broker,) = owner.list_topics(timeout=30).brokers.values()
        yield f"{broker.host}:{broker.port}"
