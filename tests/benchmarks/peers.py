"""What peers cost to choose, and what they give when all fail at once.

python -m tests.benchmarks.peers
python -m tests.benchmarks.peers HEALTHY.parquet MODEL
"""

import sys
from dataclasses import replace
from time import process_time

import numpy as np
import torch

from tests.support.fleets import wander
from tests.support.models import PERIOD, START
from tsmend.api.models import mapping_of
from tsmend.engine.engine import Engine
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.readings import Mark
from tsmend.series.profile import PERIODIC, blank_profiles
from tsmend.tables.history import read_history
from tsmend.training.faults import inject
from tsmend.training.history import Panel
from tsmend.training.peers import PeerFit
from tsmend.training.rhythms import Rhythm

SLOTS, SITE = 4032, 25


def choosing(series):
    """CPU seconds to choose and fit the peers of a fleet of sites, and the share of them on their own site."""
    rng = np.random.default_rng(0)
    sites = np.array([[wander(rng, SLOTS, 40) for _ in range(4)] for _ in range(-(-series // SITE))])
    values = np.concatenate([rng.normal(size=(SITE, 4)) @ site + rng.normal(0, 0.3, (SITE, SLOTS)) for site in sites])
    panel = Panel(
        [f"t{number}" for number in range(series)],
        [Rhythm(PERIODIC, PERIOD)] * series,
        np.ones((series, 1), bool),
        np.arange(series + 1) * SLOTS,
        np.tile(START + np.arange(SLOTS) * PERIOD, series),
        values[:series].reshape(-1, 1),
        np.tile(np.arange(SLOTS) > 0, series).astype(np.int64),
    )
    profiles = blank_profiles((series, 1), PERIOD)
    profiles["rhythm"]["mode"] = PERIODIC
    began = process_time()
    found = PeerFit(panel, profiles)
    found.choose()
    found.fit_all()
    chosen = np.arange(found.table["peers"].shape[1]) < found.table["count"][:, None]
    at_home = found.groups[found.table["peers"]] // SITE == found.groups[:, None] // SITE
    return process_time() - began, chosen.sum() / series, at_home[chosen].mean()


def blackouts(path, model):
    """Errors and coverage when every sensor has the same outages, which take a fifth of the time."""
    healthy = read_history(path, stored=mapping_of(model)).readings
    times, slot = np.unique(healthy.times, return_inverse=True)
    kinds = inject(np.zeros((len(times), 1)), np.ones(1), 0.2, np.random.default_rng(0), ["hole"]).kinds
    out = (kinds[slot] > 0) & (slot >= len(times) // 4)[:, None] & (healthy.marks == Mark.GOOD)
    marks = np.where(out, np.uint8(Mark.MISSING), healthy.marks)
    readings = replace(healthy, values=np.where(out, np.nan, healthy.values), marks=marks)
    rows = {key: row for row, key in enumerate(zip(healthy.sensors, healthy.times.tolist(), strict=True))}
    units = model.profiles["scale"]["unit"][[model.trained_sensors[name] for name in healthy.sensors]]
    for peers in ("all", "off"):
        engine = Engine(model, RepairOptions(peers=peers, max_gap=0))
        result = engine.step([(engine.new_state(), readings)])[0]
        for mode, points in (("live", result.repairs), ("final", result.revisions)):
            at = [rows[key] for key in zip(points.sensor, points.time.tolist(), strict=True)], points.channel
            truth, scored = healthy.values[at], out[at]
            error, covered = np.abs(points.value - truth) / units[at], (points.low <= truth) & (truth <= points.high)
            print(f"--peers {peers}, {mode}: MAE {error[scored].mean():.4f}, coverage {covered[scored].mean():.1%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:]:
        blackouts(sys.argv[1], Model.load(sys.argv[2]))
    else:
        choosing(SITE)  # compiles
        for count in (1000, 10_000):
            print("{:,} series: {:.1f} s, {:.1f} peers each, {:.1%} on their own site".format(count, *choosing(count)))
