"""Writes the scores as plain text, CSV, Markdown or LaTeX. A label is only ever text in them."""

import csv
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from drqv2.analysis.bootstrap import Estimate
from drqv2.analysis.curves import Curve
from drqv2.analysis.groups import split_by
from drqv2.analysis.scores import Row

Cell = str | int | float | None
_CSV_HEADER = (
    "task,group,tasks,seeds,min_frame,max_frame,mean,mean_low,mean_high,iqm,iqm_low,iqm_high,notes"
)
_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # After a row's \\, these two would be read as its options.
    "*": "{*}",
}


def printable(text: str) -> str:
    """Spells out line breaks and terminal codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def warnings(rows: Sequence[Row]) -> list[str]:
    """Each note once, after the first row that has it."""
    lines = []
    for note in _numbered_notes(rows):
        first, *others = (row for row in rows if note in row.notes)
        more = f" and {len(others)} more row{'s' * (len(others) > 1)}" if others else ""
        lines.append(printable(f"{first.task} ({first.group}){more}: {note}"))
    return lines


class Layout(NamedTuple):
    """A table's cells, the header first. Those with a user's text have been escaped."""

    cells: list[list[str]]
    alignment: str  # "l" or "r" for each column.
    of_one_task: int  # So many rows follow the header. Those across tasks come next.

    def padded(self) -> list[list[str]]:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        pads = [str.rjust if side == "r" else str.ljust for side in self.alignment]
        return [[pads[i](x, widths[i]) for i, x in enumerate(row)] for row in self.cells]


def as_text(rows: Sequence[Row], caption: str, wide: bool = False) -> str:
    cells = _layout(rows, printable, wide).padded()
    notes = [f"{n}. {printable(note)}" for note, n in _numbered_notes(rows).items()]
    return _lines(printable(caption), "", *("  ".join(row).rstrip() for row in cells), "", *notes)


def as_csv(rows: Sequence[Row], caption: str, wide: bool = False) -> str:
    """Has no caption, so that programs can read it. Each row spells out its notes."""
    return numbers_as_csv(_wide_numbers(rows) if wide else _long_numbers(rows))


def curves_as_csv(curves: Sequence[Curve], axis: str, value: str = "mean") -> str:
    lines: list[list[Cell]] = [["task", "group", "seeds", axis, value, "low", "high"]]
    for curve in curves:
        for x, y, *band in zip(curve.x, curve.mean, curve.low, curve.high, strict=True):
            ends = band if curve.seeds > 1 else [None, None]
            lines.append([curve.title or curve.task, curve.name, curve.seeds, x, y, *ends])
    return numbers_as_csv(lines)


def numbers_as_csv(lines: Iterable[Sequence[Cell]]) -> str:
    def shown(cell: Cell) -> str | int | None:
        if isinstance(cell, str):
            return _no_formula(cell)
        return f"{cell:.10g}" if isinstance(cell, float) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(shown, line) for line in lines)
    return text.getvalue()


def as_markdown(rows: Sequence[Row], caption: str, wide: bool = False) -> str:
    layout = _layout(rows, _markdown, wide)
    header, *body = layout.padded()
    ends = [":" if side == "r" else "-" for side in layout.alignment]
    rule = ["-" * max(len(cell) - 1, 1) + end for cell, end in zip(header, ends, strict=True)]
    table = (f"| {' | '.join(row)} |" for row in (header, rule, *body))
    notes = [f"{n}. {_markdown(note)}" for note, n in _numbered_notes(rows).items()]
    return _lines(_markdown(caption), "", *table, "", *notes)


def as_latex(rows: Sequence[Row], caption: str, wide: bool = False) -> str:
    layout = _layout(rows, _latex, wide)
    header, *body = (" & ".join(row) + r" \\" for row in layout.padded())
    if layout.of_one_task < len(body):
        body.insert(layout.of_one_task, r"\midrule")
    notes = [rf"\par {n}. {_latex(note)}" for note, n in _numbered_notes(rows).items()]
    return _lines(
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{layout.alignment}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\par\smallskip{\footnotesize\raggedright",
        *(_latex(caption), *notes),
        r"\par}",
    )


FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}


def with_interval(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return "none"
    value, *ends = (f"{number:.{decimals}f}" for number in estimate if number is not None)
    return f"{value} [{', '.join(ends)}]" if ends else value


def _numbered_notes(rows: Sequence[Row]) -> dict[str, int]:
    notes = dict.fromkeys(note for row in rows for note in row.notes)
    return {note: number for number, note in enumerate(notes, 1)}


def _by_task(rows: Sequence[Row]) -> dict[tuple[str, str], dict[str, Row]]:
    """The lines of a wide table, each by its title and its statistic, with its groups' rows."""
    lines: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    sets = {frozenset(s.run.task for s in row.scores) for row in rows if row.is_across_tasks}
    for row in rows:
        tasks = row.task if len(sets) < 2 else f"the {row.task} of {row.group}"
        titles = [(f"Mean of {tasks}", "mean"), (f"IQM of {tasks}", "iqm")]
        for title in titles if row.is_across_tasks else [(row.task, "mean")]:
            lines[title][row.group] = row
    return lines


