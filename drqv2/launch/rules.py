"""Refuses settings that cannot work together, and says what would."""

import operator
import re
import shutil
from collections.abc import Iterable

from drqv2.agents.parts.settings import own_setting
from drqv2.agents.parts.vision import check_names
from drqv2.agents.registry import AGENTS, find_agent
from drqv2.config.eval_tasks import changes_by_test, with_absolute_paths
from drqv2.config.files import absolute
from drqv2.config.schema import Config, ReplayConfig, code_of_run
from drqv2.config.settings import values_of
from drqv2.envs import tasks
from drqv2.envs.device.tasks import TASKS as DEVICE_TASKS
from drqv2.envs.rendering.shifts import backgrounds_in
from drqv2.errors import UserError
from drqv2.system.user_code import modules_named

_MOST_PROCESSES = 128
_ON_THE_DEVICE = {  # The values that --simulator=device allows.
    "dataset": ("",),
    "demos": ("",),
    "distributed.actors": (0,),
    "env.as_images": ("",),
    "env.backgrounds": ("",),
    "env.camera_shift": (0,),
    "env.color_shift": (0,),
    "env.python": ("",),
    "eval_in_training_env": (False,),
    "eval_mode": ("auto", "inline"),
    "replay.backend": ("local",),
    "replay.location": ("auto", "device"),
}
_ONLINE_ONLY = (
    "frames",
    "seed_frames",
    "updates_per_step",
    "first_updates",
    "stagger_frames",
    "eval_in_training_env",
    "replay.capacity",
    "replay.lag",
)


def checked(config: Config) -> Config:
    """Checks each setting and how they combine, and resolves the task's name and the renderer."""
    config = config.updated(values_of(config))
    config = config.updated(config.agent._implied(config))
    _check_observation(config.agent.name, config.observation)
    check_names(config.agent)
    config.agent._check(config)
    _check_reverb(config.replay)
    _check_actors(config)
    if config.replay.backend == "local" and config.replay.prefetch_depth > config.replay.lag:
        raise UserError(
            f"replay.prefetch_depth ({config.replay.prefetch_depth}) is more than replay.lag "
            f"({config.replay.lag}), the number of batches known ahead. Lower the depth."
        )
    if config.eval_mode == "background" and (why := obstacle_to_background(config)):
        raise no_background(why)
    if config.dataset and config.replay.backend != "local":
        raise UserError("A --dataset is read where it lies. Leave out --replay.backend.")
    if config.dataset and config.exploration != "none":
        raise UserError("A run on a --dataset cannot explore. Leave out --exploration.")
    if config.policy_average and own_setting(config.agent, "reset_every"):
        raise UserError(
            "policy_average would mix the unrelated weights from before and after a reset. "
            "Leave out either it or --agent.reset_every."
        )
    if not (config.task or config.dataset):
        raise UserError("task is empty, which only a run on a --dataset allows. Name one.")
    if config.frames < config.seed_frames and not config.dataset:
        raise UserError(
            f"frames ({config.frames}) is less than seed_frames ({config.seed_frames}), so the run "
            "would end before it learns. Raise --frames or lower --seed_frames."
        )
    task = tasks.canonical_task(config.task)
    if not tasks.is_custom_task(task):
        _refuse_custom_tasks_settings(config, task or "a dataset")
    if config.init_weights != "all" and not config.init_from:
        raise UserError("init_weights has no effect alone. Name a run with --init_from.")
    _check_simulator(config, task)
    _check_shifts(config, task)
    renderer = tasks.choose_renderer(config.renderer, task, prefer_warp=config.preset == "quick")
    if config.simulator == "device" and config.renderer == "auto" and task in DEVICE_TASKS:
        renderer = "warp"  # For the host to show a policy what it was trained on.
    # The usual camera has one spelling, which stays right when a policy is scored on another task.
    camera = "" if config.env.camera == tasks.usual_camera(task) else config.env.camera
    resolved = {"task": task, "renderer": renderer, "env.camera": camera}
    paths = {"dataset": absolute(config.dataset), "demos": absolute(config.demos)}
    paths["env.python"] = absolute(shutil.which(config.env.python) or config.env.python)
    paths["env.backgrounds"] = absolute(config.env.backgrounds)
    paths["eval_tasks"] = with_absolute_paths(config.eval_tasks)
    if file := own_setting(config.agent, "encoder_file"):
        paths["agent.encoder_file"] = absolute(file)
    return config.updated(resolved | paths | ({} if task else {"eval_episodes": 0}))


