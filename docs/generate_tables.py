"""Rewrites the manual's tables, from the configs and from the ledger. `make docs` runs it."""

import re
from pathlib import Path
from typing import Any

import drqv2
from benchmarks.tables import tables
from drqv2.agents.parts.settings import SHARED
from drqv2.agents.registry import AGENTS
from drqv2.config.flags import flag_name
from drqv2.config.settings import Rule, Setting

DOCS = Path(__file__).parent
_BLOCK = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
_COMMON = ("agent.name", "agent.precision")
_OF_PIXELS = ("observation", "pixels")


def pages() -> dict[Path, str]:
    """Each page that has a table, as it should be."""
    blocks = {f"agents/{name}.md": _agents_block(name) for name in AGENTS}
    usual = _columns("drqv2", ["pixels"])
    names = list(usual["`paper`"])
    common = [n for n in names if n in _COMMON or not n.startswith(("agent.", "re3."))]
    blocks["reference/settings.md"] = _table(usual, common, limits=True)
    blocks["agents/re3.md"] = _table(usual, [name for name in names if name.startswith("re3.")])
    returns = tables()
    wanted = {DOCS / page: {"settings": block} for page, block in blocks.items()}
    wanted[DOCS / "reference/settings.md"]["shared"] = _shared_block()
    wanted |= dict.fromkeys((DOCS / "results.md", DOCS.parent / "README.md"), returns)
    return {
        path: _BLOCK.sub(lambda at, new=new: f"{at[1]}\n{new[at[2]]}\n\n", path.read_text())
        for path, new in wanted.items()
    }


def _agents_block(name: str) -> str:
    """The agent's settings, and those of a run in which it differs from DrQ-v2."""
    kind = AGENTS[name]
    columns = _columns(name, kind.observes if hasattr(kind, "pixel_preset") else kind.observes[:1])
    usual = _columns("drqv2", ["pixels"])

    def is_shown(setting: str) -> bool:
        if setting.startswith("agent."):
            return setting not in _COMMON
        unused = columns[next(iter(columns))][setting].rule.needs == _OF_PIXELS
        if setting == "renderer" or (unused and "pixels" not in kind.observes):
            return False
        pairs = ((found, usual[title.split()[-1]]) for title, found in columns.items())
        return any(found[setting].value != other[setting].value for found, other in pairs)

    shown = [*filter(is_shown, next(iter(columns.values())))]
    own = [n for n in shown if n.startswith("agent.") and not _is_shared(kind, n)]
    parts = [
        f"In `drqv2.agents`, it is `{kind.__name__}` with `{kind.config_class.__name__}`.",
        *[_table(columns, own)] * bool(own),
        "These are its values of [the shared settings](../reference/settings.md#all-settings) in "
        "`paper`, with those of `quick` in brackets where they differ.",
    ]
    titles, shared = list(columns), [name for name in shown if name not in own]
    for paper, quick in zip(titles[::2], titles[1::2], strict=True):
        values = (_both_values(name, columns[paper], columns[quick]) for name in shared)
        start = f"From {paper.partition(',')[0].lower()}: " * (len(titles) > 2)
        parts.append(f"{start}{', '.join(filter(None, values))}.")
    return "\n\n".join(parts)


def _is_shared(kind: Any, name: str) -> bool:
    """An agent may explain a shared name in its own way."""
    rule = next(each.rule for each in kind.config_class().walk("agent.") if each.name == name)
    return rule.help == SHARED.get(name.removeprefix("agent."), Rule("")).help


def _both_values(name: str, paper: dict[str, Setting], quick: dict[str, Setting]) -> str:
    if paper[name].rule.needs == _OF_PIXELS and paper["observation"].value != "pixels":
        return ""
    first, second = (_shown(each[name].value) or "empty" for each in (paper, quick))
    return f"`{name}` {first}" + f" ({second})" * (first != second)


def _shared_block() -> str:
    rows = (f"| `agent.{name}` | {_meaning(rule, limits=True)} |" for name, rule in SHARED.items())
    return "\n".join(["| Setting | Meaning |", "| --- | --- |", *rows])


def _columns(agent: str, observations: Any) -> dict[str, dict[str, Setting]]:
    columns = {}
    for observation in observations:
        for preset in ("paper", "quick"):
            chosen = {"agent": agent, "observation": observation, "preset": preset}
            title = f"{observation.title()}, " * (len(observations) > 1) + f"`{preset}`"
            columns[title] = {each.name: each for each in drqv2.make_config(chosen).walk()}
    return columns


def _table(columns: dict[str, dict[str, Setting]], names: list[str], limits: bool = False) -> str:
    rows = [["Setting", *columns, "Meaning"], ["---"] * (len(columns) + 2)]
    for name in names:
        settings = [column[name] for column in columns.values()]
        values = ["auto" if name == "renderer" else _shown(each.value) for each in settings]
        rows.append([f"`{flag_name(name)}`", *values, _meaning(settings[0].rule, limits)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _meaning(rule: Rule, limits: bool) -> str:
    sentences = [rule.help]
    if rule.choices:
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in rule.choices)}.")
    if limits and rule.maximum is not None:
        sentences.append(f"At most {_shown(rule.maximum)}.")
    if rule.needs:
        sentences.append(f"Only with `--{rule.needs[0]}={_shown(rule.needs[1])}`.")
    if not rule.defines_run:
        sentences.append("May change on resume.")
    return " ".join(sentences)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:,}" if isinstance(value, int | float) else str(value or "")


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
