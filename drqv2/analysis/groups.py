"""Decides which runs are seeds of one experiment, and names each such group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from drqv2.analysis.runs import DATA, Run
from drqv2.errors import unknown_name
from drqv2.runs.migrations import completed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_LONGEST_NAME = 3  # In settings.
# These choose other settings' defaults, so they are the best names for a difference.
_CAUSES = ("agent.name", "dataset", "demos", "preset", "observation", "exploration", "renderer")


class Group(NamedTuple):
    """Runs of one task that may be averaged. Its name links it to other tasks' groups."""

    task: str
    name: str
    runs: list[Run]
    notes: list[str]


def split_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return dict(parts)


def group_runs(runs: Sequence[Run], ignored: Collection[str] = ()) -> list[Group]:
    """In the order of their names, with a setting's values in the order of their size."""
    runs = _with_code_assumed(_migrated(_with_data_named(runs)))
    known = {name for run in runs for name in run.settings}
    if unknown := set(ignored) - known:
        raise unknown_name("setting to ignore", min(unknown), known)
    whole = {run.folder: run for run in runs}
    blind = (
        run._replace(settings={k: v for k, v in run.settings.items() if k not in ignored})
        for run in runs
    )
    families = split_by(blind, lambda run: run.group)
    groups = [group for name in sorted(families) for group in _split(families[name])]
    for group in groups:
        if differing := _differing([whole[run.folder] for run in group.runs]):
            group.notes.append(f"The seeds differ in {', '.join(differing)}, which is ignored.")
    return groups


def differences_between_tasks(groups: Sequence[Group]) -> list[str]:
    """The settings in which one name's groups differ, but for what the presets explain."""
    runs = [group.runs[0] for group in groups]

    def matters(name: str) -> bool:
        if name in DATA:  # Each task has its own, so it counts only if some have none.
            return any(name not in run.settings for run in runs)
        values = {run.settings[name] for run in runs if name in run.settings}
        # A user's task brings its own module.
        return len(values) > 1 and not _from_presets(name, runs)

    return [name for name in _differing(runs) if matters(name)]


def _migrated(runs: Sequence[Run]) -> list[Run]:
    """An agent's settings are those that any of its runs has, since its code is not imported."""
    names = defaultdict[Any, set[str]](set)
    for run in runs:
        names[run.settings.get("agent.name")] |= {n for n in run.settings if n.startswith("agent.")}
    return [
        run._replace(settings=completed(run.settings, names[run.settings.get("agent.name")]))
        for run in runs
    ]


def _with_code_assumed(runs: Sequence[Run]) -> list[Run]:
    """A run from before some code was recorded is taken to have had it, if the others agree."""
    assumed = {}
    for key, alike in split_by(runs, _experiment).items():
        records = {
            name
            for run in alike
            if run.records_code
            for name in run.settings
            if name.startswith("source of ")
        }
        known = {n: {r.settings[n] for r in alike if n in r.settings} for n in records}
        assumed[key] = {name: min(values) for name, values in known.items() if len(values) == 1}
    return [
        run._replace(settings=assumed[_experiment(run)] | run.settings)
        if not run.records_code
        else run
        for run in runs
    ]


def _experiment(run: Run) -> Hashable:
    return run.task, run.group, run.settings.get("agent.name")


def _with_data_named(runs: Sequence[Run]) -> list[Run]:
    """Within a task, checksums tell data apart. Between tasks, folders' names link it."""
    folders: dict[tuple[str, str], str] = {}  # By task and checksum.
    for run in runs:
        for name in DATA & run.settings.keys():
            folder, _, checksum = run.settings[name].rpartition("@")
            folders[run.task, checksum] = min(folder, folders.get((run.task, checksum), folder))
    uses = Counter((task, folder) for (task, _), folder in folders.items())

    def shown(run: Run, name: str) -> str:
        checksum = run.settings[name].rpartition("@")[2]
        folder = folders[run.task, checksum]
        return folder if uses[run.task, folder] == 1 else f"{folder}@{checksum}"

    return [
        run._replace(settings=run.settings | {n: shown(run, n) for n in DATA & run.settings.keys()})
        for run in runs
    ]


