"""The stores that a run only reads, --dataset and --demos: what they decide, and what they fit."""

import importlib.metadata
import logging
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.config.files import folders_in
from drqv2.config.schema import IMAGE_SIDES, Config
from drqv2.datasets.episode import layout_of
from drqv2.datasets.staging import refuse_nesting
from drqv2.envs import tasks
from drqv2.errors import UserError
from drqv2.matching import Layout, MisfitError, Reordering, match, shown_bounds
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import store_in
from drqv2.specs import PRIVILEGED, ArraySpec, Spec, is_privileged, unprivileged
from drqv2.system.secrets import hidden

_log = logging.getLogger(__name__)


class Dataset:
    """As of its last commit. Only its store.json is read here."""

    def __init__(self, flag: str, path: str) -> None:
        self.flag, self.directory = flag, store_in(path)
        if not self.directory.is_dir():
            raise UserError(f"There is no folder {path}. Say where the data lies, with --{flag}.")
        self.manifest = Manifest.read(self.directory)
        self.reordering: Reordering | None = None  # Of its state, for the run that it fits.
        if not self.steps:
            raise UserError(f"{self.directory} holds no steps. Give --{flag} another folder.")

    @property
    def steps(self) -> int:
        return sum(chunk.steps for chunk in self.manifest.chunks)

    @property
    def mean_episode(self) -> float:
        """Its length, in steps."""
        resets = sum(chunk.rows for chunk in self.manifest.chunks) - self.steps
        return self.steps / max(resets, 1)

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a run on it, where the user has `given` none."""
        source, arrays = self.manifest.source, self.manifest.observation
        recorded = source.get("task", "")
        if ":" in recorded and "task" not in given:  # A download must not choose code to import.
            raise UserError(
                f"{self.directory} was recorded on {recorded!r:.80}, which names code to import.\n"
                "Give that as --task to evaluate on it, or --task= with no value to do without."
            )
        task = tasks.canonical_task(given.get("task", recorded))
        images = [arrays[name].shape for name in self.manifest.images if not is_privileged(name)]
        found: dict[str, Any] = {"task": task, "observation": "pixels" if images else "state"}
        if "action_repeat" in source:
            found["env.action_repeat"] = source["action_repeat"]
        if images and not tasks.is_custom_task(task):  # Other tools draw with GL.
            found["renderer"] = source.get("renderer", "gl") if task else "gl"
        if images and images[0][0] == images[0][1] and images[0][0] in IMAGE_SIDES:
            found["env.image_size"] = images[0][0]
        if task == recorded:
            found["env.camera"] = source.get("camera", "")
            found["env.arguments"] = source.get("arguments", {})
            found["env.as_images"] = source.get("as_images", "")
        return found

    def spec(self, config: Config) -> Spec:
        """For a run with no task to ask."""
        source, env, size = self.manifest.source, config.env, self.manifest.action_size
        arrays = self._arrays_for(config, env.privileged == "keys")
        bounds = tuple(map(tuple, source.get("action_bounds", [(-1.0, 1.0)] * size)))
        keys = {name: tuple(each) for name, each in source.get("keys", {}).items()}
        keys = keys if PRIVILEGED in arrays else unprivileged(keys)
        own = Spec(arrays, size, env.frame_stack, env.action_repeat, bounds, sources=keys)
        own = replace(own, part_sizes=source.get("sizes", {}))
        change = self._matched(arrays, Layout.ordered(own, env.state_order))
        return replace(own, sources=keys | {"state": tuple(change.parts)}) if change else own

    def check_repeat_is_known(self, task: str, given: Mapping[str, Any]) -> None:
        """A preset's repeat for dm_control is no guess at the data's."""
        known = "action_repeat" in self.manifest.source or "env.action_repeat" in given
        if not known and tasks.is_dm_control(tasks.canonical_task(task)):
            raise UserError(
                f"{self.directory} does not record for how many frames each action was held. "
                "Give that as --env.action_repeat."
            )

    def check_fits(self, spec: Spec, config: Config) -> None:
        if config.run_dir:
            refuse_nesting(self.directory, Path(config.run_dir).expanduser())
        manifest, source = self.manifest, self.manifest.source
        repeat = source.get("action_repeat", spec.action_repeat)
        arrays = self._arrays_for(config, PRIVILEGED in spec.observation)
        if PRIVILEGED in spec.observation and PRIVILEGED not in arrays:
            raise UserError(
                f"{self.directory} lacks the privileged vector that the task gives the critic.\n"
                "Record it again on this task, or use --env.privileged=none."
            )
        self.reordering = self._matched(arrays, Layout.of(spec))
        for what, theirs, ours, remedy in (
            ("action size", manifest.action_size, spec.action_size, "Choose its --task"),
            ("action repeat", repeat, spec.action_repeat, f"Set --env.action_repeat={repeat}"),
        ):
            if theirs != ours:
                raise UserError(
                    f"{self.directory} has {what} {theirs}, and the run has {ours}.\n"
                    f"{remedy}, or give --{self.flag} other data."
                )

        if source.get("seen_bounds") and not self._has_bounds_of(spec):
            raise UserError(
                f"The actions in {self.directory} were scaled by the range that they span, which "
                f"is not that of {config.task}.\nImport them again with its --action_bounds."
            )

    def check_meaning(self, spec: Spec, config: Config, needs_rewards: bool) -> None:
        """Refuses data from which a new run would learn something else than it is scored on."""
        source = self.manifest.source
        if source.get("no_rewards") and needs_rewards:
            raise UserError(
                f"{self.directory} has no rewards, and {config.agent.name} learns from them.\n"
                "Use bc, gail, value_dice or qc_fql with --agent.clone_only, which need none, or "
                "give drqv2.write_dataset some."
            )
        if (
            source.get("collectors_rewards")
            and needs_rewards
            and config.task != source.get("task", "")
        ):
            raise UserError(
                f"{self.directory} has the rewards of the task that collected it, which may not be "
                f"{config.task}.\nImport it again with --task={config.task}."
            )
        if not (self._has_bounds_of(spec) or np.allclose(spec.action_bounds, [-1, 1])):
            raise UserError(
                f"{self.directory} has actions within {shown_bounds(source['action_bounds'])}, "
                f"and {config.task} has other bounds: {shown_bounds(spec.action_bounds)}.\n"
                "Record it on this task, or import it again with the task's --action_bounds."
            )

    def _arrays_for(self, config: Config, with_critics: bool) -> dict[str, ArraySpec]:
        """Without those that the run may not show its actor."""
        arrays, is_shared = self.manifest.observation, config.env.privileged == "shared"
        parts = layout_of(arrays, self.manifest.source).parts
        shown = {n: x for n, x in unprivileged(arrays).items() if is_shared or not is_privileged(n)}
        if not is_shared and (hidden := [*filter(is_privileged, parts if shown else arrays)]):
            raise UserError(
                f"A policy from {self.directory} would need {hidden[0]}, which no actor may see.\n"
                "Import it again without that, by --keys, or allow it with --env.privileged=shared."
            )
        return shown | {n: x for n, x in arrays.items() if n == PRIVILEGED and with_critics}

    def _matched(self, arrays: Mapping[str, ArraySpec], wanted: Layout) -> Reordering | None:
        try:
            return match(layout_of(arrays, self.manifest.source), wanted)
        except MisfitError as error:
            raise UserError(
                f"{self.directory} {error}.\nSet --task, --observation and --env.image_size to "
                "suit it. An import can choose and rename its arrays with --keys."
            ) from None

    def _has_bounds_of(self, spec: Spec) -> bool:
        return np.allclose(
            self.manifest.source.get("action_bounds", spec.action_bounds), spec.action_bounds
        )

    def warn_of_differences(self, spec: Spec, config: Config) -> None:
        source = self.manifest.source
        for name, ours in source_of(config, spec).items() if config.task else ():
            if (theirs := source.get(name, ours)) != ours and name not in (
                "action_bounds",
                "keys",
                "sizes",
                "classifier",
            ):
                _log.warning(f"{self.directory} has {name} {theirs}, and the run has {ours}.")
        if config.task and source.get("classifier", "") != config.env.success_sha256[:12]:
            _log.warning(
                f"The rewards in {self.directory} do not come from the same classifier of success "
                "as the run's, or only one of the two has one. The agent learns from both, so "
                "unless they mean the same, record it again with the run's flags."
            )
        if not self._has_bounds_of(spec):
            _log.warning(
                f"{self.directory} has actions within {source['action_bounds']}. The policy's are "
                f"stretched to the task's own bounds, {list(map(list, spec.action_bounds))}."
            )
        if "action_repeat" not in source:
            _log.warning(
                f"{self.directory} records no action repeat, and is taken to have the run's, "
                f"{config.env.action_repeat}. If that is wrong, set --env.action_repeat."
            )

    def warn_of_raw_actions(self, spec: Spec, lowest: Any, highest: Any) -> None:
        stated = {"scaled_actions", "action_bounds"} & self.manifest.source.keys()
        scaled = stated or self.directory.name == "replay"
        if not scaled and spec.may_be_unscaled(lowest, highest):
            _log.warning(
                f"All actions in {self.directory} lie within the task's own bounds, but are read "
                "on a scale from -1 to 1. If they are in the task's units, make the dataset again "
                "with action_bounds set to the task's. If not, (-1, 1) says so."
            )

    def return_to(self, recorded: Mapping[str, Any]) -> None:
        """To the commit that the run began on. Another run's replay may have grown since."""
        before = Manifest.from_json(recorded)
        if not set(before.chunks) <= set(self.manifest.chunks):
            raise UserError(
                f"{self.directory} does not hold the steps that this run began on.\n"
                f"Say where they lie with --{self.flag}, or choose another --run_dir."
            )
        self.manifest = before


