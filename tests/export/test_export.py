"""An exported policy acts as `load_policy` does."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import drqv2 as package
from drqv2.agents import TD3
from drqv2.agents.registry import AGENTS, make_agent
from drqv2.config.files import write_config
from drqv2.export.function import Function
from drqv2.export.graph import to_onnx
from drqv2.runs.checkpoints import Checkpoints
from examples.onnx_policy import OnnxPolicy
from tests.support.agents import PLANNERS
from tests.support.paths import ROOT
from tests.support.versions import recent_jax

STATE, PIXELS = package.ArraySpec((5,), "float32"), package.ArraySpec((64, 64, 3), "uint8")
BOUNDS = ((-2.0, 2.0), (0.0, 10.0))


def untrained(folder, settings):
    """A run's folder with random weights, which no bias or scale of 0 or 1 can hide a fault in."""
    config = package.make_config({"preset": "quick", "kernels": "xla"} | settings)
    seen = {"state": STATE} | ({"pixels": PIXELS} if config.observation == "pixels" else {})
    if config.agent.name == "sac_ae":
        del seen["state"]
    spec = package.Spec(seen, 2, 3, action_bounds=BOUNDS)
    agent, random = make_agent(config, spec), np.random.default_rng(0)
    shapes = agent.policy_params(jax.eval_shape(agent.init, jax.random.PRNGKey(0)))

    # These clamp their actions, and larger weights would hold one at its bound.
    gain = 0.2 if config.agent.name in ("mpo", "dmpo", "mo_mpo", "impala", "abm") else 1

    def drawn(x):
        usual = random.uniform(0.2, 0.8, x.shape) if x.ndim < 2 else random.normal(0, gain, x.shape)
        return np.asarray(usual / np.sqrt(np.prod(x.shape[:-1])), x.dtype)

    write_config(folder / "config.json", config, {"versions": {}})
    Checkpoints(folder / "checkpoints").save_policy(7, jax.tree.map(drawn, shapes), spec)
    return spec


def assert_acts_alike(exported, folder, spec):
    ours, random, actions = package.load_policy(folder), np.random.default_rng(1), []
    for _ in range(2):
        ours.reset()
        exported.reset()
        for _ in range(4):
            seen = {
                name: np.asarray(random.uniform(0, 256 if x.is_image else 2, x.shape), x.dtype)
                for name, x in spec.observation.items()
            }
            actions.append(ours(seen))
            np.testing.assert_allclose(exported(seen), actions[-1], atol=1e-4)
    assert np.ptp(actions, axis=0).min() > 1e-3


class Remembering(TD3):
    def initial_carry(self, count):
        return {"mean": jnp.full((count, 2), 0.5)}

    def act(self, params, carry, key, observations, step, explore):
        action = super().act(params, (), key, observations, step, explore)[0]
        return (mean := (carry["mean"] + action) / 2), {"mean": mean}


class Sorting(TD3):
    def act(self, *arguments):
        action, carry = super().act(*arguments)
        return jnp.sort(action), carry


QUICK = [{"agent": "drqv2", "env.normalize": "running"}, {"agent": f"{__name__}:Remembering"}]
OTHERS = [
    {"agent": name, "observation": seen}
    for name, kind in AGENTS.items()
    for seen in kind.observes
    if name not in (*PLANNERS, "qc_fql")  # That one takes its noise, and has a test of its own.
]
OTHERS += [{"agent.encoder": name} for name in ("impala", "blurred", "mrq", "tdmpc2", "resnet18")]
OTHERS += [{"exploration": "re3"}]


@pytest.mark.parametrize(
    "settings",
    [*QUICK, *(pytest.param(each, marks=pytest.mark.full) for each in OTHERS)],
    ids=lambda settings: "-".join(settings.values()),
)
def test_onnx_runtime_gives_the_policys_actions(settings, drqv2, tmp_path):
    spec = untrained(tmp_path, settings)
    status, _, err = drqv2("export", f"--run_dir={tmp_path}", f"--output={tmp_path}/a.onnx")
    assert status == 0, err
    assert_acts_alike(OnnxPolicy(tmp_path / "a.onnx"), tmp_path, spec)


