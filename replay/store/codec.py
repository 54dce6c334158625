"""Lossless compression of single images, with zstandard and a trained dictionary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

_DICTIONARY_BYTES = 110_000
_LEVEL = -1  # Decodes about twice as fast as level 3, for a tenth more disk.
_SHORTEST_MATCH = 7  # Over two pixels. Fewer, longer matches are both smaller and faster to decode.
_IMAGES_PER_CALL = 256  # Few calls, so few waits for the GIL; yet small enough to reuse memory.

DecodeError = zstandard.ZstdError


def train_dictionary(images: NDArray[np.uint8]) -> bytes:
    """A dictionary of what recurs in `images`. Empty if they are too few or too plain for one."""
    samples: list[Any] = [image.tobytes() for image in images]
    try:
        trained = zstandard.train_dictionary(_DICTIONARY_BYTES, samples, k=1000, d=8, level=_LEVEL)
    except zstandard.ZstdError:
        return b""
    return trained.as_bytes()


class Codec:
    """One thread may encode while any number decode. Each image carries its own checksum."""

    def __init__(self, dictionary: bytes) -> None:
        self.dictionary = dictionary
        self._dictionary = zstandard.ZstdCompressionDict(dictionary) if dictionary else None
        parameters = zstandard.ZstdCompressionParameters.from_level(
            _LEVEL, min_match=_SHORTEST_MATCH, write_checksum=True, write_dict_id=True
        )
        self._compressor = zstandard.ZstdCompressor(
            dict_data=self._dictionary, compression_params=parameters
        )

    def encode(self, image: NDArray[np.uint8]) -> bytes:
        # `compress` returns an object that still holds room for the worst case. The copy does not.
        return bytes(memoryview(self._compressor.compress(image.tobytes())))

    def decode(self, blobs: Sequence[Any], out: NDArray[np.uint8], slots: list[int]) -> None:
        """Decodes blobs[i] into out[i] for each i in `slots`. `out` is [N, bytes per image]."""
        decompressor = zstandard.ZstdDecompressor(dict_data=self._dictionary)
        size, target = out.shape[1], out.reshape(-1).data
        for start in range(0, len(slots), _IMAGES_PER_CALL):
            part = slots[start : start + _IMAGES_PER_CALL]
            sizes = np.full(len(part), size, np.uint64).tobytes()
            decoded: Any = decompressor.multi_decompress_to_buffer([blobs[i] for i in part], sizes)
            for index, slot in enumerate(part):  # NumPy would give up the GIL for each copy.
                target[slot * size : (slot + 1) * size] = decoded[index]
