"""A store as a tf.data.Dataset of transitions."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from drqv2.batch import Batch, abstract_batch
from drqv2.config.settings import check_number
from drqv2.errors import UserError
from drqv2.replay.reader import StoreReader


def as_tf_dataset(
    directory: str | os.PathLike[str],
    *,
    batch_size: int = 256,
    n_step: int = 1,
    discount: float = 0.99,
    frame_stack: int = 3,
    shuffle: bool = True,
    seed: int = 0,
) -> Any:
    """Reads a dataset, or a run's replay buffer, as a `tf.data.Dataset` of transitions.

        for batch in drqv2.as_tf_dataset("runs/mine", n_step=3).take(10):
            print(batch["reward"])

    Args:
        directory: The folder of a dataset or a run. A run is read as of its last checkpoint.
        batch_size: The transitions in a batch, up to 65,536.
        n_step: The steps that a transition spans, up to 100.
        discount: The discount factor for each step.
        frame_stack: The images in an observation, up to 32.
        shuffle: True samples uniformly and without end. False gives each transition once, in order.
        seed: The seed for sampling.

    Returns:
        A dataset of batches. Each is a dict with the fields of a `Transition`.

    Raises:
        UserError: TensorFlow is not installed, a number is out of range, or the folder holds no
            store or no complete window.
    """
    discount = check_number("discount", discount, 0.0, 1)
    reader = StoreReader(
        directory, batch_size=batch_size, n_step=n_step, frame_stack=frame_stack, seed=seed
    )
    try:
        import tensorflow as tf
    except ImportError as error:
        raise UserError(
            f"tf.data is not available ({error}). Run `pip install tensorflow`."
        ) from error

    def windows() -> Iterator[Batch]:
        return map(reader.sample, itertools.count()) if shuffle else reader.in_order()

    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec(
            (batch_size if shuffle else None, *array.shape[1:]), array.dtype
        ),
        abstract_batch(reader.spec, reader.batch_spec),
    )
    dataset = tf.data.Dataset.from_generator(windows, output_signature=signature)
    as_it_is = tf.autograph.experimental.do_not_convert  # AutoGraph trips over Haiku's modules.
    return dataset.map(as_it_is(lambda batch: _transition(tf, batch, discount)))


def _transition(tf: Any, batch: Batch, discount: float) -> dict[str, Any]:
    """`Batch.n_step_transition`, which would start JAX."""
    steps = tf.reduce_sum(tf.cast(batch.mask, tf.int32), axis=1)

    def stacks_after(starts: Any) -> dict[str, Any]:
        stacks = {}
        for name, frames in batch.frames.items():
            ages = range(frames.shape[1] - batch.mask.shape[1])
            stacks[name] = tf.concat(
                [tf.gather(frames, starts + a, batch_dims=1) for a in ages], -1
            )
        return stacks

    weights = tf.where(batch.mask, discount * batch.discount, 1.0)
    rewards = tf.where(batch.mask, batch.reward, 0.0)
    return {
        "observation": stacks_after(tf.zeros_like(steps)),
        "action": batch.action[:, 0],
        "reward": tf.reduce_sum(tf.math.cumprod(weights, axis=1, exclusive=True) * rewards, axis=1),
        "discount": tf.reduce_prod(weights, axis=1),
        "next_observation": stacks_after(steps),
    }
