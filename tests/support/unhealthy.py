"""A dead, a frozen and a silent tag among healthy ones, with two daemons, Prometheus and `kill -9`.

`python -m tests.support.unhealthy` runs it with 10,000 healthy tags and the shipped alert as it is.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.kafka import ApacheKafka, Cluster, free_port
from tests.support.models import small_model_path, synthetic
from tests.support.monitoring import flags
from tests.support.prometheus import watching
from tests.support.serving import Pipeline, Sent, producer, send, until
from tests.support.streams import PERIOD, START
from tsmend_daemon.cli.main import main as tsmend

FAULTS = {("dead", "a", "flagged"), ("frozen", "a", "flat"), ("silent", "a", "silent")}
FAILED, NOTICED, RECOVERED, END = 40, 60, 200, 206  # slots; the frozen value outlasts the short ring
PARTITIONS = 4


def status(pipeline, *switches):
    """What `tsmend status` prints, or None if it fails."""
    settings = {"brokers": pipeline.cluster.address, "output_topic": pipeline.output}
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()):
        return None if tsmend(["status", *flags(settings), *switches]) else out.getvalue()


def records(pipeline, *switches):
    """What `tsmend status --json` prints, by sensor and channel."""
    listed = json.loads(status(pipeline, "--json", *switches) or "[]")
    return {(one["sensor"], one["channel"]): one for one in listed}


def causes(pipeline):
    return {(*name, one["event"]["cause"]) for name, one in records(pipeline).items()}


class Tags:
    """Each has one channel. Each of the faulty three is on a partition of its own."""

    def __init__(self, healthy):
        self.names = ["dead", "frozen", "silent", *(f"tag{number}" for number in range(healthy))]
        self.values = synthetic(len(self.names), END).values[:, 0].reshape(END, -1)
        self.values[FAILED:RECOVERED, :2] = 0, self.values[FAILED - 1, 1]

    def messages(self, slot):
        faulty = FAILED <= slot < RECOVERED
        for number, (name, value) in enumerate(zip(self.names, self.values[slot].tolist(), strict=True)):
            flag = ',"a_flag":true' * (faulty and name == "dead")
            if not (faulty and name == "silent"):
                body = f'{{"sensor":"{name}","time":{START + slot * PERIOD},"a":{value}{flag}}}'
                yield Sent(number % PARTITIONS, name.encode(), body.encode())


class Scene(ExitStack):
    def __init__(self, kafka, folder, healthy, minute):
        super().__init__()
        self.pipeline = Pipeline(kafka, folder, small_model_path(), session_timeout=3, snapshot_interval=3600)
        self.tags, self.ports, self.slot, self.started = Tags(healthy), [free_port(), free_port()], 0, []
        self.daemons = [self.start(0), self.start(1)]
        self.prometheus = self.enter_context(watching(folder, self.ports, minute))

    def start(self, number):
        state_dir = self.pipeline.settings["state_dir"] / str(number)
        shutil.rmtree(state_dir, ignore_errors=True)
        self.started.append(daemon := self.pipeline.process(metrics_port=self.ports[number], state_dir=state_dir))
        self.callback(daemon.stop, signal.SIGKILL)
        return daemon

    def kill(self, number):
        assert self.daemons[number].stop(signal.SIGKILL) == -signal.SIGKILL

    def send_until(self, end):
        client = producer(self.pipeline.cluster.address)
        for slot in range(self.slot, end):
            send(client, self.pipeline.input, self.tags.messages(slot))
        self.slot = end

    def drain(self):
        self.pipeline.drain(*self.daemons, timeout=600)
        shares = f"count(sum by (instance) (tsmend_sensors) > 0) == 2 and sum(tsmend_sensors) == {len(self.tags.names)}"
        until(lambda: self.prometheus.has(shares), "both daemons to hold a share of the tags", 600)

    def named(self, query):
        labels = (one["metric"] for one in self.prometheus.series(query))
        return {(one.get("sensor"), one.get("channel"), one.get("cause")) for one in labels}

    def expect(self, faults):
        """The live daemons' gauges, `status` and the firing alerts all come to name exactly these."""
        until(lambda: self.named("tsmend_unhealthy_since_timestamp_seconds") == faults, f"the gauge to be {faults}")
        until(lambda: causes(self.pipeline) == faults, f"status to print {faults}")
        until(lambda: self.named('ALERTS{alertstate="firing"}') == faults, f"the alerts to be {faults}")

    def history(self):
        """Each series' changes of health in the topic, for those that were ever unhealthy."""
        found = {}
        for record in self.pipeline.read(".series"):
            one = json.loads(record.value)
            cause, before = one["event"] and one["event"]["cause"], found.get(one["sensor"], [None])
            if cause != before[-1]:
                found[one["sensor"]] = [*before, cause]
        return found


