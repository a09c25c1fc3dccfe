"""From a snapshot's state of format 1 to one of format 2.

Format 1 held the bytes of these records, with one clock for each sensor. Each channel of a sensor becomes a series with
that clock. It had no profiles, so each series takes its own from the model that loads it.
"""

import json

import numpy as np

from tsmend.detect.table import JUMPED, UNCERTAIN
from tsmend.engine.clock import CLOCK, SENSOR, VOTING, tick_for
from tsmend.formats.records import Arrays, flatten
from tsmend.kernels import NEVER, record
from tsmend.series.profile import INTERVALS, PERIODIC, blank_profiles
from tsmend.windows.long_ring import finest_cell
from tsmend.windows.rings import SERIES, UNSURE

_STREAM = record(time="i8", run="i8", count="i8", votes=("i8", 15), swept="i8", sweep="i8")
_CLOCK_FIELDS = "slot time high cell stray since silent heard heard_run readings traits phase probe probe_open"
_CLOCK = record(**dict.fromkeys(_CLOCK_FIELDS.split(), "i8"))
_TRACK = record(
    anchor_slot="i8",
    anchor_time="i8",
    anchor="f8",
    anchor_raw="f8",
    reference_slot="i8",
    centre="f8",
    valued="i8",
    last="f8",
    doubted="i8",
    known="i4",
    repeats="i4",
    wild="i4",
    open="i2",
    primed="i2",
    lane="i8",
    stray="f8",
    stray_truth="f8",
    stray_mark="i8",
    risen="f8",
    risen_from="i8",
    states=("u1", 128),
    values=("f8", 128),
    times=("i8", 128),
)


def migrate(old: Arrays, meta: dict[str, str]) -> tuple[Arrays, dict[str, str]]:
    channels, period, span = json.loads(meta["state_key"])
    clocks, count = old["clocks"].view(_CLOCK), len(channels)
    tracks, own = old["tracks"].view(_TRACK), clocks.repeat(count)
    series = np.zeros(len(tracks), SERIES)
    for source in (own, tracks):
        for name in set(source.dtype.names or ()) & set(SERIES.names or ()):
            series[name] = source[name]
    series["row"], series["lane"], series["audited"], series["passed"] = np.arange(len(series)), -1, -1, NEVER
    series["siblings"], series["verdicts"] = -1, np.where(series["states"] == UNSURE, UNCERTAIN, JUMPED)
    series["good_slot"], series["run_since"], series["far"] = tracks["anchor_slot"], own["since"], tracks["wild"]
    series["run"]["folded"]["first"] = series["run"]["folded"]["suspect"] = np.nan
    jump, ring = series["pending_jump"], series["long"]
    jump["time"], jump["value"] = own["stray"], tracks["stray"]
    jump["truth"], jump["mark"] = tracks["stray_truth"], tracks["stray_mark"]
    ring["cell"], ring["newest"], ring["centre"] = finest_cell(span, period), own["cell"], tracks["centre"]
    series["profile"] = blank_profiles(len(series), period)
    rhythm = series["profile"]["rhythm"]
    rhythm["mode"], rhythm["sure"], rhythm["last"] = PERIODIC, True, own["time"]
    rhythm["held"], rhythm["intervals"] = INTERVALS, period
    series["slot"] *= tracks["valued"] != NEVER

    sensors, clock, stream = np.zeros(len(clocks), SENSOR), np.zeros(1, CLOCK), old["stream"].view(_STREAM)
    sensors["time"], sensors["offset"], sensors["period"] = clocks["time"], clocks["heard"] - clocks["time"], period
    sensors["offset"] *= np.abs(sensors["offset"]) > 2 * period
    sensors["readings"], sensors["phase"] = np.minimum(clocks["readings"], VOTING), clocks["phase"]
    clock["time"], clock["tick"], clock["sweep"] = stream["time"], tick_for(period) * (stream["count"] > 0), -1

    held = np.array([name is not None for name in json.loads(old["names"].tobytes())], bool)
    long = old["long"].view(np.float32).reshape(len(clocks), -1 if len(clocks) else 0, count)
    new = flatten("series", series) | flatten("sensors", sensors) | flatten("clock", clock)
    new["table"] = np.where(held[:, None], np.arange(len(series), dtype=np.int32).reshape(-1, count), -1)
    new["long"], new["names"] = long.transpose(0, 2, 1).reshape(len(series), long.shape[1]), old["names"]
    new["carry"] = old["carry"].view(np.float32).reshape(len(series), -1 if len(series) else 0)
    return new, {"state_version": "2", "channels": json.dumps(channels), "model_id": "", "weights_id": meta["model_id"]}
