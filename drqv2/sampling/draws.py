"""What an agent asks its replay for, and what it gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.batch import Array, Batch, abstract_batch
from drqv2.sampling.goals import Goals
from drqv2.sampling.selectors import Selector
from drqv2.specs import ArraySpec, BatchSpec, Spec

_BATCHES = ("batch", "before", "later")  # Among a sample's fields.


@dataclass(frozen=True)
class Draw:
    """One of the batches that an agent with `draws` gets for each update.

        self.draws = {"value": Draw(256, steps=3, select=Prioritized())}

    Attributes:
        size: How many windows the batch has.
        steps: How many consecutive steps each window has.
        select: The `Selector` that chooses where they start, or None for uniform sampling. Draws
            that are given the same object share its priorities.
        source: "mixed" has `demo_share` of the windows from `--demos`, if the run has those.
            "replay" has none from there, and "demos" all, without any `extras`.
        objectives: Give `spec.objectives` to get each step's vector of rewards, as
            `extras["reward.objectives"]`.
        burn_in: How many steps from before each window to bring, as `Sample.before`.
        later: Whether to bring one later step of each window's episode, as `Sample.later`.
    """

    size: int
    steps: int = 1
    select: Selector | None = None
    source: str = "mixed"
    objectives: int = 0
    burn_in: int = 0
    later: bool = False


@dataclass(frozen=True)
class Sample:
    """What a `Draw` gives to an agent's `learn`.

    Attributes:
        batch: The windows.
        weight: [B], the importance weight that the selector gave each window.
        extras: What the agent's `recorded` gave with each action, by name: [B, T, ...].
        reward_scale: One number, the mean absolute reward of all the steps in the replay. It is
            measured again whenever a thousandth of them are new.
        start: int32 [B], equal for just those windows that start at the same stored step. It is
            None in a sample that was made without it.
        first: bool [B], whether the window starts with its episode's first step.
        before: The `burn_in` steps that lead to each window, or None. Where the episode began
            within them, its `mask` is false until then, and its frames repeat the first one.
        later: A window of one step, or None. It is drawn evenly from the window's own first step
            and all the later ones of its episode that are stored.
        later_by: int32 [B], by how many steps that one follows the window's first.
    """

    batch: Batch
    weight: Array
    extras: dict[str, Array]
    reward_scale: Array
    start: Array = None
    first: Array = None
    before: Batch | None = None
    later: Batch | None = None
    later_by: Array = None

    def with_each_batch(self, change: Callable[[Batch], Batch]) -> "Sample":
        """Returns it with that function applied to `batch`, and to any `before` and `later`."""
        batches = {name: getattr(self, name) for name in _BATCHES}
        changed: Any = {name: change(x) for name, x in batches.items() if x is not None}
        return replace(self, **changed)


# Neither is a tuple, so that a later field breaks no program that unpacks one.
jax.tree_util.register_dataclass(Sample, [field.name for field in fields(Sample)], [])


class Draws(NamedTuple):
    """All that an agent asks for. A `plain` one's only sample has no weight or reward scale."""

    by_name: Mapping[str, Draw]
    extras: Mapping[str, ArraySpec]  # Of one action.
    plain: bool = False
    goals: Goals | None = None  # With these, the replay changes goals in hindsight.

    @property
    def burn_in(self) -> int:
        return max(draw.burn_in for draw in self.by_name.values())

    @classmethod
    def of_one(cls, batch: BatchSpec) -> "Draws":
        return cls({"batch": Draw(*batch)}, {}, plain=True)


Samples = dict[str, Sample]
Priorities = dict[str, Array]  # [B] for each draw that gets any.


def plain_samples(batch: Batch) -> Samples:
    return {"batch": Sample(batch, None, {}, None)}


def part_of(draws: Draws, demos: bool, demo_share: float) -> Draws:
    """What the demonstrations give, or else what the replay does."""

    def part(draw: Draw) -> Draw:
        shown = {"mixed": round(demo_share * draw.size), "replay": 0, "demos": draw.size}
        size = shown[draw.source] if demos else draw.size - shown[draw.source]
        return replace(draw, size=size)

    parts = {name: part(draw) for name, draw in draws.by_name.items() if part(draw).size}
    has_extras = any(draw.source != "demos" for draw in parts.values())
    return draws._replace(by_name=parts, extras=draws.extras if has_extras else {})


def abstract_samples(spec: Spec, draws: Draws, leading: tuple[int, ...] = ()) -> Samples:
    """Their shapes and types, to compile against before there is any data."""

    def array(*shape: int, dtype: str = "float32") -> Array:
        return jax.ShapeDtypeStruct((*leading, *shape), dtype)

    samples = {}
    for name, draw in draws.by_name.items():
        size, steps = draw.size, draw.steps
        batch = abstract_batch(spec, BatchSpec(size, steps), leading)
        kept = draws.extras.items() if draw.source != "demos" else ()
        extras = {key: array(size, steps, *x.shape, dtype=x.dtype) for key, x in kept}
        whole, first = array(size, dtype="int32"), array(size, dtype="bool")
        sample = Sample(batch, array(size), extras, array(), whole, first)
        if draw.burn_in:
            before = abstract_batch(spec, BatchSpec(size, draw.burn_in), leading)
            sample = replace(sample, before=before)
        if draw.later:
            later = abstract_batch(spec, BatchSpec(size, 1), leading)
            sample = replace(sample, later=later, later_by=whole)
        samples[name] = sample
    return plain_samples(batch) if draws.plain else samples


def with_images(samples: Samples, rows: Any, read: Callable[[Any], dict[str, Array]]) -> Samples:
    """`rows` has an array for each draw, and others as DRAW/before and DRAW/later."""
    samples = dict(samples)
    for key, its_rows in rows.items():
        name, _, field = key.partition("/")
        batch = getattr(samples[name], field := field or "batch")
        whole = batch._replace(frames=batch.frames | read(its_rows))
        samples[name] = replace(samples[name], **{field: whole})
    return samples


def starts_of(parts: Sequence[Samples]) -> list[dict[str, int]]:
    """Where each of the parts that are mixed begins, in each draw."""
    starts: list[dict[str, int]] = [{}]
    for part in parts[:-1]:
        starts.append({n: starts[-1].get(n, 0) + x.batch.mask.shape[1] for n, x in part.items()})
    return starts


@jax.jit
def mix(first: Samples, second: Samples) -> Samples:
    """[N, B1, ...] and [N, B2, ...] -> [N, B1 + B2, ...]"""

    def both(a: Sample, b: Sample) -> Sample:
        share = b.batch.mask.shape[1] / (a.batch.mask.shape[1] + b.batch.mask.shape[1])
        by_window = (replace(each, reward_scale=None, start=None) for each in (a, b))
        joined: Sample = jax.tree.map(lambda *x: jnp.concatenate(x, 1), *by_window)
        scales = a.reward_scale, b.reward_scale
        scale = jax.tree.map(lambda x, y: (1 - share) * x + share * y, *scales)
        start = jax.tree.map(lambda x, y: jnp.concatenate([x, -1 - y], 1), a.start, b.start)
        return replace(joined, reward_scale=scale, start=start)

    return first | second | {n: both(first[n], second[n]) for n in first.keys() & second.keys()}
