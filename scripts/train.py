"""Usage: drqv2 train [FLAGS]

Trains an agent, or continues the run in --run_dir. This takes minutes on a CPU:

  drqv2 train --preset=quick --task=cartpole_swingup --run_dir=runs/first

`drqv2 agents` lists the agents. The defaults below are the paper's for the
default task. Flags override --config, which overrides the preset. A frame is
one step of the simulator, and a step is one action.
"""

import json
import re
import sys
from pathlib import Path

import jax
from absl import flags

from drqv2.config.files import read_config
from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.launch.packs import MOST_SEEDS, check_distinct
from drqv2.launch.seeds import train_seeds
from drqv2.launch.train import train
from drqv2.runs.folder import RunFolder
from drqv2.scripts.command import command, parse_known
from drqv2.scripts.config_flags import parse_config
from drqv2.system import hosts
from drqv2.system.device import start_jax


def _own_flags() -> flags.FlagValues:
    """They say how this process takes part, so a run does not record them."""
    values = flags.FlagValues()
    text = "Train these seeds together, as in 1,2,3 or 1-10. Each has a folder inside --run_dir."
    flags.DEFINE_string("seeds", None, text, values)
    text = "Machines that share the seeds, or one run's batch. Each runs this command."
    flags.DEFINE_integer("hosts", 1, text, 1, 64, values)
    flags.DEFINE_integer("host", None, "Which of --hosts this is, from 0.", 0, None, values)
    text = "Where --hosts meet to share a batch: host 0's name and a free port, as in node1:7000."
    flags.DEFINE_string("coordinator", "", text, values)
    return values


def _host_of(given: flags.FlagValues) -> int:
    if given.hosts == 1 and (given.host or given.coordinator):
        raise UserError("--host and --coordinator need --hosts, the number of machines.")
    if given.coordinator and given.seeds is not None:
        raise UserError("Hosts that share --seeds do not meet. Leave out --coordinator.")
    if given.hosts > 1 and given.host not in range(given.hosts):
        raise UserError(f"Give each machine a --host of its own, from 0 to {given.hosts - 1}.")
    return given.host or 0


def _on_all_hosts(config: Config, given: flags.FlagValues) -> Config:
    hosts.join(given.coordinator, given.hosts, given.host)
    start_jax(config.device)
    total = jax.device_count()
    if given.devices and config.devices != total:
        raise UserError(f"A run on several hosts takes all their devices. Use --devices={total}.")
    return config.updated({"devices": total})


def _read_seeds(text: str, most: int) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part, re.ASCII)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UserError(
                f"--seeds={text:.60} should be whole numbers or rising ranges, as in 1,2,3 or 1-10."
            )
        seeds += span[: most + 1]
        if len(seeds) > most:
            raise UserError(f"--seeds has more than {most}. Train them in parts.")
    return seeds


def _configs(arguments: list[str], seeds: list[int], early: flags.FlagValues) -> list[Config]:
    file = read_config(Path(early.config)) if early.config else None
    root = early.run_dir or (str(file.settings.get("run_dir", "")) if file else "")
    if root and RunFolder(root).holds_run():
        raise UserError(f"{root} is one run. With --seeds, give the folder that holds the runs.")
    configs = []
    for seed in seeds:
        own = [f"--seed={seed}", f"--run_dir={Path(root, f'seed={seed}') if root else ''}"]
        configs.append(parse_config(_own_flags(), [*arguments, *own], __doc__, file))
    return configs


@command
def main(arguments: list[str]) -> None:
    early = _own_flags()
    for name in ("config", "run_dir", "seed", "devices"):
        flags.DEFINE_string(name, None, "", early)
    parse_known(early, arguments, known_only=True)
    host = _host_of(early)
    if early.seeds is None:
        folder = RunFolder(early.run_dir or "")
        if early.run_dir and not folder.holds_run() and any(folder.path.glob("seed=*/config.json")):
            raise UserError(
                f"{early.run_dir} holds several seeds. Add --seeds, or name one of its folders."
            )
        config = parse_config(_own_flags(), arguments, __doc__)
        train(config if early.hosts == 1 else _on_all_hosts(config, early))
    elif early.seed is not None:
        raise UserError("--seed and --seeds are both given. Leave one out.")
    else:
        seeds = _read_seeds(early.seeds, MOST_SEEDS * early.hosts)
        if len(seeds) < early.hosts:
            raise UserError(f"{early.hosts} hosts need a seed each. Give more --seeds.")
        check_distinct(seeds)
        train_seeds(_configs(arguments, seeds[host :: early.hosts], early))


@command
def together(runs: list[str]) -> None:
    """For a sweep. Each is one run's flags, as JSON."""
    train_seeds([parse_config(flags.FlagValues(), json.loads(run), __doc__) for run in runs])


if __name__ == "__main__":
    sys.exit(main(None))
