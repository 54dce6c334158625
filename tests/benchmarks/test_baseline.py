"""The PyTorch baseline computes what the official code does, or racing it would mean nothing."""

import numpy as np
import pytest

import drqv2
from tests.support.agents import SMALL, Reference

pytestmark = [pytest.mark.torch, pytest.mark.full]
REFERENCE = Reference("drqv2").data
GIVEN = {"task": "counting", "env.image_size": 20, "agent": SMALL}
GIVEN |= {"agent.shift": 0, "agent.noise_start": 0.5, "agent.noise_end": 0.5}
SETTINGS = {setting.name: setting.value for setting in drqv2.make_config(GIVEN).walk()}


def parameters(agent):
    """By the reference's names."""
    layers = {f"encoder/conv{i}": layer for i, layer in enumerate(agent.encoder[::2])}
    for network, heads in (
        ("actor", ["mlp"]),
        ("critic", ["q1_mlp", "q2_mlp"]),
        ("target_critic", ["q1_mlp", "q2_mlp"]),
    ):
        trunk, *mlps = getattr(agent, network)
        layers |= {f"{network}/trunk": trunk[0], f"{network}/norm": trunk[1]}
        for head, mlp in zip(heads, mlps, strict=False):
            layers |= {f"{network}/{head}{i}": layer for i, layer in enumerate(mlp[::2])}
    return {
        f"{name}/{leaf}": array
        for name, layer in layers.items()
        for leaf, array in zip(
            ("scale", "offset") if "norm" in name else "wb", layer.parameters(), strict=True
        )
    }


def in_torchs_layout(name, channels_last):
    array = REFERENCE[f"weights/{name}"].astype(np.float32)
    if name.endswith("trunk/w") and not channels_last:
        array = array.reshape(3, 3, 32, -1).transpose(2, 0, 1, 3).reshape(array.shape)
    return array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T


@pytest.mark.parametrize("tuning", [[], ["channels_last"]])
def test_four_updates_match_the_official_implementation(tuning, monkeypatch):
    import torch

    from benchmarks.baseline.agent import Baseline

    agent = Baseline(SETTINGS, 3, tuning)
    before = {name: torch.tensor(in_torchs_layout(name, tuning)) for name in parameters(agent)}
    assert {f"moved/{name}" for name in before} == {k for k in REFERENCE if k.startswith("moved")}
    for name, array in parameters(agent).items():
        array.data.copy_(before[name])
    names = ("obs", "action", "reward", "discount", "next_obs", "noise")
    *batch, noise = (torch.tensor(REFERENCE[f"batch/{name}"]) for name in names)
    batch = [x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x.float() for x in batch]
    monkeypatch.setattr(torch, "randn_like", lambda _: noise.float())
    for index in range(4):
        for name, loss in agent.update(batch, 0).items():
            assert float(loss) == pytest.approx(REFERENCE[f"loss/{name}"][index], rel=1e-3)
    for name, array in parameters(agent).items():
        moved = float((array.detach() - before[name]).norm())
        assert moved == pytest.approx(REFERENCE[f"moved/{name}"], rel=1e-3), name


def test_the_shift_matches_the_official_one():
    import torch

    from benchmarks.baseline.agent import shift

    images = torch.tensor(REFERENCE["shift/images"]).permute(0, 3, 1, 2).float()
    shifted = shift(images, torch.tensor(REFERENCE["shift/offsets_xy"]), pad=4).permute(0, 2, 3, 1)
    np.testing.assert_allclose(shifted, REFERENCE["shift/result"], atol=1e-2)


@pytest.mark.filterwarnings("ignore:.*(fork|DataLoader will create)")
def test_its_replay_gives_n_step_transitions_from_every_loaders_episodes(tmp_path):
    from benchmarks.baseline import replay

    for number in range(replay.LOADERS):
        rows = np.arange(6, dtype=np.float32) + 10 * number
        arrays = dict.fromkeys(("observation", "action", "reward"), rows)
        replay.save_episode(tmp_path, number, arrays | {"discount": np.ones(6, np.float32)})
    batches = replay.batches(tmp_path, SETTINGS | {"agent.discount": 0.5, "agent.batch_size": 64})
    columns = zip(*(next(batches) for _ in range(replay.LOADERS)), strict=True)
    now, action, reward, discount, later = map(np.concatenate, columns)
    batches.close()
    assert set(now) == {10 * number + row for number in range(4) for row in range(3)}
    np.testing.assert_array_equal([action, later], [now + 1, now + 3])
    np.testing.assert_array_equal(reward, (now + 1) + (now + 2) / 2 + (now + 3) / 4)
    np.testing.assert_array_equal(discount, 0.125)
