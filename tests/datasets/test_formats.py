"""Today's formats. Each reward equals its action, so a shift of one row fails."""

import contextlib
import json
import shutil
import sys

import gymnasium
import h5py
import imageio.v3 as imageio
import minari
import numpy as np
import pytest

import drqv2 as package
from drqv2.datasets.account import Account
from drqv2.datasets.exporting import episode_rows
from drqv2.datasets.formats import rlds
from drqv2.datasets.formats.columns import Column
from drqv2.launch.playback import Playback
from drqv2.replay.store import writer
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store
from tests.support.format_writers import LENGTHS, SIDE, played
from tests.support.paths import ROOT
from tests.support.runs import flip_byte

DATA, PLAYED = ROOT / "tests/data/formats", list(played())
LEROBOT = "--action_bounds=50,150", "--done=terminate", f"--image_size={SIDE}"
LEROBOT += ("--keys=observation.images.top=image,observation.state=state",)


def assert_holds(directory, names, expected=PLAYED, lacks_last=False, blur=0, rewards=True):
    """`names` maps the store's arrays to those of `played`."""
    with contextlib.closing(Store(directory)) as store:
        assert list(store.manifest.observation) == list(names)
        for rows, episode in zip(episode_rows(store), expected, strict=True):
            terminates = episode["terminated"][-1]
            steps = len(episode["action"]) - (lacks_last and not terminates)
            got = {key: store.rows.get(key, rows[1:]) for key in ("action", "reward", "discount")}
            np.testing.assert_allclose(got["action"], episode["action"][:steps], atol=1e-6)
            np.testing.assert_array_equal(got["reward"], episode["reward"][:steps] * rewards)
            np.testing.assert_array_equal(got["discount"], ~episode["terminated"][:steps])
            wanted = np.minimum(np.arange(steps + 1), len(episode["action"]) - lacks_last)
            for name, key in names.items():
                ours = store.observations(name, rows).astype(float)
                np.testing.assert_allclose(ours, episode[key][wanted], atol=blur * (key == "image"))


def timed_out(episodes):
    return [episode | {"terminated": episode["terminated"] & False} for episode in episodes]


@pytest.fixture
def imported(drqv2, tmp_path):
    def run(source, *words):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        status, *said = drqv2("dataset", "import", source, tmp_path / "out", *words)
        run.said = "".join(said)
        assert status == 0, run.said
        return tmp_path / "out"

    return run


@pytest.fixture
def refusal(refused, tmp_path):
    def run(source, *words):
        said = refused("dataset", "import", source, tmp_path / "none", *words)
        assert not list(tmp_path.glob("*none*"))
        return said

    return run


class Replayed(gymnasium.Env):
    action_space = gymnasium.spaces.Box(np.float32([-0.4, 0]), np.float32([0.4, 10]))
    observation_space = gymnasium.spaces.Dict(
        image=gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
        state=gymnasium.spaces.Box(-np.inf, np.inf, (3,)),
    )

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = PLAYED[(seed or 0) % 3], 0
        return self.seen(), {}

    def step(self, action):
        self.t += 1
        results = (
            self.episode[k][self.t - 1].item() for k in ("reward", "terminated", "truncated")
        )
        return self.seen(), *results, {}

    def seen(self):
        return {key: self.episode[key][self.t] for key in ("image", "state")}


