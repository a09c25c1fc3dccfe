"""The one way in which a profile learns. The engine calls it for each point, and training for each history."""

import math

import numpy as np
from numpy.typing import NDArray

from tsmend.kernels import Record, entry, hot
from tsmend.series.counters import note_fall
from tsmend.series.habits import kind_shown, note_habits, note_precision
from tsmend.series.kinds import change, only_rises
from tsmend.series.limits import note_limits
from tsmend.series.profile import AUTO, PERIODIC
from tsmend.series.quiet import note_passage
from tsmend.series.rhythm import slots_between
from tsmend.series.scale import is_out_of_range, note_trusted, start_afresh, try_borrowed
from tsmend.series.stretches import note_stretch


@hot
def learn_good(zone: Record, profile: Record, declared: int, value: float, time: int, slots: int) -> bool:
    """Learns from a value that its source calls good, `slots` after the last such. True if the kind changed."""
    habits = profile.habits
    note_stretch(profile, value, time)
    if only_rises(profile.kind):
        note_fall(zone, profile, value, time, slots)
    try_borrowed(profile, change(profile.kind, value, habits.last))
    if value == habits.last and (value == profile.low.edge or value == profile.high.edge):
        note_limits(profile, value, True)  # a first rest on a limit looks like a stuck value, and may not be trusted
    if not is_out_of_range(profile.scale, value):
        note_precision(profile.precision, value, habits.last)
        note_habits(habits, profile.precision.quantum, value)
    kind = kind_shown(profile) if declared == AUTO else declared
    if kind == profile.kind:
        return False
    profile.kind = kind
    start_afresh(profile)
    return True


@hot
def learn_trusted(profile: Record, value: float, before: float, slots: int, time: int) -> None:
    """Learns from a trusted value, `slots` after the trusted value `before`, which is NaN if there is none."""
    note_trusted(profile, value, change(profile.kind, value, before), slots, time)
    if value != before or not (value == profile.low.edge or value == profile.high.edge):
        note_limits(profile, value, value == before)


@entry
def learn_history(
    zone: Record, profile: Record, declared: int, times: NDArray[np.int64], values: NDArray[np.float64]
) -> None:
    """Learns from one series' history, which has NaN where a reading is not trusted. Its rhythm is known."""
    rhythm, before, slots = profile.rhythm, math.nan, 0
    for i in range(len(times)):
        steps = slots_between(times[i - 1], times[i], rhythm.period) if i and rhythm.mode == PERIODIC else 1
        if i and rhythm.mode == PERIODIC:
            note_passage(zone, rhythm, times[i - 1], times[i], steps > 1, True)
        slots += steps
        if values[i] == values[i]:
            learn_good(zone, profile, declared, values[i], times[i], slots)
            learn_trusted(profile, values[i], before, max(slots, 1), times[i])
            before, slots = values[i], 0