def play(kafka, folder, healthy, minute="1m", say=lambda line: None):
    with Scene(kafka, folder, healthy, minute) as scene:
        pipeline, tags = scene.pipeline, scene.tags
        scene.send_until(FAILED)
        scene.drain()
        until(lambda: len(records(pipeline, "--all")) == len(tags.names), "every tag to be listed")
        scene.expect(set())
        say(f"Before the faults: {status(pipeline)}")

        scene.send_until(NOTICED)
        scene.expect(FAULTS)
        first = {name: one["event"] for name, one in records(pipeline).items()}
        last_good = [tags.values[FAILED - 1, 0], tags.values[FAILED - 2, 1], tags.values[FAILED - 1, 2]]
        assert [event["last_good_value"] for event in first.values()] == last_good, first
        alerts = sorted(alert["annotations"]["summary"] for alert in scene.prometheus.api("alerts")["alerts"])
        assert alerts == [f"Channel {c} of sensor {s} is unhealthy: {cause}" for s, c, cause in sorted(FAULTS)], alerts
        say("\n".join([f"After {NOTICED - FAILED} faulty slots:", status(pipeline), *alerts, ""]))

        scene.send_until(RECOVERED)
        for number in (0, 1):
            scene.kill(number)
        assert causes(pipeline) == FAULTS
        until(lambda: not scene.named("tsmend_unhealthy_since_timestamp_seconds"), "the gauge to go with the daemons")
        scene.daemons = [scene.start(0), scene.start(1)]
        scene.drain()
        scene.expect(FAULTS)
        assert {name: one["event"] for name, one in records(pipeline).items()} == first
        say(f"After {RECOVERED - FAILED} faulty slots, kill -9 of both daemons and no snapshots:\n{status(pipeline)}")

        scene.kill(0)
        scene.send_until(END)
        scene.expect(set())
        assert scene.history() == {sensor: [None, cause, None] for sensor, _, cause in FAULTS}, scene.history()
        lines = "".join(daemon.log for daemon in scene.started).splitlines()
        for event in ("a series is unhealthy", "a series has recovered"):
            named = sorted(line.split('"')[1] for line in lines if event in line)
            assert named == ["dead", "frozen", "silent"], (event, named)
        say(f"After kill -9 of one daemon and the tags' recovery, with no alert firing: {status(pipeline)}")
        return pipeline


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tags", type=int, default=10_000, help="how many are healthy")
    healthy, port = parser.parse_args().tags, os.environ.get("TEST_KAFKA_PORT")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory() as folder, ExitStack() as stack:
        kafka = Cluster(f"127.0.0.1:{int(port)}") if port else stack.enter_context(ApacheKafka(Path(folder, "kafka")))
        pipeline = play(kafka, Path(folder), healthy, say=lambda text: print(text, flush=True))
        began, where = time.monotonic(), ["--brokers", kafka.address, "--output-topic", pipeline.output]
        subprocess.run([sys.executable, "-m", "tsmend_daemon", "status", *where], check=True)
        print(f"`tsmend status` took {time.monotonic() - began:.1f} s.")


if __name__ == "__main__":
    main()
