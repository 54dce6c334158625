"""Output that may lose its reader, as in `drqv2 train | head`, without ending the work."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from typing import Any


class _Outliving:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_once_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_once_closed():
            self._stream.flush()

    @contextlib.contextmanager
    def _discarding_once_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # A closed terminal gives the second.
                raise
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def outlive_readers(stream: Any) -> Any:
    return stream if stream is None or isinstance(stream, _Outliving) else _Outliving(stream)


@contextlib.contextmanager
def outliving_readers() -> Iterator[None]:
    out, errors = outlive_readers(sys.stdout), outlive_readers(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            yield
        finally:
            if out:
                out.flush()
