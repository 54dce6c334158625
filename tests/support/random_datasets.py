"""Writes any episodes in each format, with a file or a folder for each part of them.

An episode has `seen`, a dict of arrays of T + 1 rows, T rows of `action` and `reward`, and `ends`,
which says whether it terminates.
"""

import io
import json
import struct

import crc32c
import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from minari.dataset.minari_storage import MinariStorage
from PIL import Image


def last(episode, value=True):
    return (np.arange(len(episode["action"])) == len(episode["action"]) - 1) & value


def padded(array, before=False):
    return np.concatenate([0 * array[:1], array][:: 1 if before else -1]).astype(array.dtype)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "png")
    return file.getvalue()


def end_to_end(episodes, column):
    return np.concatenate([column(episode) for episode in episodes])


def robomimic(path, episodes):
    with h5py.File(path.with_suffix(".hdf5"), "w") as file:
        file.create_group("data").attrs["total"] = sum(len(x["action"]) for x in episodes)
        for number, episode in enumerate(episodes):
            demo = file["data"].create_group(f"demo_{number}")
            demo["actions"], demo["rewards"] = episode["action"], episode["reward"]
            demo["dones"], demo["states"] = last(episode, episode["ends"]), episode["reward"]
            for name, rows in (("obs", slice(-1)), ("next_obs", slice(1, None))):
                group = demo.create_group(name, track_order=True)
                for key, array in episode["seen"].items():
                    group[key] = array[rows]
    return ["--done=terminate"]


def _transitions(episodes):
    arrays = {
        "actions": end_to_end(episodes, lambda x: x["action"]),
        "rewards": end_to_end(episodes, lambda x: x["reward"]),
        "terminals": end_to_end(episodes, lambda x: last(x, x["ends"])),
        "timeouts": end_to_end(episodes, lambda x: last(x, not x["ends"])),
    }
    for name, rows in (("observations", slice(-1)), ("next_observations", slice(1, None))):
        for key in episodes[0]["seen"]:
            arrays[f"{name}/{key}"] = np.concatenate([x["seen"][key][rows] for x in episodes])
    return arrays | {"infos/qpos": arrays["rewards"]}


def d4rl(path, episodes):
    with h5py.File(path.with_suffix(".hdf5"), "w") as file:
        for name, array in _transitions(episodes).items():
            file[name] = array
    return ["--done=terminate"]


def d4rl_npz(path, episodes):
    np.savez(path, **_transitions(episodes))
    return ["--done=terminate"]


def ogbench_compact(path, episodes):
    arrays = {
        "actions": end_to_end(episodes, lambda x: padded(x["action"])),
        "rewards": end_to_end(episodes, lambda x: padded(x["reward"])),
        "terminals": end_to_end(episodes, lambda x: np.append(last(x), True)),
        "valids": end_to_end(episodes, lambda x: np.append(last(x) | True, False)),
        "masks": end_to_end(episodes, lambda x: np.append(~last(x, x["ends"]), True)),
    }
    for key in episodes[0]["seen"]:
        arrays[f"observations/{key}"] = np.concatenate([x["seen"][key] for x in episodes])
    np.savez(path, **arrays)
    return []


def minari_hdf5(path, episodes, data_format="hdf5"):
    def space(array):
        if array.dtype == bool:
            return gymnasium.spaces.MultiBinary(array.shape[1:])
        return gymnasium.spaces.Box(0, 255, array.shape[1:], array.dtype)

    seen = gymnasium.spaces.Dict([(key, space(x)) for key, x in episodes[0]["seen"].items()])
    actions = gymnasium.spaces.Box(-1, 1, episodes[0]["action"].shape[1:])
    path.mkdir()
    MinariStorage.new(
        path / "data", seen, actions, data_format=data_format, jpeg_encoding=False
    ).update_episodes(
        minari.data_collector.EpisodeBuffer(
            id=number,
            observations=episode["seen"],
            actions=episode["action"],
            rewards=episode["reward"],
            terminations=last(episode, episode["ends"]),
            truncations=last(episode, not episode["ends"]),
        )
        for number, episode in enumerate(episodes)
    )
    return []


def _is_colour(array):
    return array.dtype == np.uint8 and array.shape[3:] == (3,)


