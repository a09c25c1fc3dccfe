"""What all plots share: their look, their time axis, and how they show a value that is off the scale."""

from zoneinfo import ZoneInfo

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

_MARGIN = 1.0  # around the values that must be seen, as a share of their range

View = tuple[float, float]


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#ececec")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_axisbelow(True)


def label_times(axes: Axes, timezone: str) -> None:
    zone = ZoneInfo(timezone)
    locator = AutoDateLocator(zone, minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
    formatter = ConciseDateFormatter(locator, zone)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)


def view_around(values: np.ndarray) -> View:
    if not len(shown := values[np.isfinite(values)]) or not (margin := _MARGIN * np.ptp(shown)):
        return -np.inf, np.inf
    return shown.min() - margin, shown.max() + margin


def draw_within(
    axes: Axes, times: np.ndarray, view: View, values: np.ndarray, style: str, colour: str, label: str, size: float = 4
) -> None:
    """A wild value would flatten everything else, so it becomes an arrow at the edge."""
    if np.isnan(values).all():
        return
    below, above = values < view[0], values > view[1]
    within, edges = np.where(below | above, np.nan, values), axes.get_xaxis_transform()
    axes.plot(times, within, style, color=colour, linewidth=1, markersize=size, label=label)
    for beyond, edge, arrow in ((below, 0.02, "v"), (above, 0.98, "^")):
        axes.plot(times[beyond], np.full(beyond.sum(), edge), arrow, color=colour, markersize=5, transform=edges)