def _split(runs: list[Run]) -> list[Group]:
    tasks = split_by(runs, lambda run: run.task)
    differing = {task: _differing(tasks[task]) for task in tasks}
    # Every task is named by the same settings, or a group would lose its name where it ran alone.
    names = sorted(set().union(*differing.values()), key=_causes_first)
    if len(names) > _LONGEST_NAME:
        names = _enough(names, runs)
    # It is drawn beside the published curves, and must not pass for the paper's settings.
    if "preset" not in names and runs[0].settings.get("preset") == "fast":
        names = ["preset", *names]
    own = {name: _preset_values(name, tasks) for name in names}
    parts = split_by(runs, lambda run: (run.task, _values(run, names)))
    groups = []
    for task, values in sorted(parts, key=lambda part: [_by_size(value) for value in part[1]]):
        words = [
            f"{name}={'preset' if (task, value) in own[name] else _shown(name, value)}"
            for name, value in zip(names, values, strict=True)
        ]
        notes = _notes(parts[task, values])
        if differing[task]:
            notes.append(
                f"Runs of {runs[0].group} differ in {', '.join(differing[task])}, "
                "so they are split and not averaged together. See --ignore."
            )
        groups.append(Group(task, ", ".join([runs[0].group, *words]), parts[task, values], notes))
    return groups


def _notes(runs: list[Run]) -> list[str]:
    notes = []
    for seed, count in Counter(run.seed for run in runs).items():
        if seed is not None and count > 1:
            folders = ", ".join(str(run.folder) for run in runs if run.seed == seed)
            notes.append(
                f"Seed {seed} counts {count} times, though its runs are not independent: {folders}."
            )
    for name, value in runs[0].settings.items():
        if name.startswith("source of ") and "+" in str(value):
            notes.append(f"The {name} was changed in the middle of these runs.")
    if len(drivers := sorted({run.driver for run in runs} - {""})) > 1:
        notes.append(f"The seeds began with different renderer drivers: {'; '.join(drivers)}.")
    return notes


def _values(run: Run, names: Iterable[str]) -> tuple[Any, ...]:
    return tuple(run.settings.get(name) for name in names)


def _differing(runs: Sequence[Run]) -> list[str]:
    names = sorted({name for run in runs for name in run.settings}, key=_causes_first)
    return [name for name in names if len({run.settings.get(name) for run in runs}) > 1]


def _enough(names: list[str], runs: list[Run]) -> list[str]:
    """Leaves out each setting that tells no more runs apart than those before it."""

    def parts(names: list[str]) -> int:
        return len({(run.task, _values(run, names)) for run in runs})

    return [name for i, name in enumerate(names) if parts(names[: i + 1]) > parts(names[:i])]


def _preset_values(name: str, tasks: Mapping[str, list[Run]]) -> set[tuple[str, Any]]:
    """Each task's own value, where the preset gives the tasks different ones."""
    usual = {task: {x.settings.get(name) for x in tasks[task] if name in x.usual} for task in tasks}
    if all(len(each) == 1 for each in usual.values()) and len(set().union(*usual.values())) > 1:
        return {(task, value) for task in usual for value in usual[task]}
    # An older run did not record that. It shows if one override was tried on every task.
    values = [{run.settings.get(name): run for run in runs} for runs in tasks.values()]
    common = set.intersection(*map(set, values))
    own = [run for each in values for value, run in each.items() if value not in common]
    if [run.task for run in own] == list(tasks) and _from_presets(name, own):
        return {(run.task, run.settings.get(name)) for run in own}
    return set()


def _from_presets(name: str, runs: Sequence[Run]) -> bool:
    """Whether the runs have their presets' values, or one same value where those set none."""
    if all(name in run.usual for run in runs):
        return True
    unset = set()  # An older run did not record that. It is the papers' tables that vary by task.
    for run in runs:
        values = _papers_values(run)
        if name not in values:
            unset.add(run.settings.get(name))
        elif values[name] != run.settings.get(name):
            return False
    return len(unset) <= 1


def _papers_values(run: Run) -> dict[str, Any]:
    agent = run.settings.get("agent.name")
    if agent not in ("drqv2", "drq", "sac_ae") or run.settings.get("preset") == "quick":
        return {}
    from drqv2.agents.registry import AGENTS  # Only now, since it imports JAX.

    values: dict[str, Any] = AGENTS[agent].preset("paper", run.task)
    return values


def _causes_first(name: str) -> tuple[int, str]:
    return _CAUSES.index(name) if name in _CAUSES else len(_CAUSES), name


def _by_size(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))


def _shown(name: str, value: Any) -> str:
    if name.startswith("source of "):
        return "+".join(digest[:8] for digest in str(value or "none").split("+"))
    if value is None or value == "":
        return "none" if name in DATA else "default"
    return str(value).lower() if isinstance(value, bool) else str(value)
