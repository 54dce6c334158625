"""SVEA, and the frozen ResNet."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import drqv2
from drqv2.agents.registry import make_agent
from drqv2.batch import abstract_batch
from drqv2.nn import resnet
from tests.support.format_writers import resnet_images
from tests.support.paths import ROOT
from tests.support.runs import final_state, train

SPEC = drqv2.Spec({"pixels": drqv2.ArraySpec((16, 16, 3), "uint8")}, 2, 3)


def inverted(key, frames, config):
    return 255 - frames


@pytest.mark.slow
def test_sveas_loss_is_the_mean_over_both_views_and_only_the_critic_sees_the_strong_one():
    random, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    seen, later = ({"pixels": random.integers(256, size=(4, 16, 16, 9), dtype="u1")} for _ in "ab")
    numbers = [random.uniform(size=shape).astype("f") for shape in ((4, 2), 4, 4)]

    def step(svea, seen):
        config = drqv2.make_config({"preset": "quick", "agent.svea": svea, "agent.channels": 4})
        agent = make_agent(config, SPEC)
        transition = drqv2.Transition(seen, *numbers, later)
        _, features, metrics = jax.jit(agent.update_critic)(agent.init(key), transition, key, 0.1)
        return features.images, float(metrics["critic_loss"])

    (clean, first), (_, second) = step("none", seen), step("none", {"pixels": 255 - seen["pixels"]})
    features, both = step(f"{__name__}:inverted", seen)
    assert both == pytest.approx((first + second) / 2, rel=1e-5) and abs(first - second) > 1e-3
    np.testing.assert_allclose(features, clean, atol=1e-6)


@pytest.mark.parametrize("svea", ["none", "random_conv"])
def test_a_users_networks_may_pass_on_features_of_any_kind(svea):
    agent, nn = make_agent(drqv2.make_config({"agent.svea": svea}), SPEC), drqv2.nn
    agent.encoder = nn.network(lambda seen: nn.mlp(seen["pixels"][:, 0, 0] / 255, 4, 4))
    agent.actor = nn.network(lambda features: nn.mlp(features, 4, 2))
    agent.critic = nn.network(lambda features, action: nn.twin_q(features, action, 4))
    key, batch = jax.random.PRNGKey(0), abstract_batch(SPEC, agent.batch_spec)
    _, metrics = jax.eval_shape(agent.update, jax.eval_shape(agent.init, key), batch, key, 0)
    assert metrics["critic_loss"].shape == ()


@pytest.mark.slow
def test_the_resnets_features_are_timms():
    theirs, images = np.load(ROOT / "tests/data/formats/resnet18/features.npy"), resnet_images()
    stack = np.concatenate(list(images), axis=-1)[None]
    ours = jax.jit(resnet.features, static_argnums=(2, 3, 4))(resnet.load("")[0], stack, 2, 0, "f")
    np.testing.assert_allclose(ours[0], np.concatenate(list(theirs), axis=-1), atol=1e-4)


@pytest.mark.full
def test_a_run_records_the_weights_hash_and_takes_no_others(tmp_path):
    weights, file = load_file(resnet._downloaded()), tmp_path / "weights.safetensors"
    save_file(weights, file)
    run = train(
        tmp_path / "run", {"agent.encoder": "resnet18", "agent.encoder_file": file, "frames": 60}
    )
    recorded = json.loads((run / "config.json").read_text())["agent"]["encoder_sha256"]
    assert recorded == resnet.load(str(file))[1] and len(recorded) == 64
    assert not [name for name in final_state(run) if "encoder" in name]
    save_file(weights | {"conv1.weight": -weights["conv1.weight"]}, file)
    for use in (drqv2.load_policy, lambda run: train(run, {"frames": 80})):
        with pytest.raises(drqv2.UserError, match="other weights than the run's"):
            use(run)


def test_a_pickle_is_no_file_of_weights(refused, tmp_path):
    (file := tmp_path / "resnet18.pth").write_bytes(b"\x80\x02}q\x00.")
    words = "--agent.encoder=resnet18", f"--agent.encoder_file={file}", f"--run_dir={tmp_path}/a"
    assert "never loaded" in refused("train", *words)
