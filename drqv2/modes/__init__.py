"""The ways of training. A new one is a module with a `Mode`, and a line in `MODES`."""

from collections.abc import Callable

from drqv2.config.schema import Config
from drqv2.modes.actors.mode import OnActors
from drqv2.modes.base import Mode
from drqv2.modes.device.mode import OnDevice
from drqv2.modes.host import OnHost
from drqv2.modes.offline import OnDataset
from drqv2.modes.real_time.mode import InRealTime
from drqv2.modes.real_time.replaying import Replaying

MODES: list[tuple[type[Mode], Callable[[Config], object]]] = [
    (Replaying, lambda config: config.steps_from),
    (InRealTime, lambda config: config.control_rate),
    (OnDevice, lambda config: config.simulator == "device"),
    (OnDataset, lambda config: config.dataset),
    (OnActors, lambda config: config.distributed.actors),
]


def mode_of(config: Config) -> type[Mode]:
    """The first that the settings ask for. Its `check` refuses the flags of the others."""
    return next((mode for mode, is_chosen in MODES if is_chosen(config)), OnHost)
