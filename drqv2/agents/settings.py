"""The settings that several agents have."""

from dataclasses import dataclass, field
from typing import Any

from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, Rule, setting


def _added(default: str, help: str) -> Any:
    """By keyword alone, so that a config's other fields keep their positions."""
    return field(default=default, kw_only=True, metadata={"rule": Rule(help, needs=IMAGES)})


@dataclass(frozen=True)
class ActorCriticConfig(AgentConfig):
    """The settings of every agent with a critic, such as `batch_size` and `discount`.

    Extend it under `@dataclass(frozen=True)`. A field that you declare again with a plain default
    keeps its help and its limits.
    """

    batch_size: int = setting(256, "The batch size of each update.", minimum=1, maximum=65_536)
    n_step: int = setting(
        1, "Steps of reward in the critic's n-step target.", minimum=1, maximum=100
    )
    discount: float = setting(0.99, "The discount for each step: gamma.", minimum=0, maximum=1)
    learning_rate: float = setting(
        1e-4,
        "Adam's learning rate, for every network that has none of its own.",
        above=0,
        maximum=1,
    )
    target_rate: float = setting(
        0.005, "How far a target network moves toward the learned one: tau.", above=0, maximum=1
    )
    hidden_size: int = setting(1024, "Width of the hidden layers.", minimum=1, maximum=16_384)
    # These are in none of the papers. They steady small, fast runs.
    reward_per_frame: bool = setting(False, "Learn from rewards divided by the action repeat.")
    head_layer_norm: bool = setting(False, "Apply LayerNorm before each hidden ReLU.")


@dataclass(frozen=True)
class EncoderConfig(AgentConfig):
    encoder: str = _added("drq", "The network that reads images: drq, impala or module:function.")
    channels: int = setting(
        32, "Channels of each convolution.", minimum=1, maximum=1024, needs=IMAGES
    )
    trunk_size: int = setting(
        50, "Width of the layer after the convolutions.", minimum=1, maximum=4096, needs=IMAGES
    )
    motion_gain: float = setting(  # In none of the papers.
        0.0,
        "Replaces the stack's older frames by the changes between frames, times this. 0 for off.",
        minimum=0,
        needs=IMAGES,
    )


@dataclass(frozen=True)
class AugmentedConfig(EncoderConfig):
    augment: str = _added(
        "shift",
        "Changes the images in updates: shift, random_conv, color_jitter, none or module:function. "
        "Join several with +.",
    )
    shift: int = setting(
        4, "The largest random shift, in pixels.", minimum=0, maximum=64, needs=IMAGES
    )


@dataclass(frozen=True)
class DeterministicConfig(ActorCriticConfig):
    saturation_penalty: float = setting(  # In none of the papers.
        0.0, "Weight of the mean squared pre-tanh action in the actor's loss.", minimum=0
    )


def same_as(config: Any, name: str, needs: tuple[str, str] | None = None) -> Any:
    """A setting as the class `config` declares it, but ignored without `needs`."""
    found = next(setting for setting in config().walk() if setting.name == name)
    return field(default=found.value, metadata={"rule": found.rule._replace(needs=needs)})
