"""Seeds that train together, and runs on several devices."""

import os
import signal
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import drqv2
from drqv2.agents import TD3
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.folder import RunFolder
from drqv2.system import device
from drqv2.training.loop import Loop
from drqv2.training.places.stack import Stack
from drqv2.training.run import Run
from tests.support.runs import DRQV2, TINY, assert_same_run, final_state, flags, frames_of, table
from tests.support.versions import recent_jax
from tests.training.test_device_runs import ON_DEVICE

SHORT = {"frames": 80, "log_every": 20, "checkpoint_every": 20}  # Some ten updates.
STATES = {name: x for name, x in TINY.items() if name not in ("agent.channels", "agent.trunk_size")}
STATES |= {"agent": "td3", "agent.prioritized_replay": True}


def configs(root, settings, seeds=(1, 2, 3)):
    return [drqv2.make_config(settings | {"seed": s, "run_dir": root / f"seed={s}"}) for s in seeds]


def assert_nearly_the_same(one, other):
    ours, theirs = final_state(one), final_state(other)
    assert ours.keys() == theirs.keys() and len(table(one, "metrics")) > 1
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=2e-5, err_msg=name)
    assert table(one, "train") == table(other, "train")


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(STATES, marks=pytest.mark.slow, id="priorities"),
        pytest.param(TINY, marks=pytest.mark.full, id="pixels"),
        pytest.param(ON_DEVICE, marks=pytest.mark.full, id="device"),
    ],
)
def test_each_seed_is_its_lone_run_up_to_rounding(settings, tmp_path):
    packed = drqv2.train_seeds(configs(tmp_path / "packed", settings | SHORT))
    for folder, config in zip(packed, configs(tmp_path, settings | SHORT), strict=True):
        assert_nearly_the_same(folder, drqv2.train(config))
    with pytest.raises(AssertionError):
        assert_nearly_the_same(*packed[:2])


@pytest.mark.full
@pytest.mark.parametrize("settings", [STATES, ON_DEVICE], ids=["host", "device"])
def test_a_signal_stops_all_after_one_update_and_they_resume_exactly(
    settings, tmp_path, monkeypatch
):
    whole, attend = drqv2.train_seeds(configs(tmp_path / "whole", settings)), Run.attend

    def signalling(self, *ended):
        if self.loop.frame == 240 and self.loop.source.config.seed == 2 and ended:
            signal.raise_signal(signal.SIGTERM)
        attend(self, *ended)

    with monkeypatch.context() as patch, pytest.raises(drqv2.Preempted, match="3 of 3 seeds"):
        patch.setattr(Run, "attend", signalling)
        drqv2.train_seeds(configs(tmp_path, settings))
    stops = [Checkpoints(tmp_path / f"seed={s}/checkpoints").headers("state") for s in (1, 2, 3)]
    # On the device, a seed whose worlds have reset more often has fewer frames by then.
    assert max(stops[1]) == 240 and len({each[max(each)]["updates"] for each in stops}) == 1
    for pair in zip(drqv2.train_seeds(configs(tmp_path, settings)), whole, strict=True):
        assert_same_run(*pair)

    drqv2.train(drqv2.make_config({"run_dir": whole[1], "frames": 460}))  # One goes on alone.
    drqv2.train_seeds(configs(tmp_path / "whole", settings | {"frames": 500}, (1, 2, 3, 4)))
    ends = [int(table(run, "eval")[-1]["frame"]) for run in tmp_path.glob("whole/*")]
    tick = 2 * settings.get("num_envs", 1)
    assert len(ends) == 4 and all(500 <= end < 500 + tick for end in ends)


class Doomed(TD3):
    """Its critic overflows if `victim` is the key of its weights."""

    victim = None

    def init(self, key):
        state = super().init(key)
        spoil = lambda x: jnp.where((key == self.victim).all(), 1e30 * (x + 1), x)  # noqa: E731
        return state._replace(critic=jax.tree.map(spoil, state.critic))


@pytest.mark.slow
def test_one_seeds_nan_stops_that_seed_alone(tmp_path, drqv2, monkeypatch):
    from drqv2.seeds import Purpose, derive_key

    monkeypatch.setattr(Doomed, "victim", derive_key(1, Purpose.WEIGHTS))
    settings = STATES | SHORT | {"agent": f"{__name__}:Doomed", "agent.prioritized_replay": False}
    status, _, err = drqv2("train", *flags(settings), "--seeds=1-3", f"--run_dir={tmp_path / 'a'}")
    assert status == 1 and "Seed 1 failed. Training diverged" in err and "1 of 3 seeds" in err
    assert frames_of(tmp_path / "a/seed=1", "state")[-1] < 80 and err.count("Device: ") == 1
    assert drqv2("train", *flags(settings), "--seed=3", f"--run_dir={tmp_path / 'b'}")[0] == 0
    assert_nearly_the_same(tmp_path / "a/seed=3", tmp_path / "b")


@pytest.mark.full
def test_a_seed_that_raises_or_cannot_be_opened_leaves_alone(tmp_path, monkeypatch):
    runs, turns = configs(tmp_path, STATES | SHORT, (1, 2, 3, 4)), Loop.turns

    def failing(self, room):
        if self.frame == 50 and self.source.config.seed == 2:
            raise ValueError("the gripper fell off")
        return turns(self, room)

    monkeypatch.setattr(Loop, "turns", failing)
    with RunFolder(runs[0].run_dir).locked(), pytest.raises(drqv2.UserError, match="failed: 1, 2"):
        drqv2.train_seeds(runs)
    ends = [frames_of(tmp_path / f"seed={seed}", "state")[-1:] for seed in (1, 2, 3, 4)]
    assert ends == [[], [40], [80], [80]]


