"""Usage: drqv2 agents

Lists the agents by use. `drqv2 train --agent=NAME --help` lists an agent's settings.
"""

import inspect
import re
import sys

from absl import flags

from drqv2.agents.registry import AGENTS
from drqv2.scripts.command import command, parse

_USES = {  # By the folder of the agent's file.
    "online": "Learning by trial and error. Start with drqv2 from pixels, or sac from states.",
    "offline": "Learning from a --dataset alone. Start with td3_bc or iql.",
    "imitation": "Learning from demonstrations, without the task's reward.",
}


@command
def main(arguments: list[str]) -> None:
    parse(flags.FlagValues(), arguments, __doc__)
    for folder, use in _USES.items():
        print(use)
        for name, kind in AGENTS.items():
            if kind.__module__.split(".")[-2] == folder:
                about = inspect.getdoc(inspect.getmodule(kind)) or ""
                paper = re.search(r"arXiv [\d.]+\d", about)
                title, sees = re.split(r"[:.] ", about)[0], " or ".join(kind.observes)
                print(f"  {name:<12}{title:<19}{sees:<17}{paper[0] if paper else ''}")
        print()
    print("Choose one with `drqv2 train --agent=NAME`. For your own, write module:Class.")


if __name__ == "__main__":
    sys.exit(main(None))