def eval_task_configs(config: Config) -> dict[str, Config]:
    """By the tests' names. They always play on the host."""
    configs = {}
    for name, changes in changes_by_test(config.eval_tasks).items():
        try:
            if not config.eval_episodes:
                raise UserError(
                    "the run makes no evaluations. Give it a --task and --eval_episodes."
                )
            if config.eval_in_training_env:
                raise UserError("eval_in_training_env leaves no environment for it. Leave one out.")
            configs[name] = test = checked(on_host(config).updated(changes))
            if test.env.backgrounds:
                backgrounds_in(test.env.backgrounds)
        except UserError as error:
            raise UserError(f"For {name} in eval_tasks: {error}") from error
    return configs


def on_host(config: Config) -> Config:
    return (
        config.updated({"simulator": "host", "num_envs": 1})
        if config.simulator == "device"
        else config
    )


def _check_shifts(config: Config, task: str) -> None:
    for name in ("color_shift", "camera_shift", "backgrounds"):
        if getattr(config.env, name) and not (
            config.observation == "pixels" and tasks.is_dm_control(task)
        ):
            raise UserError(
                f"env.{name} is for an agent that sees pixels of dm_control. Leave it out."
            )
    if config.env.backgrounds and config.renderer == "warp_batch":
        raise UserError("warp_batch cannot draw env.backgrounds. Use --renderer=warp or gl.")


def _check_simulator(config: Config, task: str) -> None:
    if config.simulator == "host":
        if config.num_envs > _MOST_PROCESSES:
            raise UserError(
                f"num_envs must be at most {_MOST_PROCESSES} on the host, where each gets a "
                "process. Lower it, or use --simulator=device."
            )
        return
    if task not in DEVICE_TASKS and ":" not in task:
        raise UserError(
            f"{task or 'A dataset'} cannot run on the device. Use --simulator=host, your own "
            f"environment in JAX, or one of: {', '.join(DEVICE_TASKS)}."
        )
    if config.renderer == "gl" and task in DEVICE_TASKS:
        raise UserError("On the device, Warp draws the images. Leave out --renderer=gl.")
    values = values_of(config)
    for name, allowed in _ON_THE_DEVICE.items():
        if values[name] not in allowed:
            raise UserError(
                f"--{name}={values[name]!s:.60} does not go with --simulator=device. Leave one out."
            )


def _refuse_custom_tasks_settings(config: Config, task: str) -> None:
    for name in ("arguments", "as_images", "python"):
        if getattr(config.env, name):
            raise UserError(f"env.{name} is for a task of your own, and {task} takes none.")
    if config.env.normalize == "bounds":
        raise UserError(f"{task} declares no bounds for its states. Use --env.normalize=running.")


def refuse_changes(recorded: Config, config: Config) -> None:
    before = values_of(recorded)
    changes = [
        f"{setting.name} from {before.get(setting.name)!r} to {setting.value!r}"
        for setting in config.walk()
        if setting.rule.defines_run and setting.value != before.get(setting.name)
    ]
    after = values_of(config)
    changes += [  # Actors may come and go, and data may move: it is compared when it is opened.
        f"{name} from {before[name]!r} to {after[name]!r}"
        for name in ("dataset", "demos", "distributed.actors")
        if bool(before[name]) != bool(after[name])
    ]
    if changes:
        raise cannot_change(config.run_dir, changes)


def cannot_change(run_dir: object, changes: list[str]) -> UserError:
    return UserError(
        f"{run_dir} holds a run, and continuing it cannot change {', '.join(changes)}.\n"
        "Leave that as it was, or choose another --run_dir."
    )


