"""What a spreadsheet or an editor may have made of a CSV log."""

import re
from collections.abc import Sequence

_TITLE_LINES = 20
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


def plain_heading(cell: str) -> str:
    return re.sub(r"[ /-]+", "_", cell.strip('" \r\n').lower())


def find_header(lines: list[str], names: Sequence[str] = ("frame",)) -> tuple[int, str]:
    """Its index, and the delimiter."""
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t":
            if set(names) & set(map(plain_heading, line.split(delimiter))):
                return index, delimiter
    raise ValueError(f"none of its first {_TITLE_LINES} lines names a column `{names[0]}`")


def parse_number(name: str, text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{name} is {text!r:.40}, which is not a plain number") from None


def parse_frame(text: str) -> float:
    if _GROUPED_DIGITS.fullmatch(text):
        raise ValueError(f"frame is {text!r:.40}, which may have a thousands separator")
    frame = parse_number("frame", text)
    if not (0 <= frame < 2**53 and frame.is_integer()):
        raise ValueError(f"frame is {text!r:.40}, which is not a count")
    return frame
