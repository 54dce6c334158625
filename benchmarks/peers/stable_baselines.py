"""Stable-Baselines3's TD3 from pixels: the nearest that it has to DrQ-v2, at our sizes.

It does not shift the images. Its actor and critic share one encoder, which is its faster way. Even
so, an update runs the encoder five times, where DrQ-v2's runs it twice.
"""

from typing import Any

import stable_baselines3
import torch
import torch._dynamo  # Adam imports it, and its Triton crashes if it loads after Mesa.
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks.peers.environment import Settings, measure_model, shared_arguments


class Encoder(BaseFeaturesExtractor):  # type: ignore[misc]
    def __init__(self, space: Any, channels: int, size: int) -> None:
        super().__init__(space, size)
        layers = [nn.Conv2d(space.shape[0], channels, 3, 2), nn.ReLU(True)]
        for _ in range(3):
            layers += [nn.Conv2d(channels, channels, 3), nn.ReLU(True)]
        features = channels * ((space.shape[1] - 1) // 2 - 6) ** 2
        trunk = nn.Flatten(), nn.Linear(features, size), nn.LayerNorm(size), nn.Tanh()
        self.layers = nn.Sequential(*layers, *trunk).to(memory_format=torch.channels_last)

    def forward(self, images: Any) -> Any:
        return self.layers(images.contiguous(memory_format=torch.channels_last))


def train(settings: Settings, steps: int, turns: int) -> dict[str, Any]:
    sizes = {"channels": settings["agent.channels"], "size": settings["agent.trunk_size"]}
    networks = {
        "net_arch": [settings["agent.hidden_size"]] * 2,
        "features_extractor_class": Encoder,
        "features_extractor_kwargs": sizes,
        "share_features_extractor": True,
    }
    model = stable_baselines3.TD3("CnnPolicy", policy_kwargs=networks, **shared_arguments(settings))
    return measure_model(model, steps, turns) | {"version": stable_baselines3.__version__}
