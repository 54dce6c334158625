"""Usage: PYTHON tests/support/format_writers.py FORMAT FOLDER

Writes three known episodes with a format's own library, which PYTHON must have.
tests/data/README.md lists the versions that wrote tests/data/formats.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np

LENGTHS, TERMINATES, SIDE = (5, 7, 4), (True, False, True), 32


def played(lengths=LENGTHS):
    """Each has T + 1 states and images, and T of the rest. A reward equals its action's first."""
    random = np.random.default_rng(0)
    for number, steps in enumerate(lengths):
        action = random.uniform(-1, 1, (steps, 2)).astype(np.float32)
        count = np.arange(steps + 1)
        state = np.stack([count * 0 + number, count, [0, *action[:, 0]]], 1).astype(np.float32)
        colour = np.stack([count * 0 + 40 + 60 * number, 20 + 25 * count, count * 0 + 128], 1)
        image = np.broadcast_to(np.uint8(colour)[:, None, None], (steps + 1, SIDE, SIDE, 3)).copy()
        ends = np.arange(steps) == steps - 1
        terminated = ends & TERMINATES[number % 3]
        yield {
            "state": state,
            "image": image,
            "action": action,
            "reward": action[:, 0],
            "terminated": terminated,
            "truncated": ends & ~terminated,
        }


def rows(episode):
    """Row t has the action that was taken from observation t. The last has zeros."""
    padded = {k: np.concatenate([x, 0 * x[:1]]).astype(x.dtype) for k, x in episode.items()}
    return [{k: x[t] for k, x in padded.items()} for t in range(len(episode["state"]))]


def d4rl(folder):
    """Its package imports a simulator that no longer installs, so only the writer is loaded."""
    path = Path(importlib.util.find_spec("d4rl").origin).with_name("utils") / "dataset_utils.py"
    members = {}
    exec(path.read_text(), members)
    writer = members["DatasetWriter"]()
    writer.data["timeouts"] = []
    for episode in played():
        for row in rows(episode)[:-1]:
            writer.append_data(row["state"], row["action"], row["reward"], row["terminated"])
            writer.data["timeouts"].append(row["truncated"])
    writer.write_dataset(folder / "probe.hdf5")


def lerobot(folder, kind="video"):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    def feature(dtype, *shape):
        return {"dtype": dtype, "shape": shape, "names": ["height", "width", "channels"]}

    features = {"observation.images.top": feature(kind, 2 * SIDE, 2 * SIDE, 3)}
    for name, dtype, size in (
        ("observation.state", "float32", 3),
        ("action", "float32", 2),
        ("next.reward", "float32", 1),
        ("next.done", "bool", 1),
    ):
        features[name] = feature(dtype, size) | {"names": None}
    folder.rmdir()
    dataset = LeRobotDataset.create("tests/probe", 10, features, folder, video_backend="pyav")
    for episode in played():
        for row in rows(episode)[:-1]:
            frame = {"observation.state": row["state"], "action": 50 * row["action"] + 100}
            frame |= {"observation.images.top": row["image"].repeat(2, 0).repeat(2, 1)}
            frame |= {"next.reward": row["reward"][None], "next.done": row["terminated"][None]}
            if "task" in dataset.add_frame.__code__.co_varnames[:3]:  # Format 2.1.
                dataset.add_frame(frame, task="probe")
            else:
                dataset.add_frame(frame | {"task": "probe"})
        dataset.save_episode()
    getattr(dataset, "finalize", lambda: None)()


def lerobot_images(folder):
    lerobot(folder, "image")


def rlds(folder):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.rlds import rlds_base

    config = rlds_base.DatasetConfig(
        name="probe",
        observation_info={
            "state": tfds.features.Tensor(shape=(3,), dtype=np.float32, encoding="zlib"),
            "image": tfds.features.Image(shape=(SIDE, SIDE, 3), encoding_format="png"),
            "instruction": tfds.features.Text(),
        },
        action_info=tfds.features.Tensor(shape=(2,), dtype=np.float32),
        reward_info=np.float64,
        discount_info=np.float32,
    )
    version = tfds.core.Version("1.0.0")
    identity = tfds.core.dataset_info.DatasetIdentity("probe", version, str(folder), "probe")
    writer = tfds.core.SequentialWriter(rlds_base.build_info(config, identity), 2)
    writer.initialize_splits(["train", "val"])
    for number, episode in enumerate([*played(), *played([2])]):
        steps = [
            {
                "observation": {"state": row["state"], "image": row["image"], "instruction": "go"},
                "action": row["action"],
                "reward": row["reward"],
                # As envlogger has it: 0 on the last row, even at a time limit.
                "discount": float(t < len(episode["action"]) and not row["terminated"]),
                "is_first": t == 0,
                "is_last": t == len(episode["action"]),
                "is_terminal": t == len(episode["action"]) and episode["terminated"][-1],
            }
            for t, row in enumerate(rows(episode))
        ]
        writer.add_examples({"train" if number < 3 else "val": [{"steps": steps}]})
    writer.close_all()


def dreamer_v3(folder):
    from embodied.core.replay import Replay

    replay = Replay(length=2, directory=str(folder), chunksize=8, save_wait=True)
    for episode in played():
        for t, row in enumerate(rows(episode)):
            last = t == len(episode["action"])
            step = {"image": row["image"], "action": row["action"], "is_first": t == 0}
            step |= {"reward": row["state"][2], "is_last": last}
            replay.add(step | {"is_terminal": last and episode["terminated"][-1]})
    replay.save()


def resnet_images():
    return np.random.default_rng(0).integers(256, size=(2, 40, 40, 3), dtype=np.uint8)


def resnet18(folder):
    """No dataset, but timm's features of `resnet_images`."""
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = (resnet_images() / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        features = model.forward_features(torch.tensor(images).float().permute(0, 3, 1, 2))
    np.save(folder / "features.npy", features.permute(0, 2, 3, 1).numpy())


if __name__ == "__main__":
    (destination := Path(sys.argv[2])).mkdir(parents=True)
    globals()[sys.argv[1]](destination)