@pytest.mark.parametrize("by_seed", [False, True])
def test_a_branch_on_the_count_of_updates_stays_a_branch_unless_seeds_count_apart(by_seed):
    odd_turns = []

    def negative(x):
        jax.debug.callback(lambda: odd_turns.append(1))
        return -x

    def program(arrays, own, _):
        count = arrays["state"]["updates"]
        total = jax.lax.cond(count % 2 == 0, jnp.sin, negative, own)
        return {"state": {"updates": count + 1 + (own.astype(int) if by_seed else 0)}}, total

    stack, runs = Stack(2, None), []
    for place in stack.places:
        place.put("state", {"updates": jnp.int32(0)})
        runs.append(place.compile(program, jnp.zeros(()), ()))
    for _ in range(2):
        outputs = [run(jnp.float32(own), ()) for own, run in enumerate(runs, 1)]
    assert np.allclose([np.asarray(x) for x in outputs], [np.sin(1) if by_seed else -1, -2])
    jax.effects_barrier()
    assert (len(odd_turns) > 1) == by_seed


@pytest.mark.full
@pytest.mark.parametrize(
    ("settings", "seeds"),
    [(TINY, "--seed=1"), (STATES, "--seed=1"), (STATES, "--seeds=1-3"), (ON_DEVICE, "--seeds=1-3")],
    ids=["batch", "batch with priorities", "seeds", "seeds on the device"],
)
def test_two_devices_give_the_results_of_one(settings, seeds, tmp_path):
    words = [word.replace("'", '"').replace(": True", ": true") for word in flags(settings | SHORT)]
    for count in (1, 2):
        command = [*DRQV2, "train", *words, seeds, f"--devices={count}"]
        variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
        subprocess.run([*command, f"--run_dir={tmp_path}/{count}"], env=variables, check=True)
    runs = [sorted(path.parent for path in tmp_path.glob(f"{n}/**/config.json")) for n in (1, 2)]
    assert len(runs[0]) == (3 if "seeds" in seeds else 1)
    for pair in zip(*runs, strict=True):
        assert_nearly_the_same(*pair)


@pytest.mark.full
def test_a_sweep_packs_the_runs_that_differ_only_in_their_seeds(drqv2, tmp_path):
    grids = "--grid=seed=1,2,3", "--grid=agent.n_step=1,2"
    status, _, err = drqv2(
        "sweep", *flags(STATES | SHORT), *grids, "--pack=2", f"--run_dir={tmp_path}"
    )
    assert status == 0 and "Started agent.n_step=2,seed=1 and agent.n_step=2,seed=2" in err
    assert [table(run, "eval")[-1]["frame"] for run in tmp_path.glob("agent*")] == ["80"] * 6
    assert len(list(tmp_path.glob("*/train.log"))) == 4


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--seeds=", "should be whole numbers"),
        ("--seeds=3-1", "should be whole numbers"),
        ("--seeds=1,2,1", "seed 1 is given twice"),
        ("--seeds=0-99999999999", "more than 64"),
        ("--seeds=1,2 --seed=3", "both given"),
        ("--seeds=1,2 --distributed.actors=1", "cannot train together with actors"),
        pytest.param("--seeds=1,2 --devices=2", "devices is 2, but JAX has 1", marks=recent_jax),
        pytest.param("--devices=2", "devices is 2, but JAX has 1", marks=recent_jax),
        ("--host=1", "need --hosts"),
        ("--hosts=2", "a --host of its own, from 0 to 1"),
        ("--hosts=2 --host=2", "a --host of its own, from 0 to 1"),
        pytest.param("--hosts=2 --host=1", "--coordinator must be host 0's name", marks=recent_jax),
        ("--hosts=3 --host=0 --seeds=1,2", "need a seed each"),
        ("--hosts=2 --host=0 --seeds=1,1", "seed 1 is given twice"),
        ("--seeds=1-64", "64 seeds need at least"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(words, said, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(device, "room_bytes", lambda: 10**5)
    assert said in refused("train", *flags(TINY), *words.split(), f"--run_dir={tmp_path / 'runs'}")
    assert not list(tmp_path.iterdir())


def test_a_folder_of_seeds_is_no_run(refused, tmp_path):
    (tmp_path / "seed=1").mkdir()
    (tmp_path / "seed=1/config.json").touch()
    assert "Add --seeds" in refused("train", f"--run_dir={tmp_path}")


def test_runs_that_differ_in_more_than_their_seeds_are_refused(tmp_path):
    mixed = configs(tmp_path, TINY, [1]) + configs(tmp_path, TINY | {"frames": 500}, [2])
    with pytest.raises(drqv2.UserError, match="frames is 400 for one and 500 for the other"):
        drqv2.train_seeds(mixed)


@pytest.mark.slow
def test_a_pack_that_dies_between_two_seeds_checkpoints_goes_on_as_one(tmp_path, monkeypatch):
    settings, save = STATES | SHORT, Run._save
    whole = drqv2.train_seeds(configs(tmp_path / "whole", settings, (1, 2)))

    def dying(run, with_state):
        if (run._config.seed, run.loop.frame) == (2, 60):
            raise KeyboardInterrupt
        save(run, with_state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "_save", dying)
        drqv2.train_seeds(configs(tmp_path, settings, (1, 2)))
    assert [frames_of(tmp_path / f"seed={seed}", "state")[-1] for seed in (1, 2)] == [60, 40]
    widths, make = [], Stack.__init__
    monkeypatch.setattr(Stack, "__init__", lambda *given: widths.append(given[1]) or make(*given))
    for one, other in zip(
        whole, drqv2.train_seeds(configs(tmp_path, settings, (1, 2))), strict=True
    ):
        assert_same_run(one, other)
    assert widths == [2]
