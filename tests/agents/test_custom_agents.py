import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import drqv2 as package
from drqv2.agents import DrQV2, minimize
from drqv2.agents.custom import warn_of_misspelt_overrides
from tests.support.agents import own
from tests.support.paths import ROOT
from tests.support.runs import (
    TINY,
    assert_same_run,
    contents,
    final_state,
    flags,
    signal_at,
    table,
    train,
)

SCALED = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/guides/custom-agent.md").read_text(), re.S
)[0]


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes mine.py in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        sys.modules.pop("mine", None)
        (tmp_path / "mine.py").write_text(text)

    yield write
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_the_docs_agent_gets_its_flags_and_its_source_is_watched(module, drqv2, tiny_run):
    module(SCALED)
    assert "--agent.reward_scale" in drqv2("train", "--agent=mine:Scaled", "--help")[1]
    words = ["--agent=mine:Scaled", "--agent.reward_scale=0.5", "--run_dir=run"]
    assert drqv2("train", *flags(TINY), *words)[0] == 0
    ours, plain = (table(run, "metrics")[0]["batch_reward"] for run in (Path("run"), tiny_run))
    assert float(ours) == pytest.approx(float(plain) / 2)
    recorded = json.loads(Path("run/config.json").read_text())
    assert (recorded["agent"]["name"], recorded["agent"]["reward_scale"]) == ("mine:Scaled", 0.5)
    assert "has changed" not in drqv2("evaluate", "--run_dir=run")[2]
    module(SCALED + "# Edited.\n")
    for command in ("evaluate", "train"):  # The run is finished.
        assert "The source of mine has changed" in drqv2(command, "--run_dir=run")[2]


@pytest.mark.parametrize(
    ("methods", "warned"),
    [
        ({"update_actr": lambda self: None}, ["update_actor"]),
        ({"update_actor": lambda self: None, "update_actor2": lambda self: None}, []),
        ({"update": lambda self: self.update_actors(), "update_actors": lambda self: None}, []),
        ({"update_decoder": lambda self: None}, []),
    ],
)
def test_a_misspelt_override_is_warned_of(methods, warned, caplog):
    warn_of_misspelt_overrides(type("Mine", (DrQV2,), methods))
    assert re.findall(r"Did you mean (\w+)", caplog.text) == warned


def test_a_loss_without_metrics_is_told_what_to_return():
    with pytest.raises(package.UserError, match="Return it with its metrics"):
        minimize(lambda x: x**2, 1.0, None, None)


def test_a_declared_default_wins_over_our_preset(module):
    module(SCALED.replace("= 0.1", "= 0.1\n    learning_rate: float = 1e-5"))
    agent = package.make_config({"agent": "mine:Scaled", "preset": "quick"}).agent
    assert (agent.learning_rate, agent.target_rate) == (1e-5, 0.03)


@pytest.mark.full
def test_training_on_after_an_edit_is_recorded_and_a_sweep_says_so(module, drqv2):
    module(SCALED)
    words = [*flags(TINY | {"frames": 60}), "--agent=mine:Scaled"]
    for seed in (1, 2):
        assert drqv2("train", *words, f"--seed={seed}", f"--run_dir=s/seed={seed}")[0] == 0
    module(SCALED + "# Edited.\n")
    err = drqv2("sweep", *words, "--grid=seed=1,2", "--run_dir=s", "--label=Ours")[2]
    assert "mine has changed since 2 of the runs" in err and "2 are finished" in err
    assert "has changed" in drqv2("train", "--run_dir=s/seed=1", "--frames=80")[2]
    assert "has changed" not in drqv2("evaluate", "--run_dir=s/seed=1")[2]
    assert re.search(r"Ours, source of mine=\w{8}\+\w{8} ", drqv2("plot", "s")[1])
    assert "source of mine=" not in drqv2("plot", "s", "--ignore=source of mine")[1]
    assert drqv2("train", "--run_dir=s/seed=2", "--label=Other")[0] == 0
    assert json.loads(Path("s/seed=2/config.json").read_text())["label"] == "Other"


