"""The files in checkpoints/: states to resume from, and policies to evaluate."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.archive import open_archive, write_archive
from drqv2.atomic import remove_partial_files
from drqv2.errors import DamagedFileError, UserError
from drqv2.specs import Spec
from drqv2.training.schedule import Schedule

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


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def frames(self, kind: str) -> list[int]:
        """Those that have a "state" or a "policy", oldest first."""
        names = (path.name for path in self._directory.glob(f"{kind}-*.npz"))
        return sorted(
            int(m[1]) for name in names if (m := re.fullmatch(r"\w+-(\d{10})\.npz", name))
        )

    def save(
        self, kind: str, frame: int, header: Mapping[str, Any], trees: Mapping[str, Any]
    ) -> None:
        self._directory.mkdir(exist_ok=True)
        arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(trees).items()}
        header = {"frame": frame, **header, "arrays": list(arrays)}
        write_archive(self._path(kind, frame), header, arrays)

    def save_policy(
        self, frame: int, params: Any, spec: Spec, score: float | None = None, keep: bool = False
    ) -> None:
        header = {"score": score, "keep": keep, "spec": spec.to_json()}
        self.save("policy", frame, header, {"policy": params})

    def set_score(self, frame: int, score: float) -> None:
        """Of a policy that was saved before its evaluation ended."""
        saved = self.load("policy", frame)
        write_archive(saved.path, saved.header | {"score": score}, saved.arrays)

    def load(self, kind: str, frame: int) -> Saved:
        path = self._path(kind, frame)
        with open_archive(path) as archive:
            header = archive.header
            if header["frame"] != frame:
                raise ValueError(f"it holds frame {header['frame']}")
            return Saved(path, header, {name: archive.array(name) for name in header["arrays"]})

    def load_newest(self, kind: str) -> Saved | None:
        """Passes over damaged files with a warning. None if there is no file at all."""
        frames = self.frames(kind)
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
        frame = _best(self.headers("policy")) if which == "best" else _whole_number(which)
        if which == "best" and frame is None:
            raise UserError("The run has no evaluation, so no best. Use --checkpoint=latest.")
        if frame is None or frame not in frames:
            raise UserError(
                f"There is no checkpoint {which!r}. Choose latest, best or a frame that was kept: "
                f"{', '.join(map(str, frames))}."
            )
        return self.load("policy", frame)

    def headers(self, kind: str) -> dict[int, dict[str, Any]]:
        """By frame, for the files whose header can be read."""
        headers = {}
        for frame in self.frames(kind):
            try:
                with open_archive(self._path(kind, frame)) as archive:
                    headers[frame] = archive.header
            except DamagedFileError:
                continue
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
