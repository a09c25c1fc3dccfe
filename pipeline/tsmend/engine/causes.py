"""Why a series can be unhealthy, and how long a fault must last to count."""

from tsmend.readings import SECOND

CAUSES = ("", "silent", "flat", "flagged", "missing", "suspect", "range")
HEALTHY, SILENT, FLAT, FLAGGED, MISSING, SUSPECT, RANGE = range(len(CAUSES))
"""From FLAGGED on, an event is a run."""
MOST_DECIMALS = 15

EVENT_POINTS = 12  # make an event
SHORTEST_EVENT = 10 * SECOND