def _long_numbers(rows: Sequence[Row]) -> Iterator[list[Cell]]:
    yield [*_CSV_HEADER.split(",")]
    for row in rows:
        frames = [score.frame for score in row.scores]
        counts = len({score.run.task for score in row.scores}), len(row.scores)
        span = min(frames, default=None), max(frames, default=None)
        numbers = [*(row.mean or [None] * 3), *(row.iqm or [None] * 3)]
        yield [row.task, row.group, *counts, *span, *numbers, " ".join(row.notes)]


def _wide_numbers(rows: Sequence[Row]) -> Iterator[list[Cell]]:
    groups = dict.fromkeys(row.group for row in rows)
    yield ["task", *(group + end for group in groups for end in ("", " low", " high")), "notes"]
    for (title, statistic), found in _by_task(rows).items():
        estimates = (getattr(found.get(group), statistic, None) for group in groups)
        notes = (f"{group}: {note}" for group, row in found.items() for note in row.notes)
        yield [title, *(x for each in estimates for x in each or [None] * 3), " ".join(notes)]


def _layout(rows: Sequence[Row], escape: Callable[[str], str], wide: bool) -> Layout:
    numbers = _numbered_notes(rows)
    largest = max((abs(row.mean.value) for row in rows if row.mean), default=0)
    decimals = max(0, 3 - math.floor(math.log10(largest))) if 0 < largest < math.inf else 1
    unit = " or ".join(sorted({score.run.unit for row in rows for score in row.scores})) or "frame"
    single = [row for row in rows if not row.is_across_tasks]

    def seeds_and_frames(rows: Sequence[Row]) -> list[str]:
        scores = [score for row in rows for score in row.scores]
        seeds = _span(Counter(score.run.task for score in scores).values()) or "0"
        return [seeds, _span(score.frame for score in scores)]

    def marks(rows: Iterable[Row]) -> str:
        """They name their groups, unless these all have the same notes."""
        own = {
            row.group: ", ".join(map(str, sorted({numbers[x] for x in row.notes}))) for row in rows
        }
        if len(set(own.values())) == 1:
            return next(iter(own.values()))
        return "; ".join(f"{escape(group)}: {each}" for group, each in own.items() if each)

    if not wide:
        cells = [["Task", "Group", "Seeds", unit.capitalize(), "Mean", "IQM", "Notes"]]
        for row in rows:
            both = (with_interval(estimate, decimals) for estimate in (row.mean, row.iqm))
            names = escape(row.task), escape(row.group)
            cells.append([*names, *seeds_and_frames([row]), *both, marks([row])])
        return Layout(cells, "llrrrrl", len(single))
    groups = split_by(single, lambda row: row.group)
    cells = [["Task", *map(escape, groups), "Notes"]]
    for (title, statistic), found in _by_task(rows).items():
        estimates = (getattr(found.get(group), statistic, None) for group in groups)
        shown = (with_interval(each, decimals) if each else "" for each in estimates)
        cells.append([escape(title), *shown, marks(found.values())])
    seeds, frames = zip(*map(seeds_and_frames, groups.values()), strict=True)
    cells += [["Seeds", *seeds, ""], [unit.capitalize(), *frames, ""]]
    return Layout(cells, f"l{'r' * len(groups)}l", len({row.task for row in single}))


def _span(numbers: Iterable[int]) -> str:
    ordered = sorted(set(numbers))
    return " to ".join(f"{number:,}" for number in ordered[:1] + ordered[1:][-1:])


def _lines(*lines: str) -> str:
    return "\n".join(lines).rstrip() + "\n"


def _no_formula(text: str) -> str:
    """Spreadsheets run a cell that starts with one of these, and some split cells at semicolons."""
    return re.sub(r"(^|;)(?=[ \"]*[=+@-])", r"\1'", printable(text))


def _markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and tasks read better without backslashes.
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(_LATEX)))
