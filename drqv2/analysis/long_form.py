"""Reads a user's table by the names of its columns, however a spreadsheet has saved it."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from drqv2.errors import UserError
from drqv2.storage.csv_text import Sheet, count, may_be_cut, plain_heading

_NAMING = {"task", "method", "seed"}  # The roles that hold no quantity.


class Line(NamedTuple):
    path: Path
    place: int
    cells: dict[str, str]
    sheet: Sheet
    headings: dict[str, str]  # Of its cells, in the file.

    def number(self, name: str) -> float:
        try:
            return self.sheet.number(name, self.cells[name])
        except ValueError as error:
            raise self.fault(str(error)) from None

    def whole_number(self, name: str) -> float:
        try:
            return count(name, self.cells[name])
        except ValueError as error:
            raise self.fault(str(error)) from None

    def fault(self, cause: str) -> UserError:
        return UserError(f"Cannot read {self.path}: on line {self.place}, {cause}. Mend the file.")


def read_table(path: Path, columns: Mapping[str, str], needed: str) -> list[Line]:
    """`columns` has the names that each may have in the file. There is at least one line."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    try:
        rows = list(sheet := Sheet(path, columns[needed].split()))
    except ValueError as error:
        names = columns[needed].replace(" ", ", ")
        raise UserError(
            f"Cannot read {path}: {error}.\n"
            f"It should be CSV in UTF-8, with a column called one of: {names}."
        ) from None
    header = [plain_heading(cell) for _, row in rows[:1] for cell in row]
    found = {role: [n for n in names.split() if n in header] for role, names in columns.items()}
    places = {role: _place_of(names[0], rows[0][1]) for role, names in found.items() if names}
    for role, place in places.items():
        twins = [other for other, name in enumerate(header) if name == header[place]]
        # pytorch_sac has each method's name twice, as `agent` and as `Agent`.
        if role != "method" and any(
            len({"".join(r[i:][:1]) for i in twins}) > 1 for _, r in rows[1:]
        ):
            raise UserError(
                f"Cannot read {path}: two columns are called {header[place]}. Rename one."
            )
    rows = [(n, row) for n, row in rows if list(map(plain_heading, row)) != header]
    lines, headings = [], {role: header[place] for role, place in places.items()}
    for number, row in rows:
        cells = {role: "".join(row[place:][:1]) for role, place in places.items()}
        lines.append(Line(path, number, cells, sheet, headings))
        if any(row[len(header) :]):
            raise lines[-1].fault("there are more cells than the header has names")
        if blank := [role for role in cells.keys() - {needed} if not cells[role]]:
            raise lines[-1].fault(f"the {min(blank)} is empty")
    if not lines:
        raise UserError(f"{path} has no rows. Check the file.")
    ending = [role for role, place in places.items() if place == len(rows[-1][1]) - 1]
    for role in set(ending) - _NAMING if lines[-1].place == sheet.cut_line else ():
        if may_be_cut(lines[-1].cells[role], (line.cells[role] for line in lines[:-1])):
            raise lines[-1].fault("the last number may be cut. If it is whole, add a line end")
    return lines


def _place_of(name: str, header: list[str]) -> int:
    return header.index(name) if name in header else list(map(plain_heading, header)).index(name)


def match_task(name: str, tasks: Collection[str]) -> str | None:
    """Others write cheetah_run as cheetah-run, "Cheetah Run" or dmc_cheetah_run."""

    def plain(text: str) -> str:
        return re.sub(r"^(dmcontrol|dmc)?(ballin)?", "", re.sub(r"[\W_]", "", text.lower()))

    return name if name in tasks else next((x for x in tasks if plain(x) == plain(name)), None)
