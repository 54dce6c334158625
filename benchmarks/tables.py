"""The manual's tables of returns, as Markdown, from the ledger. `make docs` puts them in place."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from benchmarks import ablation, ledger, reproduce, robot, skills, stuck_actors, suite
from benchmarks.by_time import published_by_time
from benchmarks.ledger import RETURN, Entry
from benchmarks.objectives import ENERGY, ENERGY_BOUNDS, SPEED
from benchmarks.staleness import why_stale

Cell = Callable[[Sequence[Entry]], str]  # Of one experiment's seeds.


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 or value == int(value) else f"{value:.2g}"


def _listed(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))


def _finals(column: str = RETURN, sign: int = 1) -> Cell:
    return lambda seeds: ", ".join(_number(sign * entry.final(column)) for entry in seeds)


def _figure(name: str) -> Cell:
    return lambda seeds: ", ".join(_number(x.figures[name]) for x in seeds if name in x.figures)


def _shared(name: str) -> Cell:
    """Of the data or the task, and so the same for most seeds."""
    return lambda seeds: _listed(_number(x.figures[name]) for x in seeds if name in x.figures)


def _at(frame: int) -> Cell:
    """The mean of the last evaluations by then."""

    def by_then(entry: Entry) -> float:
        return [x for at, x in entry.curves[RETURN].items() if int(at) <= 1.01 * frame][-1]

    return lambda seeds: _number(statistics.fmean(map(by_then, seeds)))


def _task(seeds: Sequence[Entry]) -> str:
    """Its own name, or its module's if that is only `make`."""
    named = re.search(r"--task=(?:\S*[.:])?(\S+)", seeds[0].command.replace(":make ", " "))
    return f"`{named[1] if named else 'cartpole_swingup'}`"


def _length(seeds: Sequence[Entry]) -> str:
    return _number(round(int(list(seeds[0].curves[RETURN])[-1]), -1))


def _mean(seeds: Sequence[Entry]) -> str:
    return f"**{_number(statistics.fmean(entry.final() for entry in seeds))}**"


def _minutes(seeds: Sequence[Entry]) -> str:
    minutes = sorted(x.figures["cpu_seconds"] / 60 for x in seeds if "cpu_seconds" in x.figures)
    return " to ".join(dict.fromkeys(f"{x:.1f}" for x in minutes[:1] + minutes[-1:]))


def processor(entry: Entry) -> str:
    machine = entry.machine
    if machine["device"] != "cpu":
        return str(machine["device"])
    name = re.sub(r"\((R|TM)\)|AMD|Intel|Processor", "", machine["cpu"]).replace("@", "")
    if "EPYC" in name:  # Its virtual machines give no model, and early entries lack the family.
        generation = {"25": "Zen 4", "26": "Zen 5"}.get(machine.get("family", ""), "AVX-512")
        name += f" {generation if machine['avx512'] else 'AVX2'}"
    return " ".join(name.split()) + " (XLA)" * bool(machine["kernels"] == "xla")


def _commit(seeds: Sequence[Entry]) -> str:
    stale = _listed(filter(None, map(why_stale, seeds)))
    return _listed(entry.commit for entry in seeds) + f". **Stale:** {stale}." * bool(stale)


_SOURCE = {"Processor": lambda seeds: _listed(map(processor, seeds)), "Commit": _commit}
_RETURNS = {"Final returns": _finals(), "Mean": _mean, "CPU minutes": _minutes}
_FRAMES = {"Frames": _length, **_RETURNS}
_DATA = {"The data's return": _shared("data_return"), **_RETURNS}


