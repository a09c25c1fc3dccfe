"""The figures of the report and of the demo. They need no display, and hold no text that came from a user."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import nan

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from tsmend.evaluation.contenders import LIVE, Contender
from tsmend.evaluation.examples import Example, Pick
from tsmend.evaluation.metrics import Scores
from tsmend.report import colours
from tsmend.report.axes import draw_within, label_times, tidy, view_around

_LIVE, _FINAL = "#56a4e0", "#007a55"
_MOST_DOTS = 400


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    tidy(axes := figure.add_subplot())
    return figure, axes


def repair_figure(example: Example, width: float = 6.4, height: float = 2.9, only: slice | None = None) -> Figure:
    """Raw, repaired and true values over time, for every fault or `only` for those points."""
    figure, axes = _figure(width, height)
    times, values, truth = example.times.astype("datetime64[us]"), example.values, example.truth
    faulty = np.where(np.isnan(truth), values.live != example.raw, truth != example.raw)
    if only:
        faulty[:], faulty[only] = False, True

    def in_runs(series: np.ndarray) -> np.ndarray:
        return np.where(faulty, series, nan)

    marker, dots = "." * bool(np.isnan(truth).any()), "." * (len(times) <= _MOST_DOTS)
    as_read = np.where(np.isnan(truth) & (values.live == example.raw), example.raw, nan)
    draw = partial(draw_within, axes, times, view_around(np.concatenate([truth, as_read, in_runs(values.live)])))
    axes.plot(times, truth, color=colours.VALUE, linewidth=1, marker=marker, label="true", zorder=3)
    draw(as_read, "-", colours.RAW, "as read")
    draw(in_runs(example.raw), "x", colours.FAULTY, "raw, faulty")
    axes.plot(times, in_runs(values.live), f"{dots}-", color=_LIVE, linewidth=2.5, markersize=9, label="live repair")
    axes.plot(times, in_runs(values.final), f"{dots}-", color=_FINAL, linewidth=1, markersize=4, label="final repair")
    band = in_runs(values.low), in_runs(values.high)
    axes.fill_between(times, *band, color=_LIVE, alpha=0.22, linewidth=0, label="90% interval")
    axes.margins(y=0.12)
    label_times(axes, "UTC")
    figure.legend(loc="outside upper center", ncols=6, frameon=False, fontsize=8.5, columnspacing=0.8, handlelength=1.4)
    return figure


def pick_figure(pick: Pick) -> Figure:
    """One fault, shaded. The others nearby would only be clutter."""
    figure = repair_figure(pick.example, only=slice(pick.first, pick.last + 1))
    step = np.median(np.diff(pick.example.times)) if len(pick.example.times) > 1 else 0
    ends = (pick.example.times[[pick.first, pick.last]] + np.array([-step, step]) / 2).astype("datetime64[us]")
    figure.axes[0].axvspan(*ends, color="#f7f4e9", zorder=0)
    return figure


def rate_figure(by_rate: Mapping[str, Scores], contenders: Sequence[Contender]) -> Figure:
    figure, axes = _figure(9, 3.8)
    axes.set_prop_cycle(color=[*TABLEAU_COLORS, "black", "navy"], marker=list("osD^v<>pPX*h"))
    for contender in contenders:
        errors = [scores[contender.name].mae or nan for scores in by_rate.values()]
        style, weight = "--" if contender.looks_ahead else "-", 2.5 if contender == LIVE else 1.2
        axes.plot(list(by_rate), errors, linestyle=style, linewidth=weight, markersize=4, label=contender.name)
    axes.set(xlabel="fault rate", ylabel="MAE, in standard deviations", yscale="log")
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside right center", frameon=False)
    return figure


def loss_figure(curves: Mapping[str, Sequence[tuple[int, float]]]) -> Figure:
    """The training losses beside the validation errors, which have another scale."""
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    losses, errors = figure.subplots(1, 2)
    for name, curve in curves.items():
        (errors if "validation" in name else losses).plot(*zip(*curve, strict=True), ".-", linewidth=1, label=name)
    for axes, label in ((losses, "training loss"), (errors, "MAE, in standard deviations")):
        axes.set(xlabel="step", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        tidy(axes)
        if axes.lines:
            axes.legend(frameon=False, fontsize=9)
    return figure
