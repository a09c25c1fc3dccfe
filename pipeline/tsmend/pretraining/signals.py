"""Generated sensor data. A site has a few drivers, and each channel is a function of them, as a sensor reports it."""

from collections.abc import Callable

import numpy as np

from tsmend.pretraining.drivers import Array, Site, lagging, sigmoid, standard
from tsmend.readings import DAY, HOUR, SECOND, WEEK, Mark, Readings
from tsmend.windows.dynamics import MAX_SIBLINGS

CHANNELS = tuple(f"c{number}" for number in range(MAX_SIBLINGS + 1))
"""A site has the first few."""

_PERIODS = {0.2: 1, 1: 7, 5: 3, 10: 6, 30: 7, 60: 9, 300: 17, 600: 7, 900: 17, 1800: 5, 3600: 17, 10800: 2, 86400: 2}
"""Seconds, and the percentage of sites."""
_CHANNEL_COUNTS = (0.2, 0.1, 0.19, 0.19, 0.16, 0.16)
_START = 1_700_000_000 * SECOND // WEEK * WEEK
_SLUGGISH = 0.3
_ON_CHANGE = 0.2  # of the sites with one channel


def generate(rng: np.random.Generator, sensors: int) -> Readings:
    """One site's healthy readings, sensor after sensor."""
    period = round(SECOND * rng.choice(list(_PERIODS), p=np.array(list(_PERIODS.values())) / 100))
    slots = int(np.clip(rng.uniform(9, 30) * DAY / period, 2560, 16384 if period >= 30 * SECOND else 5120)) // 512 * 512
    sluggish = rng.random() < _SLUGGISH
    site = Site(rng, period, _START + (rng.integers(WEEK // period) + np.arange(slots)) * period, sensors, sluggish)
    count = 1 + rng.choice(len(CHANNELS), p=_CHANNEL_COUNTS)
    values = np.full((sensors, slots, len(CHANNELS)), np.nan)
    values[:, :, :count] = np.stack(_channels(site, count)).T[:, :, rng.permutation(count)]
    if site.chance(0.3):
        values[(site.slow(site.between(0.3, 10)) > rng.uniform(1.2, 3)).T] = np.nan
    if count == 1 and site.chance(_ON_CHANGE):
        values[:, :, 0] = _on_change(site, values[:, :, 0])
    rows = values.reshape(-1, len(CHANNELS))
    marks = np.where(np.isnan(rows), np.uint8(Mark.ABSENT), np.uint8(Mark.GOOD))
    names = [f"s{number}" for number in range(sensors) for _ in range(slots)]
    return Readings(names, np.tile(site.times, sensors), rows, marks).take(np.flatnonzero(marks.any(axis=1)))


def _on_change(site: Site, values: Array) -> Array:
    """Only a move to another of some coarse steps is reported."""
    step = np.nanmean(np.abs(np.diff(values))) * site.between(1.5, 6) + 1e-9
    steps = np.rint(values / step)
    return np.where(np.diff(steps, prepend=np.nan) != 0, steps * float(f"{step:.1g}"), np.nan)


def _drivers(site: Site) -> list[Array]:
    """A site is mostly moved either by nature and habit, or by machines. Often one driver dwarfs the others."""
    natural = site.chance(0.8 if site.period >= 30 * SECOND else 0.3)
    weather = site.slots(site.between(4, 300)) if 30 * SECOND <= site.period <= HOUR else None
    odds: dict[Callable[[], Array], float] = {
        site.daily: 3 if natural else 0.5,
        lambda: site.wander(weather): 4 * natural,
        site.wander: 2,
        site.regimes: 0.4 if natural else 2,
        site.bursts: 1,
        site.build_up: 0.7,
        site.cycles: 0.2 if natural else 2,
        site.swell: 0.3 if natural else 2,
        site.trend: 0.4,
    }
    shares = np.array(list(odds.values())) / sum(odds.values())
    drivers = [list(odds)[which]() for which in site.rng.choice(len(odds), site.rng.integers(2, 5), p=shares)]
    if natural and site.chance(0.6):
        drivers[0] = site.daily()
    lesser = site.between(0.05, 1) if natural else site.between(0.01, 1)
    return [drivers[0], *(lesser * driver for driver in drivers[1:])]


def _gate(site: Site) -> Callable[[], Array] | None:
    """What some of a site's channels are multiplied by: the sun, or a machine's running."""
    if 30 * SECOND <= site.period <= HOUR and site.chance(0.2):
        light, clouds = site.daylight(), site.clouds()

        def sunshine() -> Array:
            if site.chance(0.35):  # the direct beam, which is all or nothing
                return light ** site.between(0.15, 0.7) * clouds
            dull, hump = site.rng.uniform(0.05, 0.6), site.rng.uniform(0, 3) * site.chance(0.5)
            passed = dull + clouds * site.chance(0.75) + hump * clouds * (1 - clouds)
            return np.asarray(light ** site.between(0.6, 1.3) * passed)

        return sunshine
    if site.chance(0.12 if site.period > 60 * SECOND else 0.35):
        running = site.running()
        return lambda: np.maximum(lagging(running, site.between(0.2, 20)), 0) if site.chance(0.7) else running
    return None


def _channels(site: Site, count: int) -> list[Array]:
    drivers, gate, flutter = _drivers(site), _gate(site), site.white(0)
    clean: list[Array] = []
    reported = []
    noisiness = site.between(0.0005, 0.02) if site.sluggish else site.between(0.004, 0.3)
    apart, skewed = site.between(0.04 if count > 1 else 0.005, 0.7), site.chance(0.3)
    for _ in range(count):
        if clean and site.chance(0.4):
            value = _derived(site, clean, apart)
        else:
            value = _shaped(site, _mixed(site, drivers, apart), skewed)
            if gate and site.chance(0.65):
                value = gate() * np.exp(site.between(0.02, 0.4) * standard(value))
        value = value / (value.std() + 1e-12)
        noisy = _noisy(site, value, flutter, min(noisiness * site.between(0.3, 3), 0.6))
        clean.append(noisy if site.chance(0.5) else value)
        reported.append(_reported(site, noisy))
    return reported


def _mixed(site: Site, drivers: list[Array], apart: float) -> Array:
    """Some of the drivers, maybe late, and about `apart` of the channel's own."""
    loads = site.rng.normal(size=len(drivers)) * np.exp(site.rng.normal(0, 0.6, len(drivers)))
    loads[0] = site.rng.choice([-1, 1, 1, 1]) * site.between(0.6, 2)
    total = standard(sum((load * driver for load, driver in zip(loads, drivers, strict=True)), np.zeros(1)))
    if site.chance(0.3):
        total = standard(lagging(total, site.between(0.5, 30)))
    if site.period >= 300 * SECOND and site.chance(0.25):
        total = total + site.between(0.1, 1) * site.daily()
    own = site.bursts() * site.rng.choice([-1, 1]) if site.chance(0.12) else site.wander()
    sizes = np.exp(site.rng.normal(0, 0.2, site.sensors))
    return standard(sizes * (total + apart * site.between(0.4, 2) * own) + site.rng.normal(0, 0.3, site.sensors))


def _shaped(site: Site, x: Array, skewed: bool = False) -> Array:
    """Skewed, saturating, mostly zero, or left as it is."""
    dice = site.rng.uniform(0, 0.3) if skewed else site.rng.uniform(0.15, 1)
    if dice < 0.25:
        return np.asarray(np.exp(site.between(0.2, 1.1) * x.clip(-4, 4)))
    if dice < 0.33:
        return sigmoid(site.between(1, 4) * (x + site.rng.normal(0, 0.7)))
    if dice < 0.4:
        return np.maximum(x - np.quantile(x, site.rng.uniform(0.05, 0.93)), 0) ** site.rng.uniform(1, 1.6)
    if dice < 0.44:
        return np.minimum(x, np.quantile(x, site.rng.uniform(0.6, 0.97))) - x.min() + site.between(0.1, 5)
    if dice < 0.56:
        return np.logaddexp(0, 4 * (x - np.quantile(x, 0.08))) / 4 + site.between(0.01, 0.5)
    return x + (site.between(3, 60) if site.chance(0.85) else 0)


def _derived(site: Site, others: list[Array], apart: float) -> Array:
    """A channel that physics ties to one or two others: by a sum, a product, a ratio or a curve."""
    one, other = (others[which] for which in site.rng.choice(len(others), 2, replace=len(others) < 2))
    own = apart * site.between(0.1, 0.8) * site.wander(site.between(2, 300))
    if min(one.min(), other.min()) < 0 or site.chance(0.35):
        total = standard(site.rng.choice([-1, 1]) * one + site.rng.normal() * site.chance(0.5) * other) + own
        return _shaped(site, standard(lagging(total, site.between(0.5, 10)) if site.chance(0.25) else total))
    if site.chance(0.3):
        return np.asarray((one + site.between(0.2, 2) * other) * np.exp(own / 2))
    power = site.rng.choice([-1, 0, 0, 1]) * site.between(0.3, 1)
    return np.asarray(one ** site.between(0.6, 1.5) * (other + 0.3 * other.mean() + 1e-9) ** power * np.exp(own))


def _noisy(site: Site, value: Array, flutter: Array, size: float) -> Array:
    """Noise that may grow with the level, as a count's does, and that may be partly the other channels' too."""
    shared = site.rng.uniform(0, 1) ** 0.5 * site.chance(0.5)
    noise = shared * flutter + (1 - shared**2) ** 0.5 * site.white(site.rng.uniform(0, 0.6) * site.chance(0.5))
    if site.chance(0.4):
        noise = standard(noise * np.exp(site.rng.uniform(0.2, 0.8) * site.slow(site.between(0.3, 60))))
    if site.chance(0.3):
        noise = standard(lagging(noise, site.between(0.4, 3)))
    if value.min() < 0:
        return np.asarray(value + size * noise)
    if site.chance(0.9 if value.min() < 1e-6 else 0.55):
        noise = noise * (value / (value.mean() + 1e-12)) ** site.rng.choice([0.5, 1])
    return np.asarray(np.maximum(value + size * noise, 0) if site.chance(0.9) else value + size * noise)


def _reported(site: Site, value: Array) -> Array:
    """In some unit, and with few or many digits."""
    per_deviation = site.between(2.5, 40) if site.chance(0.3) else site.between(40, 5000)
    step = site.rng.choice([1, 1, 1, 2, 5]) * 10.0 ** site.rng.integers(-4, 2)
    reported: Array = (np.rint(value * per_deviation) * step).round(4)
    return reported
