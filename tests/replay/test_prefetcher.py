import contextlib
import threading

import jax
import numpy as np
import pytest

from drqv2.replay.prefetcher import Prefetcher


def test_results_reach_the_device_in_order_though_built_in_reverse():
    done = [threading.Event() for _ in range(5)]
    done[4].set()

    def build(index):
        assert done[index + 1].wait(30)
        done[index].set()
        return np.array(index)

    with contextlib.closing(Prefetcher(build, threads=4, depth=4)) as prefetcher:
        for index in range(4):
            prefetcher.request(index)
        results = [prefetcher.take() for _ in range(4)]
    assert results == [0, 1, 2, 3] and all(isinstance(result, jax.Array) for result in results)


def test_it_runs_no_further_ahead_than_its_depth():
    taken, leads = 0, []

    def build(index):
        leads.append(index - taken)
        return index

    with contextlib.closing(Prefetcher(build, threads=4, depth=3)) as prefetcher:
        for index in range(50):
            prefetcher.request(index)
        for _ in range(50):
            taken += 1
            prefetcher.take()
    assert len(leads) == 50 and max(leads) < 3


def test_a_workers_error_reaches_the_caller_and_no_thread_is_left():
    before = set(threading.enumerate())
    with contextlib.closing(Prefetcher(lambda x: 1 / x, threads=3, depth=3)) as prefetcher:
        for value in (1, 0, 2, 3, 4):
            prefetcher.request(value)
        assert prefetcher.take() == 1
        with pytest.raises(ZeroDivisionError):
            prefetcher.take()
    assert set(threading.enumerate()) <= before
