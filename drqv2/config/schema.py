"""Every setting of a run, but for each agent's own. Defaults are the DrQ-v2 paper's."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from drqv2.config.settings import IMAGES, Rule, Settings, setting

IMAGE_SIDES = range(8, 513)
_LOCAL = ("replay.backend", "local")


@dataclass(frozen=True)
class AgentConfig(Settings):
    """The base class of every agent's settings.

    Extend it under `@dataclass(frozen=True)`. Each field must be a bool, int, float or str with a
    default, and becomes the flag `--agent.NAME`. `setting` gives a field help and limits. The three
    methods are for you to override, and each is given the whole run's `Config`.

    Attributes:
        name: What `--agent` was given: a built-in agent's name, or module:Class.
        precision: The type of the hidden layers' arithmetic, "float32" or "bfloat16".
        hindsight: Whether the replay gives the agent's batches other goals.
    """

    name: str = setting("drqv2", "The agent's name, or module:Class for a custom one.")
    precision: str = setting(
        "float32",
        "The number type of the hidden layers. Weights, outputs and losses stay float32.",
        choices=("float32", "bfloat16"),
    )
    hindsight: bool = setting(
        False,
        "On a task with goals, give four in five drawn steps a goal that their episode achieved "
        "later.",
    )

    _naming_code: ClassVar[tuple[str, ...]] = ("name", "encoder", "augment", "svea")

    def implied_settings(self, config: "Config") -> dict[str, Any]:
        """The run's settings that follow from the agent's, and so cannot be chosen."""
        return {}

    def check_run(self, config: "Config") -> None:
        """Refuses what cannot work with the run's other settings."""

    def doubt_about(self, config: "Config", updates: float) -> str:
        """A warning, if a run of so many updates is unlikely to be what its user meant."""
        return ""


@dataclass(frozen=True)
class EnvConfig(Settings):
    action_repeat: int = setting(1, "Frames per step.", minimum=1, maximum=1000)
    frame_stack: int = setting(
        3,
        "How many of the latest images an observation holds.",
        minimum=1,
        maximum=32,
        needs=IMAGES,
    )
    image_size: int = setting(
        84,
        "Side of the agent's images, in pixels.",
        minimum=IMAGE_SIDES[0],
        maximum=IMAGE_SIDES[-1],
        needs=IMAGES,
    )
    camera: str = setting("", "A camera's name or number. Empty for the task's usual one.")
    shadow_size: int = setting(
        0,
        "Side of GL's shadow map, in pixels. 0 for the task's own, which is mostly 2048.",
        minimum=0,
        maximum=8192,
        needs=("renderer", "gl"),
    )
    arguments: dict = field(  # type: ignore[type-arg]
        default_factory=dict,
        hash=False,
        metadata={
            "rule": Rule("A custom task's arguments, as JSON. --env.arguments.NAME=VALUE sets one.")
        },
    )
    normalize: str = setting(
        "none",
        "Scales the observation's vectors: bounds maps their declared bounds to [-1, 1], and "
        "running takes their mean and deviation so far.",
        choices=("none", "bounds", "running"),
    )
    as_images: str = setting(
        "",
        "A custom task's depth maps and pictures of floats, as KEY or KEY:LOW:HIGH, joined by "
        "commas. They become images in which LOW is black and HIGH is white.",
    )
    state_order: str = setting(
        "",
        "The parts of the task's state, in the order in which the agent sees them, joined by "
        "commas. Empty for the task's own order, or that of init_from.",
    )
    privileged: str = setting(
        "keys",
        "What the critic alone sees: a custom task's keys that begin with `privileged`, a built-in "
        "task's state, or none. shared shows those keys to the actor too, except in JAX.",
        choices=("keys", "state", "none", "shared"),
    )
    python: str = setting(
        "",
        "Another Python to run a custom task in, which needs only the simulator and NumPy.",
        defines_run=False,
    )
    replay_on_resume: bool = setting(
        False,
        "Resume a custom task's episode by playing its actions again. Never use it on a robot.",
        defines_run=False,
    )
    timeout: int = setting(
        300,
        "Seconds to wait for a worker before the run stops. Starting gets at least 300.",
        minimum=1,
        defines_run=False,
    )
    success_classifier: str = setting(
        "",
        "A file from `drqv2 reward`. It replaces a custom task's reward with 1 when it sees "
        "success, and ends the episode there.",
        defines_run=False,
    )
    success_sha256: str = setting(
        "", "The SHA-256 of that file. A run records it, and then refuses another."
    )
    color_shift: float = setting(
        0.0,
        "How far a dm_control task's colours change at random in each episode.",
        minimum=0,
        maximum=1,
    )
    camera_shift: float = setting(
        0.0, "How far its camera moves at random in each episode.", minimum=0, maximum=1
    )
    backgrounds: str = setting(
        "", "A folder of images or videos, one of which replaces its sky and floor in each episode."
    )


