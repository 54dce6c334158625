"""The help and the limits of the settings that several agents have. Each agent has the defaults."""

import inspect
from dataclasses import Field, dataclass, field
from typing import TypeVar, dataclass_transform

from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, Rule, setting

T = TypeVar("T")
_PRIORITIZED = ("agent.prioritized_replay", True)
_RESNET = ("agent.encoder", "resnet18")
SHARED = {
    "batch_size": Rule("The batch size of each update.", minimum=1, maximum=65_536),
    "n_step": Rule("Steps of reward in the critic's n-step target.", minimum=1, maximum=100),
    "discount": Rule("The discount for each step: gamma.", minimum=0, maximum=1),
    "learning_rate": Rule(
        "Adam's learning rate, for every network that has none of its own.", above=0, maximum=1
    ),
    "actor_learning_rate": Rule("Adam's learning rate for the actor.", above=0, maximum=1),
    "target_rate": Rule(
        "How far a target network moves toward the learned one: tau.", above=0, maximum=1
    ),
    "target_every": Rule("The target networks move once in so many updates.", minimum=1),
    "actor_every": Rule("The actor learns once in so many updates.", minimum=1),
    "hidden_size": Rule("Width of the hidden layers.", minimum=1, maximum=16_384),
    "layers": Rule("The number of hidden layers.", minimum=1, maximum=16),
    "encoder": Rule(
        "The network that reads images: drq, mrq, tdmpc2, small, blurred, impala, the frozen "
        "resnet18, or module:function.",
        needs=IMAGES,
    ),
    "encoder_file": Rule(
        "The weights of resnet18, in safetensors. Empty to download timm/resnet18.a1_in1k.",
        defines_run=False,
        needs=_RESNET,
    ),
    "encoder_sha256": Rule(
        "The SHA-256 of resnet18's weights. A run records it, and then refuses other weights.",
        needs=_RESNET,
    ),
    "channels": Rule("Channels of each convolution.", minimum=1, maximum=1024, needs=IMAGES),
    "trunk_size": Rule(
        "Width of the layer after the convolutions.", minimum=1, maximum=4096, needs=IMAGES
    ),
    "augment": Rule(
        "Changes the images in updates: shift, random_conv, color_jitter, none or "
        "module:function. Join several with +.",
        needs=IMAGES,
    ),
    "shift": Rule("The largest random shift, in pixels.", minimum=0, maximum=64, needs=IMAGES),
    "reward_per_frame": Rule("Learn from rewards divided by the action repeat."),
    "head_layer_norm": Rule("Apply LayerNorm before each hidden ReLU."),
    "saturation_penalty": Rule(
        "Weight of the mean squared pre-tanh action in the actor's loss.", minimum=0
    ),
    "motion_gain": Rule(
        "Replaces the stack's older frames by the changes between frames, times this. 0 for off.",
        minimum=0,
        needs=IMAGES,
    ),
    "prioritized_replay": Rule("Draw steps by the size of their TD errors."),
    "priority_exponent": Rule(
        "Steps are drawn by their priorities to this power: alpha.",
        minimum=0,
        maximum=1,
        needs=_PRIORITIZED,
    ),
    "importance_exponent": Rule(
        "How far importance weights undo the priorities' bias: beta.",
        minimum=0,
        maximum=1,
        needs=_PRIORITIZED,
    ),
    "critics": Rule(
        "The number of Q heads. With more than 2, a target takes the lesser of a random pair, and "
        "the actor the mean of all.",
        minimum=2,
        maximum=32,
    ),
    "reset_every": Rule(
        "Updates between fresh starts of all weights, on the same replay. 0 for none.", minimum=0
    ),
    "temperature": Rule("The entropy's weight, alpha, at first.", above=0),
    "temperature_learning_rate": Rule(
        "Adam's learning rate for the temperature. 0 fixes it.", minimum=0, maximum=1
    ),
    "temperature_momentum": Rule(
        "Adam's momentum, b1, for the temperature.", minimum=0, maximum=0.999
    ),
    "min_log_std": Rule("The policy's lowest log standard deviation.", minimum=-40, maximum=1),
    "noise_start": Rule("The action noise's first standard deviation.", minimum=0),
    "noise_end": Rule("The action noise's final standard deviation.", minimum=0),
    "noise_steps": Rule("Steps over which the noise falls.", minimum=1),
    "noise_clip": Rule("The limit of the action noise inside an update.", minimum=0),
    "reward_weight": Rule("Weight of the model's reward loss.", minimum=0),
    "noise_scale": Rule("The standard deviation of the exploration noise.", minimum=0),
    "target_noise": Rule("The scale of the noise on the target's action.", minimum=0),
    "entropy_weight": Rule("The entropy's weight in the actor's loss.", minimum=0),
    "candidates": Rule("The actions of which the agent takes the best.", minimum=1, maximum=10_000),
    "max_gradient": Rule("The largest norm of a network's gradient.", above=0),
    "atoms": Rule("The values that a return can take.", minimum=2, maximum=1001),
    "min_return": Rule("The lowest atom. No discounted return should be less."),
    "max_return": Rule("The highest atom. No discounted return should be more."),
    "sequence_length": Rule("The steps in each of a batch's sequences.", minimum=1, maximum=1000),
    "first_std": Rule("The policy's standard deviation at first.", above=0),
    "sampled_actions": Rule(
        "The actions that are compared at each state.", minimum=2, maximum=1000
    ),
    "weights_bound": Rule(
        "The KL by which the actions' weights may differ from equal ones: epsilon.", above=0
    ),
    "mean_bound": Rule(
        "The KL by which each action's mean may leave the target policy's.", above=0
    ),
    "std_bound": Rule(
        "The KL by which each action's deviation may leave the target policy's.", above=0
    ),
    "first_dual": Rule(
        "The temperatures and the means' multipliers at first, before their softplus."
    ),
    "first_std_dual": Rule("The deviations' multipliers at first, before their softplus."),
    "dual_learning_rate": Rule(
        "Adam's learning rate for the temperatures and the multipliers.", above=0, maximum=1
    ),
    "advantage_temperature": Rule("Divides the advantage: beta.", above=0),
    "vae_size": Rule("Width of the VAE's hidden layers.", minimum=1, maximum=16_384),
    "kl_weight": Rule("The weight of the KL in the VAE's loss.", minimum=0),
    "target_candidates": Rule(
        "The actions of which a target takes the best.", minimum=1, maximum=1000
    ),
    "min_weight": Rule(
        "The weight of the lesser Q head in a target: lambda.", minimum=0, maximum=1
    ),
    "max_weight": Rule("The largest weight of a stored action.", above=0),
}


@dataclass_transform(kw_only_default=True, frozen_default=True)
def agent_settings(kind: type[T]) -> type[T]:
    """Makes a frozen dataclass. A field with no help of its own gets its rule from `SHARED`."""
    for name in inspect.get_annotations(kind).keys() & SHARED.keys():
        default, rule = vars(kind)[name], SHARED[name]
        if isinstance(default, Field):
            own, default = default.metadata["rule"], default.default
            rule = own if own.help else rule._replace(needs=own.needs)
        setattr(kind, name, field(default=default, metadata={"rule": rule}))
    return dataclass(frozen=True, kw_only=True)(kind)


def only_with(needs: tuple[str, object], default: T) -> T:
    """A shared setting that this agent ignores unless another has that value."""
    return setting(default, "", needs=needs)


@agent_settings
class ActorCriticConfig(AgentConfig):
    """The usual settings of an agent with a critic, as a start for the config of your own.

    Extend it under `@dataclass(frozen=True)`. A field that you declare again with a plain default
    keeps its help and its limits.
    """

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-4
    target_rate: float = 0.005
    hidden_size: int = 1024
    reward_per_frame: bool = False
    head_layer_norm: bool = False
