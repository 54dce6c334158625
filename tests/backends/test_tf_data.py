import contextlib
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

import drqv2
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.reading import Store
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import BatchSpec
from tests.support.paths import ROOT
from tests.support.stores import EMPTY, filled

tensorflow = pytest.mark.reverb  # That extra brings it.


@tensorflow
@pytest.mark.parametrize(("stack", "n_step"), [(1, 1), (3, 4)])
def test_batches_are_the_transitions_that_an_agent_would_get(stack, n_step, tmp_path):
    filled(tmp_path, 200, streams=2)[0].close()
    settings = {"batch_size": 32, "n_step": n_step, "frame_stack": stack, "discount": 0.9}
    dataset = drqv2.as_tf_dataset(tmp_path, seed=5, **settings)
    assert dataset.element_spec["next_observation"]["pixels"].shape == (32, 6, 5, 3 * stack)
    with contextlib.closing(Store(tmp_path)) as store:
        sampler = Sampler(store, BatchSpec(32, n_step), stack, 200, seed=5)
        expected = [sampler.sample(i, 200).n_step_transition(0.9)._asdict() for i in range(9)]
    found = list(dataset.take(9).as_numpy_iterator())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), found, expected)


@tensorflow
def test_unshuffled_it_gives_each_complete_window_once_in_order(tmp_path):
    store, model = filled(tmp_path, 200, streams=2)
    store.close()
    dataset = drqv2.as_tf_dataset(tmp_path, batch_size=32, n_step=3, shuffle=False).unbatch()
    numbers = [int(transition["action"][0]) for transition in dataset]
    assert numbers == [number for number in range(200) if model.is_complete(number, 3, 200)]
    assert 196 <= len(numbers) < 200


@tensorflow
def test_the_docs_example_reads_a_released_run_without_starting_jax():
    page = (ROOT / "docs/guides/tf-data.md").read_text()
    program = re.findall(r"```python\n(.*?)```", page, re.S)[0]
    program = program.replace("runs/cheetah", str(ROOT / "tests/data/run_v1"))
    program += "import jax; assert not jax._src.xla_bridge.backends_are_initialized()"
    out = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300)
    assert re.match(r"\(256, \d+, \d+, 9\)", out)


@tensorflow
def test_what_holds_no_steps_is_refused(tmp_path):
    with pytest.raises(drqv2.UserError, match="is not a store"):
        drqv2.as_tf_dataset(tmp_path)
    StoreWriter(tmp_path, EMPTY).close()
    with pytest.raises(drqv2.UserError, match="holds no complete window"):
        drqv2.as_tf_dataset(tmp_path)


def test_bad_arguments_and_a_missing_tensorflow_are_named(tmp_path, monkeypatch):
    for name, value in (("batch_size", 0), ("n_step", 1.5), ("discount", 2), ("seed", -1)):
        with pytest.raises(drqv2.UserError, match=f"{name} must be"):
            drqv2.as_tf_dataset(tmp_path, **{name: value})
    filled(tmp_path, 20)[0].close()
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(drqv2.UserError, match="pip install tensorflow"):
        drqv2.as_tf_dataset(tmp_path)
