"""Holds a daemon's use of peers to a file's: `python -m tests.support.peers STREAM.parquet MODEL`.

The stream goes through Apache Kafka on 8 partitions, keyed by sensor. Beside it lies truth.parquet, with the true
values and a column `<channel>_fault` that is empty where a point is healthy. Errors are in standard deviations.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tests.support.factory import PARTITIONS, filed_points, messages_of, served_points
from tests.support.kafka import ApacheKafka
from tests.support.serving import Pipeline, producer, send, until
from tsmend.model import Model

POINT = ["sensor", "time", "channel"]
WITHIN = 1.05


class Trial:
    def __init__(self, kafka, folder, stream, model):
        self._kafka, self._folder, self._stream, self._model = kafka, folder, stream, model
        self._channels, table = Model.load(model).channels, pl.read_parquet(stream)
        self._truth = _faulty_points(pl.read_parquet(stream.with_name("truth.parquet")), self._channels)
        timed = groupby(zip(table["time"], messages_of(table), strict=True), lambda pair: pair[0])
        self._slots = [[message for _, message in pairs] for _, pairs in timed]

    def in_file(self, peers):
        return self._error(filed_points(self._folder, self._stream, self._model, self._channels, peers))

    def as_backlog(self):
        pipeline = self._pipeline()
        pipeline.send(message for slot in self._slots for message in slot)
        with pipeline.process() as daemon:
            pipeline.drain(daemon, timeout=900)
        return self._error(served_points(pipeline.read(), self._channels))

    def live(self, daemons, pace):
        """Sends `pace` slots a second, once each daemon has its share of the partitions."""
        pipeline, client = self._pipeline(), producer(self._kafka.address, **{"linger.ms": 1})
        with ExitStack() as stack:
            folders = [self._folder / f"{pipeline.output}-{host}" for host in range(daemons)]
            running = [stack.enter_context(pipeline.process(state_dir=folder)) for folder in folders]
            share = rf"assigned.*partitions=\W*\d+(, ?\d+){{{PARTITIONS // daemons - 1}}}(?!, ?\d)"
            for daemon in running:
                daemon.says(share)
            until(lambda: min(one.offset for one in pipeline.commits().values()) == 0, "every partition to begin")
            began = time.monotonic()
            for number, slot in enumerate(self._slots):
                time.sleep(max(began + number / pace - time.monotonic(), 0))
                send(client, pipeline.input, slot)
            pipeline.drain(*running, timeout=900)
        return self._error(served_points(pipeline.read(), self._channels))

    def _pipeline(self):
        return Pipeline(self._kafka, self._folder, self._model, input_topic=self._kafka.topic(PARTITIONS))

    def _error(self, points):
        scored = self._truth.join(points, POINT)
        assert len(scored) == len(self._truth) == scored["value"].count(), "a point is lost, repeated or not repaired"
        return ((scored["value"] - scored["true"]).abs() / scored["spread"]).mean()


def _faulty_points(truth, channels):
    def points(channel):
        true = pl.col(channel).cast(float).fill_nan(None)
        columns = {"channel": pl.lit(channel), "true": true, "spread": true.std().over("sensor")}
        table = truth.select("sensor", pl.col("time").dt.epoch("us"), fault=f"{channel}_fault", **columns)
        return table.filter(pl.col("fault") != "", pl.col("true").is_not_null())

    return pl.concat(map(points, channels))


def main():
    parser = argparse.ArgumentParser(description="Compares the error of daemons with that of repair --live.")
    parser.add_argument("stream", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--pace", type=float, default=100, help="slots a second, in the live runs")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, ApacheKafka(Path(scratch, "kafka")) as kafka:
        trial = Trial(kafka, Path(scratch), arguments.stream, arguments.model)
        filed, off = trial.in_file("all"), trial.in_file("off")
        runs = {
            "repair --live": (filed, filed),
            "repair --live --peers off": (off, off),
            "one daemon, a backlog": (trial.as_backlog(), WITHIN * filed),
            "one daemon, live": (trial.live(1, arguments.pace), WITHIN * filed),
            "two daemons, live": (trial.live(2, arguments.pace), off),
        }
    for name, (error, most) in runs.items():
        print(f"{name:26} MAE {error:.4f}, {error / filed:.3f} times the file's{': too high' * (error > most)}")
    sys.exit(any(error > most for error, most in runs.values()))


if __name__ == "__main__":
    main()
