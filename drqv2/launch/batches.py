"""Shares an agent's batches between the replay and the demonstrations, if the settings allow."""

from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.modes.base import Mode
from drqv2.sampling.draws import Draw, Draws, part_of
from drqv2.sampling.queue import queues_of


def parts_of(mode: Mode, draws: Draws) -> dict[str, Draws]:
    """What each replay gives, by its name in a checkpoint."""
    config = mode.config
    share = config.demo_share if config.demos else 0.0
    own = {mode.replay_name: part_of(draws, False, share)}
    return own | ({"demos": part_of(draws, True, share)} if config.demos else {})


def check(mode: Mode, draws: Draws) -> None:
    config, name = mode.config, mode.config.agent.name
    if not draws.plain and config.replay.backend != "local":
        raise UserError(
            f"With these settings, {name} makes draws of its own, such as by priority, and Reverb "
            "samples only uniformly. Use --replay.backend=local."
        )
    mode.check_draws(draws)
    for queue in queues_of(draws):
        if config.demos:
            raise UserError(f"{name} learns only from its own new steps. Leave out --demos.")
        if config.replay.capacity < (least := (config.replay.lag + 2) * queue.size):
            raise UserError(f"The queue needs a --replay.capacity of at least {least}. Raise it.")
    for draw in (draw for draw in draws.by_name.values() if draw.size % config.devices):
        raise UserError(
            f"{config.devices} devices cannot share a batch of {draw.size} evenly. "
            "Change --devices or --agent.batch_size."
        )
    _check_demos(config, [*draws.by_name.values()])


def _check_demos(config: Config, draws: list[Draw]) -> None:
    sources, name = {draw.source for draw in draws}, config.agent.name
    if "demos" in sources and not config.demos:
        raise UserError(f"{name} learns from demonstrations. Name a dataset or a run with --demos.")
    if "demos" in sources and config.offline_updates:
        raise UserError(f"{name} cannot learn without its own steps. Leave out --offline_updates.")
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
