"""Recognises the formats that are not read, so that they are never called damaged."""

import re
import zipfile
from pathlib import Path

from drqv2.datasets.faults import BadDataError

_BY_NAME = {
    r".*\.tfrecords?(-\d+-of-\d+)?": "TFRecord, but without the features.json of RLDS",
    r".*\.(parquet|arrow)": "Parquet or Arrow, but without the metadata of LeRobot or Minari",
    r".*\.(pt|pth|ckpt)": "a PyTorch pickle, as TD-MPC2 uses",
    r".*\.(pkl|pickle)": "a pickle",
    r"zarr\.json|.*\.zarr(\.zip)?": "Zarr, as Diffusion Policy uses",
    r".*\.(riegeli|array_record)(-\d+-of-\d+)?": "Riegeli or ArrayRecord",
}


def refusal(name: str) -> BadDataError:
    return BadDataError(
        f"its format is {name}, which is not read. Load it with its own library, and give the "
        "episodes to drqv2.write_dataset."
    )


def format_by_name(path: Path) -> str:
    found = (name for pattern, name in _BY_NAME.items() if re.fullmatch(pattern, path.name.lower()))
    return next(found, "")


def refuse_other_zip(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        raise refusal(format_by_name(Path("any.pt")))
