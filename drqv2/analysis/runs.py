"""Finds run folders, ours and the official code's, and says what each one ran."""

import itertools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drqv2.analysis.columns import Column
from drqv2.config.eval_tasks import changes_by_test
from drqv2.config.files import ConfigFile, read_config
from drqv2.config.paper_tasks import PAPER_TASKS
from drqv2.config.schema import Config
from drqv2.config.settings import ARGUMENTS
from drqv2.errors import UserError, unknown_name
from drqv2.runs.folder import OFFLINE_PHASE
from drqv2.runs.migrations import completed
from drqv2.system.secrets import hidden
from drqv2.training.clock import clock_of_frames, clock_of_updates

_log = logging.getLogger(__name__)
LOGS = ("eval", "train", "metrics")
OFFICIAL, OTHER = "official", "other"
NO_TASK = "no task"
DATA = {"dataset", "demos"}  # As settings, these are FOLDER@CHECKSUM, since paths may change.
# These choose a preset's values.
_CHOOSING = ("agent.name", "preset", "observation", "eval_in_training_env", "simulator", *DATA)
_MOST_FOLDERS = 100_000
_BULKY = {"replay", "checkpoints", "videos", "images", "tensorboard", "buffer", "code"}
_BULKY |= {OFFLINE_PHASE}  # It is drawn with its run.


class Run(NamedTuple):
    folder: Path
    task: str
    group: str  # Its label, or else its agent.
    seed: int | None
    settings: dict[str, Any]  # Those that runs must share to be averaged.
    frames: int | None = None  # Its budget.
    tick: int = 1  # The frames in one step of all its environments.
    driver: str = ""  # What drew its images.
    unit: str = "frame"  # What its logs count as frames: "update" for a run on a dataset.
    usual: frozenset[str] = frozenset()  # The settings that are known to be as its preset has them.
    part: str = ""  # Which of its folder's curves this is: a test of --eval_tasks, or a baseline's.
    returns: Column | None = None  # A baseline's. It has no logs.
    tests: Mapping[str, Mapping[str, Any]] = {}  # What each of --eval_tasks changes.
    # Runs of commit 86ffd23 do not. They also count a value that was not given as 0.
    records_code: bool = False
    offline_updates: int = 0
    frames_per_update: float = 1  # Online. Its offline phase is drawn to the same scale.

    @property
    def scored_on(self) -> str:
        """Its task, or that of the test which it stands for."""
        return str(self.tests.get(self.part, {}).get("task", self.task))

    @property
    def key(self) -> tuple[Path, str]:
        return self.folder, self.part

    @property
    def name(self) -> str:
        return f"the run in {self.folder.name}" if self.seed is None else f"seed {self.seed}"

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.csv"


def find_runs(directories: Sequence[Path]) -> list[Run]:
    """The runs in and under the directories, each once."""
    runs: dict[Path, Run] = {}
    for directory in directories:
        if not directory.is_dir():
            raise UserError(f"{directory} is not a folder. Give the folders that hold the runs.")
        found = list(_search(directory))
        if not found:
            raise UserError(
                f"There is no run in or under {directory}. "
                "Give a folder that `drqv2 train` wrote, or one with an eval.csv."
            )
        runs = {run.folder.resolve(): run for run in found} | runs
    return sorted(_told_apart(list(runs.values())), key=lambda run: (run.seed or 0, run.folder))


def run_at(folder: Path) -> Run:
    """One that has a config.json."""
    return _our_run(folder, read_config(folder / "config.json"))


def with_task_from(argument: str, runs: Sequence[Run]) -> list[Run]:
    """For a family of tasks under one name, such as Meta-World's."""
    name = f"env.arguments.{argument}"
    if not any(name in run.settings for run in runs):
        known = {n.rpartition(".")[2] for run in runs for n in run.settings if ".arguments." in n}
        raise unknown_name(
            "--task_argument", argument, known, "" if known else "The runs have none."
        )
    return [
        run._replace(
            task=str(run.settings.get(name, run.task)),
            settings={key: value for key, value in run.settings.items() if key != name},
        )
        for run in runs
    ]


