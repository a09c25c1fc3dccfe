"""What makes sensors' values move: weather, the clock, machines and accidents.

Each driver gives (slots, sensors) values. The sensors of a site feel much the same, since all randomness comes from
noise that they partly share. Filters work in the frequency domain, so a signal's end joins its start.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import DAY, HOUR, WEEK

type Array = NDArray[np.floating]


def standard(x: Array) -> Array:
    return (x - x.mean()) / (x.std() + 1e-12)


def lagging(x: Array, slots: float) -> Array:
    """As a first-order system follows its input."""
    kept = math.exp(-1 / slots)
    response = (1 - kept) / (1 - kept * np.exp(-2j * np.pi * np.fft.rfftfreq(len(x))))
    return np.fft.irfft(np.fft.rfft(x, axis=0) * response[:, None], len(x), axis=0)


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


@dataclass(frozen=True)
class Site:
    rng: np.random.Generator
    period: int
    times: NDArray[np.int64]
    sensors: int
    sluggish: bool  # it has so much mass that nothing in it jumps, as a lake or a furnace has

    def between(self, low: float, high: float) -> float:
        """Even on a logarithmic scale."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def slots(self, hours: float) -> float:
        return max(hours * HOUR / self.period, 0.3)

    def white(self, shared: float | None = None) -> Array:
        """`shared` is the share of its variance that all sensors have, each a little later or sooner."""
        count = len(self.times)
        common = self.rng.standard_normal((count, 1))
        if self.sensors == 1:
            return common
        shared = 1 - self.between(0.01, 1) if shared is None else shared
        delays = self.rng.integers(4, size=self.sensors) * self.chance(0.3)
        common = np.hstack([np.roll(common, delay) for delay in delays])
        return math.sqrt(shared) * common + math.sqrt(1 - shared) * self.rng.standard_normal(common.shape)

    def slow(self, slots: float) -> Array:
        """A smooth signal that forgets in about so many slots."""
        return standard(lagging(lagging(self.white(), slots), slots / 4))

    def wander(self, slots: float | None = None) -> Array:
        """Autoregression on a few time scales, with calm and restless spells, heavy tails and inertia."""
        slots = slots or self.between(6, 2500)
        restless = np.exp(self.rng.uniform(0, 1.0) * self.slow(self.between(4, 200)))
        if self.chance(0.35):
            restless = restless * np.exp(self.rng.uniform(0.2, 0.8) * self.daily())
        tails, total, size = self.rng.uniform(0, 0.9), np.zeros_like(restless), 1.0
        for _ in range(self.rng.integers(1, 4 - self.sluggish)):
            shocks = self.white() * restless * np.exp(tails * self.white())
            part = lagging(shocks, slots)
            if self.sluggish or self.chance(0.55):
                part = lagging(part, self.between(*((2, max(slots / 3, 3)) if self.sluggish else (0.4, slots / 6 + 1))))
            total += size * standard(part)
            faster = self.between(3, 20)
            slots, size = max(slots / faster, 0.5), size * faster ** -self.rng.uniform(0.4, 1.1)
        return standard(total)

    def _hours(self) -> Array:
        """The time of day, as loosely as habits keep it."""
        loose = self.between(0.02, 0.6) * self.slow(self.slots(self.between(4, 30)))
        return self.times[:, None] % DAY / HOUR + loose + self.rng.normal(0, 0.3, self.sensors)

    def _day_shape(self) -> Array:
        """At every fifth minute of a day."""
        hours, rng = np.arange(288) / 12, self.rng
        if self.chance(0.3):
            orders = np.arange(1, 7)[:, None]
            waves = np.cos(2 * np.pi * (orders * hours / 24 + rng.random((6, 1))))
            return standard((waves * rng.uniform(0.3, 1, (6, 1)) * orders ** -rng.uniform(1, 3)).sum(axis=0))
        if self.sluggish or self.chance(0.25):
            sun = np.maximum(np.cos(2 * np.pi * (hours / 24 - 0.5)) + rng.uniform(-0.5, 0.5), 0)
            warmth = lagging(sun[:, None] ** self.between(0.6, 2), self.between(4, 120))
            return standard(lagging(warmth, self.between(1, 15))[:, 0])
        start, end = rng.uniform(4, 9), rng.uniform(16, 22)
        shape = sigmoid((hours - start) / self.between(0.1, 1.2)) * sigmoid((end - hours) / self.between(0.1, 2))
        for peak in (start + rng.uniform(1, 3), end - rng.uniform(1, 4)):
            shape += rng.uniform(0, 0.7) * np.exp(-(((hours - peak) / rng.uniform(0.7, 2.5)) ** 2))
        return standard(shape)

    def daily(self) -> Array:
        """A daily shape whose size changes from day to day, and which may differ at weekends."""
        hours, grid, shape = self._hours(), np.arange(288) / 12, self._day_shape()
        values = np.interp(hours, grid, shape - shape.min(), period=24)
        if not self.sluggish and self.chance(0.45):
            other = self.rng.uniform(0, 1) ** 0.5 * np.roll(shape - shape.min(), self.rng.integers(30))
            is_weekend = (self.times[:, None] - 2 * DAY) % WEEK < 2 * DAY
            values = np.where(is_weekend, np.interp(hours, grid, other, period=24), values)
        if self.period >= DAY:
            values = values + 1e-3 * self.white()
        return standard(values * np.exp(self.between(0.02, 0.4) * self.slow(self.slots(self.between(6, 80)))))

    def daylight(self) -> Array:
        """Exactly 0 at night, and up to 1."""
        height = np.cos(2 * np.pi * (self.times[:, None] % DAY / DAY - self.rng.uniform(0.4, 0.6)))
        season = self.rng.uniform(-0.7, 0.55) + self.rng.normal(0, 0.1) * np.linspace(0, 1, len(height))[:, None]
        light: Array = (np.maximum(height + season, 0) / (1 + season)) ** self.rng.uniform(0.5, 1.4)
        return light.repeat(self.sensors, axis=1)

    def clouds(self) -> Array:
        """From 0 to 1, often resting at either end and flickering between."""
        cover = self.wander(self.between(6, 150)) + self.rng.uniform(0.1, 0.8) * self.wander(self.between(0.6, 4))
        return (1.1 * sigmoid(self.between(2, 12) * (cover + self.rng.normal(-0.2, 0.5))) - 0.1).clip(0)

    def _events(self, every: float) -> NDArray[np.bool_]:
        """About one in so many slots, and maybe mostly at some times of day."""
        urge = self.white() + (self.rng.uniform(0.3, 1) * self.daily() if self.chance(0.4) else 0)
        return np.asarray(urge > np.quantile(urge, 1 - 1 / every))

    def _since(self, events: NDArray[np.bool_]) -> NDArray[np.int64]:
        """The slot of the latest event."""
        return np.maximum.accumulate(events * np.arange(len(events))[:, None])

    def running(self) -> Array:
        """A machine that runs at 1 and stops at 0, by chance or by the clock."""
        urge = self.slow(self.between(15, 600)) + (self.between(1, 6) * self.daily() if self.chance(0.4) else 0)
        return np.asarray(1.0 * (urge > np.quantile(urge, self.rng.uniform(0.05, 0.7))))

    def regimes(self) -> Array:
        """Levels that hold until the next change."""
        levels = np.take_along_axis(self.white(), self._since(self._events(self.between(15, 500))), axis=0)
        return standard(lagging(levels, self.between(0.5, 25)) if self.chance(0.7) else levels)

    def bursts(self) -> Array:
        """Showers, spills and jams: mostly nothing, then a quick rise and a slower fall."""
        hits = np.where(self._events(self.between(20, 500)), np.exp(self.rng.uniform(0.3, 1.2) * self.white()), 0.0)
        fall = self.between(1, 60)
        shaped = lagging(lagging(hits, fall), self.between(0.3, max(fall / 2, 0.5)))
        shaped = np.maximum(shaped, 0) * np.exp(self.between(0.02, 0.5) * self.wander(self.between(1, 10)))
        return shaped / (shaped.std() + 1e-12)

    def build_up(self) -> Array:
        """Something gathers slowly and is cleared quickly, as smog is by wind, or a filter by cleaning."""
        every, gathered = self.between(20, 400), np.cumsum(np.exp(self.rng.uniform(0, 1) * self.wander()), axis=0)
        held = gathered - np.take_along_axis(gathered, self._since(self._events(every)), axis=0)
        return standard(lagging(held ** self.rng.uniform(0.4, 1), self.between(0.3, every / 15)))

    def cycles(self) -> Array:
        """A period of its own: a tide, a thermostat, a tank that fills and empties."""
        length = self.between(8, 500)
        pace = np.exp(self.between(0.003, 0.3) * self.slow(2 * length)) / length
        phase, rise = (np.cumsum(pace, axis=0) + self.rng.random()) % 1, self.rng.uniform(0.1, 0.9)
        if self.chance(0.55):
            return standard(np.sin(2 * np.pi * phase))
        shape = np.minimum(phase / rise, (1 - phase) / (1 - rise)) if self.chance(0.5) else 1.0 * (phase < rise)
        return standard(lagging(shape, self.between(0.3, length / 4)))

    def swell(self) -> Array:
        """A smooth oscillation: noise in a band of frequencies that may be wide, or so narrow that it is a wave."""
        centre, spectrum = 1 / self.between(12, 600), np.fft.rfft(self.white(), axis=0)
        apart = (np.fft.rfftfreq(len(self.times)) - centre) / (centre * self.between(0.02, 1.5) + 1 / len(self.times))
        return standard(np.fft.irfft(spectrum * np.exp(-(apart[:, None] ** 2)), len(self.times), axis=0))

    def trend(self) -> Array:
        """A season, or a battery running down."""
        return standard(np.cumsum(self.slow(len(self.times) / 3) + self.rng.normal(), axis=0))