def lerobot(path, episodes):
    """With plain names. It has no place for an episode's last observation."""
    columns = {
        key: np.concatenate([x["seen"][key][:-1] for x in episodes]) for key in episodes[0]["seen"]
    }
    columns |= {
        name: end_to_end(episodes, lambda x, k=key: x[k])
        for name, key in (("actions", "action"), ("next.reward", "reward"))
    }
    columns["next.done"] = end_to_end(episodes, lambda x: last(x, x["ends"]))
    columns["frame_index"] = end_to_end(episodes, lambda x: np.arange(len(x["action"])))
    columns["episode_index"] = np.cumsum(columns["frame_index"] == 0) - 1
    columns["timestamp"] = np.float32(columns["frame_index"] / 30)
    features = {
        name: {"dtype": "image" if _is_colour(x) else x.dtype.name, "shape": x.shape[1:] or [1]}
        for name, x in columns.items()
    }
    table = {
        name: [{"bytes": png(row)} for row in x] if _is_colour(x) else x.tolist()
        for name, x in columns.items()
    }
    info = {"codebase_version": "v3.0", "fps": 30, "chunks_size": 1000, "features": features}
    info |= {"total_episodes": len(episodes), "total_frames": len(columns["actions"])}
    for folder in ("meta", "data/chunk-000"):
        (path / folder).mkdir(parents=True)
    (path / "meta/info.json").write_text(json.dumps(info))
    pq.write_table(pa.table(table), path / "data/chunk-000/file-000.parquet")
    return ["--done=terminate", "--action_bounds=-1,1"]


def rlds(path, episodes):
    def steps_of(episode):
        steps = {f"observation/{key}": array for key, array in episode["seen"].items()}
        ended = padded(last(episode, episode["ends"]), before=True)
        return (
            steps | {k: padded(episode[k]) for k in ("action", "reward")} | {"is_terminal": ended}
        )

    def kind(array):
        shape = {"dimensions": list(map(str, array.shape[1:]))}
        details = {"shape": shape, "dtype": array.dtype.name}
        return (
            {"image": details} if _is_colour(array) else {"tensor": details | {"encoding": "bytes"}}
        )

    def framed(data):
        crc = crc32c.crc32c(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    kinds = {name: kind(array) for name, array in steps_of(episodes[0]).items()}
    steps = {"sequence": {"feature": {"featuresDict": {"features": kinds}}}}
    path.mkdir()
    (path / "features.json").write_text(
        json.dumps({"featuresDict": {"features": {"steps": steps}}})
    )
    splits = [{"name": "train", "shardLengths": [str(len(episodes))]}]
    (path / "dataset_info.json").write_text(json.dumps({"splits": splits}))
    # Not on import: its messages clash with TensorFlow's, which Reverb's tests load.
    from tfrecord import example_pb2

    with (path / "any-train.tfrecord-00000-of-00001").open("wb") as file:
        for episode in episodes:
            example = example_pb2.Example()
            for name, array in steps_of(episode).items():
                rows = [png(row) if _is_colour(array) else row.tobytes() for row in array]
                example.features.feature[f"steps/{name}"].bytes_list.value.extend(rows)
            record = example.SerializeToString()
            file.write(framed(struct.pack("<Q", len(record))) + framed(record))
    return ["--action_bounds=-1,1"]


def _in_a_stores_order(episode, name):
    """The first array is the observation. These formats have a place for only one."""
    first, *others = episode["seen"]
    rows = {key: padded(episode[key], before=True) for key in ("action", "reward")}
    rows["discount"] = np.float32(~padded(last(episode, episode["ends"]), before=True))
    return rows | {name: episode["seen"][first]} | {key: episode["seen"][key] for key in others}


def drqv2(path, episodes):
    for number, episode in enumerate(episodes):
        np.savez(f"{path}_{number}", **_in_a_stores_order(episode, "observation"))
    return []


def vd4rl(path, episodes):
    rows = [
        _in_a_stores_order(x, "observation") | {"step_type": np.array([0, *(1 + last(x))])}
        for x in episodes
    ]
    with h5py.File(path.with_suffix(".hdf5"), "w") as file:
        for name in rows[0]:
            file[name] = np.concatenate([each[name] for each in rows])
    return []


def dreamer_v3(path, episodes):
    rows = [_in_a_stores_order(episode, "image") for episode in episodes]
    for each, episode in zip(rows, episodes, strict=True):
        each |= {"action": padded(episode["action"]), "is_terminal": each.pop("discount") == 0}
        each |= {"is_first": np.arange(len(each["reward"])) == 0, "stepid": each["reward"]}
    np.savez(path, **{name: np.concatenate([each[name] for each in rows]) for name in rows[0]})
    return []


BY_NAME = [robomimic, d4rl, d4rl_npz, ogbench_compact, minari_hdf5, lerobot, rlds]
WITH_ONE_ARRAY = [drqv2, vd4rl, dreamer_v3]
