"""The settings that several agents have."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, Rule, setting

T = TypeVar("T")
Kind = TypeVar("Kind", bound=type)
_PRIORITIZED = ("agent.prioritized_replay", True)
_RESNET = ("agent.encoder", "resnet18")
USED: set[str] = set()  # The settings that have been read, for `check_used`.


def _added(default: T, help: str, **rule: Any) -> T:
    """By keyword alone, so that a config's other fields keep their positions."""
    return field(default=default, kw_only=True, metadata={"rule": Rule(help, **rule)})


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
    encoder: str = _added(
        "drq",
        "The network that reads images: drq, mrq, tdmpc2, small, blurred, impala, the frozen "
        "resnet18, or module:function.",
        needs=IMAGES,
    )
    encoder_file: str = _added(
        "",
        "The weights of resnet18, in safetensors. Empty to download timm/resnet18.a1_in1k.",
        needs=_RESNET,
        defines_run=False,
    )
    encoder_sha256: str = _added(
        "", "Their hash. A run records it, and then takes no others.", needs=_RESNET
    )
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
        needs=IMAGES,
    )
    shift: int = setting(
        4, "The largest random shift, in pixels.", minimum=0, maximum=64, needs=IMAGES
    )


@dataclass(frozen=True)
class DeterministicConfig(ActorCriticConfig):
    saturation_penalty: float = setting(  # In none of the papers.
        0.0, "Weight of the mean squared pre-tanh action in the actor's loss.", minimum=0
    )


@dataclass(frozen=True)
class PrioritizedConfig(AgentConfig):
    prioritized_replay: bool = _added(False, "Draw steps by the size of their TD errors.")
    priority_exponent: float = _added(
        0.6,
        "Steps are drawn by their priorities to this power: alpha.",
        minimum=0,
        maximum=1,
        needs=_PRIORITIZED,
    )
    importance_exponent: float = _added(
        0.4,
        "How far importance weights undo that in the critic's loss: beta.",
        minimum=0,
        maximum=1,
        needs=_PRIORITIZED,
    )


@dataclass(frozen=True)
class HighRatioConfig(AgentConfig):
    """For many updates a step."""

    critics: int = _added(
        2,
        "The number of Q heads. With more than 2, a target takes the lesser of a random pair, and "
        "the actor the mean of all.",
        minimum=2,
        maximum=32,
    )
    reset_every: int = _added(
        0, "Updates between fresh starts of all weights, on the same replay. 0 for none.", minimum=0
    )


@dataclass(frozen=True)
class SVEAConfig(AgentConfig):
    svea: str = _added(
        "none",
        "A strong augmentation for SVEA, such as random_conv. The critic then learns from each "
        "image both with it and without. none for off.",
        needs=IMAGES,
    )


OPTIONAL = PrioritizedConfig, HighRatioConfig, SVEAConfig
_ADDED = {
    each.name: each.default
    for kind in (AugmentedConfig, *OPTIONAL)
    for each in fields(kind)
    if each.kw_only
}
# For the agents that extend the config of one with these, and have no use for them.
OPTIONS = tuple(each.name for kind in OPTIONAL for each in fields(kind) if each.kw_only)


def is_ours(config: AgentConfig, name: str) -> bool:
    """A user's config may have a field of that name, from before it meant anything here."""
    declaring = (kind for kind in type(config).__mro__ if name in inspect.get_annotations(kind))
    if name in getattr(config, "_always_ours", ()):  # In a config that is newer than the setting.
        return True
    return next(declaring, object).__module__.startswith("drqv2.agents.")


def added(config: AgentConfig, name: str) -> Any:
    """The value of a setting that is newer than the first release, unless a user's has its name."""
    USED.add(name)
    return own_setting(config, name)


def own_setting(config: AgentConfig, name: str) -> Any:
    """As `added`, for a look that does not count as using it."""
    if is_ours(config, name):
        return getattr(config, name)
    ours = (kind for kind in type(config).__mro__ if kind.__module__.startswith("drqv2.agents."))
    return _ADDED[name] if name in _ADDED else getattr(next(ours), name)


def without(*names: str) -> Callable[[Kind], Kind]:
    """Goes under `@dataclass`. These inherited settings become constants, and so no flags."""

    def remove(kind: Kind) -> Kind:
        constants = {name: ClassVar[Any] for name in names if hasattr(kind, name)}
        kind.__annotations__ = constants | inspect.get_annotations(kind)
        return kind

    return remove


def same_as(
    config: Any, name: str, needs: tuple[str, str] | None = None, default: Any = None
) -> Any:
    """A setting as the class `config` declares it, but ignored without `needs`."""
    found = next(setting for setting in config().walk() if setting.name == name)
    default = found.value if default is None else default
    return field(default=default, metadata={"rule": found.rule._replace(needs=needs)})
