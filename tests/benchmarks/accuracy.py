"""The accuracy tables that go beyond the case scores: python -m tests.benchmarks.accuracy DATA [TABLE ...]

DATA is the folder of reference data, with `cases` and `unflagged` in it.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import tsmend
from tsmend.training.faults import TRAINED_KINDS, UNTRAINED_KINDS, inject

KEY = ["sensor", "time"]
ABLATIONS = {
    "Nothing": {},
    "Raw values": {"raw_values": False},
    "Daily and weekly windows, time of day": {"days": 0, "weeks": 0},
    "Other channels": {"other_channels": False},
    "Training on its own outputs": {"own_outputs": False},
}


class Case:
    def __init__(self, folder):
        self.history = pl.read_parquet(folder / "history.parquet")
        self.channels = self.history.columns[2:]
        self.truth = pl.read_parquet(folder / "truth.parquet").select(self.history.columns)
        self.lead_in = self.history.filter(pl.col("time") > pl.col("time").max() - pl.duration(days=9))
        self.spread = self.history.group_by("sensor").agg(pl.col(self.channels).std())

    def spoiled(self, rate=0.2, kinds=tuple(TRAINED_KINDS)):
        parts, rng = [], np.random.default_rng(0)
        for (sensor,), part in self.truth.group_by("sensor", maintain_order=True):
            spread = self.spread.filter(sensor=sensor).select(self.channels).to_numpy()[0]
            values, _, kind = inject(part.select(self.channels).to_numpy().astype(float), spread, rate, rng, kinds)
            columns = dict(zip(self.channels, values.T, strict=True))
            columns |= {f"{c}_flag": flags for c, flags in zip(self.channels, kind.T > 0, strict=True)}
            parts.append(part.select(KEY).with_columns(**columns))
        return pl.concat([self.lead_in, *parts], how="diagonal_relaxed").fill_nan(None).sort("time")

    def errors(self, model, stream, sensors):
        """The mean absolute error on flagged points, in standard deviations: the model's live one, and holding's."""
        stream = stream.filter(pl.col("sensor").is_in(sensors))
        flags = {c: pl.col(f"{c}_flag").fill_null(False) for c in self.channels}
        held = stream.with_columns(pl.when(~f).then(c).forward_fill().over("sensor") for c, f in flags.items())
        means = []
        for table in (tsmend.repair(stream, model, live=True), held):
            table = table.join(self.truth, KEY, suffix="_true").join(self.spread, "sensor", suffix="_sd")
            misses = [((pl.col(c) - pl.col(f"{c}_true")).abs() / pl.col(f"{c}_sd")).filter(f) for c, f in flags.items()]
            means.append(pl.concat([table.select(miss).to_series() for miss in misses]).mean())
        return means


def show(*cells):
    print("|", " | ".join(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def head(*titles):
    print()
    show(*titles)
    print("|---" * len(titles) + "|")


def robustness(data, steps):
    head("Case", "Test", "Model", "Hold", "Error saved")
    for name in ("traffic", "river"):
        case = Case(data / "cases" / name)
        sensors = sorted(case.history["sensor"].unique())
        left_out, seen = sensors[1::3], [s for s in sensors if s not in sensors[1::3]]
        model = tsmend.train(case.history.filter(pl.col("sensor").is_in(seen)), steps=steps or 1000)
        trials = {"Trained sensors": (case.spoiled(), seen), "Sensors left out": (case.spoiled(), left_out)}
        trials["50% faults"] = case.spoiled(0.5), seen
        trials |= {f"Untrained kind: {kind}": (case.spoiled(kinds=(kind,)), seen) for kind in UNTRAINED_KINDS}
        for title, trial in trials.items():
            ours, hold = case.errors(model, *trial)
            show(name, title, ours, hold, f"{1 - ours / hold:.0%}")


def outage(data, steps):
    """Long runs do not use the networks, so a short training serves."""
    case = Case(data / "cases" / "traffic")
    model = tsmend.train(case.history, steps=steps or 300)
    day = ((pl.col("time") - pl.col("time").min()).dt.total_minutes() // 1440).alias("day")
    truth = case.truth.with_columns(day).filter(pl.col("day") < 3)
    stream = pl.concat([case.lead_in, truth.select(KEY)], how="diagonal")
    both = tsmend.repair(stream, model, live=True).join(truth, KEY, suffix="_true")
    sums = both.group_by("sensor", "day").agg(pl.col("flow", "flow_true").sum())
    covered = [both[f"{c}_true"].is_between(both[f"{c}_low"], both[f"{c}_high"]).mean() for c in case.channels]
    head("Median error of a day's flow", "Coverage")
    show(f"{(sums['flow'] / sums['flow_true'] - 1).abs().median():.1%}", f"{np.mean(covered):.1%}")


def ablation(data, steps):
    cases = {name: Case(data / "cases" / name) for name in ("river", "solar")}
    head("Left out", *cases)
    for title, options in ABLATIONS.items():
        errors = []
        for case in cases.values():
            model = tsmend.train(case.history, steps=steps or 400, **options)
            errors.append(case.errors(model, case.spoiled(), case.spread["sensor"].to_list())[0])
        show(title, *errors)


def unflagged(data, steps):
    head("File", "RMS before", "RMS after")
    for name in ("ild5k_spikes", "gps11k"):
        table = pl.read_csv(data / "unflagged" / f"{name}.in.csv", infer_schema_length=None).rename({"t": "time"})
        dirty, truth = table.select("time", "^x.*$"), table.select("^truth.*$").to_numpy()
        model = tsmend.train(dirty, steps=steps, epoch_unit="s")
        mended = tsmend.repair(dirty, model, detect="repair", max_gap=0)
        show(
            name,
            *(
                float(np.sqrt(((t.select(model.channels).to_numpy() - truth) ** 2).sum(1).mean()))
                for t in (dirty, mended)
            ),
        )


def motes(data, steps):
    """The range rule does the marking, so a short training serves."""
    history = pl.read_parquet(data / "unflagged" / "intel_lab.parquet")
    model = tsmend.train(history, steps=steps or 100)
    hot = tsmend.repair(history, model, max_gap=0).filter(pl.col("temperature") > 60)
    head("Period, s", "Readings above 60 °C", "Marked")
    show(model.period / 1e6, len(hot), f"{(hot['temperature_repair'] == 'suspect').sum() / len(hot):.1%}")


def marks(data, models):
    head("Healthy history", "Marked", "Changed")
    for path in sorted((data / "cases").glob("*/history.parquet")):
        history, model = pl.read_parquet(path), tsmend.load(models / path.parent.name)
        both = history.join(tsmend.repair(history, model), KEY, suffix="_out")
        points = sum(history[c].count() for c in model.channels)
        marked = sum((both[f"{c}_repair"] == "suspect").sum() for c in model.channels)
        show(
            path.parent.name, f"{marked / points:.2%}", sum((both[c] != both[f"{c}_out"]).sum() for c in model.channels)
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (robustness, outage, ablation, unflagged, motes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    parser.add_argument("--steps", type=int, help="of each training, in place of the table's own")
    parser.add_argument("--models", type=Path, help="the five cases' models: print only the share that they mark")
    arguments = parser.parse_args()
    if arguments.models:
        marks(arguments.data, arguments.models)
    for name in arguments.tables or ([] if arguments.models else tables):
        tables[name](arguments.data, arguments.steps)
