"""What the commands share: parsing flags, help, and turning errors into exit codes."""

import fnmatch
import functools
import itertools
import re
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence

from absl import flags

from drqv2.errors import PREEMPTED, Preempted, UserError, unknown_name
from drqv2.system.streams import outliving_readers

_INTERRUPTED = 130
# These look as if they add up. Of any other flag the last counts, so that a script can override it.
_LISTS = (
    "dataset",
    "demos",
    "env.arguments",
    "env.as_images",
    "eval_tasks",
    "ignore",
    "keys",
    "seeds",
)
_INPUTS = ("config", "env.backgrounds", "init_from", "normalize", "split")


def command(body: Callable[[list[str]], None]) -> Callable[[Sequence[str] | None], int]:
    """Makes a `main` that takes the arguments after the command's name, and returns a status."""

    @functools.wraps(body)
    def main(arguments: Sequence[str] | None = None) -> int:
        from drqv2.reporting.progress import show_messages

        show_messages()
        with outliving_readers():
            return _status_of(body, list(sys.argv[1:] if arguments is None else arguments))

    return main


def _status_of(body: Callable[[list[str]], None], arguments: list[str]) -> int:
    """0 only if the work is done."""
    try:
        body(arguments)
        return 0
    except _HelpShown:
        return 0
    except Preempted as stop:
        print(stop, file=sys.stderr)
        return PREEMPTED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except UserError as error:
        message = str(error)
    except SystemExit as error:
        message = f"Your code called sys.exit({error.code!r:.100}) before the work was done."
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        message = f"{cause}. Check the path, its permissions and the disk."
    print(f"Error: {message}", file=sys.stderr)
    return 1


class _HelpShown(Exception):
    pass


def parse(
    values: flags.FlagValues,
    arguments: list[str],
    usage: str | None,
    positional: int = 0,
    groups: Mapping[str, str] | None = None,
) -> list[str]:
    """Sets `values` from the arguments, and returns the positional ones.

    `groups` are the help's headings, each with patterns for its flags' names.
    """
    if {"-h", "--help", "--helpfull"} & set(arguments):
        print(usage)
        _print_flags(values, groups or {})
        raise _HelpShown
    form = (usage or "").partition("\n")[0]
    rest = parse_known(values, arguments, known_only=False, form=form)
    if len(rest) > positional:
        raise UserError(
            f"Unexpected argument {rest[positional]!r}. Flags are --name=value.\n{form}"
        )
    return rest


def _print_flags(values: flags.FlagValues, groups: Mapping[str, str]) -> None:
    left = list(values)
    for heading, patterns in {**groups, "Other flags": "*"}.items():
        names = [*dict.fromkeys(n for each in patterns.split() for n in fnmatch.filter(left, each))]
        left = [name for name in left if name not in names]
        if groups and names:
            print(f"{heading}:")
        for name in names:
            said = re.sub(r";\s+repeat this option.*", "", values[name].help)  # absl adds that.
            text = textwrap.indent(textwrap.fill(said, 74), " " * 6)
            print(f"  --{'[no]' * values[name].boolean}{name}\n{text}")
        if groups and names:
            print()


def parse_known(
    values: flags.FlagValues, arguments: list[str], known_only: bool, form: str = ""
) -> list[str]:
    _refuse_repeats(arguments)
    try:
        return values(["drqv2", *arguments], known_only=known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in values]
        otherwise = f"See --help.\n{form}".rstrip()
        raise unknown_name("flag", f"--{error.flagname}", known, otherwise) from None
    except flags.Error as error:
        message = re.sub(r"\('Non-boolean.*", "it must be true or false", str(error))
        raise UserError(f"{message.rstrip('.')}. See --help.") from None


def _refuse_repeats(arguments: list[str]) -> None:
    given: dict[str, str] = {}
    for word, following in itertools.pairwise([*arguments, ""]):
        name, equals, value = word.lstrip("-").partition("=")
        value = value if equals else following
        if word[:1] == "-" and name in _LISTS + _INPUTS and given.setdefault(name, value) != value:
            remedy = "Join the values in one, with a comma" if name in _LISTS else "It takes one"
            raise UserError(f"--{name} is given twice, and the first would be lost. {remedy}.")
