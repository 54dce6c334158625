"""store.json: what a store's rows hold, and which chunks make it up."""

import dataclasses
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from drqv2.errors import UserError
from drqv2.specs import ArraySpec
from drqv2.storage.archive import FORMAT_VERSION, blame, check_version
from drqv2.storage.atomic import atomic_write
from drqv2.system.secrets import hidden

_FILE = "store.json"
_LARGEST_FILE = 2**24


class ChunkEntry(NamedTuple):
    first_row: int
    rows: int
    first_step: int
    steps: int
    checksum: int

    @property
    def file_name(self) -> str:
        return f"chunk-{self.first_row:012d}.npz"


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A store as of one commit. A checkpoint keeps a copy, to return to it."""

    observation: Mapping[str, ArraySpec]
    action_size: int
    source: Mapping[str, Any]  # The task, action repeat, camera and renderer.
    chunks: tuple[ChunkEntry, ...] = ()
    tails: Mapping[int, int] = dataclasses.field(default_factory=dict)  # Each stream's last row.
    # What the agent recorded with each action.
    extras: Mapping[str, ArraySpec] = dataclasses.field(default_factory=dict)

    @property
    def images(self) -> list[str]:
        return [name for name, array in self.observation.items() if array.is_image]

    def to_json(self) -> dict[str, Any]:
        extras = {name: array._asdict() for name, array in self.extras.items()}
        return {
            "observation": {name: array._asdict() for name, array in self.observation.items()},
            "action_size": self.action_size,
            "source": dict(self.source),
            "chunks": [entry._asdict() for entry in self.chunks],
            "tails": {str(stream): row for stream, row in self.tails.items()},
            **({"extras": extras} if extras else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Manifest":
        source = dict(data["source"])
        if "arguments" in source:  # Older stores have their secrets.
            source["arguments"] = hidden(source["arguments"])
        return cls(
            observation=_array_specs(data["observation"]),
            action_size=data["action_size"],
            source=source,
            chunks=tuple(ChunkEntry(**entry) for entry in data["chunks"]),
            tails={int(stream): row for stream, row in data["tails"].items()},
            extras=_array_specs(data.get("extras", {})),
        )

    def write(self, directory: Path) -> None:
        data = {"format_version": FORMAT_VERSION, **self.to_json()}
        with atomic_write(directory / _FILE) as file:
            file.write(json.dumps(data | {"checksum": _checksum(data)}, indent=1).encode())

    @classmethod
    def read(cls, directory: Path) -> "Manifest":
        path = directory / _FILE
        if not path.is_file():
            raise UserError(
                f"{directory} is not a store: it has no {_FILE}. An online run's store is its "
                "replay/, and `drqv2 dataset import` makes one of other tools' files."
            )
        with blame(path):
            if path.stat().st_size > _LARGEST_FILE:
                raise ValueError(f"it is larger than {_LARGEST_FILE >> 20} MB")
            data = json.loads(path.read_bytes())
            check_version(data["format_version"], path)
            if data.pop("checksum") != _checksum(data):
                raise ValueError("its checksum is wrong")
            return cls.from_json(data)


def _array_specs(data: Mapping[str, Any]) -> dict[str, ArraySpec]:
    return {name: ArraySpec(tuple(array["shape"]), array["dtype"]) for name, array in data.items()}


def _checksum(data: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())
