import pytest


def with_a_few(cases, slow):
    """For a test that is too slow to run in every case on every change: the rest are `full`."""
    assert set(slow) <= set(cases)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=pytest.mark.slow if case in slow else pytest.mark.full,
        )
        for case in cases
    ]