@dataclass(frozen=True)
class ReplayConfig(Settings):
    capacity: int = setting(
        1_000_000, "The replay buffer's size: how many steps it holds.", minimum=1
    )
    backend: str = setting(
        "local",
        "What samples the steps: the run's own store, or a Reverb server, which needs the extra "
        "`reverb` and opens a port.",
        choices=("local", "reverb"),
    )
    address: str = setting(
        "",
        "A Reverb server to join, as HOST:PORT or HOST:PORT/TABLE, which implies that backend. "
        "Empty to start one.",
        defines_run=False,
    )
    lag: int = setting(
        32,
        "A batch is drawn from the replay as it stood this many updates earlier.",
        minimum=1,
        maximum=10_000,
        needs=_LOCAL,
    )
    location: str = setting(
        "auto",
        "Where batches are drawn from. auto takes a GPU's memory if there is room, and a CPU's "
        "for up to 300 MB of images.",
        choices=("auto", "disk", "device"),
        defines_run=False,
        needs=_LOCAL,
    )
    prefetch_threads: int = setting(
        0,
        "Threads that decode batches. 0 for 2 on a CPU, and for one a core, up to 16, on a GPU.",
        minimum=0,
        maximum=64,
        defines_run=False,
    )
    prefetch_depth: int = setting(
        4,
        "Batches prepared ahead, at most replay.lag. Raised to the number of threads.",
        minimum=1,
        defines_run=False,
    )


@dataclass(frozen=True)
class DistributedConfig(Settings):
    actors: int = setting(
        0,
        "Processes on Ray that each step num_envs environments, which needs the extra `ray`. "
        "0 to step them beside the updates.",
        minimum=0,
        maximum=1024,
        defines_run=False,
    )
    address: str = setting(
        "",
        "A Ray cluster to join, as HOST:PORT or auto. Empty to start a Ray on this machine.",
        defines_run=False,
    )
    send_every: int = setting(
        16,
        "Steps of each environment that an actor sends at once. It sends after a second anyway.",
        minimum=1,
        maximum=1000,
        defines_run=False,
    )
    publish_every: int = setting(
        32, "Updates between new policies for the actors.", minimum=1, defines_run=False
    )


@dataclass(frozen=True)
class RE3Config(Settings):
    beta: float = setting(
        0.05, "The bonus's weight at first, beside the reward of a whole step.", minimum=0
    )
    decay: float = setting(
        1e-5, "The share that the weight loses each step.", minimum=0, maximum=0.5
    )
    k: int = setting(3, "The bonus is the distance to the kth nearest neighbour.", minimum=1)
    uniform_neighbours: bool = setting(
        True, "Draw the neighbours apart, and uniformly, if the agent's own batches are not."
    )
    channels: int = setting(
        32, "Channels of the random convolutions.", minimum=1, maximum=1024, needs=IMAGES
    )
    embedding_size: int = setting(
        50, "Width of an image's embedding.", minimum=2, maximum=4096, needs=IMAGES
    )


