"""What a table's items hold: how steps become items, and items become batches.

An item is one step's window. It is shorter where the window or the stack before it would pass the
episode's ends, and is padded when it is read. Reverb cannot refer to one frame twice in an item:
it would silently take the following frame.
"""

from typing import Any

import numpy as np
import reverb
import tensorflow as tf
from numpy.typing import ArrayLike

from drqv2.batch import Batch
from drqv2.specs import BatchSpec, Observation, Spec

# Frames are compressed together. More take less memory, but each sample unpacks whole chunks.
CHUNK_LENGTH = 8
_STEP_COLUMNS = ("action", "reward", "discount")


def signature(spec: Spec) -> dict[str, Any]:
    observation = spec.observation.items()
    return {
        "frames": {name: tf.TensorSpec((None, *a.shape), a.dtype) for name, a in observation},
        "action": tf.TensorSpec((None, spec.action_size), "float32"),
        "reward": tf.TensorSpec((None,), "float32"),
        "discount": tf.TensorSpec((None,), "float32"),
    }


class ItemWriter:
    """Sends one stream's rows once each, and makes an item of each window that they complete."""

    def __init__(self, client: reverb.Client, table: str, spec: Spec, window: int) -> None:
        self._table, self._spec, self._window = table, spec, window
        reach = max(spec.frame_stack + window, CHUNK_LENGTH)
        # Validating would ask the server, and wait for it for ever.
        self.writer = client.trajectory_writer(reach, validate_items=False)
        frames = [("frames", name) for name in spec.observation]
        for path in frames + [(name,) for name in _STEP_COLUMNS]:
            self.writer.configure(path, num_keep_alive_refs=reach, max_chunk_length=CHUNK_LENGTH)
        self.forget()

    def forget(self) -> None:
        """The next row does not follow the last, so no window or stack may join them."""
        self._rows, self._next_step = 0, self._spec.frame_stack

    def add_reset(self, observation: Observation) -> None:
        self._end_episode()
        self._next_step = 1
        self._append(observation, np.zeros(self._spec.action_size), 0, 1)

    def add_step(
        self,
        action: ArrayLike,
        reward: ArrayLike,
        discount: ArrayLike,
        observation: Observation,
        last: bool,
    ) -> None:
        self._append(observation, action, reward, discount)
        if last:
            self._end_episode()
        elif self._rows - self._next_step == self._window:
            self._create_item()

    def _append(self, observation: Observation, *values: Any) -> None:
        action, reward, discount = (np.asarray(value, np.float32) for value in values)
        frames = {name: observation[name] for name in self._spec.observation}
        self.writer.append(
            {"frames": frames, "action": action, "reward": reward, "discount": discount}
        )
        self._rows += 1

    def _end_episode(self) -> None:
        while self._next_step < self._rows:
            self._create_item()
        self.forget()

    def _create_item(self) -> None:
        history, steps = self.writer.history, self._rows - self._next_step
        item = {name: history[name][-steps:] for name in _STEP_COLUMNS}
        item["frames"] = {
            name: column[-min(self._spec.depth(name) + steps, self._rows) :]
            for name, column in history["frames"].items()
        }
        self.writer.create_item(self._table, 1.0, item)
        self._next_step += 1


def batches(
    address: str, table: str, spec: Spec, batch_spec: BatchSpec, threads: int
) -> tf.data.Dataset:
    size, window = batch_spec

    def padded(column: tf.Tensor, start: Any, count: int) -> tf.Tensor:
        last = tf.shape(column)[0] - 1
        return tf.gather(column, tf.clip_by_value(start + tf.range(count), 0, last))

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def to_window(sample: reverb.ReplaySample) -> Batch:
        item, steps = sample.data, tf.size(sample.data["reward"])
        frames = {}
        for name, column in item["frames"].items():
            depth = spec.depth(name)
            frames[name] = padded(column, tf.shape(column)[0] - steps - depth, depth + window)
        values = {name: padded(item[name], 0, window) for name in _STEP_COLUMNS}
        return Batch(frames, mask=tf.range(window) < steps, **values)

    columns = signature(spec)
    samples = reverb.TrajectoryDataset(
        address,
        table,
        dtypes=tf.nest.map_structure(lambda column: column.dtype, columns),
        shapes=tf.nest.map_structure(lambda column: column.shape, columns),
        max_in_flight_samples_per_worker=max(size // threads, 1),
        num_workers_per_iterator=threads,
    )
    return samples.map(to_window).batch(size, drop_remainder=True)
