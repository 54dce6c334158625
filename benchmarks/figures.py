"""`python -m benchmarks.figures` draws the manual's figures from benchmarks/results/."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import ledger, reproduce, skills, suite
from benchmarks.by_time import ours_by_time, published_by_time
from benchmarks.ledger import RETURN
from benchmarks.measuring import RESULTS
from benchmarks.objectives import ENERGY, ENERGY_BOUNDS, SPEED
from benchmarks.robot import IN_THE_FIGURE, SCORED_MINUTES, STEPS_A_MINUTE, VARIANTS
from drqv2.analysis.figure import COLOURS
from drqv2.analysis.published import published_seeds

IMAGES = Path(__file__).parents[1] / "docs/images"
_GREY = "#999999"

_VARIANTS = {
    "From pixels": {"quick": "DrQ-v2", "drq": "DrQ", "sac_ae": "SAC-AE"},
    "From states": {"drqv2_state": "DrQ-v2", "sac": "SAC", "td3": "TD3", "ddpg": "DDPG"},
}
_MODELS = {"DrQ-v2": "quick", "TD-MPC2": "tdmpc2"}
_OFFLINE = {"bc": "BC", "td3_bc": "TD3+BC"} | {n: n.upper() for n in ("cql", "iql", "awac", "crr")}
_UPDATERS = {
    "ours": "drqv2",
    "ours_on_xla": "drqv2, --kernels=xla",
    "baseline_bfloat16": "PyTorch, tuned, bfloat16",
    "baseline_channels_last": "PyTorch, tuned",
    "baseline_compiled": "PyTorch, tuned, compiled",
    "baseline_as_it_comes": "PyTorch, defaults",
}


def _read(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())


def _draw_seeds(axes: Axes, runs: str, name: str, colour: str, column: str = RETURN) -> None:
    for number, entry in enumerate(ledger.entries(runs)):
        _draw_curve(axes, entry.curves[column], color=colour, label=None if number else name)


def _draw_curve(axes: Axes, curve: ledger.Curve, **style: Any) -> None:
    axes.plot([int(frame) / 1000 for frame in curve], list(curve.values()), ".-", **style)


def reproduction() -> Figure:
    """A panel for each row that has a seed."""
    rows = {n: r for n, r in reproduce.ROWS.items() if ledger.entries(reproduce.experiment_of(n))}
    figure = Figure(figsize=(2.5 + 3.5 * len(rows), 4.4), layout="constrained")
    panels = figure.subplots(1, len(rows), squeeze=False)[0]
    for axes, (name, row) in zip(panels, rows.items(), strict=True):
        for theirs in (x for x in published_seeds(row.task) if x.name == row.agent):
            lines = axes.plot(theirs.frames / 1000, theirs.returns.T, color=_GREY, linewidth=0.8)
            lines[0].set_label(f"{len(lines)} published seeds")
        seeds = ledger.entries(reproduce.experiment_of(name))
        for entry, colour in zip(seeds, COLOURS, strict=False):
            curve = entry.curves[f"train/{RETURN}" if row.by_training else RETURN]
            _draw_curve(axes, curve, color=colour, label=f"Ours, seed {entry.seed}")
        axes.plot(row.frames / 1000, row.passes_at, "k_", markersize=14, label="A seed passes")
        end = max(int(frame) for entry in seeds for frame in entry.curves[RETURN])
        axes.set(title=f"{row.agent} on {row.task}", xlabel="Thousands of frames")
        axes.set(xlim=(0, 1.03 * end / 1000), ylabel="Return")
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(0, -0.2), ncols=2)
    return figure


def generalization() -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    figure.suptitle("cartpole_swingup with --preset=quick: one line for each seed")
    panels = figure.subplots(1, 3, sharey=True, squeeze=False)[0]
    titles = {"": "Clean images", "/colors": "Other colours", "/camera": "A moved camera"}
    agents = {"none": "DrQ-v2", "random_conv": "With SVEA"}
    for axes, (test, title) in zip(panels, titles.items(), strict=True):
        for (svea, name), colour in zip(agents.items(), COLOURS, strict=False):
            _draw_seeds(axes, f"generalization_{svea}", name, colour, RETURN + test)
        axes.set(title=title, xlabel="Thousands of frames")
    panels[0].set_ylabel("Evaluation return")
    panels[0].legend(frameon=False)
    return figure


def learning() -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle("cartpole_swingup with --preset=quick: one line for each seed")
    panels = figure.subplots(1, 2, sharey=True, squeeze=False)[0]
    for axes, (title, variants) in zip(panels, _VARIANTS.items(), strict=True):
        for (variant, name), colour in zip(variants.items(), COLOURS, strict=False):
            _draw_seeds(axes, f"{variant}_cartpole_swingup", name, colour)
        axes.set(title=title, xlabel="Thousands of frames", ylim=(0, 1000))
        axes.legend(frameon=False)
    panels[0].set_ylabel("Evaluation return")
    return figure


def suite_by_time() -> Figure:
    """The tasks that have been run, and the same tasks of the published DrQ-v2."""
    done = {task: entries for task in suite.TASKS if (entries := suite.results(task))}
    if any((x.machine["device"], x.machine["cores"]) != ("cpu", 1) for x in chain(*done.values())):
        raise ValueError("The suite's figure is of one CPU core. Run it under `taskset -c 0`.")
    ours, theirs = ours_by_time(done.values()), published_by_time(done)
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.step(*ours, where="post", color=COLOURS[0], label="Our MR.Q, 48x48, one CPU core")
    axes.step(*theirs, where="post", color=_GREY, label="Published DrQ-v2, 84x84, a V100")
    axes.set(title=f"The mean of {len(done)} tasks, from pixels")
    axes.set(xlabel="Minutes of training", ylabel="Evaluation return", ylim=(0, 1000))
    axes.set_xlim(0, 200)  # Nearly all of their seeds have played a million frames by then.
    axes.legend(frameon=False, loc="lower right")
    return figure


def four_tasks() -> Figure:
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    figure.suptitle("--preset=quick: one line for each seed")
    *panels, states, key = figure.subplots(2, 3, sharey=True, squeeze=False).flat
    tasks = ("cartpole_swingup", "walker_walk", "reacher_easy", "cup_catch")
    for axes, task in zip(panels, tasks, strict=True):
        for (name, variant), colour in zip(_MODELS.items(), COLOURS, strict=False):
            _draw_seeds(axes, f"{variant}_{task}", name, colour)
        axes.set_title(f"{task}, pixels")
    _draw_seeds(states, "tdmpc2_state_cartpole_swingup", "TD-MPC2", COLOURS[1])
    states.set_title("cartpole_swingup, states")
    key.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="center")
    key.set_ylim(0, 1000)
    key.axis("off")
    figure.supxlabel("Thousands of frames", fontsize="medium")
    figure.supylabel("Evaluation return", fontsize="medium")
    return figure


def offline() -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    figure.suptitle("Offline on cartpole_swingup with --preset=quick: one dot for each seed")
    panels = figure.subplots(1, 2, sharey=True, squeeze=False, width_ratios=(5, 2))[0]
    sources = (("states", "state_collector"), ("pixels", "pixels_expert"))
    for axes, (kind, data) in zip(panels, sources, strict=True):
        for agent, name in _OFFLINE.items():
            for entry in ledger.entries(f"offline_{kind}_{agent}_on_{data}"):
                axes.plot(name, entry.final(), "o", color=COLOURS[0], alpha=0.6)
                mean = entry.figures["data_return"]
        axes.axhline(mean, color=_GREY, linestyle="--", label="The data's mean return")
        axes.set(title=f"From {kind}", ylim=(0, 1000), xmargin=0.6 if kind == "pixels" else 0.1)
    panels[0].set_ylabel("Final evaluation return")
    panels[0].legend(frameon=False, loc="lower left")
    return figure


def objectives() -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for bound, colour in zip(ENERGY_BOUNDS, COLOURS, strict=False):
        points = [(-x.final(ENERGY), x.final(SPEED)) for x in ledger.entries(f"objectives_{bound}")]
        axes.plot(*zip(*points, strict=True), "o", color=colour, label=f"0.1+{bound}")
    axes.set_title("MO-MPO on mo-swimmer-v5: one dot for each seed")
    axes.set(xlabel="Energy spent in an episode", ylabel="Return for speed")
    axes.legend(title="agent.objective_bounds", frameon=False)
    return figure


def robot() -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, colour in zip(IN_THE_FIGURE, COLOURS, strict=False):
        for number, entry in enumerate(ledger.entries(f"robot_{name}")):
            curve = entry.curves[RETURN]
            style: Any = {"color": colour, "label": None if number else VARIANTS[name].title}
            if name == "cloning":
                axes.axhline(100 * entry.final(), linestyle="--", linewidth=1, **style)
            else:
                minutes = [int(step) / STEPS_A_MINUTE for step in curve]
                axes.plot(minutes, [100 * x for x in curve.values()], ".-", **style)
    axes.set(title="A peg into a socket, with 20 demonstrations: one line for each seed")
    axes.set(xlabel="Minutes of the robot's time", ylabel="Unaided success, in %", xscale="log")
    axes.set_xticks(SCORED_MINUTES, map(str, SCORED_MINUTES))
    axes.minorticks_off()
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    return figure


def hindsight() -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for kind, colour in zip(("with hindsight", "without"), COLOURS, strict=False):
        runs = skills.experiment_of("goals", f"FetchReach, {kind}")
        _draw_seeds(axes, runs, kind.capitalize(), colour, f"train/{RETURN}")
    axes.set(title="SAC on the sparse FetchReach: one line for each seed")
    axes.set(xlabel="Thousands of frames", ylabel="Return of the training episodes")
    axes.legend(frameon=False)
    return figure


def cube() -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for title, colour in zip(skills.GROUPS["cube"], COLOURS, strict=False):
        entries = ledger.entries(skills.experiment_of("cube", title))
        seeds = [entry.figures["by_seconds"] for entry in entries]
        # Each has the same evaluations, at nearly the same times.
        minutes = np.mean([list(map(float, seed)) for seed in seeds], axis=0) / 60
        success = 100 * np.array([list(seed.values()) for seed in seeds])
        axes.plot(minutes, success.mean(axis=0), ".-", color=colour, label=title)
        axes.fill_between(minutes, success.min(0), success.max(0), color=colour, alpha=0.15, lw=0)
    axes.set(title="OGBench's single cube: the mean and the range of the seeds")
    axes.set(xlabel="Minutes of one core, offline and then online", ylabel="Success, in %")
    figure.legend(frameon=False, loc="outside lower center", ncols=4)
    return figure


def speed() -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    figure.suptitle("One DrQ-v2 update on two CPU cores: shorter is faster")
    panels = figure.subplots(1, 2, sharey=True, squeeze=False)[0]
    for axes, preset in zip(panels, ("quick", "paper"), strict=True):
        rows = _read("speed_update")[f"{preset}_on_2"]
        times = [1000 * rows[row]["seconds"]["median"] for row in _UPDATERS]
        colours = [COLOURS[0] if row.startswith("ours") else _GREY for row in _UPDATERS]
        bars = axes.barh(list(_UPDATERS.values()), times, color=colours)
        axes.bar_label(bars, [f"{float(f'{time:.3g}'):,g}" for time in times], padding=3)
        axes.set(title=f"--preset={preset}", xlabel="Median milliseconds", xmargin=0.15)
    panels[0].invert_yaxis()
    return figure


def main(folder: Path = IMAGES) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    of_returns = reproduction, learning, four_tasks, offline, generalization, objectives, robot
    for draw in (*of_returns, suite_by_time, hindsight, cube, speed):
        figure = draw()
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / f"{draw.__name__}.png", dpi=100)


if __name__ == "__main__":
    main()