def datasets_in(flag: str, text: str) -> list[Dataset]:
    datasets = [Dataset(flag, path) for path in folders_in(text)]
    if text and not datasets:
        raise UserError(f"--{flag} names no folder. Say where the data lies.")
    if len({each.directory.resolve() for each in datasets}) < len(datasets):
        raise UserError(f"--{flag} names one folder twice. Name each once.")
    return datasets


def name_of(datasets: Sequence[Dataset]) -> str:
    """Their folders', and a checksum that tells their contents from others'."""
    folders = (
        x.directory.parent if x.directory.name == "replay" else x.directory for x in datasets
    )
    contents = "".join(repr(each.manifest.chunks) for each in datasets)
    return f"{','.join(folder.name for folder in folders)}@{zlib.crc32(contents.encode()):08x}"


def return_to(datasets: Sequence[Dataset], recorded: Mapping[str, Any]) -> None:
    """To what a checkpoint has of them."""
    commits = [recorded, *recorded.get("more", ())]
    if len(commits) != len(datasets):
        raise UserError(
            f"This run began on {len(commits)} folders of --{datasets[0].flag}, and is now given "
            f"{len(datasets)}. Give the same ones, or choose another --run_dir."
        )
    for dataset, commit in zip(datasets, commits, strict=True):
        dataset.return_to(commit)


def source_of(config: Config, spec: Spec) -> dict[str, Any]:
    """What a store records of the run that fills it."""
    source: dict[str, Any] = {"task": config.task, "action_repeat": config.env.action_repeat}
    if set(spec.action_bounds) - {(-1, 1)}:
        source["action_bounds"] = list(map(list, spec.action_bounds))
    if config.env.arguments:
        source["arguments"] = hidden(config.env.arguments)
    if len(parts := Layout.of(spec).parts) > 1:
        source |= {"keys": {"state": list(parts)}, "sizes": dict(parts)}
    if PRIVILEGED in spec.sources:
        source["keys"] = source.get("keys", {}) | {PRIVILEGED: list(spec.sources[PRIVILEGED])}
    if config.env.success_sha256:
        source["classifier"] = config.env.success_sha256[:12]
    if config.env.as_images:
        source["as_images"] = config.env.as_images
    if spec.images and not tasks.is_custom_task(config.task):
        camera = config.env.camera or tasks.usual_camera(config.task)
        source |= {"camera": camera, "renderer": config.renderer.removesuffix("_batch")}
    if spec.images and tasks.is_dm_control(config.task):
        source["mujoco"] = importlib.metadata.version("mujoco")  # Its pixels differ by version.
    return source
