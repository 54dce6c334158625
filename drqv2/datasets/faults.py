"""What can be wrong with a file of episodes before its values are looked at."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from drqv2.errors import UserError

LARGEST_ARRAY = 10**9  # In bytes, of what is read at once.
# What other libraries call them, or their opposite: `dones`, `next.terminated`, `masks`.
_TERMINATIONS = re.compile(
    r"(.*[./_])?(dones?|terminals?|terminated|terminations?|absorbing)|masks?|discounts|continues?",
    re.IGNORECASE,
)
_SURPRISES = LookupError, AttributeError, TypeError  # What a sound file can cause in a reader.
_DAMAGE = re.compile(r"bad |checksum|signature|overflow|truncated|wrong", re.IGNORECASE)  # h5py's.


class BadDataError(UserError):
    """Arrays that cannot be stored. Whoever knows where they came from puts that first."""


class OtherShapesError(BadDataError):
    """Arrays that are sound, but unlike those before them."""


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise BadDataError(f"it cannot be opened ({error.strerror}).") from error
    except Exception as error:  # zipfile, zlib, NumPy and h5py raise a dozen types between them.
        cause = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, _SURPRISES) and not _DAMAGE.search(cause):
            raise BadDataError(
                f"its layout is not one that is read ({type(error).__name__}: {cause:.120}). "
                "Load it with its own library, and give the episodes to drqv2.write_dataset."
            ) from error
        raise BadDataError(f"it is truncated or damaged ({cause:.120}). Copy it again.") from error


def check_declared(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], limit: int = LARGEST_ARRAY
) -> None:
    """Judges an array by its header, before any memory is taken for it."""
    if dtype.hasobject:
        raise BadDataError(
            f"{name} holds pickled objects, which are never loaded. Save it as plain numbers."
        )
    if dtype.kind not in "biuf":
        raise BadDataError(f"{name} holds {dtype}. Save it as plain numbers.")
    if (size := math.prod(shape) * dtype.itemsize) > limit:
        raise BadDataError(
            f"{name} declares {size / 1e9:,.1f} GB as {dtype} {shape}, over the limit of "
            f"{limit // 10**9} GB. Split it into smaller files."
        )


def check_present(wanted: Collection[str], found: Collection[str]) -> None:
    if missing := [name for name in wanted if name not in found]:
        held = ", ".join(map(str, found)) or "nothing"
        raise BadDataError(
            f"it lacks {' and '.join(missing)}. It holds {held:.120}. If those are its own names "
            "for them, give the arrays to drqv2.write_dataset under ours."
        )
    unread = [name for name in map(str, found) if _TERMINATIONS.fullmatch(name)]
    if unread and not {"discount", "is_terminal"} & set(found):
        raise BadDataError(
            f"its terminations would be lost, since {min(unread)} is not read. Name it "
            "is_terminal, and leave time limits out of it."
        )


def terminations_in(names: Iterable[Any]) -> list[str]:
    """Those that mean a termination and never a time limit. They must agree with the discount."""
    return [n for n in names if re.fullmatch(r"(next[./])?terminat(ed|ions?)", str(n).lower())]


def check_lengths(shapes: Mapping[str, tuple[int, ...]]) -> None:
    lengths = {name: shape[0] if shape else 0 for name, shape in shapes.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length}" for name, length in lengths.items())
        raise BadDataError(
            f"its arrays differ in length ({listed}). Each needs a row for the reset, and one "
            "for each step."
        )
    if not any(lengths.values()):
        raise BadDataError("its arrays have no rows.")