@pytest.fixture
def collected(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def collect(kind="hdf5"):
        env = minari.DataCollector(Replayed(), data_format=kind)
        for number, episode in enumerate(PLAYED):
            env.reset(seed=number)
            for action in episode["action"]:
                env.step(np.float32(action * [0.4, 5] + [0, 5]))
        with pytest.warns(UserWarning):  # Of all that a published dataset should state.
            env.create_dataset("probe-v0")
        return tmp_path / "probe-v0"

    return collect


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_minaris_own_collector(kind, collected, imported):
    source = collected(kind)
    assert_holds(imported(source), {"image": "image", "state": "state"}, blur=3)
    assert_holds(out := imported(source, "--observation=state"), {"state": "state"})
    np.testing.assert_allclose(Manifest.read(out).source["action_bounds"], [[-0.4, 0.4], [0, 10]])


def test_minari_loads_our_export_in_the_actions_own_units(collected, imported, drqv2, tmp_path):
    ours = imported(collected())
    assert drqv2("dataset", "export", ours, tmp_path / "again-v1", "--format=minari")[0] == 0
    before, after = minari.load_dataset("probe-v0"), minari.load_dataset("again-v1")
    assert after.total_steps == sum(LENGTHS) and after.action_space == before.action_space
    for one, other in zip(before, after, strict=True):
        for name in ("actions", "rewards", "terminations", "truncations"):
            np.testing.assert_allclose(getattr(one, name), getattr(other, name), atol=1e-6)
        np.testing.assert_equal(one.observations, other.observations)


def test_minari_is_never_asked_to_run_a_datasets_code(collected, refusal, monkeypatch):
    path = collected() / "data/metadata.json"
    assert "Name its folder" in refusal(path.with_name("main_data.hdf5"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "minari.dataset.minari_storage", None)
        assert "the extra `minari`" in refusal(path.parent)
    facts = json.loads(path.read_text())
    path.write_text(json.dumps({k: x for k, x in facts.items() if k != "action_space"}))
    assert "would run the code" in refusal(path.parent)


def end_to_end(episodes=PLAYED):
    def joined(key, part=slice(None)):
        return np.concatenate([episode[key][part] for episode in episodes])

    arrays = {"observations": joined("state", slice(-1)), "actions": joined("action")}
    arrays |= {"next_observations": joined("state", slice(1, None)), "rewards": joined("reward")}
    return arrays | {"terminals": joined("terminated"), "timeouts": joined("truncated")}


def saved(path, arrays, without=()):
    with h5py.File(path, "w") as file:
        for name in arrays.keys() - set(without):
            file.create_dataset(name, data=arrays[name], compression="gzip")
    return path


def test_d4rls_own_writer(imported):
    assert_holds(imported(DATA / "d4rl"), {"state": "state"}, lacks_last=True)
    assert "Left out 1 step: each is an episode's last" in imported.said


def test_d4rls_other_layouts(imported, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("drqv2.datasets.formats.cursor._BLOCK_BYTES", 40)
    monkeypatch.setattr("drqv2.datasets.formats.recording._PIECE_ROWS", 3)
    path, arrays, names = tmp_path / "a.hdf5", end_to_end(), {"state": "state"}
    columns = {k: np.float64(arrays[k])[:, None] for k in ("rewards", "terminals", "timeouts")}
    for variant, without in ((arrays, ()), (arrays | columns, ()), (arrays, ["timeouts"])):
        assert_holds(imported(saved(path, variant, without)), names)
    np.savez(tmp_path / "a.npz", **{k: np.asfortranarray(x) for k, x in arrays.items()})
    assert_holds(imported(tmp_path / "a.npz"), names)
    assert "--time_limit" in refusal(saved(path, arrays, ["timeouts", "next_observations"]))
    assert_holds(imported(path, "--time_limit=7"), names, lacks_last=True)
    assert "--action_bounds" in refusal(saved(path, arrays | {"actions": 2 * arrays["actions"]}))
    assert_holds(imported(path, "--action_bounds=-2,2"), names)


def test_d4rls_episodes_stay_apart_whatever_else_its_file_has(imported, tmp_path):
    path, arrays, names = tmp_path / "a.hdf5", end_to_end(), {"state": "state"}
    saved(path, arrays, ["next_observations"])
    assert_holds(imported(path, "--done=ignore"), names, timed_out(PLAYED), lacks_last=True)
    saved(path, arrays, ["next_observations", "rewards"])
    assert_holds(imported(path), names, lacks_last=True, rewards=False)
    clipped = [x | {"action": np.clip(2 * x["action"], -1, 1)} for x in PLAYED]
    saved(path, arrays | {"actions": 2 * arrays["actions"]})
    assert_holds(imported(path, "--clip_actions"), names, clipped)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("lerobot", "--split=a"),
        ("rlds", "--done=ignore"),
        ("d4rl", "--action_leads"),
        ("dreamer_v3", "--keys=a"),
    ],
)
def test_a_flag_that_a_format_has_no_use_for_is_refused(name, flag, refusal):
    assert "does not go with" in refusal(DATA / name, flag)


def test_a_note_beside_episodes_does_not_make_them_minaris(imported, tmp_path):
    source = shutil.copytree(DATA / "dreamer_v3", tmp_path / "in")
    (source / "metadata.json").write_text('{"total_episodes": 3}')
    assert_holds(imported(source), {"pixels": "image"})


@pytest.mark.parametrize(
    ("terminal", "reward", "kept", "discount"),
    [
        ([0, 0, 1, 0], [0, 5, 0, 0], [0, 5], [1, 0]),
        ([0, 0, 1, 1], [0, 0, 5, 5], [0, 0, 5], [1, 1, 0]),
        ([0, 0, 0, 1], [0, 0, 0, 5], [0, 0, 0, 5], [1, 1, 1, 0]),
        ([0, 0, 0, 0], [0, 0, 5, 0], [0, 0, 5], [1, 1, 1]),
    ],
)
def test_an_rlds_episode_ends_at_its_first_terminal_row(terminal, reward, kept, discount):
    arrays = {"is_terminal": terminal, "reward": reward, "action": [0.0] * 4}
    found = rlds._episode(
        {f"steps/{k}": Column.of(np.array(x)) for k, x in arrays.items()}, 1, Account()
    )
    assert (found.reward.ravel().tolist(), found.discount.tolist()) == (kept, discount)


def near_the_goal():
    """Done from the third step on, though the episode goes on."""
    episode = PLAYED[1] | {"terminated": np.arange(7) >= 2}
    return episode, {key: x[: 3 + (len(x) == 8)] for key, x in episode.items()}


def test_antmazes_terminals_need_the_users_word(imported, refusal, tmp_path):
    episode, _ = near_the_goal()
    path = saved(tmp_path / "a.hdf5", end_to_end([episode] * 2))
    assert "--done=mask" in refusal(path)
    assert_holds(imported(path, "--done=mask"), {"state": "state"}, [episode] * 2)
    assert_holds(imported(path, "--done=ignore"), {"state": "state"}, timed_out([episode] * 2))


def robomimic(path, episodes, without=()):
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Lift"})
        for number, episode in enumerate(episodes, 9):  # As text, 10 comes before 9.
            arrays = {"actions": episode["action"], "rewards": episode["reward"]}
            arrays["dones"] = np.int64(episode["terminated"])
            for key in ("image", "state"):
                arrays |= {f"obs/{key}": episode[key][:-1], f"next_obs/{key}": episode[key][1:]}
            for name in (name for name in arrays if name.split("/")[0] not in without):
                file[f"data/demo_{number}/{name}"] = arrays[name]
        file["mask/valid"] = np.array(["demo_10"], "S")
    return path


def test_robomimic(imported, refusal, tmp_path):
    path, names = robomimic(tmp_path / "a.hdf5", PLAYED), {"image": "image", "state": "state"}
    assert "--done=terminate" in refusal(path)
    assert_holds(imported(path, "--done=terminate"), names)
    assert_holds(imported(path, "--done=ignore"), names, timed_out(PLAYED))
    assert_holds(
        imported(path, "--split=valid", "--keys=image=pixels"), {"pixels": "image"}, PLAYED[1:2]
    )
    assert "Did you mean valid" in refusal(path, "--split=val")
    assert "Did you mean image" in refusal(path, "--keys=images", "--done=mask")
    whole, cut = near_the_goal()
    assert_holds(imported(robomimic(path, [whole]), "--done=terminate"), names, [cut])
    assert_holds(imported(path, "--done=mask"), names, [whole])
    robomimic(path, PLAYED, ["next_obs"])
    assert_holds(imported(path, "--done=terminate"), names, lacks_last=True)
    assert "dataset_states_to_obs" in refusal(robomimic(path, PLAYED, ["obs"]))


def ogbench(path, key="state"):
    arrays = {"observations": np.concatenate([episode[key] for episode in PLAYED])}
    arrays["actions"] = np.concatenate([[*episode["action"], [0.5, 0.5]] for episode in PLAYED])
    arrays["terminals"] = np.concatenate([np.arange(steps + 1) == steps for steps in LENGTHS])
    np.savez_compressed(path, **arrays)
    return path


@pytest.mark.parametrize(("key", "name"), [("state", "state"), ("image", "pixels")])
def test_ogbench_has_no_rewards_or_terminations_and_keeps_validation_out(
    key, name, imported, tmp_path
):
    (folder := tmp_path / "in").mkdir()
    for file in ("maze-v0.npz", "maze-v0-val.npz"):
        ogbench(folder / file, key)
    assert_holds(imported(folder), {name: key}, timed_out(PLAYED), rewards=False)
    assert "is for validation" in imported.said


@pytest.mark.full
@pytest.mark.simulators
def test_what_ogbenchs_own_loader_gives_is_the_same_data(imported, tmp_path):
    from ogbench.utils import load_dataset

    theirs, reward = load_dataset(ogbench(tmp_path / "a.npz")), end_to_end()["rewards"]
    np.savez(tmp_path / "b.npz", **theirs, rewards=reward, masks=1.0 - end_to_end()["terminals"])
    assert_holds(imported(tmp_path / "b.npz"), {"state": "state"})


@pytest.mark.parametrize("name", ["lerobot", "lerobot_v2", "lerobot_images"])
def test_lerobots_own_writer(name, imported, refusal):
    names = {"image": "image", "state": "state"}
    assert_holds(imported(DATA / name, *LEROBOT), names, lacks_last=True, blur=4)
    assert "--done=terminate" in refusal(DATA / name, "--action_bounds=seen")
    assert "--action_bounds=seen" in refusal(DATA / name, "--done=ignore")


def test_a_lerobot_video_that_is_missing_or_short_is_named(imported, refusal, tmp_path):
    source = shutil.copytree(DATA / "lerobot_v2", tmp_path / "in")
    first, second, _ = sorted(source.rglob("*.mp4"))
    shutil.copy(first, second)
    assert "episode 1, the video of observation.images.top has no frame for row 5" in refusal(
        source, *LEROBOT
    )
    second.unlink()
    assert "episode_000001.mp4 is missing" in refusal(source, *LEROBOT)
    states = imported(source, *LEROBOT[:2], "--observation=state")
    assert_holds(states, {"state": "state"}, lacks_last=True)


def test_rlds_from_tensorflow_datasets_own_writer(imported, refusal, tmp_path):
    source, bounds = shutil.copytree(DATA / "rlds", tmp_path / "in"), "--action_bounds=-1,1"
    assert_holds(imported(source, bounds), {"image": "image", "state": "state"})
    assert_holds(
        imported(source, bounds, "--split=val", "--keys=state"), {"state": "state"}, played([2])
    )
    assert "--action_bounds=seen" in refusal(source)
    flip_byte(source / "probe-train.tfrecord-00001", 200)
    assert "fails its check" in refusal(source, bounds)
    (source / "probe-train.tfrecord-00001").unlink()
    imported(source, bounds)
    assert "Left out 1 of the 2 shards" in imported.said


def test_dreamer_v3s_own_replay(imported):
    assert_holds(imported(DATA / "dreamer_v3"), {"pixels": "image"})


@pytest.mark.parametrize("most", [1, 5, 6, 16, 99])
def test_max_steps_takes_the_first(most, imported, tmp_path):
    expected, left = [], most
    for episode in PLAYED:
        if steps := min(left, len(episode["action"])):
            more = {key: len(x) - len(episode["action"]) for key, x in episode.items()}
            expected.append({key: x[: steps + more[key]] for key, x in episode.items()})
        left -= steps
    flat = saved(tmp_path / "a.hdf5", end_to_end())
    assert_holds(imported(flat, f"--max_steps={most}"), {"state": "state"}, expected)
    assert_holds(
        imported(DATA / "dreamer_v3", f"--max_steps={most}"), {"pixels": "image"}, expected
    )


def test_an_import_keeps_only_its_newest_chunks_in_memory(imported, tmp_path, monkeypatch):
    held, commit = [], writer.StoreWriter.commit
    monkeypatch.setattr(writer, "CHUNK_ROWS", 4)
    monkeypatch.setattr(
        writer.StoreWriter, "commit", lambda s: held.append(s.rows.stop - s.rows.start) or commit(s)
    )
    out = imported(robomimic(tmp_path / "a.hdf5", PLAYED * 5), "--done=terminate")
    assert_holds(out, {"image": "image", "state": "state"}, PLAYED * 5)
    assert held[0] <= 5 * 4


def test_info_gives_the_returns_and_video_shows_an_episode(imported, drqv2, refused, tmp_path):
    out, returns = imported(DATA / "dreamer_v3"), [x["reward"].sum() for x in PLAYED]
    found = json.loads(drqv2("dataset", "info", out, "--json")[1])["returns"]
    expected = [f(returns) for f in (np.min, np.median, np.mean, np.max)]
    np.testing.assert_allclose(list(found.values()), expected, atol=1e-6)
    assert drqv2("dataset", "video", out, tmp_path / "a.gif", "--episode=1", "--size=64")[0] == 0
    frames = imageio.imread(tmp_path / "a.gif")
    np.testing.assert_array_equal(frames[:, ::2, ::2], PLAYED[1]["image"])
    assert "from 0 to 2" in refused("dataset", "video", out, tmp_path / "b.gif", "--episode=3")


@pytest.mark.slow
def test_a_policy_takes_the_datasets_own_keys_and_acts_in_its_units(imported, tmp_path):
    data = imported(
        DATA / "lerobot", "--action_bounds=seen", "--done=ignore", "--observation=state"
    )
    settings = {"agent": "bc", "preset": "quick", "dataset": data, "updates": 600}
    policy = package.load_policy(
        package.train(package.make_config(settings | {"run_dir": tmp_path / "run"}))
    )
    for state, action in zip(PLAYED[1]["state"][:6], PLAYED[1]["action"], strict=False):
        np.testing.assert_allclose(policy({"observation.state": state}), 50 * action + 100, atol=8)
    with pytest.raises(package.UserError, match="acts within its dataset's bounds"):
        Playback(str(tmp_path / "run"), "latest", {"task": f"{__name__}:Replayed"}, 1)
    with pytest.raises(package.UserError, match="scaled by the range that they span"):
        task = {"task": "tests.datasets.test_formats:Replayed", "run_dir": tmp_path / "other"}
        package.train(package.make_config(settings | task))
