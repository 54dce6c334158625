"""Sends a run's logs to Weights & Biases. Whatever goes wrong there, the run goes on."""

import contextlib
import importlib
import importlib.util
import logging
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from drqv2.config.schema import Config
from drqv2.config.settings import nest, values_of
from drqv2.errors import Preempted, UserError
from drqv2.storage.atomic import atomic_write

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 30
_LONGEST_GROUP = 128


def check_installed() -> None:
    spec = importlib.util.find_spec("wandb")
    if spec is None or spec.origin is None:  # The second is a folder of logs by that name.
        raise UserError(
            '--wandb_project needs wandb. Run `pip install -e ".[wandb]"` in the checkout.'
        )


def start(config: Config, directory: Path, stack: contextlib.ExitStack) -> "WandbLogger | None":
    if not config.wandb_project:
        return None
    settings = nest(values_of(config))
    group = f"{config.task} {config.label or config.agent.name}"[:_LONGEST_GROUP]
    logger = WandbLogger(directory, config.wandb_project, group, settings)
    stack.push(lambda kind, *_: logger.close(failed=kind not in (None, Preempted)))
    return logger


class WandbLogger:
    def __init__(
        self, directory: Path, project: str, group: str, config: Mapping[str, Any]
    ) -> None:
        self._run: Any = None
        self._failed: set[str] = set()
        with self._forgiving("start"):
            self._wandb = wandb = importlib.import_module("wandb")
            settings = wandb.Settings(
                console="off",
                x_disable_meta=True,  # It holds the command line, and so any secret in that.
                init_timeout=_PATIENCE_SECONDS,
                login_timeout=_PATIENCE_SECONDS,
            )
            self._run = wandb.init(
                project=project,
                id=_record_id(directory / "wandb_id"),
                resume="allow",
                name=directory.resolve().name,
                group=group,
                dir=directory,
                config=config,
                allow_val_change=True,
                reinit="create_new",
                settings=settings,
            )
            # Not wandb's own step, which cannot go back to a checkpoint's frame.
            self._run.define_metric("*", step_metric="frame")

    def write(self, frame: float | None, scalars: Mapping[str, float]) -> None:
        if self._run:
            with self._forgiving("log a row"):
                self._run.log({"frame": frame, **scalars})

    def write_file(self, name: str, frame: int, path: Path) -> None:
        """A video or an image."""
        if self._run:
            with self._forgiving(f"log {name}"):
                video = path.suffix == ".mp4"
                media = (
                    self._wandb.Video(str(path), format="mp4")
                    if video
                    else self._wandb.Image(str(path))
                )
                self._run.log({"frame": frame, name: media})

    def close(self, failed: bool) -> None:
        if self._run:
            with self._forgiving("finish"):
                self._run.finish(exit_code=int(failed))

    @contextlib.contextmanager
    def _forgiving(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if action not in self._failed:
                cause = " ".join(str(error).split())
                _log.warning(f"Weights & Biases failed to {action}: {cause:.200} The run goes on.")
            self._failed.add(action)


def _record_id(path: Path) -> str:
    if not path.exists():
        with atomic_write(path) as file:
            file.write(secrets.token_hex(8).encode())
    return path.read_text().strip()
