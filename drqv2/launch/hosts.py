"""What each host does in a run whose batch is shared among the devices of several."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.errors import Preempted, UserError, WorkerError
from drqv2.kernels.library import xla_only
from drqv2.launch.assembly import Parts
from drqv2.reporting.progress import show_messages
from drqv2.runs.recorded import defaults
from drqv2.specs import Spec
from drqv2.system.device import start_jax
from drqv2.system.hosts import Hosts, has_joined
from drqv2.system.preemption import StopRequest
from drqv2.training.learner import Learner
from drqv2.training.places.shared import Finished, Shared

_log = logging.getLogger(__name__)


class Team:
    """Host 0 trains as any run does. It sends the others its settings, so theirs do not matter."""

    def __init__(self, config: Config, hosts: Hosts) -> None:
        if config.devices != jax.device_count():
            raise UserError(
                f"A run on several hosts takes all {jax.device_count()} devices. Set devices so."
            )
        if config.offline_updates:
            raise UserError("Several hosts share one phase. Use --dataset, and then --init_from.")
        self._hosts, self._mesh = hosts, jax.sharding.Mesh(jax.devices(), ("devices",))
        self.leads, self.folder = jax.process_index() == 0, Path()

    def lead(self, parts: Parts) -> Shared:
        config, group = parts.mode.config, parts.group
        place = Shared(self._hosts, self._mesh, config.deterministic)
        place.tell({"settings": values_of(config), "spec": parts.spec.to_json(), "of": group})
        return place

    def follow(self) -> Path:
        """Ends as host 0 does, and returns the folder that it has."""
        show_messages()
        try:
            told = Shared(self._hosts, self._mesh).tell({})[0]
            config = defaults(told["settings"]).updated(told["settings"])
            spec, name = Spec.from_json(told["spec"]), config.agent.name
            _log.info(f"Host {jax.process_index()} computes for {name}. Host 0 has the run.")
            place = Shared(self._hosts, self._mesh, config.deterministic)
            with xla_only(True):
                Learner(make_agent(config, spec), spec, config.seed, place, told["of"], name)
            place.serve()
        except Finished as finished:
            return Path(str(finished))


@contextlib.contextmanager
def team_of(config: Config, stop: StopRequest) -> Iterator[Team | None]:
    """None if this host has all the devices. Otherwise the others hear how the block ends."""
    if has_joined():
        start_jax(config.device)
    if not has_joined() or config.devices <= jax.local_device_count():
        yield None
        return
    # Hosts tune a GPU's kernels together, and would wait for ever for one that has them cached.
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    hosts = Hosts(stop)
    try:
        yield (team := Team(config, hosts))
        ending, text = "finished", str(team.folder)
    except BaseException as error:
        ending = "stopped" if isinstance(error, Preempted) else "failed"
        text = str(error) if isinstance(error, UserError | Preempted) else repr(error)
        raise
    finally:
        if hosts.in_touch:
            with contextlib.suppress(WorkerError):  # This host's own ending says more.
                hosts.exchange({"ending": ending, "text": text})
