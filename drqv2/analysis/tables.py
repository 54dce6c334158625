"""Writes the scores as plain text, CSV, Markdown or LaTeX. A label is only ever text in them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from drqv2.analysis.bootstrap import Estimate
from drqv2.analysis.curves import Curve
from drqv2.analysis.scores import Row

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


def as_text(rows: Sequence[Row], caption: str) -> str:
    cells = _padded(_cells(rows, printable))
    notes = [f"{n}. {printable(note)}" for note, n in _numbered_notes(rows).items()]
    return _lines(printable(caption), "", *("  ".join(row).rstrip() for row in cells), "", *notes)


def as_csv(rows: Sequence[Row], caption: str) -> str:
    """Has no caption, so that programs can read it. Each row spells out its notes."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_CSV_HEADER.split(","))
    for row in rows:
        frames = [score.frame for score in row.scores]
        counts = len({score.run.task for score in row.scores}), len(row.scores)
        span = min(frames, default=None), max(frames, default=None)
        numbers = [*(row.mean or [None] * 3), *(row.iqm or [None] * 3)]
        shown = [None if number is None else f"{number:.10g}" for number in numbers]
        task, group, notes = map(_no_formula, (row.task, row.group, " ".join(row.notes)))
        writer.writerow([task, group, *counts, *span, *shown, notes])
    return text.getvalue()


def curves_as_csv(curves: Sequence[Curve], axis: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["task", "group", "seeds", axis, "mean", "low", "high"])
    for curve in curves:
        names = map(_no_formula, (curve.title or curve.task, curve.name))
        start, band = [*names, curve.seeds], (curve.low, curve.high) if curve.seeds > 1 else ()
        for numbers in zip(curve.x, curve.mean, *band, strict=True):
            writer.writerow([*start, *(f"{x:.10g}" for x in numbers), *["", ""][len(band) :]])
    return text.getvalue()


def as_markdown(rows: Sequence[Row], caption: str) -> str:
    header, *body = _padded(_cells(rows, _markdown))
    rule = ["-" * (len(cell) - 1) + ("-", ":")[2 <= i < 6] for i, cell in enumerate(header)]
    table = (f"| {' | '.join(row)} |" for row in (header, rule, *body))
    notes = [f"{n}. {_markdown(note)}" for note, n in _numbered_notes(rows).items()]
    return _lines(_markdown(caption), "", *table, "", *notes)


def as_latex(rows: Sequence[Row], caption: str) -> str:
    header, *body = (" & ".join(row) + r" \\" for row in _padded(_cells(rows, _latex)))
    single = sum(len({score.run.task for score in row.scores}) < 2 for row in rows)
    if single < len(body):
        body.insert(single, r"\midrule")
    notes = [rf"\par {n}. {_latex(note)}" for note, n in _numbered_notes(rows).items()]
    return _lines(
        r"% Needs \usepackage{booktabs}.",
        r"\begin{tabular}{llrrrrl}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\par\smallskip{\footnotesize\raggedright",
        *(_latex(caption), *notes),
        r"\par}",
    )


FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}


def _numbered_notes(rows: Sequence[Row]) -> dict[str, int]:
    notes = dict.fromkeys(note for row in rows for note in row.notes)
    return {note: number for number, note in enumerate(notes, 1)}


def _cells(rows: Sequence[Row], escape: Callable[[str], str]) -> list[list[str]]:
    numbers = _numbered_notes(rows)
    largest = max((abs(row.mean.value) for row in rows if row.mean), default=0)
    decimals = max(0, 3 - math.floor(math.log10(largest))) if 0 < largest < math.inf else 1

    def shown(estimate: Estimate | None) -> str:
        if estimate is None:
            return "none"
        value, *ends = (f"{number:.{decimals}f}" for number in estimate if number is not None)
        return f"{value} [{', '.join(ends)}]" if ends else value

    unit = " or ".join(sorted({score.run.unit for row in rows for score in row.scores})) or "frame"
    return [["Task", "Group", "Seeds", unit.capitalize(), "Mean", "IQM", "Notes"]] + [
        [
            escape(row.task),
            escape(row.group),
            _span(Counter(score.run.task for score in row.scores).values()) or "0",
            _span(score.frame for score in row.scores),
            shown(row.mean),
            shown(row.iqm),
            ", ".join(map(str, sorted({numbers[note] for note in row.notes}))),
        ]
        for row in rows
    ]


def _span(numbers: Iterable[int]) -> str:
    ordered = sorted(set(numbers))
    return " to ".join(f"{number:,}" for number in ordered[:1] + ordered[1:][-1:])


def _padded(cells: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        [cell.rjust(widths[i]) if 2 <= i < 6 else cell.ljust(widths[i]) for i, cell in enumerate(r)]
        for r in cells
    ]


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
