"""Restore time and memory of a real daemon over a long stream: `python -m tests.support.endurance`."""

import argparse
import re
import shutil
import signal
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.support.kafka import ApacheKafka
from tests.support.models import small_model_path
from tests.support.serving import Pipeline, producer, send, until
from tests.support.streams import faulty_stream

PARTITIONS = 8
WEEK = 2016


def megabytes(daemon):
    return psutil.Process(daemon.popen.pid).memory_info().rss >> 20


def fill(pipeline, sensors, slots):
    client, count = producer(pipeline.cluster.address, **{"compression.type": "zstd", "linger.ms": 50}), 0
    for messages in faulty_stream(sensors, slots, PARTITIONS):
        send(client, pipeline.input, messages)
        count += len(messages)
    return count


def drain(pipeline, total):
    """Prints the highest resident memory in each tenth of the backlog."""
    peaks = {}
    with pipeline.process() as daemon:
        daemon.says("assigned")
        while (done := daemon.metric("messages_total")) < total:
            tenth = int(10 * done / total)
            peaks[tenth] = max(peaks.get(tenth, 0), megabytes(daemon))
            time.sleep(0.25)
    print(f"{total:,} messages, peak MB in each tenth: {list(peaks.values())}", flush=True)


def restore(pipeline):
    """Seconds from assignment until the last partition is restored."""
    with pipeline.process() as daemon:
        daemon.says("repairing", timeout=3600)
    return max(map(float, re.findall(r" restored .* seconds=([\d.]+)", daemon.log)))


def outage(kafka, pipeline, seconds):
    """Kills the broker under a daemon that is working through a backlog."""
    with pipeline.process() as daemon:
        until(lambda: daemon.metric("messages_total") > 1_000_000, timeout=600)
        kafka.stop(signal.SIGKILL)
        samples = []
        for _ in range(12):
            time.sleep(seconds / 12)
            samples.append(megabytes(daemon))
        stalled = daemon.metric("messages_total")
        kafka.start()
        until(lambda: daemon.metric("messages_total") > stalled + 100_000, timeout=600)
    print(f"{seconds} s outage, MB at each twelfth: {samples}; it then went on", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=10_000)
    parser.add_argument("--outage", type=int, default=120, help="seconds")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, ApacheKafka(Path(folder, "kafka")) as kafka:
        source = kafka.topic(PARTITIONS)
        pipeline, other = (Pipeline(kafka, folder, small_model_path(), input_topic=source) for _ in range(2))
        drain(pipeline, fill(pipeline, arguments.sensors, WEEK))
        quick = restore(pipeline)
        shutil.rmtree(pipeline.settings["state_dir"])
        slow = restore(pipeline)
        print(f"restore: {quick:.2f} s from snapshots, {slow:.1f} s from the log: {slow / quick:.0f} times", flush=True)
        outage(kafka, other, arguments.outage)


if __name__ == "__main__":
    main()