def _markdown(header: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _table(title: str, rows: Mapping[str, str], cells: Mapping[str, Cell]) -> str:
    """`rows` has the label of each experiment."""
    cells, found = {**cells, **_SOURCE}, {name: ledger.entries(name) for name in rows}
    lines = ([rows[n], *(cell(x) for cell in cells.values())] for n, x in found.items() if x)
    return _markdown([title, *cells], *lines)


def _variants(names: Mapping[str, str], task: str = "cartpole_swingup") -> dict[str, str]:
    return {f"{variant}_{task}": f"{name}: `{variant}`" for variant, name in names.items()}


def _offline(group: str, data: str, label: str, *agents: str) -> dict[str, str]:
    return {f"offline_{group}_{agent}_on_{data}": f"`{agent}` on {label}" for agent in agents}


def _reproduction() -> str:
    rows = []
    for name, row in reproduce.ROWS.items():
        seeds = reproduce.recorded(name)
        scores = ", ".join(f"{_number(row.score(x))} (seed {x.seed})" for x in seeds)
        facts = f"{row.frames:,}", row.published, f"{row.passes_at:,}", scores
        source = [cell(seeds) for cell in _SOURCE.values()]
        rows.append([f"{row.agent}, `{row.task}`", *facts, reproduce.standing(name), *source])
    return _markdown(
        ["Row", "Frames", "Published", "Passes at", "Ours", "Verdict", *_SOURCE], *rows
    )


def _verdicts() -> str:
    rows = [
        [f"{row.agent} on `{row.task}`, {row.frames:,} frames", reproduce.standing(name)]
        for name, row in reproduce.ROWS.items()
    ]
    return _markdown(["Published result", "Verdict: three of five seeds must pass"], *rows)


def _success_by(minutes: int) -> Cell:
    def of(entry: Entry) -> str:
        curve, frame = entry.curves[RETURN], 1.01 * minutes * robot.STEPS_A_MINUTE
        by_then = [x for at, x in curve.items() if int(at) <= frame or len(curve) == 1]
        is_over = len(curve) > 1 and frame > 1.02 * max(map(int, curve))
        return "-" if is_over else f"{by_then[-1]:.0%}"

    return lambda seeds: ", ".join(map(of, seeds))


def _published(seeds: Sequence[Entry]) -> str:
    return _number(published_by_time([seeds[0].experiment.removeprefix("suite_")]).before())


def _stuck(seeds: Sequence[Entry]) -> str:
    return f"**{sum(entry.figures['stuck'] for entry in seeds)}** of {len(seeds)}"


def tables() -> dict[str, str]:
    """By the names that the manual's pages ask for."""
    agents = {"drq": "DrQ", "sac_ae": "SAC-AE", "d4pg_pixels": "D4PG", "dmpo_pixels": "DMPO"}
    four_tasks = "cartpole_swingup", "walker_walk", "reacher_easy", "cup_catch"
    models = {f"quick_{task}": "DrQ-v2" for task in four_tasks}
    for name in ("walker_walk", "reacher_easy"):
        models |= _variants({"quick_privileged": "With a privileged critic"}, name)
    models |= _variants({"tdmpc2": "TD-MPC2", "tdmpc2_state": "TD-MPC2 from states"})
    of_states = {"drqv2_state": "DrQ-v2", "sac": "SAC", "td3": "TD3", "ddpg": "DDPG"}
    of_states |= {"ddpg_gaussian": "DDPG, Gaussian noise", "d4pg": "D4PG", "mpo": "MPO"}
    states = _variants(of_states | {"dmpo": "DMPO", "svg0": "SVG(0)", "pets": "PETS"})
    states |= _variants({"sac": "SAC"}, "reacher_easy") | _variants({"sac": "SAC"}, "walker_walk")
    impala = {"impala": "IMPALA", "impala_lagging": "With lagging actors"}
    parallel = {"quick_1_env": "One", "quick_4_envs": "Four"}
    parallel |= {"quick_4_envs_bfloat16": "Four, in bfloat16"}
    parallel |= {"quick_fast": "Sixteen, as in `fast`", "quick_reverb": "One, with Reverb"}
    actors = {"quick_2_actors": "As in `quick`", "quick_2_actors_high_lag": "As in `paper`"}
    worlds = _variants({"drqv2_64_worlds": "DrQ-v2, from pixels"})
    worlds |= _variants({"sac_64_worlds": "SAC, from states"}, "walker_walk")
    in_dm_control = {
        "In dm_control": _figure("in_dm_control"),
        "With OpenGL": _figure("in_dm_control_with_gl"),
    }
    others = {"quick_Aim": "DrQ-v2, from pixels", "drqv2_state_Pendulum-v1": "DrQ-v2, from states"}
    others |= {"sac_fetch_FetchReachDense-v4": "SAC, from states"}
    learners = "bc", "td3_bc", "cql", "iql", "awac", "crr"
    offline = _offline("states", "state_collector", "a SAC run's replay", *learners)
    constrained = "bc", "bcq", "bear", "brac", "abm"
    offline |= _offline("constrained", "state_collector", "another's replay", *constrained)
    offline |= _offline("states", "state_noisy_expert", "20 episodes with noise", "bc")
    offline |= _offline("states", "state_expert", "20 without noise", "bc")
    offline |= _offline("pixels", "pixels_expert", "40 episodes of pixels", "bc", "td3_bc")
    demos = {"without": "None", "with_noisy": "With noise (`--explore`)", "with": "Without noise"}
    imitators = {"gail_on_cartpole_swingup": "`gail`", "value_dice_on_cheetah_run": "`value_dice`"}
    shifts = {
        "Clean images": _finals(),
        "`env.color_shift=0.5`": _finals(f"{RETURN}/colors"),
        "`env.camera_shift=0.2`": _finals(f"{RETURN}/camera"),
    }
    early, task = {"Mean at 150,000 frames": _at(150_000), **_FRAMES}, {"Task": _task}
    return {
        "reproduction": _reproduction(),
        "verdicts": _verdicts(),
        "pixels": _table("Agent", _variants({"quick": "DrQ-v2"} | agents), early),
        "four tasks": _table("Agent", models, task | _FRAMES),
        "states": _table("Agent", states | _variants(impala, "cartpole_balance"), task | _FRAMES),
        "objectives": _table(
            "Bound on energy",
            {f"objectives_{bound}": str(bound) for bound in ENERGY_BOUNDS},
            {"Return for speed": _finals(SPEED), "Energy spent": _finals(ENERGY, -1)},
        ),
        "offline": _table("Agent and data", offline, _DATA),
        "demos": _table("Recorded", {f"offline_demos_{k}": x for k, x in demos.items()}, _DATA),
        "imitation": _table(
            "Agent", {f"offline_imitation_{k}": x for k, x in imitators.items()}, task | _DATA
        ),
        "generalization": _table(
            "Agent", {"generalization_none": "DrQ-v2", "generalization_random_conv": "SVEA"}, shifts
        ),
        "parallel": _table("Environments", _variants(parallel), early),
        "actors": _table(
            "Sending", _variants(actors), {"Lag, in updates": _figure("policy_lag"), **_RETURNS}
        ),
        "worlds": _table("Agent", worlds, task | _FRAMES | in_dm_control),
        "simulators": _table(
            "Agent", others, task | {"Random actions": _figure("random_return"), **_FRAMES}
        ),
        "robot": _table(
            "Learner",
            {f"robot_{name}": variant.title for name, variant in robot.VARIANTS.items()},
            {f"{minutes} min": _success_by(minutes) for minutes in (1, 2, 5, 10, 30)}
            | {"Corrected share": _figure("corrected_share")},
        ),
        "suite": _table(
            "Task",
            {f"suite_{x}": f"`{x}`" + ", tuned on" * (x in suite.TUNING) for x in suite.TASKS},
            {"Frames": _length, "Scores": _figure("score"), "Shipped": _figure("shipped_score")}
            | {"DrQ-v2 at 1M frames": _published, "CPU minutes": _minutes},
        ),
        "suite means": _markdown(*suite.means()),
        "ablation": _markdown(*ablation.rows()),
        "skills": _table(
            "Experiment",
            {
                skills.experiment_of(group, title): title
                for group, members in skills.GROUPS.items()
                for title in members
            },
            task | {"Scores": _figure("score"), "CPU minutes": _minutes},
        ),
        "stuck actors": _table(
            "Cure",
            {f"stuck_{name}": cure.title for name, cure in stuck_actors.CURES.items()},
            {"Actors that end stuck": _stuck, "Mean return": _mean},
        ),
    }
