"""`python -m benchmarks.mosaic` films the suite's shipped policies side by side, for the manual.

Each plays the first episode that `drqv2 evaluate` would, so none is picked for its looks.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image as Pillow, ImageDraw, ImageFont

from benchmarks import suite
from benchmarks.figures import IMAGES
from drqv2.launch.playback import Playback
from drqv2.reporting.video import Image
from drqv2.specs import Observation

SIDE, COLUMNS = 112, 6
FPS, SECONDS = 10, 6


def filmed(task: str) -> Image:
    """[FPS * SECONDS, SIDE, SIDE, 3], at the simulation's own speed, whatever the action repeat."""
    pictures: list[Image] = []
    with contextlib.closing(Playback(f"pretrained:{task}", "latest", {}, 1)) as playback:
        moments = np.arange(FPS * SECONDS) / FPS
        steps = np.rint(moments / playback.envs.seconds_per_step).astype(int)

        def watch(_: Observation | None) -> None:
            if len(pictures) <= steps[-1]:
                pictures.append(labelled(playback.envs.render(SIDE), task))

        playback.play(1, watch)
    return np.array([pictures[step] for step in steps])


def labelled(picture: Image, name: str) -> Image:
    canvas = Pillow.fromarray(picture)
    pen = ImageDraw.Draw(canvas)
    pen.rectangle((0, 0, SIDE, 11), fill="black")
    pen.text((2, 0), name, fill="white", font=ImageFont.load_default(9))
    return np.asarray(canvas)


def tiled(films: Sequence[Image]) -> Image:
    rows = [np.concatenate(films[i : i + COLUMNS], axis=2) for i in range(0, len(films), COLUMNS)]
    return np.concatenate(rows, axis=1)


def main(output: Path = IMAGES / "mosaic.webp") -> None:
    """As a GIF, it would be several times as large."""
    films = [filmed(task) for task in suite.TASKS]
    first, *others = map(Pillow.fromarray, tiled(films))
    first.save(output, save_all=True, append_images=others, duration=1000 // FPS, quality=75)


if __name__ == "__main__":
    main()
