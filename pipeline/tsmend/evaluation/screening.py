"""Sets aside a history's own plain faults, so that no method is scored on how well it guesses a -9999."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsmend.evaluation.timeline import Timeline
from tsmend.readings import Mark, Readings
from tsmend.series.profile import ANALOG
from tsmend.series.rules import Rules
from tsmend.training.cleaning import find_dirt
from tsmend.training.history import arrange


def screened(
    readings: Readings, timelines: Sequence[Timeline], channels: Sequence[str], rules: Rules
) -> tuple[Readings, list[str]]:
    """The readings with flags on what training would set aside, and a note if there is any."""
    panel, marks = arrange(readings, channels, rules), readings.marks.copy()
    group_of = {(panel.names[g], c): g for g, c in np.argwhere(panel.members).tolist()}
    for series in timelines:
        group = panel.only([group_of[series.sensor, series.channel]])
        if series.kind == ANALOG and not series.is_crowded and group.trusted_points()[0, series.channel]:
            slots = np.searchsorted(group.times, readings.times[series.rows], "right") - 1
            dirty = find_dirt(group, series.channel).points[slots] & (marks[series.cells] == Mark.GOOD)
            marks[series.rows[dirty], series.channel] = Mark.FLAGGED
    count = np.count_nonzero(marks != readings.marks)
    note = f"{count:,} points look plainly faulty, as no-data codes and spikes do. None is taken as a true value."
    return replace(readings, marks=marks), [note] if count else []
