"""Usage: python -m tests.compat.snapshot VERSION FOLDER [PART...]

Writes what users rely on in VERSION, a commit or a checkout's folder, to FOLDER/PART.json.
The parts are api, flags, presets, actions and arrays. The last trains each agent. The part `runs`
writes those of STORED_V2 into FOLDER instead.
"""

import contextlib
import inspect
import io
import itertools
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from absl import flags as absl_flags

import drqv2
from drqv2 import agents, nn
from drqv2.scripts import cli
from tests.compat import packing, short_runs
from tests.compat.short_runs import AGENTS, settings_of, values_of
from tests.compat.versions import ROOT, call_under

DATA = ROOT / "tests/data"
STORED_V2 = {
    "prioritized_v2": "agent=drqv2 observation=pixels preset=quick agent.prioritized_replay=true "
    "agent.svea=random_conv policy_average=4",
    "mrq_v2": "agent=mrq observation=state preset=quick env.normalize=running",
    "sac_ae_v2": "agent=sac_ae observation=pixels preset=quick",
    "device_v2": short_runs.FEEDS[-2],
    "offline_v2": "agent=td3_bc observation=pixels preset=quick",
}
STORED_RUNS = ("run_v1", "re3_v1", "actors_v1", "offline_v1", *STORED_V2)
_AGENT_MEMBERS = "observes preset batch_spec init policy_params initial_carry act update pictures"
_PAPER_TASKS = """
acrobot_swingup cartpole_balance cartpole_balance_sparse cartpole_swingup cartpole_swingup_sparse
cheetah_run cup_catch finger_spin finger_turn_easy finger_turn_hard hopper_hop hopper_stand
humanoid_run humanoid_stand humanoid_walk pendulum_swingup quadruped_run quadruped_walk reach_duplo
reacher_easy reacher_hard walker_run walker_stand walker_walk
"""
_OTHER_TASKS = "fish_swim counting Pendulum-v1"  # Each kind has a rule of its own.


def api():
    """The documented members, fields and base classes that tests/test_api.py does not pin."""
    found = {}
    public = {name: getattr(m, name) for m in (drqv2, agents, nn) for name in m.__all__}
    classes = {name: kind for name, kind in public.items() if inspect.isclass(kind)}
    spec = drqv2.Spec({"pixels": drqv2.ArraySpec((64, 64, 3), "uint8")}, 1)
    states = drqv2.Spec({"state": drqv2.ArraySpec((2,), "float32")}, 1)
    for name, kind in classes.items():
        if name.endswith("Config"):
            found[name] = _fields(kind())
        elif hasattr(kind, "config_class"):
            agent = kind(kind.config_class(), spec if "pixels" in kind.observes else states)
            found[name] = _members(agent, f"{_AGENT_MEMBERS} config spec")
            found[name]["config_class"] = kind.config_class.__name__
    found["Wrapper"] = _members(agents.Wrapper(agent), "act initial_carry batch_spec")
    found["Spec"] = _members(spec, "images")
    found["network(...)"] = _members(nn.network(abs), "init apply")
    found["ReplayBuffer"] = _members(drqv2.ReplayBuffer, "__enter__ __exit__", arguments=False)
    with contextlib.closing(drqv2.StoreReader(DATA / "run_v1")) as reader:
        found["StoreReader"] = _members(reader, "__len__ spec batch_spec")
    policy = drqv2.load_policy(DATA / "run_v1")
    found["load_policy(...)"] = _members(policy, "__call__ reset action_repeat spec frame")
    with contextlib.closing(drqv2.environment_of(drqv2.make_config({"task": "counting"}))) as env:
        names = "reset reset_with_seed step observation_spec action_spec spec close"
        found["environment_of(...)"] = _members(env, names)
    found["setting(...)"] = {
        keyword: "accepted"
        for keyword in ("minimum", "above", "maximum", "choices")
        if drqv2.setting(1, "", **{keyword: () if keyword == "choices" else 1})
    }
    bases = (Exception, tuple, drqv2.AgentConfig)
    found["base classes"] = {
        f"{name} extends {base.__name__}": True
        for name, base in itertools.product(classes, bases)
        if base in classes[name].__mro__[1:]
    }
    return found


def _members(owner, names, arguments=True):
    def describe(member):
        if isinstance(member, tuple) and all(isinstance(each, str) for each in member):
            return list(member)
        if not (arguments and inspect.isroutine(member)):
            return "present"
        found = inspect.signature(member).parameters.values()
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in found]))

    return {name: describe(getattr(owner, name)) for name in names.split() if hasattr(owner, name)}


def _fields(config):
    """A choice or a freedom is a name of its own, so that more may come and none may go."""
    found = {}
    for setting in config.walk():
        found[setting.name] = setting.value
        found |= {f"{setting.name}={choice}": "accepted" for choice in setting.rule.choices}
        if not setting.rule.defines_run:
            found[f"{setting.name} on resume"] = "may change"
    return found


def flags():
    found = {}
    for command in re.findall(r"^  (\w+) ", _said("--help"), re.M):
        found[command] = _flags_of(command)
    for command, agent in itertools.product(("train", "profile"), AGENTS):
        found[f"{command} --agent={agent}"] = _flags_of(command, f"--agent={agent}")
    return found | _dataset_actions(found["dataset"])


def _said(*arguments):
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
        cli.main(list(arguments))
    return text.getvalue()


