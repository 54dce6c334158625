"""Keeps the snapshot's files short. Each holds {case: {name: value}}, with little said twice."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data/released_v2"


def write(folder, part, cases):
    packed = _as_trees(cases) if part == "arrays" else _as_differences(cases)
    Path(folder, f"{part}.json").write_text(_as_text(packed) + "\n")
    assert read(part, folder) == cases


def read(part, folder=FOLDER):
    packed = json.loads(Path(folder, f"{part}.json").read_text())
    if part == "arrays":
        return {case: dict(_leaves(tree, packed)) for case, tree in packed.items()}
    cases = {}
    for case, entry in packed.items():
        base = cases[entry["like"]] if "like" in entry else {}
        kept = {name: value for name, value in base.items() if name not in entry.get("without", ())}
        cases[case] = kept | entry.get("with", {})
    return cases


def _as_differences(cases):
    """Each case is "like" the nearest before it, "without" some names and "with" other values."""
    packed = {}
    for case, values in cases.items():
        entries = [{"with": values}]
        for other in packed:
            base = cases[other]
            changed = {k: v for k, v in values.items() if k not in base or base[k] != v}
            entry = {
                "like": other,
                "without": [k for k in base if k not in values],
                "with": changed,
            }
            entries.append({key: value for key, value in entry.items() if value})
        packed[case] = min(entries, key=lambda entry: len(json.dumps(entry)))
    return packed


def _as_trees(cases):
    """Names are nested at each slash, and a branch that came before is "@" and its path."""
    paths = {}

    def shared(tree, path):
        if not isinstance(tree, dict):
            return tree
        text = json.dumps(tree, sort_keys=True)
        if text in paths and len(paths[text]) < len(text):
            return f"@{paths[text]}"
        paths.setdefault(text, path)
        return {key: shared(branch, f"{path}/{key}") for key, branch in tree.items()}

    packed = {}
    for case, values in cases.items():
        tree = {}
        for name, value in values.items():
            *parents, leaf = name.split("/")
            branch = tree
            for key in parents:
                branch = branch.setdefault(key, {})
            branch[leaf] = value
        packed[case] = shared(tree, case)
    return packed


def _leaves(tree, packed, path=()):
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _leaves(branch, packed, (*path, key))
    elif tree.startswith("@"):
        branch = packed
        for key in tree[1:].split("/"):
            branch = branch[key]
        yield from _leaves(branch, packed, path)
    else:
        yield "/".join(path), tree


def _as_text(value, indent=""):
    """JSON, in which whatever is short stays on one line."""
    text = json.dumps(value)
    if not isinstance(value, dict) or len(text) <= 100:
        return text
    inner = indent + " "
    lines = (f"{inner}{json.dumps(key)}: {_as_text(v, inner)}" for key, v in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
