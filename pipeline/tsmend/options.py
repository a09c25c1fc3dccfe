"""The choices that shape a repair and a training run. Importing them loads nothing heavy."""

from dataclasses import dataclass
from typing import Literal

from tsmend.errors import SettingError

Detect = Literal["off", "mark", "repair"]
PeerScope = Literal["all", "partition", "off"]
Recipe = Literal["default", "paper"]
Scaling = Literal["zscore", "minmax"]
Critic = Literal["none", "gan", "wgan"]

MAX_GAP_LIMIT = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class RepairOptions:
    """How the engine treats a stream.

    Parameters
    ----------
    detect
        What happens to a faulty value that nobody flagged.
    max_gap
        The longest gap that is filled, in slots. 0 turns filling off.
    max_outage
        How long a run is repaired for, in microseconds. After that its values are null. By default that is a week, and
        longer while the series' peers give a good repair.
    peers
        Which peers a repair reads: all that the engine holds, those in the same partition, or those on the same sensor.
    fill_silence
        Fill a quiet sensor's slots as its partition's clock moves on, without waiting for its next reading.
    revise
        Repair each run again when it ends.
    max_sensors
        The most sensors held at once. By default, as many as fit in 4 GiB.
    shadow_every
        Repair one healthy reading in this many unseen, to measure live accuracy. 0 turns it off.
    device
        auto, cpu, cuda or cuda:N.
    """

    detect: Detect = "mark"
    max_gap: int = 96
    max_outage: int | None = None
    peers: PeerScope = "all"
    fill_silence: bool = False
    revise: bool = True
    max_sensors: int | None = None
    shadow_every: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.detect not in ("off", "mark", "repair"):
            raise SettingError(f"detect must be off, mark or repair, not {self.detect!r}")
        if not 0 <= self.max_gap <= MAX_GAP_LIMIT:
            raise SettingError(f"max_gap must be from 0 to {MAX_GAP_LIMIT:,} slots, not {self.max_gap}")
        if self.peers not in ("all", "partition", "off"):
            raise SettingError(f"peers must be all, partition or off, not {self.peers!r}")
        if self.max_outage is not None and self.max_outage < 0:
            raise SettingError("max_outage cannot be negative")


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainOptions:
    """How a model is trained. Where a value is None, the recipe chooses.

    Parameters
    ----------
    recipe
        default, or paper for the sizes, scaling and settings of IMR-WGAN.
    steps
        Optimiser steps for the generator.
    max_minutes
        Stop in time to finish within this many minutes, with the best checkpoint so far.
    seed
        Seeds the weights and the injected faults.
    device
        auto, cpu, cuda or cuda:N.
    validation
        The last share of the history, held out to choose the checkpoint and calibrate intervals.
    hours
        How many hourly segments a window has.
    days
        How many daily segments a window has.
    weeks
        How many weekly segments a window has.
    scaling
        How a channel's level is scaled.
    critic
        The adversary: none, a plain GAN's discriminator, or a Wasserstein critic with gradient penalty.
    at_reward
        Add the AT reward to the Wasserstein critic's loss.
    wmse
        Train on the weighted squared error, in place of the absolute error.
    raw_values
        Let the generator read faulty values and the IMR estimate.
    other_channels
        Let the generator read other series: the sensor's other channels, and peers.
    own_outputs
        Train on the generator's own earlier outputs, in place of the true values.
    """

    recipe: Recipe = "default"
    steps: int | None = None
    max_minutes: float | None = None
    seed: int = 0
    device: str = "auto"
    validation: float = 0.15
    hours: int = 0
    days: int = 6
    weeks: int = 1
    scaling: Scaling | None = None
    critic: Critic | None = None
    at_reward: bool | None = None
    wmse: bool | None = None
    raw_values: bool = True
    other_channels: bool = True
    own_outputs: bool = True

    def __post_init__(self) -> None:
        if self.recipe not in ("default", "paper"):
            raise SettingError(f"recipe must be default or paper, not {self.recipe!r}")
        if not 0 < self.validation < 1:
            raise SettingError(f"validation must be between 0 and 1, not {self.validation}")
        if min(self.hours, self.days, self.weeks, self.seed) < 0:
            raise SettingError("hours, days, weeks and seed cannot be negative")
        if (self.steps is not None and self.steps < 1) or (self.max_minutes is not None and self.max_minutes <= 0):
            raise SettingError("steps and max_minutes must be above zero")
