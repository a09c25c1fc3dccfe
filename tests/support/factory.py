"""Holds the daemon to `tsmend repair --live`: `python -m tests.support.factory STREAM.parquet MODEL`.

The table has a sensor, a time, the model's channels and their flags. It goes through Apache Kafka in its own order.
Peers on other sensors are off, since equal values are asked for. tests/support/peers.py has them on.
"""

import argparse
import json
import sys
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

from tests.support.kafka import ApacheKafka
from tests.support.serving import Forked, Pipeline, Sent
from tsmend.model import Model

PARTITIONS = 8
_ROW = ["sensor", "time"]


class Counts(NamedTuple):
    """Of points, except for `rejected`."""

    compared: int
    repaired: int
    filled: int
    rejected: int
    only_in_file: int
    only_in_topic: int
    repeated: int
    different: int

    @property
    def agree(self):
        return not (self.rejected or self.only_in_file or self.only_in_topic or self.repeated or self.different)


def compare_with_file(kafka, folder, stream, model):
    channels, table = Model.load(model).channels, pl.read_parquet(stream)
    pipeline = Pipeline(kafka, folder, model, input_topic=kafka.topic(PARTITIONS), peers="off")
    pipeline.send(messages_of(table))
    with pipeline.process() as daemon:
        pipeline.drain(daemon, timeout=1800)
    served, filed = served_points(pipeline.read(), channels), filed_points(folder, stream, model, channels, "off")
    point = [*_ROW, "channel"]
    both = served.join(filed, point, suffix="_file").join(_tolerances(table, channels), ["sensor", "channel"])
    same = pl.col("reason").eq_missing(pl.col("reason_file"))
    for name in ("value", "low", "high"):
        ours, theirs = pl.col(name), pl.col(f"{name}_file")
        allowed = pl.col("tolerance") * pl.col("reason").fill_null("suspect").ne("suspect")
        same &= ours.eq_missing(theirs) | ((ours - theirs).abs() <= allowed).fill_null(False)
    if len(different := both.filter(~same)):
        print(different)
    return Counts(
        compared=len(both),
        repaired=both["reason"].is_in(["flagged", "missing"]).sum(),
        filled=(both["reason"] == "gap").sum(),
        rejected=len(pipeline.read(".rejected")),
        only_in_file=len(filed.join(served, point, how="anti")),
        only_in_topic=len(served.join(filed, point, how="anti")),
        repeated=abs(served.select(point).is_duplicated().sum() - filed.select(point).is_duplicated().sum()),
        different=len(different),
    )


def messages_of(table):
    for row in table.with_columns(pl.col("time").dt.epoch("us")).iter_rows(named=True):
        key = row["sensor"].encode()
        yield Sent(zlib.crc32(key) % PARTITIONS, key, json.dumps(row).encode())


def served_points(records, channels):
    points = []
    for record in records:
        body, suspects = json.loads(record.value), json.loads(dict(record.headers).get("tsmend-suspect", "[]"))
        for channel in body.keys() & channels:
            repair = body.get("repair", {}).get(channel, {"reason": "suspect" if channel in suspects else None})
            place = (body["sensor"], body["time"], channel)
            points.append((*place, repair["reason"], body[channel], repair.get("low"), repair.get("high")))
    schema = {"sensor": str, "time": int, "channel": str, "reason": str, "value": float, "low": float, "high": float}
    return _reported(pl.DataFrame(points, schema, orient="row"))


def filed_points(folder, stream, model, channels, peers):
    """Those of `tsmend repair --live`."""
    out, log = folder / f"repaired-{peers}.parquet", folder / "repair.log"
    log.touch()
    command = ["repair", str(stream), "--live", f"--model={model}", "--device=cpu", f"--peers={peers}", f"--out={out}"]
    assert Forked(command, log).wait(1800) == 0, log.read_text()
    table = pl.read_parquet(out).with_columns(pl.col("time").dt.epoch("us"))

    def points(channel):
        numbers = {"value": channel, "low": f"{channel}_low", "high": f"{channel}_high"}
        columns = {name: pl.col(column).cast(float).fill_nan(None) for name, column in numbers.items()}
        return table.select(*_ROW, channel=pl.lit(channel), reason=pl.col(f"{channel}_repair").cast(str), **columns)

    return _reported(pl.concat(map(points, channels)))


def _reported(points):
    """A table has an empty cell where a fill has no field."""
    return points.filter(pl.col("value").is_not_null() | pl.col("reason").is_not_null())


def _tolerances(table, channels):
    """For each series, 0.01 standard deviations of its unflagged values, plus a unit of their last decimal."""
    rows = []
    for (sensor,), own in table.group_by("sensor"):
        for channel in channels:
            flags = [pl.col(name).fill_null(False) for name in ("flag", f"{channel}_flag") if name in own.columns]
            values = own.filter(~pl.any_horizontal(False, *flags))[channel].cast(float).drop_nans().drop_nulls()
            decimals = next((n for n in range(12) if np.array_equal(np.round(values.to_numpy(), n), values)), 12)
            rows.append((sensor, channel, 0.01 * (values.std() or 0) + 1.000001 * 10.0**-decimals))
    return pl.DataFrame(rows, ["sensor", "channel", "tolerance"], orient="row")


def main():
    parser = argparse.ArgumentParser(description="Compares a daemon's output with that of repair --live.")
    parser.add_argument("stream", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, ApacheKafka(Path(scratch, "kafka")) as kafka:
        counts = compare_with_file(kafka, Path(scratch), arguments.stream, arguments.model)
    print(*(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts._asdict().items()), sep="\n")
    sys.exit(not (counts.agree and counts.compared))


if __name__ == "__main__":
    main()