@dataclass(frozen=True)
class Config(Settings):
    """All the settings of a run. Get one from `make_config`, which also applies the preset.

    Each setting is an attribute with its flag's name, such as `config.frames` or
    `config.agent.batch_size`. A config is frozen, so call `make_config` again to change one.
    `drqv2 train --help` and docs/reference/settings.md describe the settings.
    """

    task: str = setting(
        "cartpole_swingup",
        "One of `drqv2 doctor --tasks`, a custom module:factory, or a Gymnasium id.",
    )
    preset: str = setting(
        "paper",
        "Where the other defaults come from: the paper, a small setup for a laptop, or the paper "
        "with what makes a GPU run quick.",
        choices=("paper", "quick", "fast"),
    )
    observation: str = setting(
        "pixels", "What the agent sees: images, or the task's state.", choices=("pixels", "state")
    )
    exploration: str = setting(
        "none", "A bonus that is added to the rewards in updates.", choices=("none", "re3")
    )
    seed: int = setting(1, "The random seed, which determines the whole run.", minimum=0)
    run_dir: str = setting(
        "", "The folder to write or continue. Empty for a new one under runs/.", defines_run=False
    )
    label: str = setting("", "The run's name in plots, which group runs by it.", defines_run=False)
    wandb_project: str = setting(
        "", "Log to this project of Weights & Biases too.", defines_run=False
    )
    init_from: str = setting("", "A run's folder, whose latest policy and critic start this run.")
    init_weights: str = setting(
        "all", "Which of that run's weights to take.", choices=("all", "encoder")
    )
    dataset: str = setting(
        "",
        "Train offline, on this dataset or run, or on several joined by commas. The intervals then "
        "count updates, not frames.",
        defines_run=False,
    )
    updates: int = setting(
        500_000, "Length of a run on a dataset, in updates.", minimum=1, defines_run=False
    )
    demos: str = setting(
        "",
        "A dataset or run that fills a share of each batch, or several joined by commas.",
        defines_run=False,
    )
    offline_updates: int = setting(
        0, "Updates on the demos alone, before the first step. 0 for none.", minimum=0
    )
    demo_share: float = setting(
        0.5, "The share of each batch that comes from demos.", above=0, maximum=1
    )
    frames: int = setting(1_100_000, "Length of the run, in frames.", minimum=1, defines_run=False)
    seed_frames: int = setting(
        4000,
        "Frames before the first update.",
        minimum=1,
    )
    random_start: bool = setting(
        True, "Take random actions in the seed frames, unless init_from has a policy."
    )
    updates_per_step: float = setting(
        0.5, "Gradient updates for each step of the environment.", above=0, maximum=1000
    )
    first_updates: int = setting(1, "Updates made at once, right after the seed frames.", minimum=1)
    num_envs: int = setting(
        1,
        "Environments that step together, in the run or in each actor. "
        "On the host, two or more get a process each, and the most is 128.",
        minimum=1,
        maximum=4096,
    )
    stagger_frames: int = setting(
        0,
        "Cuts the environments' first episodes at even spaces over so many frames, so that the "
        "later ones start at different times. 0 for off. On the device, -1 takes the time limit.",
        minimum=-1,
    )
    device: str = setting(
        "auto",
        "Where the networks run. auto takes a GPU if JAX has one.",
        choices=("auto", "cpu", "gpu"),
        defines_run=False,
    )
    kernels: str = setting(
        "auto",
        "On a CPU, auto takes our tuned kernels if they can be built, and xla takes XLA's own "
        "slower code. It changes the rounding.",
        choices=("auto", "xla"),
        defines_run=False,
    )
    updates_per_dispatch: int = setting(
        0,
        "The most updates in one call to the device. 0 for 1 on a CPU, and 8 on a GPU. "
        "It may change the rounding.",
        minimum=0,
        maximum=64,
        defines_run=False,
    )
    renderer: str = setting(
        "auto",
        "auto takes gl, or warp for the quick preset where that can draw. warp_batch draws all the "
        "environments in one call, on the GPU if there is one.",
        choices=("auto", "gl", "warp", "warp_batch"),
        defines_run=False,
    )
    deterministic: bool = setting(
        False, "Use only repeatable GPU kernels. A CPU always repeats.", defines_run=False
    )
    eval_every: int = setting(10_000, "Frames between evaluations.", minimum=1, defines_run=False)
    eval_episodes: int = setting(
        10, "Episodes in an evaluation. 0 for no evaluation.", minimum=0, defines_run=False
    )
    eval_max_frames: int = setting(
        0,
        "An evaluation's episode is cut after so many frames. 0 for the task's own time limit, "
        "or 100,000 if it declares none that is longer.",
        minimum=0,
        defines_run=False,
    )
    eval_mode: str = setting(
        "auto",
        "inline evaluates while training waits, and background in another process. The scores are "
        "the same. auto takes background on a GPU, except for a custom task.",
        choices=("auto", "inline", "background"),
        defines_run=False,
    )
    eval_in_training_env: bool = setting(
        False, "Evaluate in the training environment. That cuts short its current episode."
    )
    video_size: int = setting(
        256,
        "Side of each evaluation's video, in pixels. 0 for no videos.",
        minimum=0,
        maximum=2048,
        defines_run=False,
    )
    video_every: int = setting(
        0,
        "Frames between videos. The last evaluation always has one. 0 for every evaluation.",
        minimum=0,
        defines_run=False,
    )
    log_every: int = setting(
        1000, "Frames between rows of metrics.csv.", minimum=1, defines_run=False
    )
    checkpoint_every: int = setting(
        50_000, "Frames between checkpoints.", minimum=1, defines_run=False
    )
    keep_every: int = setting(
        0,
        "Keep a policy every so many frames, beside the latest and the best. 0 for none.",
        minimum=0,
        defines_run=False,
    )
    env: EnvConfig = field(default_factory=EnvConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    re3: RE3Config = field(default_factory=RE3Config)
    agent: AgentConfig = field(default_factory=AgentConfig)
    distributed: DistributedConfig = field(default_factory=DistributedConfig)
    simulator: str = setting(
        "host",
        "Where the environments step: on the host, or in one compiled loop with the updates.",
        choices=("host", "device"),
    )
    devices: int = setting(
        1,
        "Devices that share each batch. With --seeds, they share the seeds instead.",
        minimum=1,
        maximum=64,
        defines_run=False,
    )
    eval_tasks: str = setting(
        "",
        "More tests for each evaluation, separated by commas. Each is a task, or settings "
        "joined by +, as in env.camera=1+env.color_shift=0.3.",
        defines_run=False,
    )
    policy_average: int = setting(  # In none of the papers.
        0,
        "Act with the policy's weights averaged over about so many updates. 0 for off.",
        minimum=0,
        maximum=1_000_000,
    )
    control_rate: float = setting(
        0.0,
        "Steps a second on the real clock, for a robot. Learning then runs beside acting, and "
        "updates_per_step is the most that it makes. 0 for off.",
        minimum=0,
        maximum=1000,
    )
    stall_seconds: float = setting(
        3.0,
        "With a control_rate, a step that takes so long stops the run.",
        above=0,
        maximum=3600,
        defines_run=False,
    )
    steps_from: str = setting(
        "", "Learn from this run's steps as they came in real time. `drqv2 replay` sets it."
    )

    @property
    def random_steps(self) -> int:
        return self.seed_steps if self.random_start and not self.inherits_policy else 0

    @property
    def seed_steps(self) -> int:
        return math.ceil(self.seed_frames / self.env.action_repeat)

    @property
    def inherits_policy(self) -> bool:
        return bool(self.offline_updates or (self.init_from and self.init_weights == "all"))

    @property
    def xla_only(self) -> bool:
        """The tuned kernels compute in float32 alone, and on one device."""
        return self.kernels == "xla" or self.agent.precision != "float32" or self.devices > 1


def code_of(agent: AgentConfig) -> list[str]:
    """The names in an agent's settings that may be a user's module:name."""
    values = (str(getattr(agent, name, "")) for name in agent._naming_code)
    return [name for value in values for name in value.split("+")]


def code_of_run(config: Config) -> list[str]:
    """The agent's, and the task."""
    return [*code_of(config.agent), config.task]
