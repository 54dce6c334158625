"""The replay and its prefetcher in a loop of your own, which learns to tell the reward.

python own_loop.py
"""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np

import drqv2

random = np.random.default_rng(0)
spec = drqv2.Spec({"pixels": drqv2.ArraySpec((16, 16, 3), "uint8")}, action_size=1, frame_stack=2)


def picture(brightness):
    return random.binomial(255, brightness, (16, 16, 3)).astype(np.uint8)


@jax.jit
def update(weights, batch):
    transition = batch.n_step_transition(discount=0.99)  # Frames are stacked here, on the device.
    newest = transition.next_observation["pixels"][..., -3:].mean(axis=(1, 2)) / 255

    def loss(weights):
        return jnp.square(newest @ weights - transition.reward).mean()

    error, gradient = jax.value_and_grad(loss)(weights)
    return weights - 0.1 * gradient, error


weights, errors = jnp.zeros(3), []
with tempfile.TemporaryDirectory() as folder, drqv2.ReplayBuffer(folder, spec) as replay:
    for episode in range(20):
        replay.add_reset(picture(0.5))
        for step in range(25):
            reward = random.random()
            replay.add_step([0.0], reward, picture(reward), truncated=step == 24)
            if episode >= 10:
                weights, error = update(weights, replay.sample())
                errors.append(error)
print(f"The error fell from {errors[0]:.4f} to {errors[-1]:.4f}")
