"""The baseline's networks and update.

Like the official code, it shifts with `grid_sample`, keeps three optimisers, lets the actor's loss
fill the critic's gradients too, and reads its metrics back after each update.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Tensor = Any
Settings = Mapping[str, Any]  # Ours, dotted.


def shift(images: Tensor, offsets_xy: Tensor, pad: int) -> Tensor:
    """Crops [B, C, S, S], padded with its edge, by sampling at the centres of whole pixels."""
    side = images.shape[-1]
    padded = functional.pad(images, (pad,) * 4, mode="replicate")
    along = torch.arange(side, device=images.device)
    places = (
        torch.stack(torch.meshgrid(along, along, indexing="xy"), -1) + offsets_xy[:, None, None]
    )
    grid = (2 * places + 1) / (side + 2 * pad) - 1
    return functional.grid_sample(padded, grid, align_corners=False)


def noisy(mean: Tensor, scale: Tensor, clip: float) -> Tensor:
    action = mean + (scale * torch.randn_like(mean)).clamp(-clip, clip)
    return action - action.detach() + action.detach().clamp(1e-6 - 1, 1 - 1e-6)


def _mlp(inputs: int, hidden: int, outputs: int) -> Any:
    first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden)
    return nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), nn.Linear(hidden, outputs))


def _trunk(inputs: int, size: int) -> Any:
    return nn.Sequential(nn.Linear(inputs, size), nn.LayerNorm(size), nn.Tanh())


def _initialize(layer: Any) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d):
        nn.init.orthogonal_(layer.weight, 2**0.5 if isinstance(layer, nn.Conv2d) else 1)
        nn.init.zeros_(layer.bias)


class Baseline:
    """`tuning` may hold "channels_last", "compile", "cuda_graphs" and "bfloat16". Any of them also
    brings a fused Adam and target update, no reading of metrics, and on a GPU the TF32 matrix
    products that JAX uses by default.
    """

    def __init__(self, settings: Settings, action_size: int, tuning: Collection[str] = ()) -> None:
        self.settings, self.tuning = settings, tuning
        self.device = "cuda" if settings["device"] == "gpu" else "cpu"
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = bool(tuning)
        width, narrow, hidden = (
            settings[f"agent.{n}"] for n in ("channels", "trunk_size", "hidden_size")
        )
        layers = [nn.Conv2d(3 * settings["env.frame_stack"], width, 3, 2), nn.ReLU()]
        for _ in range(3):
            layers += [nn.Conv2d(width, width, 3), nn.ReLU()]
        features = width * ((settings["env.image_size"] - 1) // 2 - 6) ** 2
        self.encoder = nn.Sequential(*layers)
        self.actor = nn.Sequential(
            _trunk(features, narrow), _mlp(narrow, hidden, action_size), nn.Tanh()
        )
        heads = [_mlp(narrow + action_size, hidden, 1) for _ in range(2)]
        self.critic = nn.ModuleList([_trunk(features, narrow), *heads])
        networks = self.encoder, self.actor, self.critic
        for network in networks:
            network.apply(_initialize).to(self.device)
        if "channels_last" in tuning:
            self.encoder.to(memory_format=torch.channels_last)
        self.target_critic = copy.deepcopy(self.critic)
        self._encoder_adam, self._actor_adam, self._critic_adam = (
            torch.optim.Adam(
                n.parameters(), settings["agent.learning_rate"], fused=bool(tuning) or None
            )
            for n in networks
        )
        self._losses: list[Any] = [self._critic_loss, self._actor_loss]
        if "compile" in tuning:
            mode = "reduce-overhead" if "cuda_graphs" in tuning else None
            self._losses = [torch.compile(loss, mode=mode) for loss in self._losses]

    def act(self, observation: Any, step: int) -> Any:
        with torch.no_grad():
            mean = self.actor(self._encode(torch.as_tensor(observation[None], device=self.device)))
            return noisy(mean, self._noise_scale(step), torch.inf)[0].cpu().numpy()

    def update(self, batch: Collection[Tensor], step: int) -> dict[str, Any]:
        """`batch` is observations [B, C, S, S], actions, rewards, discounts, next observations."""
        if "cuda_graphs" in self.tuning:
            torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call, unused-ignore]
        arrays = [array.to(self.device) for array in batch]
        noise = torch.full((), self._noise_scale(step), device=self.device)
        precision = torch.autocast(self.device, torch.bfloat16, enabled="bfloat16" in self.tuning)
        with precision:
            critic_loss, features = self._losses[0](*arrays, noise)
        _descend(critic_loss, self._critic_adam, self._encoder_adam)
        with precision:
            actor_loss = self._losses[1](features.detach(), noise)
        _descend(actor_loss, self._actor_adam)
        self._update_target()
        losses = {"critic_loss": critic_loss.detach(), "actor_loss": actor_loss.detach()}
        return losses if self.tuning else {name: loss.item() for name, loss in losses.items()}

    def _update_target(self) -> None:
        olds, news = list(self.target_critic.parameters()), list(self.critic.parameters())
        with torch.no_grad():
            if self.tuning:
                torch._foreach_lerp_(olds, news, self.settings["agent.target_rate"])
            else:
                for old, new in zip(olds, news, strict=True):
                    old.lerp_(new, self.settings["agent.target_rate"])

    def _critic_loss(
        self,
        now: Tensor,
        action: Tensor,
        reward: Tensor,
        discount: Tensor,
        later: Tensor,
        noise: Tensor,
    ) -> tuple[Tensor, Tensor]:
        features = self._encode(self._augment(now))
        with torch.no_grad():
            next_features = self._encode(self._augment(later))
            next_action = noisy(self.actor(next_features), noise, self.settings["agent.noise_clip"])
            next_q = torch.minimum(*_twin_q(self.target_critic, next_features, next_action))
            target = reward + discount * next_q
        errors = [functional.mse_loss(q, target) for q in _twin_q(self.critic, features, action)]
        return errors[0] + errors[1], features

    def _actor_loss(self, features: Tensor, noise: Tensor) -> Tensor:
        action = noisy(self.actor(features), noise, self.settings["agent.noise_clip"])
        return -torch.minimum(*_twin_q(self.critic, features, action)).mean()

    def _augment(self, images: Tensor) -> Tensor:
        pad = self.settings["agent.shift"]
        offsets = torch.randint(2 * pad + 1, (len(images), 2), device=self.device)
        return shift(images.float(), offsets, pad)

    def _encode(self, images: Tensor) -> Tensor:
        x = images / 255 - 0.5
        if "channels_last" in self.tuning:  # Flattened as it lies in memory, which saves a copy.
            x = self.encoder(x.contiguous(memory_format=torch.channels_last))
            return x.permute(0, 2, 3, 1).flatten(1)
        return self.encoder(x).flatten(1)

    def _noise_scale(self, step: int) -> float:
        start, end, steps = (self.settings[f"agent.noise_{n}"] for n in ("start", "end", "steps"))
        return float(start + (end - start) * min(step / steps, 1))


def _twin_q(critic: Any, features: Tensor, action: Tensor) -> list[Tensor]:
    trunk, *heads = critic
    x = torch.cat([trunk(features), action], -1)
    return [head(x)[:, 0] for head in heads]


def _descend(loss: Tensor, *optimizers: Any) -> None:
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
