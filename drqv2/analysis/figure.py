"""Draws learning curves, a panel for each task."""

import io
import itertools
import logging
import math
import textwrap
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from drqv2.analysis.curves import Curve, published_curves
from drqv2.analysis.groups import split_by
from drqv2.analysis.published import PUBLISHED
from drqv2.analysis.tables import printable
from drqv2.errors import UserError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_log = logging.getLogger(__name__)
# Without dates, the same runs give the same file.
FORMATS: dict[str, dict[str, None]] = {
    ".pdf": {"CreationDate": None},
    ".png": {},
    ".svg": {"Date": None},
}
# Okabe and Ito's colours for colour-blind readers, less yellow and black, and two of Paul Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255")
STYLES: list[dict[str, Any]] = [
    {"color": c, "marker": m} for m, c in itertools.product(("", "o", "^", "s"), COLOURS)
]
_PUBLISHED_STYLES: tuple[dict[str, Any], ...] = (
    {"color": "0.15", "linestyle": "--"},
    {"color": "0.45", "linestyle": ":"},
    {"color": "0.3", "linestyle": "-."},
    {"color": "0.6", "linestyle": (0, (8, 2))},
)
_LOOSE: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.7}
_FEW_POINTS = 6  # Up to so many are marked, or a line would pass for steady learning.
_MOST_PANELS = 60
STYLE = {
    "text.parse_math": False,  # A label's $ is a dollar.
    "pdf.fonttype": 42,  # TrueType, which publishers ask for.
    "svg.hashsalt": "drqv2",
    "savefig.dpi": 300,
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "legend.frameon": False,
}


Limits = tuple[tuple[float, float] | None, ...]  # Of x, in frames or seconds, and of y.


def check_size(tasks: int, names: int) -> None:
    if tasks > _MOST_PANELS or names > len(STYLES):
        raise UserError(
            f"A figure holds {_MOST_PANELS} tasks and {len(STYLES)} groups, and these runs have "
            f"{tasks} and {names}. Give fewer folders, or leave --output out."
        )


