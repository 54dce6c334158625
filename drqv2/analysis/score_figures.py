"""Draws how the runs' scores are spread, and how likely one group is to beat another."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from drqv2.analysis.across_tasks import Improvement
from drqv2.analysis.curves import Curve
from drqv2.analysis.figure import COLOURS, STYLES, Limits, add_legend, seeds_of, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_profiles(curves: Sequence[Curve], title: str, limits: Limits) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.4, 2.4), layout="constrained")
    axes, entries = figure.add_subplot(), []
    start, end = limits[0] or curves[0].x[[0, -1]]
    for curve, style in zip(curves, STYLES, strict=False):
        x, every = curve.x.copy(), max(1, len(curve.x) // 6)
        x[[0, -1]] = min(x[0], start), max(x[-1], end)
        axes.plot(x, curve.mean, drawstyle="steps-post", markevery=every, **style)
        if curve.seeds > 1:
            band, shade = (x, curve.low, curve.high), min(0.2, 0.6 / len(curves))
            axes.fill_between(*band, step="post", color=style["color"], alpha=shade, linewidth=0)
        entries.append((f"{curve.name} ({seeds_of([curve])})", style))
    axes.set(
        title=curves[0].task, xlabel=wrapped(title, 45), ylabel="Share of runs that score more"
    )
    axes.set(xlim=(start, end), ylim=limits[1] or (0, 1.02))
    add_legend(figure, entries)
    return figure


def draw_improvements(pairs: Sequence[Improvement], title: str, limits: Limits) -> "Figure":
    from matplotlib.figure import Figure

    labels = [f"{wrapped(pair.group, 30)}\nover {wrapped(pair.over, 25)}" for pair in pairs]
    lines = max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(4.5, 0.8 + 0.16 * lines * len(pairs)), layout="constrained")
    axes = figure.add_subplot()
    axes.axvline(0.5, color="0.3", linewidth=0.8)
    for place, (_, _, (value, low, high)) in enumerate(pairs):
        if low is not None and high is not None:
            axes.hlines(place, low, high, color=COLOURS[0], alpha=0.35, linewidth=7)
        axes.plot(value, place, "o", color=COLOURS[0], clip_on=bool(limits[0]))
    axes.set_yticks(range(len(pairs)), labels)
    axes.set(title=wrapped(title, 40), xlabel="Probability that it is higher")
    axes.set(xlim=limits[0] or (0, 1), ylim=(len(pairs) - 0.5, -0.5))
    return figure
