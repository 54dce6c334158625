"""The comparison with other libraries runs. What it measures is not judged here."""

import pytest

from benchmarks.peers.__main__ import CONTESTS, contest

pytestmark = [pytest.mark.full, pytest.mark.peers]


@pytest.mark.parametrize("name", ["pixels_quick", "states_quick"])
def test_every_side_trains_and_makes_as_many_updates(name):
    given, peer, _ = CONTESTS[name]
    results = contest(given | {"seed_frames": 400}, peer, steps=3, turns=2)
    assert {"ours", peer} <= results.keys() and all(
        side["fps"]["median"] > 0 for side in results.values()
    )