def refuse_idle_settings(config: Config, given: list[str], changed: list[str]) -> None:
    for name in given:
        if name.startswith("re3.") and config.exploration != "re3":
            raise UserError(f"{name} has no effect without RE3. Add --exploration=re3.")
    for name in changed:
        if name in config.agent._implied(config):
            raise UserError(
                f"{config.agent.name} works out its {name} from the size of a batch. "
                "Leave it out, and change --agent.batch_size."
            )
        if config.dataset and name in _ONLINE_ONLY:
            raise UserError(
                f"{name} has no effect with --dataset, which plays no frames and draws from all of "
                "the data. Leave it out: --updates is the run's length."
            )
        if name == "updates" and not config.dataset:
            raise UserError(
                "updates is the length of a run on a --dataset. Add one, or use --frames."
            )
        if name.startswith("distributed.") and not config.distributed.actors:
            raise UserError(f"{name} has no effect without actors. Add --distributed.actors=N.")
        if name == "demo_share" and not config.demos:
            raise UserError("demo_share has no effect alone. Name a dataset with --demos.")


def choices_with(agent: str) -> dict[str, Iterable[str]]:
    """The values of the settings that depend on the registry."""
    return {"agent.name": AGENTS, "observation": find_agent(agent).observes}


def _check_observation(agent: str, observation: str) -> None:
    observes = find_agent(agent).observes
    if observation not in observes:
        others = [name for name in AGENTS if observation in AGENTS[name].observes]
        raise UserError(
            f"{agent} cannot learn from --observation={observation}. Use "
            f"--observation={observes[0]}, or an --agent that can: {', '.join(others)}."
        )


def refuse_other_agents_settings(agent: str, names: Iterable[str]) -> None:
    own = _settings_of(agent)
    for name in names:
        if not name.startswith("agent.") or name in own:
            continue
        if owners := [other for other in AGENTS if name in _settings_of(other)]:
            listed = ", ".join(each.removeprefix("agent.") for each in own[1:])
            raise UserError(
                f"{name} is a setting of {', '.join(owners)}, and not of {agent}. "
                f"Leave it out, or change --agent.\n{agent} has: {listed}."
            )


def _settings_of(agent: str) -> list[str]:
    return [setting.name for setting in find_agent(agent).config_class().walk("agent.")]


def _check_reverb(replay: ReplayConfig) -> None:
    if not replay.address:
        return
    if not _is_address(replay.address, suffix="(?:/.+)?"):
        raise UserError(
            f"replay.address must be HOST:PORT or HOST:PORT/TABLE, not {replay.address!r:.60}."
        )
    if replay.backend != "reverb":
        raise UserError(
            "replay.address names a Reverb server, but replay.backend is local. "
            "Leave one of them out: a run keeps the backend that it started with."
        )


def _check_actors(config: Config) -> None:
    address = config.distributed.address
    if address not in ("", "auto") and not _is_address(address):
        raise UserError(
            f"distributed.address must be HOST:PORT or auto, not {address!r:.60}. "
            "Give the one that `ray start --head` printed, and run on one of the cluster's nodes."
        )
    if not config.distributed.actors:
        return
    if config.dataset:
        raise UserError("A run on a --dataset plays no frames. Leave out --distributed.actors.")
    for name in ("eval_in_training_env", "env.replay_on_resume"):
        if operator.attrgetter(name)(config):
            raise UserError(f"{name} cannot reach the environments of actors. Leave one out.")
    if _in_main(config):
        raise UserError("Actors cannot import __main__. Move your class to a module of its own.")


def _is_address(text: str, suffix: str = "") -> bool:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})" + suffix, text, re.ASCII)
    return match is not None and 0 < int(match[1]) < 2**16


def _in_main(config: Config) -> bool:
    return "__main__" in modules_named(code_of_run(config))


def obstacle_to_background(config: Config) -> str:
    """Why evaluation cannot run there, or ""."""
    if config.eval_in_training_env:
        return "eval_in_training_env leaves no environment for it"
    return "another process cannot import __main__" if _in_main(config) else ""


def no_background(why: str) -> UserError:
    return UserError(f"Evaluation cannot run in the background: {why}. Use --eval_mode=inline.")


def total_envs(config: Config) -> int:
    return config.num_envs * max(config.distributed.actors, 1)