class StableHloPolicy:
    def __init__(self, path):
        text, device = path.read_text(), jax.devices()[0]
        self.inputs = json.loads(text.partition("\n")[0].removeprefix("// "))["inputs"]
        self.program = device.client.compile_and_load(text, [device])

    def reset(self):
        self.memory = {"memory_step": np.int32(0), "memory_pixels": np.zeros((2, 64, 64, 3), "u1")}

    def __call__(self, seen):
        inputs = [jnp.asarray((seen | self.memory)[name]) for name in self.inputs]
        action, *memory = self.program.execute(inputs)
        self.memory = dict(zip(self.memory, memory, strict=True))
        return np.asarray(action)


@recent_jax
def test_xla_runs_the_stablehlo(drqv2, tmp_path):
    spec = untrained(tmp_path, QUICK[0])
    assert drqv2("export", f"--run_dir={tmp_path}", f"--output={tmp_path}/a.mlir")[0] == 0
    assert_acts_alike(StableHloPolicy(tmp_path / "a.mlir"), tmp_path, spec)


@pytest.mark.parametrize(
    ("agent", "file", "cause"),
    [
        pytest.param("tdmpc2", "a.mlir", "draws random numbers", marks=pytest.mark.slow),
        (f"{__name__}:Sorting", "a.onnx", "it uses sort"),
        ("td3", "a.pt", "must end in .onnx"),
    ],
)
def test_what_cannot_be_exported_says_why_and_leaves_nothing(agent, file, cause, refused, tmp_path):
    untrained(tmp_path, {"agent": agent, "observation": "state"})
    assert cause in refused("export", f"--run_dir={tmp_path}", f"--output={tmp_path}/{file}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoints", "config.json"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.einsum("abc,cba->b", x, x.T),
        lambda x: jnp.einsum("abc,dbe->eacd", x, x),
        pytest.param(
            lambda x: jnp.pad(x[:, ::2, 1:], ((0, 1), (2, 0), (0, 0)), constant_values=3),
            marks=recent_jax,
        ),
        lambda x: jnp.stack(jnp.split(x, 2, axis=2), 1) + jnp.arange(2),
        lambda x: jax.nn.softmax(jax.nn.gelu(x) + jax.nn.mish(x) + jax.nn.silu(x), axis=1),
        lambda x: jax.checkpoint(jax.nn.relu)(x) + jax.nn.gelu(x, approximate=False),
        lambda x: jnp.round(9 * x) + x.std(axis=(0, 2), keepdims=True) + jnp.log1p(x**2),
    ],
)
def test_the_operations_of_users_agents(function):
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    model = to_onnx(Function(lambda x: [function(x)], {"x": x}, ["y"]), {"agent": "it"})
    (found,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(found, function(x), atol=1e-5)


PLAYER = """
import importlib.util, json, sys
import numpy as np
from onnx_policy import OnnxPolicy
assert not importlib.util.find_spec("jax")
policy = OnnxPolicy(sys.argv[1])
for line in sys.stdin:
    seen = {name: np.array(*array) for name, array in json.loads(line).items()}
    print(json.dumps(policy(seen).tolist()), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("cartpole_pixels", 500), ("walker_states", 500)])
def test_a_python_without_jax_plays_a_trained_policys_episode(name, least, drqv2, tmp_path):
    for module in (np, onnxruntime):  # All that it can import.
        for folder in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (tmp_path / folder.name).symlink_to(folder)
    assert drqv2("export", f"--run_dir=pretrained:{name}", f"--output={tmp_path}/a.onnx")[0] == 0
    ours, total = package.load_policy(f"pretrained:{name}"), 0
    with (
        contextlib.closing(package.environment_of(ours.config)) as env,
        subprocess.Popen(
            [sys.executable, "-S", "-c", PLAYER, "a.onnx"],
            cwd=tmp_path,
            env={"PYTHONPATH": str(ROOT / "examples")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as player,
    ):
        timestep = env.reset_with_seed(0)
        while not timestep.last():
            seen = {k: [x.tolist(), x.dtype.name] for k, x in timestep.observation.items()}
            print(json.dumps(seen), file=player.stdin, flush=True)
            action = json.loads(player.stdout.readline())
            np.testing.assert_allclose(action, ours(timestep.observation), atol=1e-4)
            total += (timestep := env.step(np.array(action))).reward
    assert total > least
