import numpy as np

from drqv2.batch import Batch


def test_n_step_transitions_against_values_worked_out_by_hand():
    # A whole window, a time limit after 2 steps, a termination after 2, and a soft discount.
    batch = Batch(
        frames={
            "pixels": np.tile(np.arange(5, dtype=np.uint8).reshape(1, 5, 1, 1, 1), (4, 1, 1, 1, 1))
        },
        action=np.arange(12, dtype=np.float32).reshape(4, 3, 1),
        reward=np.float32([[1, 2, 4]] * 4),
        discount=np.float32([[1, 1, 1], [1, 1, 1], [1, 0, 0], [0.5, 1, 1]]),
        mask=np.array([[1, 1, 1], [1, 1, 0], [1, 1, 0], [1, 1, 1]], bool),
    )
    transition = batch.n_step_transition(discount=0.5)
    np.testing.assert_array_equal(transition.reward, [3, 2, 2, 2])
    np.testing.assert_array_equal(transition.discount, [0.125, 0.25, 0, 0.0625])
    np.testing.assert_array_equal(transition.action[:, 0], [0, 3, 6, 9])
    np.testing.assert_array_equal(transition.observation["pixels"][:, 0, 0], [[0, 1]] * 4)
    following = transition.next_observation["pixels"][:, 0, 0]
    np.testing.assert_array_equal(following, [[3, 4], [2, 3], [2, 3], [3, 4]])