@pytest.mark.full
def test_the_example_resumes_exactly_and_hands_its_encoder_on(module, tmp_path, monkeypatch):
    module((ROOT / "examples/auxiliary_loss.py").read_text())
    changes = {"agent": "mine:InverseDrQV2", "agent.horizon": 5}
    whole = train(tmp_path / "whole", changes)
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 250)
        train(tmp_path / "cut", changes)
    assert_same_run(whole, train(tmp_path / "cut", changes))
    assert float(table(whole, "metrics")[-1]["inverse_loss"]) > 0
    start = initial(tmp_path / "next", {"init_from": whole, "init_weights": "encoder"})
    name = "encoder/pixels_conv0/w"
    np.testing.assert_array_equal(start[f"agent/{name}"], final_state(whole)[f"agent/drqv2/{name}"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("Scaled(DrQV2)", "Scaled", "it lacks observes, preset, init"),
        ("= ScaledConfig", "= dict", "should extend drqv2.AgentConfig"),
        ("@dataclass(frozen=True)", "", "is no dataclass"),
        (": float = 0.1", " = 0.1\n    other: int = 1", "Write `reward_scale: float = 0.1`"),
        ("float = 0.1", "tuple = ()", "reward_scale cannot be a flag"),
        ("class Scaled(", "class Scale(", "Did you mean Scale"),
        ("return super().update(state, batch, key, step)", "return state", "(state, metrics)"),
        ("super().update(state, batch, key, step)", "state, {'a': batch.reward}", "a is not"),
        ("super().update(state, batch, key, step)", "state.actor, {}", "same shapes"),
        ("super().update(state, batch, key, step)", "state, {'step': step}", "be called 'step'"),
    ],
)
def test_mistakes_in_an_agent_are_named(before, after, said, module, drqv2):
    module(SCALED.replace(before, after))
    status, _, err = drqv2("train", *flags(TINY), "--agent=mine:Scaled", "--run_dir=run")
    assert status == 1 and said in err


def test_an_error_in_an_agent_keeps_its_traceback(module, tmp_path):
    module(SCALED.replace("self.config.reward_scale", "1 / 0"))
    with pytest.raises(ZeroDivisionError) as caught:
        train(tmp_path / "run", {"agent": "mine:Scaled"})
    assert caught.traceback[-1].path.name == "mine.py"


def initial(folder, changes, settings=TINY):
    """The state of a run that is stopped before its first update."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 2)
        package.train(package.make_config(settings | changes | {"run_dir": folder, "seed": 2}))
    return final_state(folder)


@pytest.mark.full
@pytest.mark.parametrize(
    ("changes", "taken"),
    [
        ({}, {"encoder", "actor", "critic", "target_critic"}),
        ({"exploration": "re3"}, {"encoder", "actor", "critic", "target_critic"}),
        ({"init_weights": "encoder", "agent.hidden_size": 6}, {"encoder"}),
    ],
)
def test_a_run_starts_from_anothers_weights(changes, taken, tiny_run, tmp_path):
    source = shutil.copytree(tiny_run, tmp_path / "source")
    before, theirs = contents(source), final_state(source)
    ours = initial(tmp_path / "run", changes | {"init_from": source})
    root = "agent/agent/" if "exploration" in changes else "agent/"
    for name in filter(lambda name: name.startswith("agent/") and name.endswith("/w"), theirs):
        same = np.array_equal(ours[name.replace("agent/", root, 1)], theirs[name])
        assert same == (name.split("/")[1] in taken), name
    assert contents(source) == before
    shutil.rmtree(source)
    package.train(package.make_config({"run_dir": tmp_path / "run", "frames": 60}))


@pytest.mark.full
def test_another_agents_encoder_reaches_the_target_too(tiny_run, tmp_path):
    changes = {"agent": "drq", "init_from": tiny_run, "init_weights": "encoder"}
    ours = initial(tmp_path, changes, own("drq", TINY))
    copies = [ours[n] for n in ours if n.endswith("conv0/w") and "optimizer" not in n]
    np.testing.assert_array_equal(
        copies, [final_state(tiny_run)["agent/encoder/pixels_conv0/w"]] * 2
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--init_from=nowhere", "nowhere holds no run"),
        ("--init_weights=encoder", "Name a run with --init_from"),
        ("--init_from={} --agent.hidden_size=6", "as (8,), and this run needs (6,)"),
        ("--init_from={} --init_weights=encoder --env.frame_stack=2", "needs (3, 3, 6, 4)"),
        (
            "--init_from={} --init_weights=encoder --agent.encoder=small --agent.motion_gain=2",
            "learned with --agent.encoder=drq --agent.motion_gain=0.0, and this run has 'small'",
        ),
        ("--init_from={} --init_weights=encoder --observation=state", "no encoder with weights"),
    ],
)
def test_weights_that_do_not_fit_are_refused(words, said, tiny_run, drqv2, tmp_path):
    words = words.format(tiny_run).split()
    status, _, err = drqv2("train", *flags(TINY), *words, f"--run_dir={tmp_path / 'run'}")
    assert status == 1 and said in err and not list(tmp_path.iterdir())
