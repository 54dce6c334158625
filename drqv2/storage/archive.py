"""Named arrays and a JSON header in an uncompressed .npz file, read with every check on."""

import contextlib
import errno
import io
import json
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from drqv2.errors import DamagedFileError, UserError
from drqv2.storage.atomic import atomic_write

FORMAT_VERSION = 1  # Of everything stored: docs/reference/formats.md.

_HEADER = "header.json"
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of two fields that follow it.


def check_version(version: Any, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this drqv2 reads up to {FORMAT_VERSION}. "
            "Upgrade drqv2."
        )
    if version != FORMAT_VERSION:
        raise DamagedFileError(f"{path} is damaged: it has no valid format version.")


@contextlib.contextmanager
def blame(path: Path) -> Iterator[None]:
    """Reports a failure to make sense of `path` as damage, and lets the system's errors pass."""
    try:
        yield
    except FileNotFoundError as error:
        raise DamagedFileError(f"{path} is missing.") from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # zipfile, json and NumPy raise a dozen types between them.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # EINVAL: a wild seek.
            raise
        raise DamagedFileError(f"{path} is damaged: {str(error).rstrip('.'):.160}.") from error


def write_archive(
    path: Path, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any] | list[bytes]]
) -> None:
    """A list of bytes is stored as one uint8 array, without being joined in memory."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open(_HEADER, "w") as member:
            member.write(json.dumps({"format_version": FORMAT_VERSION, **header}).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, list):
                    shape = (sum(map(len, array)),)
                    layout = {"descr": "|u1", "fortran_order": False, "shape": shape}
                    npy.write_array_header_1_0(member, layout)
                    member.writelines(array)
                else:
                    npy.write_array(member, np.asarray(array, order="C"), allow_pickle=False)


class Archive:
    """No read allocates more than the file's own size. Use it inside `open_archive`."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file = file
        self._zip = zipfile.ZipFile(file)
        size = os.fstat(file.fileno()).st_size
        for member in self._zip.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{member.filename} is compressed")
            if not member.compress_size == member.file_size <= size:
                raise ValueError(f"{member.filename} declares an impossible size")
        self.header: dict[str, Any] = json.loads(self._zip.read(_HEADER))
        check_version(self.header["format_version"], path)

    @property
    def checksum(self) -> int:
        """Of all the members' checksums: it tells this file from any other."""
        return zlib.crc32(b"".join(m.CRC.to_bytes(4, "little") for m in self._zip.infolist()))

    def array(
        self,
        name: str,
        shape: tuple[int, ...] | None = None,
        dtype: Any = None,
        kinds: str = "biuf",
    ) -> Any:
        """Reads an array, which must have the shape and type given, and one of NumPy's `kinds`."""
        data = self._zip.read(f"{name}.npy")  # Checks the CRC.
        stream = io.BytesIO(data)
        found_shape, found_dtype = _read_layout(stream, len(data), kinds)
        if shape not in (None, found_shape) or (dtype is not None and dtype != found_dtype):
            raise ValueError(f"{name} is {found_dtype}{found_shape}, not {dtype}{shape}")
        return np.frombuffer(data, found_dtype, offset=stream.tell()).reshape(found_shape)

    def locate(self, name: str) -> range:
        """Where in the file an array's bytes lie, for reading parts of it."""
        member = self._zip.getinfo(f"{name}.npy")
        self._file.seek(member.header_offset)
        skipped = sum(_ZIP_LOCAL_HEADER.unpack(self._file.read(_ZIP_LOCAL_HEADER.size)))
        start = self._file.seek(skipped, io.SEEK_CUR)
        _read_layout(self._file, start + member.file_size)
        return range(self._file.tell(), start + member.file_size)

    def verify(self) -> None:
        if name := self._zip.testzip():
            raise ValueError(f"the checksum of {name} is wrong")


def _read_layout(
    stream: IO[bytes], end: int, kinds: str = "biuf"
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in kinds or dtype.names or fortran_order:
        raise ValueError("an array does not hold plain numbers")
    if math.prod(shape) * dtype.itemsize != end - stream.tell():
        raise ValueError("an array's shape disagrees with its size")
    return shape, dtype


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Whatever goes wrong with the contents, inside the block too, raises DamagedFileError."""
    with blame(path), path.open("rb") as file:
        yield Archive(file, path)
