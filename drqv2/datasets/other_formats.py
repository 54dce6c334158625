"""Recognises the formats that are not read, so that they are never called damaged."""

import os
import re
import zipfile
from pathlib import Path

from drqv2.datasets.faults import BadDataError

_POINTER, _PACKED = "a pointer of Git LFS", "an archive, such as gzip makes"
_BY_NAME = {
    r".*\.tfrecords?(-\d+-of-\d+)?": "TFRecord, but without the features.json of RLDS",
    r".*\.(parquet|arrow)": "Parquet or Arrow, but without the metadata of LeRobot or Minari",
    r".*\.(pt|pth|ckpt)": "a PyTorch pickle, as TD-MPC2 uses",
    r".*\.(pkl|pickle)": "a pickle",
    r"zarr\.json|.*\.zarr(\.zip)?": "Zarr, as Diffusion Policy uses",
    r".*\.(riegeli|array_record)(-\d+-of-\d+)?": "Riegeli or ArrayRecord",
    r".*\.(gz|tgz|tar|bz2|xz|zst|7z|rar)": _PACKED,
}
_BY_START = {
    b"version https://git-lfs": _POINTER,
    b"/annex/objects/": _POINTER,
    **dict.fromkeys((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc"), _PACKED),
    b"\x80": "a pickle",
    b"\x93NUMPY": "a single array of NumPy's",
    b"MATLAB": "MATLAB's",
    b"#ROSBAG": "a ROS bag",
    b"\x89MCAP": "MCAP",
    b"SQLite format": "SQLite",
    b"PAR1": _BY_NAME[r".*\.(parquet|arrow)"],
}
_RECORDS = re.compile(r"\.(tfrecord|parquet|hdf5|arrow)")
_REMEDIES = {
    _POINTER: "and holds none of the data. Fetch that with `git lfs pull`",
    _PACKED: "which must be unpacked first. Use gunzip, unzip or tar",
    "a pickle": "which is never loaded. Save its arrays with numpy.savez",
}


def refusal(name: str) -> BadDataError:
    if name in _REMEDIES:
        return BadDataError(f"it is {name}, {_REMEDIES[name]}.")
    return BadDataError(
        f"its format is {name}, which is not read. Load it with its own library, and give the "
        "episodes to drqv2.write_dataset."
    )


def format_by_name(path: Path) -> str:
    found = (name for pattern, name in _BY_NAME.items() if re.fullmatch(pattern, path.name.lower()))
    return next(found, "")


def format_by_start(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    known = (name for mark, name in _BY_START.items() if start.startswith(mark))
    is_text = len(start) > 8 and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start)
    return next(known, "plain text, such as CSV or a web page" * is_text)


def refuse_stand_ins(folder: Path) -> None:
    """For a dataset that could not be read. Its files may be there in name only."""
    for path in sorted(folder.rglob("[!.]*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if not hidden and path.is_file() and os.access(path, os.R_OK):
            name = format_by_start(path)
            if name == _POINTER or (name == _PACKED and _RECORDS.search(path.name)):
                raise BadDataError(f"in {path.relative_to(folder)}: {refusal(name)}")


def refuse_other_zip(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        raise refusal(format_by_name(Path("any.pt")))
    if names and not any(name.endswith(".npy") for name in names):
        raise refusal(_PACKED)
