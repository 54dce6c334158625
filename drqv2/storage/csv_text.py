"""The one reader of CSV files, as a run wrote them or as a spreadsheet saved them again."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

_TITLE_LINES = 20
_LARGEST_FILE = 64 * 2**20
_DECIMALS = re.compile(r"[.,]\d")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


class Sheet:
    """Each fault is a ValueError that gives its cause. The caller adds the file and the remedy.

    The header is the first line with one of the `keys`. A file that is missing has no lines.
    A run's `own` log may have any size, and end in whatever a power cut left.
    """

    def __init__(self, path: Path, keys: Sequence[str] = ("frame",), own: bool = False) -> None:
        if not own and path.is_file() and path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 64 MB")
        try:
            errors, self._strict = "replace" if own else "strict", not own
            text = path.read_text("utf-8-sig", errors) if path.is_file() else ""
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8") from None
        self._lines = io.StringIO(text).readlines() if "\n" in text.lstrip() else []
        self.cut_line = 0 if text.endswith("\n") else len(self._lines)  # It has no line end.
        self._start, self.delimiter = _find_header(self._lines, keys) if self._lines else (0, ",")
        above = (line.strip(f"{self.delimiter} \n") for line in self._lines[: self._start])
        self.titles = list(filter(None, above))
        self._marks: set[str] = set()

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that has any, from the header on."""
        how: Any = {"delimiter": self.delimiter, "skipinitialspace": True, "strict": self._strict}
        reader = csv.reader(self._lines[self._start :], **how)
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield self._start + reader.line_num, cells
        except csv.Error as error:
            raise ValueError(f"on line {self._start + reader.line_num}, {error}") from None

    def number(self, name: str, text: str) -> float:
        """All that are read from one file must have the same decimal mark."""
        may_group = self.delimiter == "\t" and _GROUPED_DIGITS.fullmatch(text.lstrip("+-"))
        if "," in text and (self.delimiter == "," or may_group):
            raise ValueError(
                f"{name} is {text!r:.40}, which may have a thousands separator: "
                "decimal commas need semicolons"
            )
        number = _parse(name, text)
        self._marks |= {".", ","} & set(text)
        if len(self._marks) > 1:
            raise ValueError(f"{name} is {text!r:.40}, in a file with both points and commas")
        return number


def count(name: str, text: str) -> float:
    """A whole number, such as a frame."""
    if _GROUPED_DIGITS.fullmatch(text):
        raise ValueError(f"{name} is {text!r:.40}, which may have a thousands separator")
    number = _parse(name, text)
    if not (0 <= number < 2**53 and number.is_integer()):
        raise ValueError(f"{name} is {text!r:.40}, which is not a count")
    return number


def may_be_cut(last: str, above: Iterable[str]) -> bool:
    """Whether the number that ends a file with no line end may have lost more than decimals."""

    def digits(cell: str) -> int:
        return len(re.split(r"[.,eE]", cell.lstrip("+-"))[0])

    others = [cell for cell in above if cell]
    if "e" not in last.lower() and any("e" in cell.lower() for cell in others):
        return True
    if _DECIMALS.search(last):
        return False
    usually_has_them = 2 * sum(bool(_DECIMALS.search(cell)) for cell in others) > len(others)
    return usually_has_them or digits(last) < max(map(digits, others), default=0)


def plain_heading(cell: str) -> str:
    return re.sub(r"[ /-]+", "_", cell.strip('" \r\n').lower())


def _parse(name: str, text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{name} is {text!r:.40}, which is not a plain number") from None


def _find_header(lines: list[str], keys: Sequence[str]) -> tuple[int, str]:
    """Its index, and the delimiter."""
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t":
            if set(keys) & set(map(plain_heading, line.split(delimiter))):
                return index, delimiter
    raise ValueError(f"none of its first {_TITLE_LINES} lines names a column `{keys[0]}`")
