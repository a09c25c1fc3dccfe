"""Forwards a topic unread, as fast as aiokafka's consumer allows, with the transactions of `tsmend serve`.

That is a producer for each partition, zstd, and a commit for every 20,000 messages or 20 ms.
"""

import asyncio
import gc
import sys
import time

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

COMMIT_MESSAGES, COMMIT_INTERVAL, BATCH_BYTES = 20_000, 0.02, 1_000_000
brokers, source, sink, partitions = sys.argv[1:]


async def send(producer, partition, records):
    pending = iter(records)
    record = next(pending)
    while record:
        batch, count = producer.create_batch(), 0
        append = batch._builder.append  # the compiled builder, as in tsmend
        while record and append(count, record.timestamp, record.key, record.value, [*record.headers]):
            record, count = next(pending, None), count + 1
        batch._relative_offset = count
        await (await producer.send_batch(batch, sink, partition=partition))


async def forward(partition, queue):
    options = {"compression_type": "zstd", "max_batch_size": BATCH_BYTES, "retry_backoff_ms": 25}
    async with AIOKafkaProducer(
        bootstrap_servers=brokers, transactional_id=f"{sink}-{partition.partition}", **options
    ) as producer:
        while records := await queue.get():
            due = time.monotonic() + COMMIT_INTERVAL
            while len(records) < COMMIT_MESSAGES and not queue.empty():
                records += queue.get_nowait()
            async with producer.transaction():
                offsets = producer.send_offsets_to_transaction({partition: records[-1].offset + 1}, sink)
                await asyncio.gather(send(producer, partition.partition, records), offsets)
            if len(records) < COMMIT_MESSAGES:
                await asyncio.sleep(due - time.monotonic())


async def main():
    queues = {TopicPartition(source, number): asyncio.Queue(64) for number in range(int(partitions))}
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "enable_auto_commit": False}
    async with AIOKafkaConsumer(bootstrap_servers=brokers, **options) as consumer, asyncio.TaskGroup() as tasks:
        consumer.assign(list(queues))
        for partition, queue in queues.items():
            tasks.create_task(forward(partition, queue))
        gc.freeze()
        gc.disable()
        while True:
            for partition, records in (await consumer.getmany(timeout_ms=500)).items():
                await queues[partition].put(records)


asyncio.run(main())
