"""Usage: drqv2 trust DIR...

Lets drqv2 run the code that these runs name, and call their servers, from now on. Read that code
first, since it can do all that you can. Give the command in the folder that you will work in.
"""

import sys
from pathlib import Path

from absl import flags

from drqv2.config.files import read_config
from drqv2.errors import UserError
from drqv2.runs.trust import named_in, trust
from drqv2.scripts.command import command, parse
from drqv2.system.private import private_folder


@command
def main(arguments: list[str]) -> None:
    words = parse(flags.FlagValues(), arguments, __doc__, positional=len(arguments))
    if not words:
        raise UserError("Which run? Give its folder: `drqv2 trust runs/theirs`.")
    for path in (Path(word).expanduser() for word in words):
        settings = read_config(path / "config.json" if path.is_dir() else path).settings
        if not trust(settings):
            raise UserError(
                f"Cannot write in {private_folder('trusted')}. Set XDG_STATE_HOME to a folder "
                "of your own."
            )
        named = [f"Trusted: the {each}." for each in named_in(settings)]
        print("\n".join(named) or f"{path} names no code and no server, and needs no trust.")


if __name__ == "__main__":
    sys.exit(main(None))
