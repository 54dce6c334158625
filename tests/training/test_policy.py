import dm_env
import jax
import jax.numpy as jnp
import numpy as np

from drqv2.config.schema import Config
from drqv2.evaluation.policy import Policy
from drqv2.specs import ArraySpec, Spec
from drqv2.system.packing import pack, unpack

OBSERVATION = {"pixels": ArraySpec((2, 3, 2), "uint8"), "state": ArraySpec((1,), "float32")}


class Echo:
    """Its action is what it sees, the step, and how often it has acted in this episode."""

    def initial_carry(self, count):
        return jnp.zeros((count, 1))

    def act(self, params, carry, key, observations, step, explore):
        seen = [observations["pixels"].reshape(len(carry), -1), observations["state"]]
        return jnp.concatenate([*seen, carry, 0 * carry + step], -1), carry + 1


def test_each_environment_has_its_own_stack_and_carry():
    random, config = np.random.default_rng(0), Config(num_envs=3)
    policy = Policy(Echo(), Spec(OBSERVATION, 1, frame_stack=3), (), config, explore=True)
    episodes = [[], [], []]
    for step in range(30):
        expected = []
        for env, images in enumerate(episodes):
            if random.random() < 0.2:
                images.clear()
            images.append(random.integers(256, size=(2, 3, 2), dtype=np.uint8))
            observation = {"pixels": images[-1], "state": random.random(1, np.float32)}
            starting = len(images) == 1
            policy.observe(
                env, dm_env.restart(observation) if starting else dm_env.transition(0, observation)
            )
            stack = np.concatenate(([images[0]] * 2 + images)[-3:], -1)
            np.testing.assert_array_equal(policy.observations["pixels"][env], stack)
            expected.append([*stack.flat, *observation["state"], len(images) - 1, step])
        np.testing.assert_array_equal(policy.act((), step), expected)


def test_packing_keeps_every_bit():
    tree = {
        "odd": np.array([True, False, True]),
        "floats": np.float32([[np.nan, -0.0], [np.inf, 1e-45]]).T,
        "more": (np.array(-7, np.int32), np.zeros((0, 3), np.float32), np.uint8([255])),
    }
    unpacked = jax.jit(lambda buffer: unpack(buffer, tree))(pack(tree))
    for found, given in zip(jax.tree.leaves(unpacked), jax.tree.leaves(tree), strict=True):
        assert (found.dtype, found.shape) == (given.dtype, given.shape)
        assert np.asarray(found).tobytes() == given.tobytes()
