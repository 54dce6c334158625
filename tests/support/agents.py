"""Small agents, and the official implementations' reference updates."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drqv2.agents.parts.adapter import draws_of
from drqv2.agents.registry import AGENTS
from drqv2.batch import Batch, abstract_batch
from drqv2.sampling.draws import abstract_samples
from drqv2.specs import ArraySpec, Spec
from drqv2.system.compilation import compile_ahead
from tests.support.paths import DATA

KEY = jax.random.PRNGKey(0)
SPECS = {
    "pixels": Spec({"pixels": ArraySpec((20, 20, 3), "uint8")}, action_size=3, frame_stack=3),
    "state": Spec({"state": ArraySpec((5,), "float32")}, action_size=3),
}
SMALL = {"trunk_size": 8, "hidden_size": 32, "batch_size": 8, "learning_rate": 1e-3}
EVERY_AGENT = [(name, seen) for name, agent in AGENTS.items() for seen in agent.observes]
OFFLINE = [name for name, agent in AGENTS.items() if getattr(agent, "offline", False)]
IMITATORS = ["gail", "value_dice"]
RUNS_ON_THE_DEVICE = [name for name in AGENTS if name not in (*OFFLINE, *IMITATORS, "impala")]
PLANNERS = ["tdmpc2", "pets", "bcq", "bear"]  # They draw random numbers for every action.


def own(agent, settings):
    """Less the `agent.` settings that this one lacks, and those that it sets itself."""
    pace = ("seed_frames", "updates_per_step", "first_updates") if agent == "impala" else ()
    settings = {name: value for name, value in settings.items() if name not in pace}
    known = {setting.name for setting in AGENTS[agent].config_class().walk("agent.")}
    return {k: v for k, v in settings.items() if k in known or not k.startswith("agent.")}


def small_agent(name, spec=None, **changes):
    kind = AGENTS[name]
    known = {field.name for field in dataclasses.fields(kind.config_class)}
    small = {k: v for k, v in SMALL.items() if k in known}
    return kind(kind.config_class(**small | changes), spec or SPECS[kind.observes[0]])


def drawn_state(agent):
    """Weights that differ between every network and its target, and zeros for all else."""
    random = np.random.default_rng(0)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(agent.init, KEY))

    def draw(like):
        scale = 1.2 * np.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.2
        return np.float32(random.normal(0, scale, like.shape))

    networks = {k: v for k, v in state._asdict().items() if isinstance(v, dict)}
    return state._replace(**jax.tree.map(draw, networks))


def random_batch(agent, seed=0):
    """Every fourth window ends in a termination."""
    random = np.random.default_rng(seed)

    def fill(like):
        low, high = (0, 256) if like.dtype == np.uint8 else (-1, 1)
        return random.uniform(low, high, like.shape).astype(like.dtype)

    batch = jax.tree.map(fill, abstract_batch(agent.spec, agent.batch_spec))
    discount = np.ones_like(batch.discount)
    discount[::4, -1] = 0
    return batch._replace(discount=discount, mask=np.ones_like(batch.mask))


def layers(networks):
    """{network: its Haiku params} by the reference's names."""
    return {
        f"{network}/{module.removeprefix('pixels_')}/{name}": np.array(array)
        for network, modules in networks.items()
        if isinstance(modules, dict)
        for module, params in modules.items()
        for name, array in params.items()
    }


class Reference:
    def __init__(self, agent):
        self.data = np.load(DATA / f"{agent}_updates.npz")

    def load_into(self, state):
        def load(network, modules):
            def read(path, like):
                module, name = (part.key for part in path)
                array = self.data[f"weights/{network}/{module.removeprefix('pixels_')}/{name}"]
                assert array.shape == like.shape
                return jnp.asarray(array, jnp.float32)

            return jax.tree_util.tree_map_with_path(read, modules)

        fields = state._asdict().items()
        return state._replace(**{k: load(k, v) for k, v in fields if isinstance(v, dict)})

    def batch(self):
        """Three-step windows that collapse to the reference's transitions, at `self.discount`."""
        data = self.data
        stacks = np.concatenate([data["batch/obs"], data["batch/next_obs"]], -1)
        reward, discount = np.zeros((8, 3), np.float32), np.ones((8, 3), np.float32)
        reward[:, 0], discount[:, 2] = data["batch/reward"], data["batch/discount"] > 0
        action = np.zeros((8, 3, 3), np.float32)
        action[:, 0] = data["batch/action"]
        frames = {"pixels": np.stack(np.split(stacks, 6, -1), 1)}
        return Batch(frames, action, reward, discount, np.ones((8, 3), bool))

    @property
    def discount(self):
        return float(self.data["batch/discount"].max()) ** (1 / 3)

    def assert_matched(self, agent, state, arrays, monkeypatch):
        """`arrays` names a state's weights as the reference does."""
        data, batch, before = self.data, self.batch(), arrays(state)
        assert {f"moved/{name}" for name in before} == {k for k in data if k.startswith("moved")}
        monkeypatch.setattr(jax.random, "normal", lambda *_: data["batch/noise"])
        monkeypatch.setattr(jax.random, "uniform", lambda *_: 0.5)
        update = compile_ahead(agent.update, state, batch, KEY, 0)
        losses = [name.removeprefix("loss/") for name in data if name.startswith("loss/")]
        for index in range(4):
            state, metrics = update(state, batch, KEY, 0)
            for loss in losses:
                found = metrics[loss]
                if isinstance(found, tuple):
                    found = found.value if found.measured else np.nan
                wanted = data[f"loss/{loss}"][index]
                assert float(found) == pytest.approx(wanted, rel=1e-3, nan_ok=True), loss
        for name, after in arrays(state).items():
            moved = np.linalg.norm(after - before[name])
            assert moved == pytest.approx(data[f"moved/{name}"], rel=1e-3), name


def learning_step(agent):
    """What training calls for an update, and the shapes of what that learns from."""
    if getattr(agent, "draws", None):
        return agent.learn, abstract_samples(agent.spec, draws_of(agent))
    return agent.update, abstract_batch(agent.spec, agent.batch_spec)


def random_samples(agent, seed=0):
    """Every fourth window ends in a termination, and every fourth is cut after its first step."""
    random = np.random.default_rng(seed)
    shapes = learning_step(agent)[1]
    filled = jax.tree.map(lambda x: random.uniform(-1, 1, x.shape).astype(x.dtype), shapes)
    for batch in [x.batch for x in filled.values()] if isinstance(filled, dict) else [filled]:
        batch.discount[:], batch.mask[:] = 1, True
        batch.discount[::4, -1], batch.mask[1::4, 1:] = 0, False
        for frames in batch.frames.values():
            frames[1::4, 2:] = frames[1::4, 1:2]
    return filled


def descend(loss, params, steps=3000, rate=0.02):
    """Where Adam comes to rest on `loss(params)`."""
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps))

    def step(carry, _):
        changes, moments = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], changes), moments), None

    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[0][0]
