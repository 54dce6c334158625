"""How an import's time and memory grow with the data: `python -m benchmarks.formats`."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import in_a_process, megabytes, save

_SAMPLES = Path(__file__).parents[1] / "tests/data/formats"
_RANDOM = np.random.default_rng(0)


def _episodes(count: int, steps: int, images: bool) -> dict[str, Any]:
    """End to end. The images are noise, which does not compress."""
    rows = count * steps
    return {
        "observations": _RANDOM.integers(256, size=(rows, 64, 64, 3), dtype=np.uint8)
        if images
        else _RANDOM.random((rows, 17), np.float32),
        "actions": _RANDOM.random((rows, 6), np.float32),
        "terminals": np.arange(rows) % steps == steps - 1,
    }


def d4rl(folder: Path, scale: int) -> list[str]:
    import h5py

    arrays = _episodes(100 * scale, 1000, images=False)
    arrays |= {"rewards": arrays["actions"][:, 0], "timeouts": arrays["terminals"]}
    with h5py.File(folder / "a.hdf5", "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")
    return []


def ogbench(folder: Path, scale: int) -> list[str]:
    np.savez(folder / "a.npz", **_episodes(10 * scale, 1000, images=True))
    return []


def robomimic(folder: Path, scale: int) -> list[str]:
    import h5py

    with h5py.File(folder / "a.hdf5", "w") as file:
        for number in range(20 * scale):
            arrays = _episodes(1, 200, images=True)
            file[f"data/demo_{number}/obs/image"] = arrays["observations"]
            file[f"data/demo_{number}/actions"] = arrays["actions"]
    return []


def minari(folder: Path, scale: int) -> list[str]:
    from drqv2.scripts import cli

    robomimic(folder, scale)
    cli.main(["dataset", "import", f"{folder}/a.hdf5", f"{folder}/store"])
    cli.main(["dataset", "export", f"{folder}/store", f"{folder}/a-v0", "--format=minari"])
    shutil.rmtree(folder / "store")
    (folder / "a.hdf5").unlink()
    return []


def rlds(folder: Path, scale: int) -> list[str]:
    shutil.copy(_SAMPLES / "rlds/features.json", folder)
    records = (_SAMPLES / "rlds/probe-train.tfrecord-00000").read_bytes()
    (folder / "a-train.tfrecord-00000").write_bytes(300 * scale * records)
    return ["--action_bounds=-1,1"]


def lerobot(folder: Path, scale: int) -> list[str]:
    for number in range(20 * scale):
        shutil.copytree(_SAMPLES / "lerobot", folder / str(number))
    return ["--action_bounds=50,150", "--done=terminate"]


def run_import(source: str, destination: str, flags: list[str]) -> dict[str, float]:
    """The time leaves out loading the command's own modules."""
    from drqv2.scripts import dataset

    start = time.perf_counter()
    assert dataset.main(["import", source, destination, *flags]) == 0
    seconds = time.perf_counter() - start
    chunks = json.loads(Path(destination, "store.json").read_text())["chunks"]
    steps = sum(chunk["steps"] for chunk in chunks)
    return {"steps": steps, "seconds": round(seconds, 2), "peak_mb": megabytes("VmHWM")}


def measure(write: Callable[[Path, int], list[str]], scale: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
        flags = write(Path(source), scale)
        size = sum(path.stat().st_size for path in Path(source).rglob("*"))
        figures: dict[str, float] = in_a_process("formats:run_import", source, f"{out}/a", flags)
        return figures | {"source_mb": round(size / 1e6)}


if __name__ == "__main__":
    writers = d4rl, ogbench, robomimic, minari, rlds, lerobot
    save("formats", {w.__name__: [measure(w, scale) for scale in (1, 10)] for w in writers})
