"""From an observation as an environment gives it, to the flat dict that an agent sees."""

import importlib
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.matching import MisfitError, plain_name, stem
from drqv2.specs import PRIVILEGED, ArraySpec, Observation, Spec, unprivileged

_MOST_COLOURS = 4


def flattened(nested: Any, expected: Collection[str] = (), path: str = "") -> dict[str, Any]:
    """Of dicts and tuples, by plain names. A lone array's is "".

    `expected` names tell a sequence that is one array from one that holds several.
    """
    if not isinstance(nested, Mapping):
        name = plain_name(path)
        if name in expected or not _holds_several(nested, name, expected):
            return {name: nested}
        nested = dict(zip(getattr(nested, "_fields", range(len(nested))), nested, strict=True))
    leaves: dict[str, Any] = {}
    for key, value in nested.items():
        found = flattened(value, expected, f"{path}_{key}" if path else str(key))
        if repeated := found.keys() & leaves.keys():
            raise MisfitError(f"has two keys that both become {min(repeated)}")
        leaves |= found
    return leaves


def sizes_of(nested: Any) -> dict[str, int]:
    """Of arrays or their specs, by plain names."""
    return {name: math.prod(leaf.shape) for name, leaf in flattened(nested).items()}


def _holds_several(value: Any, name: str, expected: Collection[str]) -> bool:
    if isinstance(value, tuple) and not all(np.isscalar(each) for each in value):
        return True
    if not (isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)):
        return False
    if fields := getattr(value, "_fields", ()):
        return plain_name(f"{name}_{fields[0]}" if name else fields[0]) in expected
    return any(re.match(rf"{name}_\d+(_|$)", each) for each in expected)


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    return np.dtype(dtype) == np.uint8 and len(shape) in (2, 3)


def channels_last(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if image.ndim == 2:
        return image[..., None]
    first = image.shape[2] > _MOST_COLOURS and image.shape[0] < min(image.shape[1:])
    return image.transpose(1, 2, 0) if first else image


def as_rgb(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Of RGBA, the colours. Of a stack, the newest frame."""
    image = channels_last(image)
    if image.shape[2] == _MOST_COLOURS:
        return image[..., :3]
    return image[..., -3:] if image.shape[2] % 3 == 0 else image[..., -1:].repeat(3, axis=-1)


def resized(image: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    pillow = importlib.import_module("PIL.Image")
    return np.array(pillow.fromarray(image).resize((width, height), pillow.Resampling.BOX))


def side_by_side(images: list[NDArray[np.uint8]], size: int) -> NDArray[np.uint8]:
    """In a black square."""
    images = [as_rgb(image) for image in images]
    ratios = [image.shape[1] / image.shape[0] for image in images]
    height = max(int(size / max(sum(ratios), 1)), 1)
    widths = [max(int(height * ratio), 1) for ratio in ratios]
    row = np.hstack([resized(i, height, w) for i, w in zip(images, widths, strict=True)])
    margins = [divmod(size - side, 2) for side in row[:, :size].shape[:2]]
    return np.pad(row[:, :size], [*((m, m + odd) for m, odd in margins), (0, 0)])


def convert(raw: Any, spec: Spec) -> Observation:
    """Copies, since environments reuse their buffers."""
    if isinstance(raw, Mapping) and PRIVILEGED not in spec.observation:
        raw = unprivileged(raw)  # As a run's own environment gives it to a loaded policy.
    leaves = flattened(raw, [key for keys in spec.sources.values() for key in keys])
    observation: Observation = {}
    for name, wanted in spec.observation.items():
        sources, alone = spec.sources.get(name), len(spec.observation) == 1
        rendered = sources == ()
        if alone and list(leaves) == [""]:
            sources = ("",)
        elif leaves.keys() == spec.observation.keys():  # It is in the agent's form already.
            sources = (name,)
        elif sources is None and alone and not wanted.is_image and name not in leaves:
            sources = tuple(leaves)  # The spec does not say which arrays make up the state.
        alike = {stem(key): key for key in leaves}
        sources = tuple(k if k in leaves else alike.get(stem(k), k) for k in sources or (name,))
        if lacking := [source for source in sources if source not in leaves]:
            raise MisfitError(f"lacks {lacking[0] or name}")
        arrays = [np.asarray(leaves[source]) for source in sources]
        if wanted.is_image:
            pixels = _as_bytes(name, arrays[0], spec.image_ranges.get(name))
            observation[name] = _image(name, pixels, wanted, rendered)
        else:
            observation[name] = _vector(name, arrays, wanted)
            for source, array in zip(sources, arrays, strict=True):
                if array.size != (size := spec.part_sizes.get(source, array.size)):
                    raise MisfitError(f"has {array.size} numbers in {source}, not {size}")
    return observation


def _as_bytes(name: str, array: NDArray[Any], ends: tuple[float, float] | None) -> NDArray[Any]:
    """An array that is in bytes already, as a run's own environment gives it, stays as it is."""
    if array.dtype == np.uint8 or array.dtype.kind not in "biuf":
        return array
    if ends:
        if np.isnan(array).any():
            raise MisfitError(f"has NaN in {name}")
        shades = (np.clip(array.astype(np.float64), *ends) - ends[0]) / (ends[1] - ends[0])
        return np.asarray(np.round(255 * shades), np.uint8)
    whole = array.dtype.kind != "f" and array.size and array.min() >= 0 and array.max() <= 255
    return array.astype(np.uint8) if whole else array  # As from nested lists.


def _image(name: str, array: NDArray[Any], wanted: ArraySpec, rendered: bool) -> NDArray[np.uint8]:
    if is_image(array.shape, array.dtype):
        image = resized(as_rgb(array), *wanted.shape[:2]) if rendered else channels_last(array)
        if image.shape == wanted.shape:
            return np.array(image, order="C")
    raise MisfitError(f"has {name} as {array.dtype}{array.shape}, not uint8{wanted.shape}")


def _vector(name: str, arrays: list[NDArray[Any]], wanted: ArraySpec) -> NDArray[np.float32]:
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise MisfitError(f"has something other than numbers in {name}")
    with np.errstate(over="ignore"):
        vector = np.concatenate(arrays, axis=None, dtype=np.float32)
    if len(vector) != math.prod(wanted.shape):
        raise MisfitError(f"has {len(vector)} numbers in {name}, not {wanted.shape[0]}")
    if not np.isfinite(vector).all():
        raise MisfitError(f"has NaN or infinity in {name}")
    return vector
