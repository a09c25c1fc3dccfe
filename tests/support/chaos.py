"""Daemons and their brokers under a seeded run of failures. `python -m tests.support.chaos` is the full run."""

import argparse
import json
import random
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, groupby, pairwise
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from tests.support.kafka import VERSION, ApacheKafka, ThreeBrokers
from tests.support.restores import from_log, restores_by_host
from tests.support.serving import QUIET, Pipeline, frozen, producer, read, send, until
from tests.support.streams import GUSTS, Stream, Verdict, compare, flat, gusty_history, unaccounted
from tests.support.tags import leaning_on_peers

PARTITIONS = 8
SENSORS = 128
DAEMONS = 3
SESSION = 3
FULL = {"kill": 50, "join": 10, "leave": 10, "freeze": 3, "restart_broker": 3, "wipe": 3}
ON_THREE_BROKERS = {"kill": 10, "join": 3, "leave": 3, "freeze": 2, "wipe": 2, "kill_broker": 3, "freeze_broker": 3}
LONGEST_STALL = 45  # seconds
# The run's own clients give up on a frozen broker quickly, so that a stall is the daemons'.
IMPATIENT = {
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 4000,
    "topic.metadata.refresh.interval.ms": 1000,
}


class Chaos:
    """Each public method is one kind of failure. The input flows all the while."""

    def __init__(self, kafka, folder, model, seed=0, *, daemons=DAEMONS, peers="partition", **settings):
        self._model, self._most, self._peers = model, daemons, peers
        self._kafka, self._random, self._folder = kafka, random.Random(seed), Path(folder)
        quick = {"session_timeout": SESSION, "broker_timeout": 10, "stop_timeout": 5, "snapshot_interval": 4}
        self.pipeline = Pipeline(kafka, folder, model, input_topic=kafka.topic(PARTITIONS), peers=peers, **quick)
        self._settings, self._daemons, self._restarts = settings, {}, count()
        self._freezes = count()
        self.stalls = []  # for each frozen broker, the longest time for which a partition of the output stood still
        self._done, self._fed = 0.0, False  # the share of the failures that are over, and whether all input is sent

    def run(self, stream, plan, report=lambda line: None):
        """Returns how the output differs from an undisturbed run's.

        Under `--peers partition` values must be equal. Under `all` they depend on timing, and one daemon's must be as
        accurate. Several daemons each lack the peers that the others hold, so they must be no worse than `partition`.
        """
        events = [name for name, times in plan.items() for _ in range(times)]
        self._random.shuffle(events)
        try:
            for host in range(min(self._most, 2)):
                self._start(host)
            with ThreadPoolExecutor(1) as thread:
                feeding = thread.submit(self._feed, stream.slots)
                try:
                    self._suffer(events, report)
                finally:
                    self._done = 2
                feeding.result()
            self.pipeline.drain(*self._daemons.values(), timeout=900)
            for daemon in self._daemons.values():
                daemon.says("loaded the model")
                assert daemon.stop() == 0, daemon.log
        finally:
            for daemon in self._daemons.values():
                daemon.stop(signal.SIGKILL)
        return self._judge(stream.truth, report)

    def _judge(self, truth, report):
        inputs, outputs = read(self._kafka.address, self.pipeline.input), self.pipeline.outputs()
        if self._peers == "partition":
            rebuilt = from_log(restores_by_host(self._folder, self.pipeline.output), inputs)
            return compare(outputs, self._undisturbed(inputs, "partition"), rebuilt, truth, report)
        assert _leans_on_other_partitions(outputs[""])
        calm = self._undisturbed(inputs, "all" if self._most == 1 else "partition")
        return compare(outputs, calm, lambda record: True, truth, report, may_be_better=self._most > 1)

    def _suffer(self, events, report):
        total = len(events)
        while events:
            barred = {DAEMONS: "join", 1: "leave"}.get(len(self._daemons))
            event = next(event for event in events if event != barred)
            events.remove(event)
            report(f"{total - len(events)}/{total} {event}")
            getattr(self, event)()
            self._done = 1 - len(events) / total
            for daemon in self._daemons.values():
                daemon.check()

    def _feed(self, slots):
        """Keeps pace with the failures, and never quite stops, so that each of them meets work under way."""
        client, sent = producer(self._kafka.address, **IMPATIENT), 0
        while sent < len(slots):
            behind = int(self._done * 0.95 * len(slots)) - sent
            step = len(slots) if self._done > 1 else max(behind // 40, 1)
            send(client, self.pipeline.input, flat(slots[sent : sent + step]))
            sent += step
            time.sleep(0.05 if behind > 0 else 0.1 - behind / 500)
        self._fed = True

    def _undisturbed(self, inputs, peers):
        """It is held to the input as the topic has it: the feeder may repeat a batch when the broker dies."""
        calm = Pipeline(self._kafka, self._folder, self._model, input_topic=self.pipeline.input, peers=peers)
        with calm.process() as daemon:
            calm.drain(daemon, timeout=900)
        outputs = calm.outputs()
        assert not unaccounted(inputs, outputs)
        assert all(outputs.values())
        return outputs

    def _start(self, host):
        """Each host has a state folder of its own, and the first is a static member."""
        static = {} if host else {"instance_id": "static"}
        folder = self._folder / f"{self.pipeline.output}-{host}"
        self._daemons[host] = self.pipeline.process(state_dir=folder, **static, **self._settings)

    def _victim(self):
        """A daemon at a random moment: one time in four just after it is given partitions, else in full flow."""
        host = self._random.choice(sorted(self._daemons))
        daemon = self._daemons[host]
        daemon.says("assigned")
        if self._random.random() < 0.75:
            before = daemon.metric("messages_total")
            until(lambda: daemon.metric("messages_total") > before or self._fed, "a commit", timeout=600)
        time.sleep(self._random.uniform(0, 1))
        return host, daemon

    def kill(self):
        host, daemon = self._victim()
        daemon.stop(signal.SIGKILL)
        self._start(host)

    def kill_before_commit(self):
        """For a single daemon. It is paused now and then, and killed once there is output that it has not committed."""
        host, daemon = self._victim()

        def killed():
            time.sleep(self._random.uniform(0, 0.05))
            daemon.popen.send_signal(signal.SIGSTOP)
            inputs, outputs = read(self._kafka.address, self.pipeline.input), self.pipeline.outputs()
            commits = self.pipeline.commits()
            parts = groupby(inputs, attrgetter("partition"))
            waiting = [record for number, own in parts for record in list(own)[max(commits[number].offset, 0) :]]
            caught = unaccounted(waiting, outputs) < unaccounted(waiting, dict.fromkeys(outputs, ()))
            daemon.stop(signal.SIGKILL) if caught else daemon.popen.send_signal(signal.SIGCONT)
            return caught

        until(killed, "output before its commit")
        self._start(host)

    def wipe(self):
        host, daemon = self._victim()
        daemon.stop(signal.SIGKILL)
        shutil.rmtree(daemon.state_dir)
        self._start(host)

    def join(self):
        self._start(min(set(range(DAEMONS)) - self._daemons.keys()))

    def leave(self):
        host, daemon = self._victim()
        assert daemon.stop() == 0, daemon.log
        del self._daemons[host]

    def freeze(self):
        _, daemon = self._victim()
        with frozen(daemon.popen):
            time.sleep(2 * self._settings.get("session_timeout", SESSION))

    def restart_broker(self):
        for daemon in self._daemons.values():
            daemon.says("assigned")
        self._kafka.stop(signal.SIGTERM if next(self._restarts) % 2 else signal.SIGKILL)
        self._kafka.start()

    def kill_broker(self):
        """Each of three in turn. It comes back once the daemons have had to get on without it."""
        node = self._kafka.nodes[next(self._restarts) % 3]
        self._kafka.elect_preferred_leaders()
        self._victim()
        node.stop(signal.SIGKILL)
        time.sleep(20)
        node.start()
        self._kafka.await_health()

    def freeze_broker(self):
        """Each of three in turn, so that every leader and coordinator gets its turn."""
        node = self._kafka.nodes[next(self._freezes) % 3]
        self._kafka.elect_preferred_leaders()
        self.stalls.append(round(self._stall_while_frozen(node, LONGEST_STALL + 10), 1))
        self._kafka.await_health()

    def _stall_while_frozen(self, node, seconds):
        """The longest that a `read_committed` consumer goes without a message from any one partition."""
        options = {"bootstrap.servers": self._kafka.address, "group.id": "watcher", "fetch.wait.max.ms": 100}
        with closing(Consumer(QUIET | IMPATIENT | options | {"enable.auto.commit": False})) as consumer:

            def heard():
                return {one.partition() for one in consumer.consume(10_000, 0.1) if not one.error()}

            consumer.assign([TopicPartition(self.pipeline.output, number, OFFSET_END) for number in range(PARTITIONS)])
            flowing = set()
            until(lambda: flowing.update(heard()) or len(flowing) == PARTITIONS, "the last failure to be over")
            with frozen(node.process):
                began = time.monotonic()
                arrivals = [[began] for _ in range(PARTITIONS)]
                while (now := time.monotonic()) < began + seconds:
                    for partition in heard():
                        arrivals[partition].append(time.monotonic())
        return max(later - earlier for times in arrivals for earlier, later in pairwise([*times, now]))


def _leans_on_other_partitions(output):
    homes = {record.key.decode(): record.partition for record in output}
    return any(
        homes[peer["sensor"]] != record.partition
        for record in output
        if b'"peers"' in record.value
        for repair in json.loads(record.value)["repair"].values()
        for peer in repair.get("peers", ())
    )


def main():
    parser = argparse.ArgumentParser(description="Runs daemons through kills, freezes and broker restarts.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--peers", choices=("all", "partition"), default="partition")
    parser.add_argument("--daemons", type=int, choices=(1, DAEMONS), default=DAEMONS, help="at most, at one time")
    parser.add_argument("--delivery", default="exactly-once")
    parser.add_argument("--folder", type=Path, help="keep the logs and the broker's data here")
    arguments = parser.parse_args()
    stream = Stream.mixed(SENSORS, 8000, PARTITIONS, arguments.seed, GUSTS)
    cluster, plan, settings = ApacheKafka, FULL, {}
    if arguments.brokers == 3:  # stalls are measured with the daemon's default timeouts
        cluster, plan, settings = ThreeBrokers, ON_THREE_BROKERS, {"broker_timeout": 30, "session_timeout": 10}
    if arguments.daemons == 1:
        plan = {event: times for event, times in plan.items() if event not in ("join", "leave")}
    settings |= {name: getattr(arguments, name) for name in ("daemons", "peers", "delivery")}
    with TemporaryDirectory() as scratch, cluster((folder := arguments.folder or Path(scratch)) / "kafka") as kafka:
        leaning_on_peers(gusty_history(SENSORS)).save(model := folder / "model")
        chaos = Chaos(kafka, folder, model, arguments.seed, **settings)
        verdict = chaos.run(stream, plan, lambda line: print(line, flush=True))
    print(f"{sum(map(len, stream.slots)):,} messages on Kafka {VERSION}: {verdict}")
    if chaos.stalls:
        print(f"seconds for which each frozen broker stalled the output: {chaos.stalls}")
    sys.exit(verdict != Verdict() or max(chaos.stalls, default=0) >= LONGEST_STALL)


if __name__ == "__main__":
    main()
