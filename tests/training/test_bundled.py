"""A place that joins small arrays behaves as one that does not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drqv2.training.places.bundled import Bundled
from drqv2.training.places.single import Place


def random_state(random):
    shapes = [(), (1,), (3, 5), (1024,), (40, 40), (0,)]
    kinds = [jnp.float32, jnp.float32, jnp.int32, jnp.bfloat16]
    return {"weakly typed": jnp.log(0.1)} | {
        name: jnp.asarray(9 * random.random(shapes[random.integers(6)]), kinds[random.integers(4)])
        for name in "abcdefghijkl"
    }


@pytest.mark.parametrize("seed", range(5))
def test_it_gives_back_what_a_plain_place_gives(seed):
    def often(state):
        state = jax.tree.map(lambda x: x.astype(x.dtype).reshape(x.shape), state)
        return state["a"], state["b"] * state["c"].size

    def program(arrays, own, _):
        state = jax.tree.map(lambda x: x + own.astype(x.dtype), arrays["state"])
        return {"state": state}, state["d"] * 2

    found = []
    for place in (Place(), Bundled(False, often)):
        place.put("state", random_state(np.random.default_rng(seed)))
        run = place.compile(program, np.float32(0), ())
        outputs = [run(np.float32(2), ()), jax.device_get(place.get("state", often))]
        restored = jax.tree.map(lambda x: jnp.array(-np.asarray(x)), place.get("state"))
        place.put("state", restored)
        found.append([*outputs, run(np.float32(3), ()), place.get("state")])
    assert all(isinstance(x, jax.Array) for x in found[1][-1].values())
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), *found)
    assert len(jax.tree.leaves(place._arrays)) < 13