def _flags_of(*command):
    """A command defines its flags as it runs, so they are caught on the way to its help."""
    made, init = [], absl_flags.FlagValues.__init__
    with mock.patch.object(absl_flags.FlagValues, "__init__", lambda v: made.append(v) or init(v)):
        _said(*command, "--env.arguments.NAME=1", "--help")
    values, found = max(made, key=len), {}
    for name in values:
        flag = values[name]
        # Where None stands for "not given", only the help has the default.
        stated = re.search(r"\(default: (\S+)\)", flag.help)
        default = stated[1] if stated and flag.default is None else flag.default
        choices = getattr(flag.parser, "enum_values", ())
        found[f"--{name}"] = f"{'string' if choices else flag.flag_type()}, default {default}"
        found |= {f"--{name}={choice}": "accepted" for choice in choices}
    return found


def _dataset_actions(every_flag):
    """They share one help, and each refuses the flags of the others."""
    examples = {}
    for name, kind in every_flag.items():
        value = "" if "=" in name or kind.startswith("bool") else "=8"
        examples[name.split("=")[0]] = name + value
    found, usage = {}, _said("dataset", "--help")
    with tempfile.TemporaryDirectory() as empty:
        for action, folders in re.findall(r"drqv2 dataset (\w+)((?: [A-Z]+\b)+)", usage):
            command = ["dataset", action, *(f"{empty}/{name}" for name in folders.split())]
            taken = [n for n, f in examples.items() if "does not go" not in _said(*command, f)]
            assert len(taken) < len(examples), "The refusal has new words. Look for those above."
            found[f"dataset {action}"] = {"folders": len(folders.split())}
            found[f"dataset {action}"] |= dict.fromkeys(taken, "accepted")
    return found


def presets():
    cases = [
        f"agent={agent} preset={preset} {source}={observation}"
        for agent, observations in AGENTS.items()
        for preset, observation in itertools.product(("paper", "quick", "fast"), observations)
        for source in ("observation", "dataset")
    ]
    # These three have tables by task, and quick chooses its renderer by task.
    tables = [f"agent={agent} preset=paper" for agent in ("drqv2", "drq", "sac_ae")]
    for table in (*tables, "agent=drqv2 preset=quick"):
        cases += [f"{table} task={task}" for task in (_PAPER_TASKS + _OTHER_TASKS).split()]
    for agent, preset in itertools.product(
        ("mrq", "tdmpc2", "d4pg", "gail+sac"), ("quick", "fast")
    ):
        cases += [f"agent={agent} preset={preset} task={task}" for task in _OTHER_TASKS.split()]
    cases += ["agent=drqv2 preset=fast simulator=device"]
    with tempfile.TemporaryDirectory() as folder:
        for observation in ("pixels", "state"):
            path = Path(folder, observation)
            short_runs.write_random_dataset(path, observation, task="cartpole_swingup")
        with contextlib.chdir(folder):
            return {case: _resolved(settings_of(case)) for case in cases}


def _resolved(given):
    values = values_of(drqv2.make_config(given))
    values["dataset"] = Path(values["dataset"]).name
    if "task" in given:  # Or no two tasks would be alike.
        del values["task"]
    return values


def actions():
    """The counting task ignores actions, so its returns cannot show that weights were read."""
    found = {}
    for name in STORED_RUNS:
        policy, random = drqv2.load_policy(DATA / name), np.random.default_rng(0)
        ((key, array),) = policy.spec.observation.items()
        scale = 40 if array.dtype == "uint8" else 1
        seen = (scale * random.random((4, *array.shape))).astype(array.dtype)
        taken = [policy({key: observation}).tolist() for observation in seen]
        found[name] = {f"step {i}": np.round(a, 6).tolist() for i, a in enumerate(taken)}
    return found


def arrays():
    with tempfile.TemporaryDirectory() as folder:
        short_runs.train(folder, short_runs.CASES)
        return {
            case: _saved_arrays(short_runs.folder_of(folder, case)) for case in short_runs.CASES
        }


def _saved_arrays(run):
    state, policy = (short_runs.last_checkpoint(run, kind)[1] for kind in ("state", "policy"))
    # The rest is the episode under way, which the stored runs cover.
    ours = {name: array for name, array in state.items() if re.match(r"(agent|carry)\b", name)}
    return layouts(ours | policy)


def layouts(named):
    return {name: f"{array.dtype}{list(array.shape)}" for name, array in named.items()}


PARTS = {take.__name__: take for take in (api, flags, presets, actions, arrays)}


def write_runs(folder):
    """The offline one's config.json names a folder for its data that is nobody's."""
    with tempfile.TemporaryDirectory() as scratch:
        short_runs.train(scratch, STORED_V2.values(), {"eval_episodes": 2, "video_size": 0})
        shutil.move(Path(scratch, "pixels data"), Path(folder, "dataset_v2"))
        for name, case in STORED_V2.items():
            run = Path(shutil.move(short_runs.folder_of(scratch, case), Path(folder, name)))
            text = (run / "config.json").read_text()
            (run / "config.json").write_text(text.replace(scratch, "/data"))


def write(folder, parts):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for part in parts:
        write_runs(folder) if part == "runs" else packing.write(folder, part, PARTS[part]())


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= {*PARTS, "runs"}:
        sys.exit(__doc__)
    version, folder, *parts = sys.argv[1:]
    call_under(version, __spec__.name, "write", str(Path(folder).absolute()), parts or list(PARTS))
