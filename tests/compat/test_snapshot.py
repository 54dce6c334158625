"""Holds this version to tests/data/released_v2. A change to that needs an upgrade step."""

import contextlib
import inspect
import re
import shutil

import jax
import numpy as np
import pytest

import drqv2
from drqv2.agents.registry import make_agent
from drqv2.datasets.dataset import Dataset
from drqv2.runs.checkpoints import Checkpoints, named_leaves
from tests.compat import packing, same_weights, short_runs, snapshot

WITH_AN_UPGRADE_STEP = (
    "--published was 'bool, default True', and is 'bool, default None', in plot",
    "--eval_max_frames was 'string, default 10000', and is 'string, default 0',",
    "eval_max_frames was 10000, and is 0,",
    "agent.decay_updates was 10000, and is 6000, in agent=iql",
    "renderer was 'gl', and is 'warp', in agent=drqv2 preset=quick",
    "agent.atoms was 51, and is 101, in agent=d4pg preset=quick task=Pendulum-v1",
    "agent.min_return was -150.0, and is -100000.0, in agent=d4pg preset=quick task=Pendulum-v1",
    "agent.max_return was 150.0, and is 100000.0, in agent=d4pg preset=quick task=Pendulum-v1",
)
RETUNED = (
    r", in agent=mrq preset=quick (observation=pixels|dataset=pixels|task=)|"
    r"^(frames|updates\w*|\w+_every|agent.(encoder|n_step|discount|learning_rate|noise_\w+|motion_gain"
    r")) was .*, in agent=drqv2 preset=quick (?!task=Pendulum)"
)


def still_takes(released, now):
    """Whether two signatures differ only in optional arguments at the end."""
    before, after = (
        list(inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters.values())
        for text in (released, now)
    )
    added = after[len(before) :]
    optional = (p.default is not p.empty or p.kind.name.startswith("VAR_") for p in added)
    return after[: len(before)] == before and all(optional)


def breaches(released, now):
    """A line for each thing that went or changed, with the first case that shows it."""
    found = {}
    for case, values in released.items():
        if case not in now:
            found[f"{case} is gone"] = [case]
            continue
        for name, old in values.items():
            if name not in now[case]:
                found.setdefault(f"{name} is gone", []).append(case)
            elif (new := now[case][name]) != old:
                signatures = all(isinstance(v, str) and v.startswith("(") for v in (old, new))
                if not (signatures and still_takes(old, new)):
                    found.setdefault(f"{name} was {old!r}, and is {new!r}", []).append(case)
    return [
        f"{what}, in {first}" + f" and {len(more)} more" * bool(more)
        for what, (first, *more) in found.items()
    ]


@pytest.mark.parametrize("part", ["api", "flags", "presets"])
def test_nothing_that_was_released_has_gone_or_changed(part, monkeypatch):
    # Its datasets record no action repeat, so that the presets' own shows.
    monkeypatch.setattr(Dataset, "check_repeat_is_known", lambda *_: None)
    lines = breaches(packing.read(part), snapshot.PARTS[part]())
    lines = [line for line in lines if not re.search(RETUNED, line)]
    if lines := [line for line in lines if not line.startswith(WITH_AN_UPGRADE_STEP)]:
        pytest.fail("\n".join(["Users rely on these:", *lines]), pytrace=False)


@pytest.mark.parametrize("case", short_runs.CASES)
def test_checkpoints_hold_the_released_arrays_and_no_others(case):
    """A new array is a breach too: a released checkpoint lacks it, and would be refused."""
    config = drqv2.make_config(short_runs.tiny_settings(case))
    with contextlib.closing(drqv2.environment_of(config)) as env:
        agent = make_agent(config, env.spec)
    state = jax.eval_shape(agent.init, jax.random.PRNGKey(0))
    trees = {"agent": state, "policy": agent.policy_params(state)}
    if config.agent.name in short_runs.ONLINE:
        trees["carry"] = jax.eval_shape(lambda: agent.initial_carry(1))
    assert snapshot.layouts(named_leaves(trees)) == packing.read("arrays")[case]


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ({"a": {"x": 1, "f": "(p, q=1, *, r=2)", "y": 2}, "b": {}}, None),
        ({"a": {"x": 2, "f": "(p, q=1)"}}, "x was 1, and is 2, in a"),
        ({"a": {"f": "(p, q=1)"}}, "x is gone, in a"),
        ({"a": {"x": 1, "f": "(p, q=10)"}}, "f was"),
        ({"a": {"x": 1, "f": "(p, r=2, q=1)"}}, "f was"),
        ({"a": {"x": 1, "f": "(p, q=1, *, r)"}}, "f was"),
        ({}, "a is gone"),
    ],
)
def test_only_additions_pass(now, said):
    lines = breaches({"a": {"x": 1, "f": "(p, q=1)"}}, now)
    assert [line.startswith(said) for line in lines] == [True] if said else not lines


def test_the_comparison_of_weights_sees_one_bit(tmp_path):
    stored = snapshot.DATA / "re3_v1"
    copy = shutil.copytree(stored, tmp_path / "run")
    assert same_weights.compare(stored, copy)[0]
    header, arrays = short_runs.last_checkpoint(copy, "state")
    name = "agent/distances/mean"
    arrays[name] = np.nextafter(arrays[name], np.float32(np.inf))
    Checkpoints(copy / "checkpoints").save("state", header["frame"], header, arrays)
    same, line = same_weights.compare(stored, copy)
    assert not same and f"{name} (1 of" in line