def _told_apart(runs: list[Run]) -> list[Run]:
    """Logs with no config.json may be of different methods, which only their folders name."""
    methods = {
        run.folder: _method_words(run) for run in runs if run.group == OFFICIAL and not run.frames
    }
    if len(set(methods.values())) < 2:
        return runs
    levels = zip(*methods.values(), strict=False)
    shared = len(list(itertools.takewhile(lambda words: len(set(words)) == 1, levels)))
    return [
        run._replace(group=OTHER, settings={"folder": "/".join(words[shared:]), **run.settings})
        if (words := methods.get(run.folder)) is not None
        else run
        for run in runs
    ]


def _method_words(run: Run) -> tuple[str, ...]:
    """Its folders' names, without the task, the seed, the time or a job's number."""
    *above, own = (part.lower() for part in run.folder.parts)
    own = re.sub(r"[a-z][\w.]*(@\w+)?=[^,]*", "", own)  # Those are settings already.
    own = re.sub(r"^\d+(?![a-z\d])" + r"|(?<![a-z\d])\d+$" * (run.seed is None), "", own)
    task = r"[\W_]*".join(map(re.escape, run.task.split("_")))
    noise = rf"(task\w*=)?(ball_in_)?{task}|(seed|run|s)[=_-]?\d+|\d{{4,}}([.:_-]\d+)*"
    parts = (re.sub(rf"(?<![a-z\d=.])({noise})(?![a-z\d])", " ", part) for part in (*above, own))
    words = ("_".join(re.findall(r"[^\W_]+", part)) for part in parts)
    return tuple(word for word in words if re.search(r"[^\d_]", word))


