"""Refuses settings that cannot work together, and says what would."""

import shutil
from collections.abc import Iterable

from drqv2.agents.parts.vision import check_names
from drqv2.agents.registry import AGENTS, find_agent
from drqv2.config.eval_tasks import changes_by_test, with_absolute_paths, with_secrets_sealed
from drqv2.config.files import absolute, folders_in
from drqv2.config.schema import Config, ReplayConfig
from drqv2.config.settings import ARGUMENTS, is_address, values_of
from drqv2.envs import tasks
from drqv2.envs.rendering.shifts import backgrounds_in
from drqv2.errors import UserError
from drqv2.evaluation.background import no_background, obstacle_to_background
from drqv2.modes import mode_of
from drqv2.system.secrets import sealed


def checked(config: Config) -> Config:
    """Checks each setting and how they combine, and resolves the task's name and the renderer."""
    config = config.updated(values_of(config))
    tests = with_secrets_sealed(config.eval_tasks)
    config = config.updated({ARGUMENTS: sealed(config.env.arguments), "eval_tasks": tests})
    config = config.updated(config.agent.implied_settings(config))
    _check_observation(config.agent.name, config.observation)
    check_names(config.agent)
    config.agent.check_run(config)
    _check_reverb(config.replay)
    if config.replay.backend == "local" and config.replay.prefetch_depth > config.replay.lag:
        raise UserError(
            f"replay.prefetch_depth ({config.replay.prefetch_depth}) is more than replay.lag "
            f"({config.replay.lag}), the number of batches known ahead. Lower the depth."
        )
    if config.eval_mode == "background" and (why := obstacle_to_background(config)):
        raise no_background(why)
    if config.policy_average and getattr(config.agent, "reset_every", 0):
        raise UserError(
            "policy_average would mix the unrelated weights from before and after a reset. "
            "Leave out either it or --agent.reset_every."
        )
    task = tasks.canonical_task(config.task)
    config, mode = config.updated({"task": task}), mode_of(config)
    mode.check(config)
    if not tasks.is_custom_task(task):
        _refuse_custom_tasks_settings(config, task or "a dataset")
    if config.init_weights != "all" and not config.init_from:
        raise UserError("init_weights has no effect alone. Name a run with --init_from.")
    if config.env.success_sha256 and not config.env.success_classifier:
        raise UserError("The run's reward is a classifier's. Give it as --env.success_classifier.")
    if config.env.state_order and config.observation != "state":
        raise UserError("env.state_order is for --observation=state. Leave it out.")
    _check_offline_phase(config)
    _check_shifts(config, task)
    _check_privileged(config, task)
    renderer = tasks.choose_renderer(config.renderer, task, prefer_warp=config.preset == "quick")
    # The usual camera has one spelling, which stays right when a policy is scored on another task.
    camera = "" if config.env.camera == tasks.usual_camera(task) else config.env.camera
    resolved = {"renderer": renderer, "env.camera": camera} | mode.resolved(config)
    data = {"dataset": config.dataset, "demos": config.demos}
    paths = {flag: ",".join(map(absolute, folders_in(text))) for flag, text in data.items()}
    paths["steps_from"] = absolute(config.steps_from)
    paths["env.python"] = absolute(shutil.which(config.env.python) or config.env.python)
    paths["env.success_classifier"] = absolute(config.env.success_classifier)
    paths["env.backgrounds"] = absolute(config.env.backgrounds)
    paths["eval_tasks"] = with_absolute_paths(config.eval_tasks)
    if file := getattr(config.agent, "encoder_file", ""):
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
            configs[name] = test = checked(mode_of(config).on_host(config).updated(changes))
            if test.env.backgrounds:
                backgrounds_in(test.env.backgrounds)
        except UserError as error:
            raise UserError(f"For {name} in eval_tasks: {error}") from error
    return configs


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


def _check_offline_phase(config: Config) -> None:
    if not config.offline_updates:
        return
    if not config.demos or config.dataset:
        raise UserError("offline_updates learns from --demos. Name the data so, with no --dataset.")
    if config.control_rate or config.eval_in_training_env:
        raise UserError(
            "offline_updates opens a second environment, and this run is set up for one.\n"
            "Train on the --dataset first, and give that run as --init_from."
        )


def _check_privileged(config: Config, task: str) -> None:
    if config.env.privileged != "state":
        return
    if not (config.observation == "pixels" and tasks.is_dm_control(task)):
        raise UserError(
            "env.privileged=state is for an agent that sees pixels of dm_control. Leave it out. "
            "A task of your own gives its critic the keys that begin with `privileged`."
        )
    if config.renderer == "warp_batch" and config.simulator == "host":
        raise UserError("warp_batch passes on no state for the critic. Use --renderer=warp or gl.")


def _refuse_custom_tasks_settings(config: Config, task: str) -> None:
    for name in ("arguments", "as_images", "python", "success_classifier"):
        if getattr(config.env, name):
            raise UserError(f"env.{name} is for a task of your own, and {task} takes none.")
    if config.env.normalize == "bounds":
        raise UserError(f"{task} declares no bounds for its states. Use --env.normalize=running.")


def refuse_idle_settings(config: Config, given: list[str], changed: list[str]) -> None:
    for name in given:
        if name.startswith("re3.") and config.exploration != "re3":
            raise UserError(f"{name} has no effect without RE3. Add --exploration=re3.")
    for name in changed:
        if name in config.agent.implied_settings(config):
            raise UserError(
                f"{config.agent.name} works out its {name} from the size of a batch. "
                "Leave it out, and change --agent.batch_size."
            )
        if refusal := mode_of(config).refusal_of(name):
            raise UserError(refusal)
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
    if not is_address(replay.address, suffix="(?:/.+)?"):
        raise UserError(
            f"replay.address must be HOST:PORT or HOST:PORT/TABLE, not {replay.address!r:.60}."
        )
    if replay.backend != "reverb":
        raise UserError(
            "replay.address names a Reverb server, but replay.backend is local. "
            "Leave one of them out: a run keeps the backend that it started with."
        )
