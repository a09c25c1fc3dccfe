"""Keeps each key's last 12 values and forwards the bytes. No recovery store and no transactions."""

import sys
from collections import deque

import orjson
from bytewax import operators
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.run import cli_main

brokers, source, sink = sys.argv[1:]


def remember(values, message):
    values = values or deque(maxlen=12)
    values.append(orjson.loads(message.value)["a"])
    return values, KafkaSinkMessage(message.key, message.value)


flow = Dataflow("last_values")
messages = operators.input("read", flow, KafkaSource([brokers], [source], batch_size=10_000))
keyed = operators.key_on("key", messages, lambda message: message.key.decode())
forwarded = operators.key_rm("unkey", operators.stateful_map("remember", keyed, remember))
operators.output("write", forwarded, KafkaSink([brokers], sink, {"compression.type": "zstd"}))
cli_main(flow)