def _search(directory: Path) -> Iterator[Run]:
    def refuse(error: OSError) -> None:
        raise error  # Or the seeds in an unreadable folder would go missing unseen.

    seen: set[str] = set()
    for folder, inner, files in os.walk(directory, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        if len(seen) > _MOST_FOLDERS:
            raise UserError(f"{directory} has over {_MOST_FOLDERS:,} folders. Give one inside it.")
        run = _run_in(Path(folder), files)
        inner[:] = sorted(n for n in inner if not n.startswith(".") and not (run and n in _BULKY))
        if run:
            yield run
        elif {"train.log", "train.csv"} & set(files):  # As when a sweep's run failed to start.
            _log.warning(f"{folder!r} has no config.json and no eval.csv, and is left out.")


def _run_in(folder: Path, files: list[str]) -> Run | None:
    has_logs = any(f"{log}.csv" in files for log in LOGS)
    if (folder / "config.json").is_file():
        try:
            config = read_config(folder / "config.json")
        except UserError:
            if has_logs:
                raise
            return None  # Some other program's.
        if config.provenance or (has_logs and "task" in config.settings):
            return _our_run(folder, config)
    return _official_run(folder) if "eval.csv" in files else None


def _our_run(folder: Path, config: ConfigFile) -> Run:
    """Uses only the shared schema, since an agent's own would import JAX, or a user's code."""
    schema = {setting.name: setting for setting in Config().walk()}
    values = {name: setting.value for name, setting in schema.items()}
    values |= completed(config.settings, schema)
    try:
        values |= {name: setting.checked(values[name]) for name, setting in schema.items()}
    except UserError as error:
        raise UserError(f"Cannot read {config.path}: {error}") from None
    settings = {name: value for name, value in values.items() if name not in ("task", "seed")}
    settings |= hidden({name: x for name, x in settings.items() if name.startswith(ARGUMENTS)})
    for name, _, _, rule in schema.values():
        if not rule.defines_run or (rule.needs and values[rule.needs[0]] != rule.needs[1]):
            del settings[name]
    # No limit of 1,000 frames or more cuts an episode of dm_control's, unless that is endless.
    ends_itself = re.fullmatch(r"(?!lqr)[a-z\d_]+", values["task"])
    limit = values["eval_max_frames"]
    settings["eval_max_frames"] = 0 if ends_itself and limit >= 1000 else limit
    if values["eval_in_training_env"]:  # Each evaluation then cuts a training episode.
        settings["eval_every"] = values["eval_every"]
    settings["distributed.actors"] = values["distributed.actors"]
    if values["distributed.actors"]:  # They decide how stale the policy is that collects.
        settings |= {n: values[n] for n in ("distributed.send_every", "distributed.publish_every")}
    driver, shadows = "", settings.pop("env.shadow_size", 0)
    if values["observation"] == "pixels":
        settings["env.shadow_size"] = shadows
        driver = str(config.provenance.get("renderer", ""))
        settings["renderer"] = values["renderer"] + " in software" * ("software" in driver.lower())
    sources = config.provenance.get("sources") or {}
    if not isinstance(sources, dict):
        raise UserError(f"Cannot read {config.path}: provenance.sources must be an object.")
    settings |= {f"source of {module}": digest for module, digest in sources.items()}
    settings |= {name: str(config.provenance[name]) for name in DATA if name in config.provenance}
    if not config.provenance.get("has_privileged"):  # Every value then means the same.
        settings["env.privileged"] = "none"
    if not values["demos"]:
        del settings["demo_share"]
    run = Config().updated({name: values[name] for name in schema})
    group, task = run.label or run.agent.name, run.task or NO_TASK
    versions, changed = config.provenance.get("versions"), config.provenance.get("changed")
    if isinstance(versions, dict) and "mujoco" in versions:
        settings["mujoco"] = str(versions["mujoco"])
    usual = values.keys() - {*map(str, changed), *_CHOOSING} if isinstance(changed, list) else ()
    clock = (clock_of_updates if values["dataset"] else clock_of_frames)(run)
    facts = clock.length, clock.tick, driver, clock.unit, frozenset(usual)
    tests = {name: hidden(changes) for name, changes in changes_by_test(run.eval_tasks).items()}
    return Run(
        folder,
        task,
        group,
        run.seed,
        dict(_spread(settings)),
        *facts,
        tests=tests,
        records_code="drqv2.agents" in sources,
        offline_updates=run.offline_updates,
        frames_per_update=run.env.action_repeat / run.updates_per_step,
    )


def _spread(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Gives each of a task's arguments a name of its own, and makes every value hashable."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _spread(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value) if isinstance(value, list) else value


def _official_run(folder: Path) -> Run:
    """Hydra names a folder by its overrides, as in `3_seed=2,task=cheetah_run`."""
    path = Path(os.path.abspath(folder))
    names = [path.name, path.parent.name, path.parent.parent.name]
    overrides = _overrides(path.name)
    task = next(filter(None, map(_task_in, names)), None)
    if task is None:
        raise UserError(
            f"Cannot tell the task of {folder / 'eval.csv'}: there is no config.json, and the "
            "folder's name does not give one task.\n"
            "Rename the folder like task=cheetah_run,seed=1."
        )
    seed = re.search(r"(?<![a-z])seed[=_-]?(\d+)", path.name.lower())
    settings = {k: v for k, v in overrides.items() if k not in ("task", "task_name", "seed")}
    return Run(path, task, OFFICIAL, int(seed[1]) if seed else None, settings)


def _overrides(name: str) -> dict[str, str]:
    return dict(re.findall(r"([A-Za-z][\w.]*)(?:@\w+)?=([^,]*)", name))


def _task_in(name: str) -> str | None:
    if named := re.search(r"(?<![a-z])task(?:_name|@\w+)?=(\w+?)(?=_seed|\W|$)", name):
        return named[1].removeprefix("ball_in_").removesuffix("_vision")
    longest_first = "|".join(sorted(PAPER_TASKS, key=len, reverse=True))
    words = re.sub(r"[\W_]+", "_", name.lower())
    found = set(re.findall(rf"(?<![a-z])(?:{longest_first})(?![a-z]|_pure_state)", words))
    return found.pop() if len(found) == 1 else None
