"""What --distributed.actors needs of the other settings, and the parts that it is made of."""

import contextlib
import operator
from typing import Any, Self

from drqv2.config.schema import Config, code_of_run
from drqv2.config.settings import is_address
from drqv2.errors import UserError
from drqv2.modes.actors.cluster import Cluster
from drqv2.modes.actors.fleet import Fleet
from drqv2.modes.actors.source import STAGES, Actors
from drqv2.modes.base import Mode
from drqv2.reporting.timer import StageTimer
from drqv2.sampling.draws import Draws
from drqv2.specs import Spec
from drqv2.system.user_code import only_here
from drqv2.training.source import Source


class OnActors(Mode):
    can_pack = False

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        address = config.distributed.address
        if address not in ("", "auto") and not is_address(address):
            raise UserError(
                f"distributed.address must be HOST:PORT or auto, not {address!r:.60}. Give the one "
                "that `ray start --head` printed, and run on one of the cluster's nodes."
            )
        for name in ("eval_in_training_env", "env.replay_on_resume"):
            if operator.attrgetter(name)(config):
                raise UserError(f"{name} cannot reach the environments of actors. Leave one out.")
        if why := only_here(code_of_run(config)):
            raise UserError(f"Actors cannot run this: {why}. Move that to a module of its own.")

    @classmethod
    def refusal_of(cls, name: str) -> str:
        return "" if name.startswith("distributed.") else super().refusal_of(name)

    def __init__(self, config: Config, stack: contextlib.ExitStack, like: Self | None) -> None:
        super().__init__(config, stack, like)
        self.streams *= config.distributed.actors

    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source:
        config = self.config
        cluster = self.stack.enter_context(contextlib.closing(Cluster(config)))
        fleet = Fleet(cluster, config, spec, self.renderer)
        return Actors(config, self.clock(config), StageTimer(more=STAGES), fleet)

    def described(self) -> str:
        actors, address = self.config.distributed.actors, self.config.distributed.address
        ray = f"the Ray cluster at {address}" if address else "a Ray of the run's own, on loopback"
        said = f"Actors: {actors}, on {ray}. The same seed will not repeat the run."
        return f"{super().described()}\n{said}"

    def ignored(self) -> dict[str, str]:
        return {}
