"""Trains a classifier of success on episodes that the user has sorted, and scores it on others."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

from drqv2.datasets.dataset import Dataset, datasets_in
from drqv2.datasets.exporting import episode_rows
from drqv2.envs import success
from drqv2.envs.success import Classifier
from drqv2.errors import UserError
from drqv2.nn.augmentations import random_shift
from drqv2.replay.store.reading import Store
from drqv2.system.device import start_jax

Images = dict[str, NDArray[np.uint8]]  # [N, H, W, C] for each camera.
HELD_OUT_EVERY = 5
_UPDATES, _HALF_BATCH, _LEARNING_RATE = 1500, 32, 1e-3
_MOST_BYTES = 2**31


class Report(NamedTuple):
    """Of the held-out episodes. One is rewarded as a run would reward it."""

    failure_images: int
    false_positives: int
    failures: int
    rewarded_failures: int
    successes: int
    missed_successes: int


def train_classifier(
    successes: str, failures: str, last: int, seed: int
) -> tuple[Classifier, Report]:
    """The `last` images of a success show it, and no image of a failure does."""
    good, bad = datasets_in("successes", successes), datasets_in("failures", failures)
    if {each.directory.resolve() for each in good} & {each.directory.resolve() for each in bad}:
        raise UserError("--successes and --failures are the same episodes. Sort them into two.")
    cameras = _cameras_of(good[0])
    for other in (each for each in good + bad if _cameras_of(each) != cameras):
        raise UserError(
            f"{good[0].directory} has the images {cameras}, and {other.directory} has "
            f"{_cameras_of(other)}. Record both with the same flags."
        )
    (good_seen, good_held), (bad_seen, bad_held) = _split(good, last), _split(bad, 0)
    classifier = Classifier(cameras, _fitted(cameras, _joined(good_seen), _joined(bad_seen), seed))
    wrong = [classifier.probabilities(episode) > success.THRESHOLD for episode in bad_held]
    right = [classifier.probabilities(episode) > success.THRESHOLD for episode in good_held]
    return classifier, Report(
        failure_images=sum(map(len, wrong)),
        false_positives=int(sum(map(np.sum, wrong))),
        failures=len(wrong),
        rewarded_failures=sum(map(_is_rewarded, wrong)),
        successes=len(right),
        missed_successes=len(right) - sum(map(_is_rewarded, right)),
    )


def _cameras_of(dataset: Dataset) -> dict[str, tuple[int, ...]]:
    manifest = dataset.manifest
    cameras = {name: manifest.observation[name].shape for name in sorted(manifest.images)}
    if not cameras or min(min(shape[:2]) for shape in cameras.values()) < success.SMALLEST_IMAGE:
        raise UserError(
            f"{dataset.directory} has no images, or some of under {success.SMALLEST_IMAGE} pixels "
            "a side. Record it with larger ones."
        )
    if dataset.steps * sum(map(math.prod, cameras.values())) > _MOST_BYTES:
        raise UserError(
            f"{dataset.directory} has over {_MOST_BYTES >> 30} GB of images. A few thousand small "
            "ones are enough."
        )
    return cameras


def _split(datasets: list[Dataset], last: int) -> tuple[list[Images], list[Images]]:
    """The episodes to learn from, and the held-out ones. With a `last` of 0, they are whole."""
    episodes = []
    for dataset in datasets:
        with contextlib.closing(Store(dataset.directory, dataset.manifest)) as store:
            episodes += [store.images(rows[-last:]) for rows in episode_rows(store)]
    if len(episodes) < HELD_OUT_EVERY:
        raise UserError(
            f"--{dataset.flag} has {len(episodes)} episodes. Record at least {HELD_OUT_EVERY}, "
            "so that one can be held out."
        )
    held_out = episodes[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
    del episodes[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
    return episodes, held_out


def _joined(episodes: Sequence[Images]) -> Images:
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


def _is_rewarded(likely: NDArray[np.bool_]) -> bool:
    running = np.convolve(likely, np.ones(success.STEPS_RUNNING))
    return bool(running.max() == success.STEPS_RUNNING)


def _fitted(cameras: success.Shapes, good: Images, bad: Images, seed: int) -> dict[str, Any]:
    start_jax("auto")
    random, weights = np.random.default_rng(seed), {}
    for name, (rows, columns) in success.weight_shapes(cameras).items():
        matrix = random.normal(0, math.sqrt(2 / rows), (rows - 1, columns))
        weights[name] = np.vstack([matrix, np.zeros(columns)]).astype(np.float32)
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _UPDATES))
    labels = np.repeat([1.0, 0.0], _HALF_BATCH)

    def loss(weights: Any, images: Any, key: jax.Array) -> Any:
        keys = jax.random.split(key, len(images))
        shifted = {
            name: random_shift(its_key, images, math.ceil(min(cameras[name][:2]) / 32))[name]
            for name, its_key in zip(sorted(images), keys, strict=True)
        }
        logits = success.logits_of(weights, shifted, jnp)
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean()

    @jax.jit
    def update(weights: Any, moments: Any, images: Images, number: int) -> tuple[Any, Any]:
        key = jax.random.fold_in(jax.random.PRNGKey(seed), number)
        changes, moments = optimizer.update(jax.grad(loss)(weights, images, key), moments)
        return optax.apply_updates(weights, changes), moments

    def some_of(images: Images) -> Images:
        chosen = random.integers(len(next(iter(images.values()))), size=_HALF_BATCH)
        return {name: x[chosen] for name, x in images.items()}

    moments = optimizer.init(weights)
    for number in range(_UPDATES):
        weights, moments = update(weights, moments, _joined([some_of(good), some_of(bad)]), number)
    return {name: np.asarray(x) for name, x in weights.items()}