def render(drawing: Callable[[], "Figure"], suffix: str) -> bytes:
    from matplotlib import style

    file = io.BytesIO()
    # "default" sets a user's matplotlibrc aside, which might send labels to TeX.
    with style.context(["default", STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        drawing().savefig(file, format=suffix[1:], metadata=FORMATS[suffix], bbox_inches="tight")
    if messages := [str(each.message) for each in caught if each.category is UserWarning]:
        _log.warning(f"Check the figure: {printable(messages[0])}")  # As for a missing glyph.
    return file.getvalue()


def draw(
    curves: Sequence[Curve],
    title: str,
    by_time: bool,
    published: Collection[str],
    counted: str = "frame",
    limits: Limits = (None, None),
    each_seed: bool = False,
    theirs_on: Callable[[str, bool, float], Iterable[Curve]] = published_curves,
) -> "Figure":
    """`published` are the tasks that get those curves."""
    from matplotlib.figure import Figure

    tasks = split_by(curves, lambda curve: curve.task)
    columns = len(tasks) if len(tasks) <= 3 else 2 if len(tasks) == 4 else 3 + (len(tasks) > 9)
    rows = math.ceil(len(tasks) / columns)
    size = (3.4, 2.4) if len(tasks) == 1 else (7, rows * min(2.3, 0.3 + 5 / columns))
    figure = Figure(figsize=size, layout="constrained")
    names = dict.fromkeys(curve.name for curve in curves)
    styles: dict[str, dict[str, Any]] = dict(zip(names, STYLES, strict=False))
    their_styles = dict(zip(PUBLISHED, _PUBLISHED_STYLES, strict=True))
    across, up = limits
    ends = {task: across[1] if across else max(map(_end, tasks[task])) for task in tasks}
    unit, x_title = _unit(max(ends.values()), by_time, counted)
    theirs: list[Curve] = []
    for index, task in enumerate(sorted(tasks)):
        axes = figure.add_subplot(rows, columns, index + 1)
        for curve in theirs_on(task, by_time, ends[task]) if task in published else ():
            # Its last point is where our runs end, and a marker would pass that off as measured.
            style = their_styles[curve.name] | {"linewidth": 1, "marker": "none"}
            _draw_curve(axes, curve, unit, style, 0.1, each_seed)
            theirs.append(curve)
        for curve in tasks[task]:
            shade = min(0.2, 0.8 / len(tasks[task]))
            _draw_curve(axes, curve, unit, styles[curve.name], shade, each_seed)
        axes.set_title(wrapped(tasks[task][0].title or task, 80 // max(2, columns)))
        if (start := min(map(_start, tasks[task]))) < 0:
            axes.axvspan(start / unit, 0, color="0.94", zorder=0)
            axes.annotate(
                " offline", (start / unit, 1), xycoords=("data", "axes fraction"), va="top"
            )
        axes.set_xlim((across[0] if across else start) / unit, ends[task] / unit or 1)
        if up:
            axes.set_ylim(*up)
        for line in axes.lines if across or up else ():
            line.set_clip_on(True)
        axes.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
        if not by_time:
            axes.xaxis.set_major_formatter(lambda frames, _: _short(frames))
        if index + columns >= len(tasks):
            axes.set_xlabel(x_title)
        if index % columns == 0:
            axes.set_ylabel(wrapped(title, 28))
    entries = [
        (f"{name} ({seeds_of(each)})", styles[name])
        for name, each in split_by(curves, lambda curve: curve.name).items()
    ]
    entries += [
        (f"{name}, published (pixels, {seeds_of(each)})", their_styles[name] | {"linewidth": 1})
        for name, each in split_by(theirs, lambda curve: curve.name).items()
    ]
    if each_seed:
        entries.append(("single seeds", {"color": "0.3", **_LOOSE}))
    elif any(curve.loose for curve in curves):
        entries.append(("single seeds, where not all have data", {"color": "0.3", **_LOOSE}))
    add_legend(figure, entries)
    return figure


def _draw_curve(
    axes: "Axes", curve: Curve, unit: float, style: dict[str, Any], shade: float, each_seed: bool
) -> None:
    x, colour = curve.x / unit, style["color"]
    if len(x) <= _FEW_POINTS:
        style = style | {"marker": style.get("marker") or ".", "clip_on": False}
    axes.plot(x, curve.mean, markevery=max(1, len(x) // 6), **style)
    if curve.seeds > 1 and len(x) and not each_seed:
        axes.fill_between(x, curve.low, curve.high, color=colour, alpha=shade, linewidth=0)
    thin = _LOOSE | {"color": colour, "linestyle": style.get("linestyle", "-")}
    for x, y in curve.lines if each_seed else curve.loose:
        axes.plot(x / unit, y, marker="." if len(x) == 1 else "", **thin)


def add_legend(figure: "Figure", entries: list[tuple[str, dict[str, Any]]]) -> None:
    """Hangs below the panels, so that a long one does not shrink them."""
    from matplotlib.lines import Line2D

    room = int(figure.get_figwidth() * 16)  # In characters.
    labels = [wrapped(label, room) for label, _ in entries]
    columns = max(1, room // (max(map(len, labels)) + 4))
    legend = figure.legend(
        [Line2D([], [], **style) for _, style in entries],
        ["-"] * len(entries),  # Before 3.10, matplotlib drops a label that starts with _.
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=math.ceil(len(labels) / math.ceil(len(labels) / columns)),
        borderaxespad=0,
        columnspacing=1.5,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _start(curve: Curve) -> float:
    return float(min([0, *curve.x[:1], *(x[0] for x, _ in curve.loose)]))


def _end(curve: Curve) -> float:
    return float(max([*curve.x[-1:], *(x[-1] for x, _ in curve.loose)]))


def _unit(end: float, by_time: bool, counted: str) -> tuple[float, str]:
    if not by_time:
        return 1, f"{counted.title()}s"
    return (3600, "Wall time (hours)") if end > 7200 else (60, "Wall time (minutes)")


def _short(frames: float) -> str:
    size, suffix = (
        (1e6, "M") if abs(frames) >= 1e6 else (1e3, "k") if abs(frames) >= 1e3 else (1, "")
    )
    return f"{frames / size:g}{suffix}"


def seeds_of(curves: Sequence[Curve]) -> str:
    least, most = min(curve.seeds for curve in curves), max(curve.seeds for curve in curves)
    return f"{least} to {most} seeds" if least < most else f"{most} seed{'s' * (most > 1)}"


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=6)
