"""TensorBoard's records, as bytes. tensorboardX's own writer cannot append to a file."""

import contextlib
import os
import struct
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """tensorboardX sets a variable, and imports PyTorch for a type hint: 200 MB and two seconds."""
    modules: dict[str, Any] = sys.modules
    hidden, unset = "torch" not in modules, "CRC32C_SW_MODE" not in os.environ
    modules.setdefault("torch", None)
    try:
        yield
    finally:
        if hidden:
            del modules["torch"]
        if unset:
            os.environ.pop("CRC32C_SW_MODE", None)


with _without_side_effects():
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import masked_crc32c


def header() -> bytes:
    return _record(file_version="brain.Event:2")


def restart(frame: int) -> bytes:
    """Makes TensorBoard forget this frame and the later ones. It ignores a run's first start."""
    return 2 * _record(step=frame, session_log=SessionLog(status=SessionLog.START))


def scalars(frame: float | None, by_tag: Mapping[str, float]) -> bytes:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in by_tag.items()]
    return _record(step=frame, summary=Summary(value=values))


def image(frame: int, tag: str, png: bytes, height: int, width: int) -> bytes:
    picture = Summary.Image(height=height, width=width, encoded_image_string=png)
    return _record(step=frame, summary=Summary(value=[Summary.Value(tag=tag, image=picture)]))


def _record(**fields: Any) -> bytes:
    data = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
