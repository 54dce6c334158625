"""Shares an agent's batches between the replay and the demonstrations, if the settings allow."""

from pathlib import Path

from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.launch.rules import total_envs
from drqv2.replay.store.manifest import Manifest
from drqv2.sampling.draws import Draw, Draws, Needs, batch_specs, part_of
from drqv2.sampling.queue import queues_of
from drqv2.specs import OBJECTIVES


def parts_of(config: Config, needs: Needs) -> dict[str, Needs]:
    """What each replay gives, by its name in a checkpoint."""
    share = config.demo_share if config.demos else 0.0
    own = {"dataset" if config.dataset else "replay": part_of(needs, False, share)}
    return own | ({"demos": part_of(needs, True, share)} if config.demos else {})


def check(config: Config, needs: Needs) -> None:
    if isinstance(needs, Draws) and config.replay.backend != "local":
        raise UserError(
            f"With these settings, {config.agent.name} makes draws of its own, such as by "
            "priority, and Reverb samples only uniformly. Use --replay.backend=local."
        )
    for queue in queues_of(needs):
        _check_queue(config, queue)
    for batch in sorted(batch_specs(needs), key=lambda batch: -batch.steps):
        steps = batch.steps * total_envs(config)
        if not config.dataset and min(config.seed_steps, config.replay.capacity) < steps:
            raise UserError(
                f"The agent learns from windows of {batch.steps} steps. Set --seed_frames to at "
                f"least {steps * config.env.action_repeat}, and --replay.capacity to at least "
                f"{steps}."
            )
        if config.devices > 1 and config.simulator == "device":
            raise UserError(
                "With --simulator=device, devices can share seeds, but not one run's batch. "
                "Add --seeds, or leave out --devices."
            )
        if batch.size % config.devices:
            raise UserError(
                f"{config.devices} devices cannot share a batch of {batch.size} evenly. "
                "Change --devices or --agent.batch_size."
            )
    _check_demos(config, [*needs.by_name.values()] if isinstance(needs, Draws) else [Draw(*needs)])


def _check_queue(config: Config, queue: Draw) -> None:
    for flag in ("dataset", "demos"):
        if getattr(config, flag):
            raise UserError(
                f"{config.agent.name} learns only from its own new steps. Leave out --{flag}."
            )
    if config.replay.capacity < (least := (config.replay.lag + 2) * queue.size):
        raise UserError(f"The queue needs a --replay.capacity of at least {least}. Raise it.")


def _check_demos(config: Config, draws: list[Draw]) -> None:
    sources, name = {draw.source for draw in draws}, config.agent.name
    if "demos" in sources and not config.demos:
        raise UserError(f"{name} learns from demonstrations. Name a dataset or a run with --demos.")
    if sources == {"demos"}:
        raise UserError(f"{name} draws only from --demos. Let it draw from a --dataset instead.")
    if config.demos and sources == {"replay"}:
        raise UserError(f"{name} draws nothing from --demos. Leave that out.")
    if "mixed" not in sources and config.demo_share != Config.demo_share:
        raise UserError(f"{name} sets its own draws from --demos. Leave out --demo_share.")
    for draw in draws if config.demos else ():
        demos = round(config.demo_share * draw.size)
        if draw.source == "mixed" and not 0 < demos < draw.size:
            raise UserError(
                f"A demo_share of {config.demo_share} gives the demonstrations {demos} of a "
                f"batch's {draw.size} samples. Leave at least one to each side. To learn from "
                "them alone, use --dataset."
            )


def check_extras(config: Config, needs: Needs, directory: Path, store: Manifest) -> None:
    for name, array in needs.extras.items() if isinstance(needs, Draws) else ():
        if store.extras.get(name) == array:
            continue
        if name == OBJECTIVES:
            raise UserError(
                f"{config.agent.name} needs {array.shape[0]} rewards for each step, and "
                f"{directory} does not hold those. Use the steps of a run on this task."
            )
        raise UserError(
            f"{config.agent.name} records {name} as {array.dtype}{list(array.shape)} with each "
            f"action, and {directory} does not hold that. Use steps that this agent stored."
        )
