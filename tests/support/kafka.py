"""One Apache Kafka broker on loopback. `python -m tests.support.kafka` runs it in the foreground."""

import argparse
import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

POM = Path(__file__).with_name("kafka-pom.xml")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tsmend").expanduser()
CLUSTER_ID = "dHNtZW5kLXRlc3RzLTAwMQ"
JVM = ["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
ONE_QUICK_BROKER = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 2,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.retention.ms": -1,  # recorded readings have old timestamps
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def missing_tools():
    """What Apache Kafka needs that this machine lacks, in words; empty if nothing."""
    if not (shutil.which("java") and shutil.which("mvn")):
        return "Apache Kafka needs Java 17 and Maven"
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    return "" if version and int(version[1]) >= 17 else "Apache Kafka needs Java 17 or later"


def classpath():
    """Fetches the jars on first use."""
    jars = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as scratch:
            shutil.copy(POM, Path(scratch, "pom.xml"))
            fetch = ["mvn", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            maven = subprocess.run(fetch, cwd=scratch, capture_output=True, text=True)
            if maven.returncode:
                raise RuntimeError(f"Maven could not fetch Apache Kafka:\n{maven.stdout[-3000:]}")
            Path(scratch, "jars").rename(jars)
    return str(jars / "*")


class Cluster:
    """A running broker, as tests see it."""

    delivery = "exactly-once"

    def __init__(self, address):
        self.address = address

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200})

    def name(self):
        """A name for a topic or group that nothing else uses."""
        return f"t-{uuid.uuid4().hex[:12]}"

    def topic(self, partitions=4, config=None, name=None):
        """Creates a topic and returns its name."""
        name, admin = name or self.name(), self.admin()
        admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[name].result(60)
        deadline = time.monotonic() + 60
        while name not in admin.list_topics(timeout=60).topics:
            assert time.monotonic() < deadline, f"{name} never appeared"
            time.sleep(0.02)
        return name


class MockCluster(Cluster):
    """The embedded broker. It has no transactions, and its topics create themselves with four partitions."""

    delivery = "at-least-once"

    def topic(self):
        name = self.name()
        self.admin().list_topics(name, timeout=60)
        return name


class ApacheKafka(Cluster):
    """A broker of one's own, as a context manager. `stop` and `start` keep its ports and its data."""

    def __init__(self, folder, *, port=None, listeners=None, properties=None, format_options=()):
        """`listeners` maps further security protocols, such as SASL_SSL, to ports."""
        super().__init__(f"127.0.0.1:{port or free_port()}")
        self.folder, self.process, self._format_options = Path(folder), None, format_options
        addresses = {"PLAINTEXT": self.address, "CONTROLLER": f"127.0.0.1:{free_port()}"}
        addresses |= {protocol: f"127.0.0.1:{port}" for protocol, port in (listeners or {}).items()}
        settings = ONE_QUICK_BROKER | {
            "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
            "log.dirs": self.folder / "data",
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        self._config, self.log = self.folder / "server.properties", self.folder / "broker.log"
        self._config.write_text("".join(f"{key}={value}\n" for key, value in (settings | (properties or {})).items()))

    def __enter__(self):
        storage = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._config, *self._format_options]
        if self._java(*storage).wait():
            raise RuntimeError(f"Kafka could not format its storage:\n{self.log.read_text()[-3000:]}")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self, timeout=180):
        """Returns once the broker answers."""
        self.process = self._java("kafka.Kafka", self._config)
        deadline, admin = time.monotonic() + timeout, self.admin()
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(KafkaException):
                if admin.list_topics(timeout=1).brokers:
                    return
            time.sleep(0.1)
        self.stop(signal.SIGKILL)
        raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(120)

    def _java(self, *arguments):
        with self.log.open("a") as log:
            return subprocess.Popen(["java", *JVM, "-cp", classpath(), *arguments], stdout=log, stderr=log)


def main():
    parser = argparse.ArgumentParser(description="Runs Apache Kafka until interrupted. Its data is then removed.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if lack := missing_tools():
        sys.exit(lack)
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"cannot listen on port {port}: {os.strerror(error.errno)}")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), TemporaryDirectory() as folder, ApacheKafka(folder, port=port) as kafka:
        print(f"Apache Kafka is ready on {kafka.address}. Ctrl-C stops it and removes its data.", flush=True)
        kafka.process.wait()
        sys.exit(f"Kafka stopped:\n{kafka.log.read_text()[-3000:]}")


if __name__ == "__main__":
    main()
