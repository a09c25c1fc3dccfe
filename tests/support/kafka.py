"""Apache Kafka on loopback. `python -m tests.support.kafka` runs one broker in the foreground.

TEST_KAFKA_VERSION chooses another release from Maven Central.
"""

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
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import ElectionType, KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

VERSION = os.environ.get("TEST_KAFKA_VERSION") or "4.1.2"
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
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.retention.ms": -1,  # recorded readings have old timestamps
}
COMPACTED_BUT_NEVER_CLEANED = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 1.0}
ONE_OF_THREE = {
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 6,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.state.log.num.partitions": 6,
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "broker.heartbeat.interval.ms": 2000,  # Kafka's default, as is every other timeout
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def missing_tools():
    """What Apache Kafka needs that this machine lacks, in words; empty if nothing."""
    if not (shutil.which("java") and shutil.which("mvn")):
        return "Apache Kafka needs Java 25 and Maven"
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    return "" if version and int(version[1]) >= 25 else "Apache Kafka needs Java 25 or later"


def classpath():
    """Fetches the jars on first use."""
    jars = CACHE / f"kafka-{VERSION}-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as scratch:
            shutil.copy(POM, Path(scratch, "pom.xml"))
            fetch = ["mvn", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            maven = subprocess.run([*fetch, f"-Dkafka.version={VERSION}"], cwd=scratch, capture_output=True, text=True)
            if maven.returncode:
                raise RuntimeError(f"Maven could not fetch Apache Kafka:\n{maven.stdout[-3000:]}")
            with suppress(OSError):  # another process was quicker
                Path(scratch, "jars").rename(jars)
    return str(jars / "*")


class Cluster:
    """A running broker, as tests see it."""

    delivery = "exactly-once"
    replicas = 1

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
        admin.create_topics([NewTopic(name, partitions, self.replicas, config=config or {})])[name].result(60)
        _await(lambda: name in admin.list_topics(timeout=60).topics, f"{name} never appeared")
        return name

    def delete(self, name):
        admin = self.admin()
        admin.delete_topics([name])[name].result(60)
        _await(lambda: name not in admin.list_topics(timeout=60).topics, f"{name} never went")

    def configure(self, name, key, value):
        """Changes one setting of a topic."""
        admin, entry = self.admin(), ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", name, incremental_configs=[entry])
        admin.incremental_alter_configs([topic])[topic].result(60)
        _await(lambda: self.setting(name, key) == value, f"{key} never changed")

    def setting(self, name, key):
        admin, topic = self.admin(), ConfigResource("topic", name)
        return admin.describe_configs([topic])[topic].result(60)[key].value

    def partitions(self, name):
        return len(self.admin().list_topics(timeout=60).topics[name].partitions)

    def tool(self, name, *arguments):
        """Runs one of Kafka's command-line tools, by its class."""
        command = ["java", *JVM, "-cp", classpath(), name, "--bootstrap-server", self.address, *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, timeout=120)


def _await(condition, complaint):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, complaint
        time.sleep(0.02)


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
        """`listeners` maps further names, such as SASL_SSL, to ports. It may also set the port of CONTROLLER."""
        super().__init__(f"127.0.0.1:{port or free_port()}")
        self.folder, self.process, self._format_options = Path(folder), None, format_options
        addresses = {"PLAINTEXT": self.address, "CONTROLLER": f"127.0.0.1:{free_port()}"}
        addresses |= {protocol: f"127.0.0.1:{port}" for protocol, port in (listeners or {}).items()}
        settings = ONE_QUICK_BROKER | {
            "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
            "listener.security.protocol.map": ",".join(
                f"{name}:{name if name.endswith('SSL') else 'PLAINTEXT'}" for name in addresses
            ),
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


class ThreeBrokers(Cluster):
    """Three nodes, each a broker and a controller, as a context manager. Any one of `nodes` may be away."""

    replicas = 3

    def __init__(self, folder, properties=None):
        ports = {node: free_port() for node in (1, 2, 3)}
        voters = {"controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, port in ports.items())}
        settings = ONE_OF_THREE | voters | (properties or {})
        self.nodes = [
            ApacheKafka(
                Path(folder, str(node)), listeners={"CONTROLLER": port}, properties=settings | {"node.id": node}
            )
            for node, port in ports.items()
        ]
        super().__init__(",".join(node.address for node in self.nodes))

    def __enter__(self):
        classpath()
        try:
            with ThreadPoolExecutor(3) as threads:  # none answers until two are up
                list(threads.map(ApacheKafka.__enter__, self.nodes))
            self.await_health()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            if node.process:
                node.__exit__()

    def elect_preferred_leaders(self):
        """Gives a node that was away its share of the work again, as Kafka would after five minutes."""
        admin = self.admin()
        admin.elect_leaders(ElectionType.PREFERRED).result(60)

    def await_health(self):
        """Returns once every partition has all its replicas in sync."""
        admin = self.admin()

        def healthy():
            time.sleep(0.2)
            with suppress(KafkaException):
                cluster = admin.list_topics(timeout=5)
                partitions = [one for topic in cluster.topics.values() for one in topic.partitions.values()]
                return len(cluster.brokers) == 3 and all(len(one.isrs) == 3 for one in partitions)

        _await(healthy, "the cluster never became whole")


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
