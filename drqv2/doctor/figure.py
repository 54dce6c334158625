"""One figure of a run's health: its curves above, and its images below."""

import io
import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from drqv2.analysis.figure import COLOURS, FORMATS, STYLE
from drqv2.analysis.metric import RETURN
from drqv2.analysis.tables import printable
from drqv2.doctor.chart import Chart
from drqv2.doctor.images import Strip


class Panel(NamedTuple):
    title: str
    lines: dict[str, tuple[str, str]]  # Each label's log and column.
    faults: tuple[str, ...] = ()
    axis: dict[str, Any] = {}  # noqa: RUF012


def _metrics(*names: str) -> dict[str, tuple[str, str]]:
    return {name: ("metrics", name) for name in names}


_SHARE = {"ylim": (-0.03, 1.03)}
_PANELS = (
    Panel(
        "Return",
        {"training": ("train", RETURN), "evaluation": ("eval", RETURN)},
        ("no reward seen", "still improving"),
    ),
    Panel("Actor", _metrics("saturation", "action_spread"), ("stuck actor",), _SHARE),
    Panel("Units", _metrics("dormant", "feature_spread"), ("dead encoder",), {"yscale": "symlog"}),
    Panel("Critic's targets", _metrics("target_q"), ("diverging critic",)),
    Panel(
        "Critic in evaluations",
        {"q_value": ("eval", "q_value"), "q_bias": ("eval", "q_bias")},
        ("biased critic",),
    ),
    Panel("Gradients", _metrics("actor_gradient", "critic_gradient"), axis={"yscale": "log"}),
)


def render(chart: Chart, found: Collection[str], strips: Sequence[Strip], suffix: str) -> bytes:
    """The title of a panel that shows one of the faults `found` names it, in red."""
    from matplotlib import style
    from matplotlib.figure import Figure

    file = io.BytesIO()
    with style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
        heights = [4.4, *[1.15] * len(strips)]
        figure = Figure(figsize=(9, sum(heights)), layout="constrained")
        top, *rows = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
        top.suptitle(printable(f"{chart.run.group} on {chart.run.task}, {chart.run.name}")[:120])
        for axes, panel in zip(top.subplots(2, 3, sharex=True).flat, _PANELS, strict=True):
            _draw(axes, chart, panel, [fault for fault in panel.faults if fault in found])
        for row, strip in zip(rows, strips, strict=True):
            row.suptitle(printable(strip.title)[:120], fontsize="medium")
            for axes, image in zip(row.subplots(1, len(strip.stacks)), strip.stacks, strict=True):
                shown = image if image.shape[-1] == 3 else image[..., 0]
                axes.imshow(shown, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
                axes.axis("off")
        figure.savefig(file, format=suffix[1:], metadata=FORMATS[suffix], dpi=130)
    return file.getvalue()


def _draw(axes: Any, chart: Chart, panel: Panel, faults: list[str]) -> None:
    for (label, source), colour in zip(panel.lines.items(), COLOURS, strict=False):
        frames, values, *_ = chart.column(*source)
        if (finite := np.isfinite(values)).any():
            marker = "." if len(values) < 30 else ""
            axes.plot(frames[finite], values[finite], marker=marker, color=colour, label=label)
    if axes.lines:
        axes.set(**panel.axis)
        if axes.get_yscale() == "symlog":  # With no power of ten in sight, its ticks are odd.
            axes.set_ylim(0, max(axes.get_ylim()[1], 1.03))
        axes.legend()
        if axes.get_yscale() != "linear":  # Its own labels are mathematics, which is off.
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    else:
        axes.text(0.5, 0.5, "not logged", ha="center", color="0.5", transform=axes.transAxes)
    axes.set_title(": ".join([panel.title, *faults]), color="#C00000" if faults else "black")
    axes.locator_params("x", nbins=4)
    if axes.get_subplotspec().is_last_row():
        axes.set_xlabel(f"{chart.run.unit.title()}s")
