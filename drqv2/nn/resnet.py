"""ResNet-18 (He et al., 2015, arXiv 1512.03385), frozen, with weights in timm's layout."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.errors import UserError
from drqv2.kernels.convolutions import emphasize_motion
from drqv2.system.extras import needed

MODEL = "timm/resnet18.a1_in1k"
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f")  # ImageNet's.
_LARGEST_FILE = 2**28
_PURPOSE = "The encoder resnet18", "pretrained"
Layers = Mapping[str, tuple[Any, Any]]  # Each convolution's weights and bias.


def features(layers: Layers, images: jax.Array, stack: int, gain: float, dtype: Any) -> jax.Array:
    """Of uint8 [B, H, W, stack * C], each frame by itself. A `gain` is for changes of features."""
    frames = jnp.moveaxis(images.reshape(*images.shape[:3], stack, -1), 3, 1)
    if frames.shape[-1] not in (1, 3):
        raise UserError(f"resnet18 reads RGB or grey images, and not {frames.shape[-1]} channels.")
    x = ((frames.reshape(-1, *frames.shape[2:]) / 255 - _MEAN) / _DEVIATION).astype(dtype)

    def convolved(name: str, x: jax.Array, stride: int = 1) -> jax.Array:
        weights, bias = (jnp.asarray(array, dtype) for array in layers[name])
        padding, layout = [(len(weights) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, weights, (stride,) * 2, padding, None, None, layout)
        return y + bias

    x, around = jax.nn.relu(convolved("conv1", x, 2)), ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), around)
    for block in _blocks():
        stride = 2 if f"{block}.downsample.0" in layers else 1
        y = convolved(f"{block}.conv2", jax.nn.relu(convolved(f"{block}.conv1", x, stride)))
        x = jax.nn.relu(y + (x if stride == 1 else convolved(f"{block}.downsample.0", x, 2)))
    x = jnp.moveaxis(x.reshape(len(images), stack, *x.shape[1:]), 1, 3)
    x = x.reshape(*x.shape[:3], -1)
    return emphasize_motion(x, stack, gain) if gain else x


def load(file: str, sha256: str = "") -> tuple[Layers, str]:
    """From the hub if there is no `file`. Also returns the hash, which must be any given."""
    path = Path(file) if file else _downloaded()
    try:
        found = _read(path, path.stat().st_mtime_ns)
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Check agent.encoder_file."
        ) from None
    if sha256 not in ("", found[1]):
        raise UserError(
            f"{path} has other weights than the run's, whose SHA-256 is {sha256:.64}.\n"
            "Give the file that it was trained with, as agent.encoder_file."
        )
    return found


@functools.cache
def _downloaded() -> Path:
    hub = needed("huggingface_hub", *_PURPOSE)
    cached = hub.try_to_load_from_cache(MODEL, "model.safetensors")
    try:
        return Path(
            cached if isinstance(cached, str) else hub.hf_hub_download(MODEL, "model.safetensors")
        )
    except Exception as error:
        raise UserError(
            f"Cannot download {MODEL} ({' '.join(str(error).split()):.120}).\n"
            "Fetch its model.safetensors elsewhere, and name it with --agent.encoder_file."
        ) from error


@functools.lru_cache(1)
def _read(path: Path, modified: int) -> tuple[Layers, str]:
    safetensors = needed("safetensors.numpy", *_PURPOSE)
    with path.open("rb") as file:
        data = file.read(_LARGEST_FILE)
    try:
        arrays = safetensors.load(data)
        names = ["conv1", *(f"{block}.conv{number}" for block in _blocks() for number in (1, 2))]
        names += [f"layer{stage}.0.downsample.0" for stage in (2, 3, 4)]
        if "layer1.2.conv1.weight" in arrays or "layer1.0.conv3.weight" in arrays:
            raise ValueError("it is a deeper ResNet")
        return {name: _folded(arrays, name) for name in names}, hashlib.sha256(data).hexdigest()
    except Exception as error:
        raise UserError(
            f"{path} is not a ResNet-18 in safetensors ({error!r:.100}). A .pth file is a pickle, "
            "and is never loaded.\nSave its state_dict with safetensors.torch.save_file."
        ) from error


def _blocks() -> list[str]:
    return [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]


def _folded(arrays: Mapping[str, Any], name: str) -> tuple[Any, Any]:
    """A convolution with the batch normalisation that follows it, whose statistics are fixed."""
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    scale = arrays[f"{norm}.weight"] / np.sqrt(arrays[f"{norm}.running_var"].astype(float) + 1e-5)
    bias = arrays[f"{norm}.bias"] - scale * arrays[f"{norm}.running_mean"]
    return np.float32(arrays[f"{name}.weight"].transpose(2, 3, 1, 0) * scale), np.float32(bias)
