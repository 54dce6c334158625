"""The names that a figure and a table show in place of the runs' own."""

from collections.abc import Collection, Sequence

from drqv2.analysis.groups import Group
from drqv2.errors import UserError, unknown_name


def read_renames(pairs: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """Each is OLD=NEW, and either side may have an = of its own."""
    names = {}
    for pair in pairs:
        old = max((name for name in known if pair.startswith(f"{name}=")), key=len, default=None)
        if old is None:
            raise unknown_name("name in --rename=OLD=NEW:", pair.rsplit("=", 1)[0], known)
        names[old] = pair.removeprefix(f"{old}=")
    return names


def renamed(groups: Sequence[Group], names: dict[str, str]) -> list[Group]:
    groups = [group._replace(name=names.get(group.name, group.name)) for group in groups]
    if len({(names.get(group.task, group.task), group.name) for group in groups}) < len(groups):
        raise UserError(
            "--rename would give two rows the same task and group. To average them, see --ignore."
        )
    return groups
