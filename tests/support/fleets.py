"""Tags that share their weather, and a model of them that has no learnt weights, so that no test rests on luck."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from tests.support.tags import merged, profiled, tag
from tsmend.features.table import END_CANDIDATES, FIRST_LINEAR, OUTLOOK_CANDIDATES, OutlookCandidate

PERIODS = {"east": 300, "west": 300, "north": 300, "fast": 60, "slow": 900, "alone": 300}
GAINS = {"east": 1, "west": -2, "north": 0.5, "fast": 3, "slow": 1, "alone": 1}
NOISE = 0.05


def wander(rng, count, minutes):
    """One value a minute, with a standard deviation of about 1 and no daily shape."""
    kernel = np.exp(-np.arange(6 * minutes) / minutes)
    return np.convolve(rng.normal(size=count + len(kernel) - 1), kernel, "valid") / np.linalg.norm(kernel)


def weather(slots, seed):
    """Each tag's values over so many 5-minute slots. All but `alone` follow one signal."""
    rng = np.random.default_rng(seed)
    shared, other = wander(rng, 5 * slots, 200), wander(rng, 5 * slots, 200)
    own = {name: (other if name == "alone" else shared)[:: period // 60] for name, period in PERIODS.items()}
    return {name: (20 + GAINS[name] * (x + rng.normal(0, NOISE, len(x)))).round(3) for name, x in own.items()}


def stream(values, flags=None):
    """`flags` has an array for some of the tags. At any one time, `east` comes last."""
    return merged(*(tag(values[name], PERIODS[name], (flags or {}).get(name), name) for name in reversed(values)))


@cache
def by_peers(reach=600):
    """Its repair is the peers' guess, less their mean miss in the last days. A final one is drawn to the end."""
    model = profiled(stream(weather(4000, 0)))
    model = replace(model, networks=deepcopy(model.networks), adapters=model.adapters.copy())
    used = [OutlookCandidate.BY_LEVELS, OutlookCandidate.TO_RECENT, OutlookCandidate.TO_HOURS, OutlookCandidate.TO_DAYS]
    for network, after in ((model.networks.generator, 0), (model.networks.reviser, END_CANDIDATES)):
        network.head.blend[:] = torch.tensor([0.0, 1.0])
        network.head.regression.zero_()[:, :, np.array(used) - OUTLOOK_CANDIDATES - after] = 1
    linear = model.networks.generator.head.regression
    model.adapters["expectation"][:, :, FIRST_LINEAR : FIRST_LINEAR + linear.shape[2]] = linear
    model.adapters["reach"] = reach
    return model
