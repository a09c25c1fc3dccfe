"""Passes messages through a real `tsmend serve` process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tsmend.errors import TsmendError

INPUT, OUTPUT = "readings", "repaired"
_PATIENCE = 300  # seconds
_STOP_PATIENCE = 30


def relay(
    address: str, folder: Path, model: str | None, key: str, messages: Sequence[bytes]
) -> tuple[list[bytes], list[bytes]]:
    """The messages of the output topic and of the revised topic. The daemon's files, and any model, are in `folder`."""
    with Producer({"bootstrap.servers": address, "log_level": 0}) as producer:
        for topic in (OUTPUT, f"{OUTPUT}.revised", f"{OUTPUT}.rejected"):
            producer.list_topics(topic, timeout=_PATIENCE)  # the embedded broker creates what is asked after
        for message in messages:
            producer.produce(INPUT, message, key, partition=0)
        producer.flush(_PATIENCE)
    log, deadline = folder / "daemon.log", time.monotonic() + _PATIENCE
    with Consumer({"bootstrap.servers": address, "group.id": "demo", "log_level": 0}) as consumer:
        with _daemon(address, folder, model, log) as daemon:
            while _length(consumer, OUTPUT) < len(messages):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    last = log.read_text().strip().rpartition("\n")[2]
                    raise TsmendError(f"the daemon did not repair the stream. Its last words: {last or 'none'}")
                time.sleep(0.1)
        return _read(consumer, OUTPUT), _read(consumer, f"{OUTPUT}.revised")


@contextmanager
def _daemon(address: str, folder: Path, model: str | None, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """The user's own TSMEND_* settings and credentials are meant for another broker, so the daemon gets none."""
    settings = {
        **({"model": folder / model} if model else {}),
        "brokers": address,
        "input_topic": INPUT,
        "output_topic": OUTPUT,
        "delivery": "at-least-once",
        "state_dir": folder / "state",
        "metrics_port": 0,
    }
    foreign = ("TSMEND_", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET")
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(foreign)}
    environment |= {f"TSMEND_{name.upper()}": str(value) for name, value in settings.items()}
    with log.open("wb") as file:
        command = [sys.executable, "-P", "-m", "tsmend_daemon", "serve"]
        daemon = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
    try:
        yield daemon
    finally:
        daemon.terminate()
        try:
            daemon.wait(_STOP_PATIENCE)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()


def _length(consumer: Consumer, topic: str) -> int:
    return consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=_PATIENCE)[1]


def _read(consumer: Consumer, topic: str) -> list[bytes]:
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    return [message.value() or b"" for message in consumer.consume(_length(consumer, topic), timeout=_PATIENCE)]
