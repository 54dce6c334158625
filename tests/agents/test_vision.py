"""--agent.encoder and --agent.augment."""

import dataclasses
import json
import re

import haiku as hk
import jax
import numpy as np
import pytest

import drqv2 as package
from drqv2 import nn
from drqv2.agents import DrQV2, DrQV2Config, augmented
from drqv2.agents.registry import AGENTS
from drqv2.batch import abstract_batch
from drqv2.nn import encoder
from tests.support.agents import KEY, SPECS, layers, random_batch, small_agent
from tests.support.paths import ROOT
from tests.support.runs import TINY, final_state, flags, train

PIXELS = SPECS["pixels"]
FROM_PIXELS = [name for name, kind in AGENTS.items() if "pixels" in kind.observes]
calls = []


def noted(key, frames, config):
    calls.append(key)
    return frames


def inverted(key, frames, config):
    return 255 - frames


def floats(key, frames, config):
    return frames / 255


def unchanged(images, config):
    return images


def pooled_away(images, config):
    return hk.Linear(3)(images).mean()


def traced(agent):
    state, batch = jax.eval_shape(agent.init, KEY), abstract_batch(agent.spec, agent.batch_spec)
    return jax.eval_shape(agent.update, state, batch, KEY, 0)[0]


@pytest.mark.parametrize("name", FROM_PIXELS)
def test_every_pixel_agent_uses_both(name):
    calls.clear()
    augments = hasattr(AGENTS[name].config_class, "augment")
    chosen = {"augment": f"color_jitter+{__name__}:noted"} if augments else {}
    agent = small_agent(name, PIXELS, encoder="impala", precision="bfloat16", **chosen)
    encoder = agent.policy_params(traced(agent))["encoder"]
    convolutions = [layer for layer in encoder if layer.startswith("pixels_layers")]
    assert len(convolutions) == 15 and all("stage" in layer for layer in convolutions)
    assert bool(calls) == augments == (name != "sac_ae")


@pytest.mark.slow
def test_impala_has_the_papers_sizes_and_all_its_layers_learn():
    spec = package.Spec({"pixels": package.ArraySpec((84, 84, 3), "uint8")}, 1, frame_stack=3)
    state = jax.eval_shape(DrQV2(DrQV2Config(encoder="impala"), spec).init, KEY)
    widths = [layer["w"].shape[-1] for layer in state.encoder.values()]
    assert widths == [16] * 5 + [32] * 10 and state.actor["trunk"]["w"].shape == (11 * 11 * 32, 50)

    agent = small_agent("drqv2", encoder="impala", channels=4)
    before = jax.jit(agent.init)(KEY)
    after = jax.jit(agent.update)(before, random_batch(agent), KEY, 0)[0]
    old, new = (layers({"encoder": state.encoder}) for state in (before, after))
    assert [name for name in old if np.array_equal(old[name], new[name])] == []


def test_the_blur_is_a_tent_of_five_at_every_second_place():
    x, tent = np.random.default_rng(0).random((2, 13, 8, 3), np.float32), np.array([1, 2, 3, 2, 1])
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5), (1, 2))[:, ::2, ::2]
    np.testing.assert_allclose(encoder._blurred(x), windows @ tent @ tent / 81, rtol=1e-5)
    assert encoder.ENCODERS["blurred"].smallest_image == 15


def test_an_encoder_sees_scaled_pixels_with_the_motion_gain():
    agent = small_agent("drqv2", encoder=f"{__name__}:unchanged", motion_gain=2.0)
    stack = np.broadcast_to(np.repeat(np.uint8([0, 51, 255]), 3), (1, 20, 20, 9))
    features = agent.encoder.apply({}, {"pixels": stack})
    np.testing.assert_allclose(features.images[0, :9], np.repeat([0.4, 1.6, 0.5], 3), atol=1e-6)


def test_the_default_is_the_random_shift_and_others_apply_in_order_with_their_own_keys():
    transition = random_batch(small_agent("drqv2")).n_step_transition(1)
    shifted = nn.shift_transition(KEY, transition, 4)
    found = augmented(KEY, transition, DrQV2Config(), PIXELS)
    jax.tree.map(np.testing.assert_array_equal, found, shifted)
    found = augmented(KEY, transition, DrQV2Config(augment=f"shift+{__name__}:inverted"), PIXELS)
    np.testing.assert_array_equal(found.observation["pixels"], 255 - shifted.observation["pixels"])
    calls.clear()
    augmented(KEY, transition, DrQV2Config(augment="+".join([f"{__name__}:noted"] * 2)), PIXELS)
    keys = [*calls, *jax.random.split(calls[0]), *jax.random.split(calls[2])]
    assert len({np.asarray(key).tobytes() for key in keys}) == 8


class Deaf(DrQV2):
    def __init__(self, config, spec):
        super().__init__(dataclasses.replace(config, encoder="drq"), spec)

    def update(self, state, batch, key, step):
        return state, {}


@pytest.mark.parametrize("choice", ["augment=none", "encoder=impala"])
def test_a_choice_that_the_agent_ignores_is_refused_at_once(choice, refused, tmp_path):
    command = [*flags(TINY), f"--agent={__name__}:Deaf", f"--run_dir={tmp_path}/run"]
    assert f"never uses agent.{choice}" in refused("train", *command, f"--agent.{choice}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("encoder=impala", "learned with --agent.encoder=drq"), ("channels=8", "encoder, sizes")],
)
def test_weights_of_another_encoder_are_refused(flag, cause, refused, tiny_run, tmp_path):
    command = [*flags(TINY), f"--init_from={tiny_run}", f"--run_dir={tmp_path}/run"]
    said = refused("train", *command, f"--agent.{flag}")
    assert cause in said and "--init_weights" not in said


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("encoder=impla", "Did you mean impala"),
        ("augment=shift,color_jitter", r"Join its names with \+"),
        ("augment=shift+ none", "Did you mean none"),
        ("augment=blur", "Choose from shift, random_conv, color_jitter, none, or give module:"),
        (f"augment={__name__}:calls", "not a function"),
        (f"encoder={__name__}:floats", r"not a function of \(images, config\)"),
        (f"augment={__name__}:floats", r"turns uint8\[8, 16, 16, 3, 3\] images into float32"),
        (f"encoder={__name__}:pooled_away", "a row for each image"),
    ],
)
def test_mistakes_are_named(flag, said, drqv2, tmp_path):
    status, _, err = drqv2("train", *flags(TINY), f"--agent.{flag}", f"--run_dir={tmp_path}/run")
    assert status == 1 and re.search(said, err) and "Traceback" not in err


@pytest.mark.full
def test_the_guides_functions_train_resume_and_are_recorded(drqv2, tmp_path, monkeypatch):
    page = (ROOT / "docs/guides/encoders.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vision.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    chosen = {"agent.encoder": "vision:tiny", "agent.augment": "random_conv+vision:cutout"}
    whole = train(tmp_path / "whole", chosen)
    train(tmp_path / "parts", chosen | {"frames": 200})
    assert drqv2("train", "--run_dir=parts", "--frames=400")[0] == 0
    first, second = final_state(whole), final_state(tmp_path / "parts")
    assert any("pixels_layers" in name for name in first)
    assert all(np.array_equal(first[name], second[name]) for name in first)
    recorded = json.loads((whole / "config.json").read_text())["provenance"]
    assert list(recorded["sources"]) == ["vision", "drqv2.agents"]
    assert package.load_policy(whole)(np.zeros((16, 16, 3), np.uint8)).shape == (2,)
    assert drqv2("train", "--run_dir=whole", "--agent.augment=shift")[0] == 1
