"""Refuses settings for Reverb and for actors that cannot work."""

import operator
import re

from drqv2.config.schema import Config, ReplayConfig
from drqv2.errors import UserError
from drqv2.system.user_code import modules_named


def check_reverb(replay: ReplayConfig) -> None:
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


def check_actors(config: Config) -> None:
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
    if "__main__" in modules_named([config.task, config.agent.name]):
        raise UserError("Actors cannot import __main__. Move your class to a module of its own.")


def _is_address(text: str, suffix: str = "") -> bool:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})" + suffix, text, re.ASCII)
    return match is not None and 0 < int(match[1]) < 2**16
