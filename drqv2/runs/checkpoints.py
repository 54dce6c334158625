"""The files in checkpoints/: states to resume from, and policies to evaluate."""

import contextlib
import logging
import math
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from numpy.typing import NDArray

from drqv2.errors import DamagedFileError, UserError
from drqv2.runs.array_types import from_plain_arrays, to_plain_arrays
from drqv2.runs.schedule import Schedule
from drqv2.specs import Spec
from drqv2.storage.archive import open_archive, write_archive
from drqv2.storage.atomic import check_still_locked, remove_partial_files

_log = logging.getLogger(__name__)
_STATES_KEPT = 2  # The older one serves if the newer is damaged.


class Saved(NamedTuple):
    path: Path
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    @property
    def frame(self) -> int:
        return int(self.header["frame"])

    def tree(self, name: str, like: Any) -> Any:
        """The tree saved under `name`, which must have the shapes and types of `like`."""
        leaves = named_leaves({name: like})
        for key, leaf in leaves.items():
            array = self.arrays.get(key)
            if array is None or (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
                raise UserError(
                    f"{self.path} does not fit this agent and task: it has no {key} of shape "
                    f"{leaf.shape}. Use the settings and the task's sizes that it was trained with."
                )
        return jax.tree.unflatten(jax.tree.structure(like), [self.arrays[key] for key in leaves])

    def under(self, name: str) -> dict[str, NDArray[Any]]:
        """The arrays of the tree saved under `name`, by their paths in it."""
        prefix = f"{name}/"
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._kept: dict[int, dict[str, Any]] = {}  # Headers of the policies that pile up.

    def frames(self, kind: str) -> list[int]:
        """Those that have a "state" or a "policy", oldest first."""
        names = os.listdir(self._directory) if self._directory.is_dir() else []
        return sorted(map(int, re.findall(rf"^{kind}-(\d{{10}})\.npz$", "\n".join(names), re.M)))

    def save(
        self, kind: str, frame: int, header: Mapping[str, Any], trees: Mapping[str, Any]
    ) -> None:
        check_still_locked(self._directory)
        self._directory.mkdir(exist_ok=True)
        self._kept.pop(frame, None)
        arrays, types = to_plain_arrays(named_leaves(trees))
        header = {**header, "frame": frame, "arrays": list(arrays), "types": types}
        write_archive(self._path(kind, frame), header, arrays)

    def save_policy(
        self, frame: int, params: Any, spec: Spec, score: float | None = None, keep: bool = False
    ) -> None:
        header = {"score": score, "keep": keep, "spec": spec.to_json()}
        self.save("policy", frame, header, {"policy": params})

    def set_score(self, frame: int, score: float) -> None:
        """Of a policy that was saved before its evaluation ended."""
        saved = self.load("policy", frame)
        self.save("policy", frame, saved.header | {"score": score}, saved.arrays)

    def load(self, kind: str, frame: int) -> Saved:
        path = self._path(kind, frame)
        with open_archive(path) as archive:
            header = archive.header
            if header["frame"] != frame:
                raise ValueError(f"it holds frame {header['frame']}")
            arrays = {name: archive.array(name, kinds="biufcV") for name in header["arrays"]}
            return Saved(path, header, from_plain_arrays(arrays, header.get("types", {})))

    def load_newest(self, kind: str, at_most: float = math.inf) -> Saved | None:
        """Passes over damaged files with a warning. None if there is no file at all."""
        frames = [frame for frame in self.frames(kind) if frame <= at_most]
        for frame in reversed(frames):
            try:
                return self.load(kind, frame)
            except DamagedFileError as error:
                if frame == frames[0]:
                    raise DamagedFileError(
                        f"{error}\nNo earlier checkpoint is left. Restore one, or start a new run."
                    ) from error
                _log.warning(f"{error} Falling back to the checkpoint before it.")
        return None

    def load_policy(self, which: str) -> Saved:
        """`which` is "latest", "best" or a frame."""
        while True:
            frames = self.frames("policy")
            try:
                return self._load_policy(which, frames)
            except UserError:
                if self.frames("policy") == frames:  # Or a run in training has just moved on.
                    raise

    def _load_policy(self, which: str, frames: list[int]) -> Saved:
        if which == "latest" and (saved := self.load_newest("policy")):
            return saved
        if not frames:
            raise UserError(f"{self._directory} holds no policy yet. Let the run train first.")
        frame = self._best_frame(frames) if which == "best" else _whole_number(which)
        if which == "best" and frame is None:
            raise UserError("The run has no evaluation, so no best. Use --checkpoint=latest.")
        if frame is None or frame not in frames:
            raise UserError(
                f"There is no checkpoint {which!r}. Choose latest, best or a frame that was kept: "
                f"{', '.join(map(str, frames))}."
            )
        return self.load("policy", frame)

    def _best_frame(self, frames: list[int]) -> int | None:
        """Refuses to give the second best in place of one that is lost."""
        states, policies = self.headers("state"), self.headers("policy")
        best, damaged = _best(policies), [frame for frame in frames if frame not in policies]
        known = Schedule.of(states[max(states)]).best_score if states else None
        found = -math.inf if best is None else policies[best]["score"]
        unknown = any(frame > max(states, default=-1) for frame in damaged)  # No state knows it.
        if unknown or (known is not None and found < known):
            names = ", ".join(str(self._path("policy", frame)) for frame in damaged)
            fate = f"{names} is damaged" if damaged else f"it is gone from {self._directory}"
            raise DamagedFileError(
                f"The best policy cannot be read: {fate}.\nRestore it, or give --checkpoint one of "
                f"these frames: {', '.join(map(str, policies)):.200}."
            )
        return best

    def headers(self, kind: str) -> dict[int, dict[str, Any]]:
        """By frame, for the files whose header can be read."""
        headers, kept = {}, self._kept if kind == "policy" else {}
        for frame in self.frames(kind):
            if frame in kept:
                headers[frame] = kept[frame]
                continue
            with (
                contextlib.suppress(DamagedFileError),
                open_archive(self._path(kind, frame)) as file,
            ):
                headers[frame] = file.header
                if file.header.get("keep"):
                    kept[frame] = file.header
        return headers

    def discard_after(self, frame: int) -> None:
        """A resumed run will write these again."""
        remove_partial_files(self._directory)
        for kind in ("state", "policy"):
            for later in self.frames(kind):
                if later > frame:
                    self._path(kind, later).unlink()

    def prune(self, pending: Collection[int]) -> None:
        """Keeps the newest states, and the policies that a run from any of them would keep.

        `pending` are the frames that now wait for their evaluations.
        """
        check_still_locked(self._directory)
        states = self.frames("state")
        for frame in states[:-_STATES_KEPT]:
            self._path("state", frame).unlink()
        policies = self.headers("policy")
        kept: set[int | None] = {*pending, *states[-_STATES_KEPT:], _best(policies)}
        kept.update(self.frames("policy")[-1:])
        for frame, state in self.headers("state").items():
            waiting = Schedule.of(state).pending_frames  # A run from there scores these anew.
            scored = {f: h for f, h in policies.items() if f <= frame and f not in waiting}
            kept |= {*waiting, _best(scored)}
        for frame, header in policies.items():
            if not (header["keep"] or frame in kept):
                self._path("policy", frame).unlink()

    def _path(self, kind: str, frame: int) -> Path:
        return self._directory / f"{kind}-{frame:010d}.npz"


def _best(policies: Mapping[int, Mapping[str, Any]]) -> int | None:
    """The later frame wins a tie."""
    scores = {frame: h["score"] for frame, h in policies.items() if h["score"] is not None}
    return max(scores, key=lambda frame: (scores[frame], frame), default=None)


def _whole_number(text: str) -> int | None:
    try:
        return int(float(text)) if float(text).is_integer() else None
    except ValueError:
        return None


def named_leaves(tree: Any) -> dict[str, Any]:
    """Names like "agent/actor/trunk/w", in the tree's own order."""

    def part(key: Any) -> str:
        return str(next(getattr(key, a) for a in ("key", "name", "idx") if hasattr(key, a)))

    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {"/".join(map(part, path)): leaf for path, leaf in leaves}
