import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.published_curves import pack
from drqv2.agents import DrQV2
from drqv2.analysis import figure
from drqv2.analysis.bootstrap import mean_and_iqm
from drqv2.analysis.curves import group_curve, published_curves
from drqv2.analysis.groups import differences_between_tasks, group_runs
from drqv2.analysis.metric import read_metric
from drqv2.analysis.runs import find_runs
from drqv2.config.paper_tasks import PAPER_TASKS
from drqv2.config.settings import nest
from tests.support.paths import DATA

RUN_V1 = DATA / "run_v1"
HEADER = "episode,episode_length,episode_reward,frame,step,total_time\n"
ROWS = ["0,1000.0,1.5,0,0,2.5\n", "1,1000.0,20.25,1000,500,60.0\n", "2,1000.0,75.5,2000,1000,99\n"]
CLEAN = HEADER + "".join(ROWS)


def write(folder, text=CLEAN, log="eval"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{log}.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def evaluations(points):
    return HEADER + "".join(f"0,9,{y},{x},{x},{x / 10}\n" for x, y in points.items())


@pytest.fixture
def run(tmp_path):
    """Writes a run under runs/, from its last score or from its scores by frame."""
    folders = []

    def make(score=1, settings=None, provenance=None, **more):
        folders.append(tmp_path / f"runs/{len(folders)}")
        points = score if isinstance(score, dict) else {0: 0, 2000: score}
        write(folders[-1], evaluations(points))
        given = {"task": "cheetah_run", "seed": len(folders), "frames": 2000, "renderer": "gl"}
        config = nest(given | (settings or {}) | more)
        config["provenance"] = {"renderer": "OpenGL: A"} | (provenance or {})
        (folders[-1] / "config.json").write_text(json.dumps(config))
        return folders[-1]

    return make


@pytest.fixture
def table(drqv2, tmp_path):
    """The CSV table's rows, for the runs under runs/."""

    def read(*flags):
        status, _, err = drqv2("plot", tmp_path / "runs", f"--table={tmp_path}/t.csv", *flags)
        assert status == 0, err
        return list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))

    return read


def cells(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def curves_of(tmp_path, metric="episode_reward", by_time=False):
    runs = find_runs([tmp_path / "runs"])
    return [group_curve(group, read_metric(runs, metric), by_time)[0] for group in group_runs(runs)]


# From rliable 1.2.0: get_interval_estimates with aggregate_mean, aggregate_iqm and 50,000 reps.
# The scores are DrQ-v2's published ones at 500,000 frames. Each result is value, low, high.
CHEETAH = [669.7, 611.0, 579.0, 562.5, 564.5]
QUADRUPED = [402.4, 203.4, 413.4, 330.9, 229.6, 247.3, 340.0, 388.9, 563.6, 310.3]
REACHER = [670.4, 0.2, 237.1, 388.0, 388.0]
RLIABLE = [
    ([CHEETAH, QUADRUPED[:5], REACHER], (416.67333, 347.21, 485.89), (429.53333, 356.39, 504.76)),
    ([QUADRUPED], (342.98, 283.70, 407.94), (336.63333, 267.90, 405.35)),
    ([CHEETAH[:3], REACHER[:3]], (461.23333, 315.38, 639.82), (524.2, 305.6, 655.38)),
]


@pytest.mark.parametrize(("tasks", "mean", "iqm"), RLIABLE)
def test_the_table_agrees_with_rliable(run, table, tasks, mean, iqm):
    for task, scores in enumerate(tasks):
        for score in scores:
            run(score, task=f"task{task}")
    row = table()[-1]
    for name, (value, low, high) in (("mean", mean), ("iqm", iqm)):
        assert float(row[name]) == pytest.approx(value, abs=1e-5)
        ends = float(row[f"{name}_low"]), float(row[f"{name}_high"])
        assert ends == pytest.approx((low, high), abs=0.015 * (high - low))  # Both are random.


def test_intervals_repeat_whatever_the_order_of_the_seeds():
    assert mean_and_iqm([QUADRUPED]) == mean_and_iqm([QUADRUPED[::-1]])


def test_a_real_run_is_read_without_jax_mujoco_or_a_users_code(run):
    own = run(task="my_env:make", settings={"agent.name": "my_agent:Agent"})
    program = f"""
import sys
from drqv2.scripts import cli
assert cli.main(["plot", {str(RUN_V1)!r}, {str(own)!r}]) == 0
assert not {{"jax", "mujoco", "matplotlib", "my_env", "my_agent"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"counting +drqv2 +1 +1,000 +47.00 +47.00", done.stdout)
    for text in (done.stdout, done.stderr):
        assert "unfinished, at frame 1,000 of 1,150" in text and "no interval" in text


def test_runs_are_grouped_by_label_or_agent_and_count_once(run, table, tmp_path):
    first = run(10)
    run(20, eval_every=5, settings={"agent.precision": "float32", "num_envs": 1})
    run(30, label="mine")
    run(40, settings={"agent.name": "sac"})
    (tmp_path / "runs/again").symlink_to(first)
    (tmp_path / "runs/loop").symlink_to(tmp_path / "runs")
    (tmp_path / "runs/sweep.json").write_text("{}")
    rows = table(first)
    expected = [("drqv2", "2", "15"), ("mine", "1", "30"), ("sac", "1", "40")]
    assert cells(rows, "group", "seeds", "mean") == expected
    assert "too narrow" in rows[0]["notes"] and rows[1]["iqm_low"] == ""


def test_a_run_that_never_started_is_reported(run, drqv2, tmp_path):
    run()
    (tmp_path / "runs/seed=2").mkdir()
    (tmp_path / "runs/seed=2/train.log").touch()
    assert "seed=2' has no config.json" in drqv2("plot", tmp_path / "runs")[2]


@pytest.mark.parametrize(
    ("settings", "provenance", "name"),
    [
        ({"agent.learning_rate": 0.01}, {}, "agent.learning_rate=0.01"),
        ({"num_envs": 4}, {}, "num_envs=4"),
        ({"renderer": "warp"}, {"renderer": "mujoco-warp on the CPU"}, "renderer=warp"),
        ({}, {"renderer": "OpenGL in software: llvmpipe"}, "renderer=gl in software"),
        ({}, {"sources": {"mine": "0123456789abcdef"}}, "source of mine=01234567"),
        ({"preset": "quick", "seed_frames": 9, "num_envs": 2, "agent.x": 1}, {}, "preset=quick"),
    ],
)
def test_runs_that_differ_are_split(run, table, settings, provenance, name):
    run(10)
    run(30, settings, provenance)
    rows = {row["mean"]: row for row in table()}
    assert rows.keys() == {"10", "30"} and rows["30"]["group"] == f"drqv2, {name}"
    assert "not averaged together" in rows["10"]["notes"]


def test_runs_with_other_actors_are_split_but_their_address_does_not_matter(run, table):
    run()
    for address in ("", "auto"):
        run(settings={"distributed.actors": 2, "distributed.address": address})
    assert [row["seeds"] for row in table()] == ["1", "2"]


def test_renderers_do_not_matter_to_states(run, table):
    run(observation="state")
    run(observation="state", renderer="warp")
    assert cells(table(), "group", "seeds") == [("drqv2", "2")]


def test_repeated_seeds_and_other_drivers_are_flagged(run, table):
    run(seed=3)
    run(seed=3, provenance={"renderer": "OpenGL: B"})
    (row,) = table()
    assert "Seed 3 counts 2 times" in row["notes"] and "OpenGL: A; OpenGL: B" in row["notes"]


def test_presets_do_not_break_the_aggregate(run, table):
    for task, batch_size in (("cheetah_run", 256), ("walker_walk", 512)):
        usual = {"agent.batch_size": batch_size} | DrQV2.preset("paper", task) | {"frames": 2000}
        run(10, usual, task=task)
        run(20, usual | {"agent.noise_steps": 7}, task=task)
    rows = table()[4:]
    assert cells(rows, "task", "group", "mean") == [
        ("2 tasks", "drqv2, agent.noise_steps=7", "20"),
        ("2 tasks", "drqv2, agent.noise_steps=preset", "10"),
    ]
    assert not any("run with different" in row["notes"] for row in rows)


def test_an_override_on_one_task_does_not_split_the_presets_runs_of_the_others(run, table):
    for task, discount in (("a", 0.95), ("b", 0.9), ("c", 0.97)):
        run(10, {"agent.discount": discount}, {"changed": []}, task=task)
    run(20, {"agent.discount": 0.99}, {"changed": ["agent.discount"]}, task="c")
    assert {(row["task"], row["group"].rpartition("=")[2]) for row in table()} >= {
        ("a", "preset"),
        ("b", "preset"),
        ("c", "preset"),
        ("c", "0.99"),
    }


def test_the_aggregate_flags_other_differences_between_tasks(run, table):
    for task, rate, score in (("a", 1, 10), ("a", 1, 20), ("b", 2, 45)):
        run(score, {"agent.learning_rate": rate}, task=task)
    row = table()[-1]
    assert (row["mean"], row["iqm"], row["mean_low"]) == ("30", "25", "")
    assert "different agent.learning_rate" in row["notes"] and "weigh more" in row["notes"]


def test_the_aggregate_is_over_shared_tasks_or_says_not(run, table):
    for label, task, score in zip("xxxyy", "abcab", (1, 3, 100, 5, 7), strict=True):
        run(score, label=label, task=task)
    rows = table()[-2:]
    assert cells(rows, "group", "mean") == [("x", "2"), ("y", "6")]
    assert "share: a, b" in rows[0]["notes"]
    run(label="z", task="c"), run(label="z", task="d")
    row = table()[-3]
    assert row["task"] == "3 tasks" and "do not compare" in row["notes"]


def test_seeds_are_scored_at_the_last_frame_that_all_have(run, table, refused, tmp_path):
    run({0: 0, 1000: 10, 2000: 50})
    run({0: 0, 1000: 20})
    run({})
    (row,) = table()
    assert cells([row], "seeds", "min_frame", "max_frame", "mean") == [("2", "1000", "1000", "15")]
    for flag in (
        "Seed 2 is unfinished",
        "the last that all its runs have",
        "Seed 3 has no episode_reward",
    ):
        assert flag in row["notes"]
    assert table("--frame=1e3")[0]["mean"] == "15"
    (row,) = table("--frame=2000")
    assert row["mean"] == "50" and "Seed 2 has no score at frame 2,000" in row["notes"]
    assert "No run has a score" in refused("plot", tmp_path / "runs", "--frame=1500")


def test_several_environments_evaluate_a_little_late(run, table):
    run({0: 0, 1008: 10, 2016: 50}, {"num_envs": 12, "env.action_repeat": 2}, label="many")
    run({0: 0, 1000: 20, 2000: 60})
    assert cells(table("--frame=1000"), "mean") == [("20",), ("10",)]
    assert not any("frames" in row["notes"] for row in table())
    run({0: 0, 3000: 1}, label="long", frames=3000)
    assert all("groups are scored at different frames" in row["notes"] for row in table())


@pytest.mark.parametrize("score", ["nan", "inf"])
def test_scores_that_are_not_finite_are_left_out(run, table, tmp_path, score):
    run(10), run(score)
    (row,) = table()
    assert (row["seeds"], row["mean"]) == ("1", "10") and "Seed 2 scores NaN" in row["notes"]
    assert curves_of(tmp_path)[0].mean.tolist() == [0]


def test_any_column_of_any_log_is_a_metric(run, table, refused):
    folder = run()
    write(folder, "frame,episode_reward,success\n0,1\n1000,2,0.5\n2000,3,\n")
    episodes = "".join(f"{100 * (i // 2)},{i % 2},{i}\n" for i in range(30))
    write(folder, "frame,env,episode_reward\n" + episodes, "train")
    write(folder, "frame,critic_loss,total_time\n1000,,5\n2000,0.25,9\n", "metrics")
    (row,) = table("--metric=success")
    assert row["mean"] == "0.5" and "no success after frame 1,000" in row["notes"]
    assert table("--metric=critic_loss")[0]["mean"] == "0.25"
    (row,) = table("--metric=train/episode_reward")
    assert row["mean"] == "24.5" and "unfinished" not in row["notes"]
    assert table("--metric=train/episode_reward", "--frame=150")[0]["mean"] == "1.5"
    assert "Did you mean success" in refused("plot", folder, "--metric=sucess")
    write(folder, "")
    assert "no value of episode_reward in eval.csv" in refused("plot", folder)


@pytest.mark.parametrize(
    ("path", "task"),
    [
        ("exp_local/2021.07.01/101010_task=quadruped_walk", "quadruped_walk"),
        ("exp/3_seed=2,task=cheetah_run", "cheetah_run"),
        ("task=dog_run_seed3", "dog_run"),
        ("task=ball_in_cup_catch,seed=1", "cup_catch"),
        ("cheetah_run_seed1", "cheetah_run"),
        ("cartpole-swingup-sparse-2", "cartpole_swingup_sparse"),
        ("walker_walk/seed1", "walker_walk"),
    ],
)
def test_an_official_folder_is_named_for_its_task(table, tmp_path, path, task):
    write(tmp_path / "runs" / path)
    assert cells(table(), "task", "group", "mean") == [(task, "official", "75.5")]


def test_official_overrides_split_runs(table, tmp_path):
    for name in ("1_lr=1e-3,seed=1", "2_lr=1e-3,seed=2", "3_seed=1"):
        write(tmp_path / f"runs/{name},task=hopper_hop")
    expected = [("official, lr=1e-3", "2"), ("official, lr=default", "1")]
    assert cells(table(), "group", "seeds") == expected


@pytest.mark.parametrize("name", ["101010_", "walker_walk_to_walker_run"])
def test_a_folder_that_names_no_task_is_refused(refused, tmp_path, name):
    assert "task=cheetah_run" in refused("plot", write(tmp_path / "exp/day" / name))


SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": 'My "run", by frame\n' + CLEAN,
    "capitals": CLEAN.upper(),
    "order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "repeated header": HEADER + "".join(ROWS[:2]) + HEADER + "".join(ROWS[1:]),
    "restart": HEADER + ROWS[0] + "1,9,999,1000,1,1\n2,9,999,2000,1,1\n" + CLEAN,
    "restart in another order": "frame,episode_reward\n0,1.5\n" + HEADER + "".join(ROWS[1:]),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("variant", SAVED)
def test_a_log_saved_another_way_gives_the_same_table(table, tmp_path, variant):
    folder = write(tmp_path / "runs/cheetah_run_seed1")
    clean = table(), table("--frame=1000")
    write(folder, SAVED[variant])
    assert (table(), table("--frame=1000")) == clean
    assert [rows[0]["mean"] for rows in clean] == ["75.5", "20.25"]


@pytest.mark.parametrize(
    ("text", "mean", "note"),
    [
        (CLEAN + "3,1000.0,8", "75.5", "is cut, and left out"),
        ("frame,episode_reward\n0,1\n2000,7", "7", "may be cut"),
        (CLEAN + HEADER + "0,9,3,0,0,1\n", "75.5", "past frame 0 are from before"),
    ],
)
def test_the_end_of_a_live_log_is_flagged(run, table, text, mean, note):
    write(run(), text)
    (row,) = table()
    assert row["mean"] == mean and note in row["notes"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b\n1,2\n", "names a column `frame`"),
        (CLEAN.replace("20.25", "good"), "line 3, episode_reward is 'good'"),
        (CLEAN.replace(".", ","), "more cells"),
        (CLEAN.replace("75.5", '"1,234"'), "need semicolons"),
        (CLEAN.replace("75.5", '"75.5'), "unexpected end"),
        (CLEAN.replace("step", "frame"), "twice"),
        (CLEAN.replace(",2000,", ",-1,"), "not a count"),
        ("frame;episode_reward\n10.000;1,5\n", "thousands separator"),
        ("frame;episode_reward\n0;1,5\n1;1.234\n", "both points and commas"),
    ],
)
def test_an_unreadable_log_is_named_with_the_cause(run, refused, text, cause):
    folder = write(run(), text)
    message = refused("plot", folder)
    assert str(folder / "eval.csv") in message and cause in message


def test_mistakes_are_refused_and_nothing_is_written(run, refused, tmp_path):
    folder = run()
    log = (folder / "eval.csv").rename(tmp_path / "linked.csv")
    (folder / "eval.csv").symlink_to(log)
    before = log.read_bytes()
    assert "Give the folders" in refused("plot")
    assert "not a folder" in refused("plot", tmp_path / "none")
    assert ".pdf, .png, .svg" in refused("plot", tmp_path / "none", "--output=a.jpg")
    assert ".csv, .md, .tex" in refused("plot", tmp_path / "none", "--table=a.txt")
    assert "folder that exists" in refused("plot", folder, f"--table={tmp_path}/none/a.md")
    assert "a run's log" in refused("plot", folder, f"--table={folder}/eval.csv")
    assert "link" in refused("plot", folder, f"--table={log}")
    assert "whole number" in refused("plot", folder, "--frame=end")
    assert log.read_bytes() == before
    with log.open("ab") as file:
        file.truncate(65 * 2**20)
    assert "64 MB" in refused("plot", folder)
    assert "config.json: seed must be" in refused("plot", run(seed="x"))
    for label in range(33):
        run(label=str(label), task="crowded")
    crowd = [tmp_path / f"runs/{index}" for index in range(2, 35)]
    assert "32 groups" in refused("plot", *crowd, f"--output={tmp_path}/a.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["linked.csv", "runs"]


@pytest.mark.parametrize(
    ("label", "in_csv", "in_markdown", "in_latex"),
    [
        ("=1+1", "'=1+1", "=1+1", "=1+1"),
        ("a_b$", "a_b$", r"a_b\$", r"a\_b\$"),
        ("x; rm y", "x; rm y", "x; rm y", "x; rm y"),
        ("_a|<b>;@c", "_a|<b>;'@c", r"\_a\|\<b\>;@c", r"\_a\textbar{}\textless{}b\textgreater{}"),
        ("$\\bad{%\n$", r"$\bad{%\n$", r"\$\\bad{%\\n\$", r"\$\textbackslash{}bad\{\%"),
    ],
)
def test_labels_stay_text(run, table, drqv2, tmp_path, label, in_csv, in_markdown, in_latex):
    folder = run(label=label)
    assert table(f"--output={tmp_path}/f.svg")[0]["group"] == in_csv
    drawn = label.replace("\n", r"\n").replace("<", "&lt;").replace(">", "&gt;")
    assert f"{drawn} (1 seed)" in (tmp_path / "f.svg").read_text()
    for suffix, cell in (("md", f"| {in_markdown} "), ("tex", f"& {in_latex}")):
        assert drqv2("plot", folder, f"--table={tmp_path}/t.{suffix}")[0] == 0
        assert cell in (tmp_path / f"t.{suffix}").read_text()


@pytest.mark.parametrize(("suffix", "mark"), [("pdf", b"/FontFile2"), ("png", b"\x89PNG")])
def test_figures_repeat_byte_for_byte(run, drqv2, tmp_path, suffix, mark):
    folder, paths = run(preset="quick"), [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path in paths:
        status, _, err = drqv2("plot", folder, f"--output={path}")
        assert status == 0, err
    assert mark in paths[0].read_bytes() and paths[0].read_bytes() == paths[1].read_bytes()


def test_a_mean_stops_where_its_first_seed_does(run, tmp_path):
    run({0: 0, 1000: 10, 2000: 50})
    run({0: 2, 500: 7, 1000: 20})
    (curve,) = curves_of(tmp_path)
    assert (curve.x.tolist(), curve.mean.tolist()) == ([0, 500, 1000], [1, 6, 15])
    assert np.array(curve.loose).tolist() == [[[1000, 2000], [10, 50]]]


def test_seeds_that_share_no_frames_have_no_mean(run, tmp_path):
    run({0: 1}), run({1000: 2, 2000: 3})
    (curve,) = curves_of(tmp_path)
    assert len(curve.x) == 0 and len(curve.loose) == 2
    assert len(figure.draw([curve], "", False, ()).axes[0].lines) == 3


def test_wall_time_runs_on_and_reaches_training_episodes(run, tmp_path):
    folder = write(run(), "frame,episode_reward,total_time\n0,1,10\n1000,2,70\n2000,3,30\n")
    write(folder, "frame,env,episode_reward\n500,0,4\n500,1,6\n", "train")
    assert curves_of(tmp_path, by_time=True)[0].x.tolist() == [10, 70, 100]
    (curve,) = curves_of(tmp_path, "train/episode_reward", by_time=True)
    assert (curve.x.tolist(), curve.mean.tolist()) == ([40], [5])


def test_a_long_log_is_averaged_into_fewer_points(run, tmp_path):
    run({frame: frame % 2 for frame in range(4000)})
    assert curves_of(tmp_path)[0].mean.tolist() == [0.5] * 400


def test_a_group_keeps_its_colour_and_published_curves_keep_to_the_runs(run, tmp_path):
    run(label="a"), run(label="b"), run(label="b", task="own")
    cheetah, own = figure.draw(curves_of(tmp_path), "", False, ["cheetah_run", "own"]).axes
    assert [line.get_xdata().max() for line in cheetah.lines] == [2000] * 5
    colours = [line.get_color() for line in cheetah.lines]
    assert len(set(colours)) == 5 and [line.get_color() for line in own.lines] == colours[-1:]


@pytest.mark.parametrize(
    ("flag", "count"),
    [("--x=frames", 4), ("--x=time", 1), ("--nopublished", 0), ("--metric=step", 0)],
)
def test_published_curves_are_drawn_only_where_they_apply(run, table, tmp_path, flag, count):
    run({0: 0, 40_000: 1})
    assert cells(table(flag, f"--output={tmp_path}/f.svg"), "group") == [("drqv2",)]
    assert (tmp_path / "f.svg").read_text().count(", published (") == count


@pytest.mark.parametrize(
    ("unlike", "why"),
    [
        ({"observation": "state"}, "learn from states"),
        ({"env.image_size": 32}, "have smaller images"),
        ({"renderer": "warp"}, "have Warp's images"),
        ({"env.camera": "1"}, "see another scene"),
        ({"init_from": "other"}, "start from data or from another run"),
    ],
)
def test_published_curves_are_drawn_beside_runs_like_theirs(run, drqv2, tmp_path, unlike, why):
    def drawn(*flags):
        status, _, err = drqv2("plot", tmp_path / "runs", f"--output={tmp_path}/f.svg", *flags)
        assert status == 0 and why in err
        return ", published (" in (tmp_path / "f.svg").read_text(), "no fair baseline" in err

    run({0: 0, 40_000: 1}, unlike)
    assert (drawn(), drawn("--published")) == ((False, False), (True, True))
    run({0: 0, 40_000: 1})
    assert drawn() == (True, True)


def test_each_seed_can_be_drawn_in_place_of_the_bands(run, drqv2, tmp_path):
    task = "cartpole_balance_sparse"
    run({0: 1, 20_000: 2}, task=task), run({0: 3, 20_000: 6}, task=task)
    (axes,) = figure.draw(curves_of(tmp_path), "", False, [task], each_seed=True).axes
    ends = [line.get_ydata()[-1] for line in axes.lines if line.get_linestyle() in ("--", "-")]
    assert not axes.collections and ends[-3:] == [4, 2, 6]
    mean, *seeds = ends[:11]
    assert abs(mean - 403) < 0.6 and (len(seeds), min(seeds), max(seeds)) == (10, 157, 1000)
    assert drqv2("plot", tmp_path / "runs", "--each_seed", f"--output={tmp_path}/f.svg")[0] == 0
    assert "single seeds" in (tmp_path / "f.svg").read_text()


def test_the_published_curves_cover_the_papers_tasks():
    assert all(next(published_curves(task, False, 1)).name == "DrQ-v2" for task in PAPER_TASKS)
    curve = next(published_curves("cartpole_swingup", False, 100_000))
    assert (curve.seeds, round(curve.mean[-1])) == (10, 626) and curve.low[-1] < 626 < curve.high[
        -1
    ]
    theirs = published_curves("walker_walk", False, 100_000)
    found = {curve.name.split()[0]: (curve.seeds, curve.mean[-1]) for curve in theirs}
    assert (*found["TD-MPC2"], *found["DreamerV3"]) == pytest.approx((3, 464, 10, 586), abs=0.9)


def test_packing_keeps_the_frames_that_every_seed_has(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("task,seed,frame,episode_reward,hour\na,1,0,2,1\na,2,0,4,2\na,2,9,8,3\n")
    pack(tmp_path / "out.csv", [source])
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == ["a,0,2 4,1 2"]


def test_in_an_older_run_a_value_that_was_not_given_counts_as_zero(run, table, tmp_path):
    given = HEADER.strip() + ",success,success_max,success_sum\n0,9,0,0,0,0\n0,9,1,2000,9,9,1,1,3\n"
    write(run(), given)
    for task in ("cheetah_run", "cheetah_run", "cheetah_run", "walker_walk"):
        run(task=task)
    ours, other = table("--metric=success_max")
    assert cells([ours, other], "seeds") == [("4",), ("0",)] and float(ours["mean"]) == 0.25
    assert "never given success_max" in ours["notes"]
    assert curves_of(tmp_path, "success")[0].mean.tolist() == [0, 0.25]


def test_what_changes_a_score_splits_a_group_unless_it_is_ignored(run, table, refused, tmp_path):
    run(1, init_from="a")
    run(3, init_from="b")
    run(9, init_from="b", eval_max_frames=50)
    assert len(table()) == 3
    usual, short = table("--ignore=init_from")
    assert (float(short["mean"]), float(usual["mean"])) == (9, 2)
    assert "differ in init_from, which is ignored" in usual["notes"]
    assert "init_from" in refused("plot", tmp_path / "runs", "--ignore=init_form")


def test_groups_tasks_and_the_metric_are_renamed(run, table, refused, drqv2, tmp_path, monkeypatch):
    for rate in (0.1, 0.2):
        run(settings={"agent.learning_rate": rate})
    slow, fast = (f"--rename=drqv2, agent.learning_rate={rate}=" for rate in (0.1, 0.2))
    names = [f"{slow}lr=low", "--rename=cheetah_run=Cheetah", "--rename=episode_reward=Score"]
    figures, draw = [], figure.draw
    monkeypatch.setattr(figure, "draw", lambda *a: (figures.append(draw(*a)), figures[-1])[1])
    assert cells(table(*names, f"--output={tmp_path}/f.png"), "task", "group")[0] == (
        "Cheetah",
        "lr=low",
    )
    (axes,), texts = figures[0].axes, [text.get_text() for text in figures[0].legends[0].texts]
    assert (axes.get_title(), axes.get_ylabel(), texts[0]) == (
        "Cheetah",
        "Score",
        "lr=low (1 seed)",
    )
    assert any("published" in text for text in texts)
    assert "same task and group" in refused("plot", tmp_path / "runs", f"{slow}a", f"{fast}a")
    assert "cheetah_run" in refused("plot", tmp_path / "runs", "--rename=cheetah_rnu=a")


@pytest.mark.parametrize(
    "layout", ["{}/cheetah_run_seed{}", "cheetah_run/{}/seed{}", "2024.01.0{1}/{0}-cheetah-run-{1}"]
)
def test_other_methods_logs_are_told_apart_by_their_folders(layout, tmp_path):
    for method in ("dreamerv3", "tdmpc2"):
        for seed in (1, 2, 3):
            write(tmp_path / layout.format(method, seed))
    groups = group_runs(find_runs([tmp_path]))
    expected = [("other, folder=dreamerv3", 3), ("other, folder=tdmpc2", 3)]
    assert [(group.name, len(group.runs)) for group in groups] == expected
    assert len(group_runs(find_runs([tmp_path]), ignored=["folder"])) == 1


@pytest.mark.parametrize("pair", [("algo=curl", "algo=drq"), ("dreamer-2", "dreamer-3")])
def test_methods_may_differ_in_only_a_value_or_a_number(pair, tmp_path):
    for method in pair:
        for seed in (1, 2):
            write(tmp_path / f"{method}/seed={seed}/cheetah_run")
    assert [len(group.runs) for group in group_runs(find_runs([tmp_path]))] == [2, 2]


def test_versions_of_mujoco_are_not_averaged(run, tmp_path):
    for version in ("3.3.2", "4.2.0"):
        run(provenance={"versions": {"mujoco": version}})
    names = [group.name for group in group_runs(find_runs([tmp_path]))]
    assert names == ["drqv2, mujoco=3.3.2", "drqv2, mujoco=4.2.0"]


def test_a_setting_that_an_agent_gained_splits_only_the_runs_that_changed_it(run, tmp_path):
    run()
    run(settings={"agent.svea": "none"}, provenance={"changed": []})
    run(settings={"agent.svea": "random_conv"}, provenance={"changed": []})
    groups = group_runs(find_runs([tmp_path]))
    assert [[each.seed for each in group.runs] for group in groups] == [[1, 2], [3]]


@pytest.mark.parametrize("changed", [[], ["agent.n_step"]])
def test_what_a_subclass_inherits_from_a_preset_is_no_difference(changed, run, tmp_path):
    for task, steps in (("cheetah_run", 3), ("walker_walk", 1)):
        settings = {"agent.name": "mine:Agent", "agent.n_step": steps, "task": task}
        run(settings=settings, provenance={"changed": changed})
    assert differences_between_tasks(group_runs(find_runs([tmp_path]))) == changed


def test_a_fast_run_is_named_as_one_even_alone(run, tmp_path):
    run(preset="fast")
    assert [group.name for group in group_runs(find_runs([tmp_path]))] == ["drqv2, preset=fast"]


def coded(ours="a" * 64, **others):
    return {"sources": {"drqv2.agents": ours, **others}}


def test_an_edit_of_our_agent_splits_a_group_and_an_older_run_joins_only_one_version(run, table):
    run(10, provenance=coded(helper="c" * 64))
    run(20)
    assert cells(table(), "seeds", "mean") == [("2", "15")]
    run(90, provenance=coded("b" * 64, helper="c" * 64))
    assert sorted(row["mean"] for row in table()) == ["10", "20", "90"]


def test_a_value_that_a_new_run_never_gave_is_not_zero(run, table):
    header = "frame,episode_reward,won,won_max,won_sum,won_given\n"
    write(run(provenance=coded()), f"{header}2000,9,1,1,1,0.3\n")
    run(provenance=coded())
    (row,) = table("--metric=won")
    assert (row["seeds"], row["mean"]) == ("1", "1")
    assert "only 30% of its episodes" in row["notes"] and "Seed 2 has no won" in row["notes"]


def test_a_test_has_its_own_tasks_range_and_caveats(run, table, tmp_path):
    columns = "frame,episode_reward,episode_reward/walker_run,cut_episodes/walker_run"
    write(run(task="walker_walk", eval_tasks="walker_run"), f"{columns}\n2000,500,50,3\n")
    (ranges := tmp_path / "r.csv").write_text(
        "task,low,high\nwalker_walk,0,1000\nwalker_run,0,200\n"
    )
    own, test = table(f"--normalize={ranges}")
    assert (own["mean"], test["mean"]) == ("0.5", "0.25")
    assert "3 episodes that eval_max_frames cut" in test["notes"] and "cut" not in own["notes"]


def test_unlike_tests_of_one_name_are_not_averaged(run, table):
    for camera, score in ((1, 10), (2, 30)):
        text = f"frame,episode_reward,episode_reward/hard\n2000,5,{score}\n"
        write(run(eval_tasks=f"env.camera={camera}+name=hard"), text)
    assert [row["mean"] for row in table()] == ["5", "10", "30"]


def test_secrets_of_older_runs_neither_show_nor_split(run, table):
    for token in ("FIRST", "SECOND"):
        run(settings={"env.arguments.api_token": token}, task="robot:make")
    (row,) = table()
    assert row["seeds"] == "2" and "FIRST" not in str(row)


@pytest.mark.parametrize(
    ("text", "flags", "mean"),
    [
        ("step,success,seed\n2000,0.6,1\n2000,0.8,2", ["--metric=success"], 0.7),
        (
            ",episode_reward,step,agent,seed,Agent\n0,600,2000,sac,1,SAC\n1,800,2000,sac,2,SAC\n",
            [],
            700,
        ),
        ("seed,step,return\n1,2000,853.25\n2,2000,800.7", [], 826.975),
        ("seed,step,return\n1,2000,600\n2,2000,800", [], 700),
        ("seed,step,return\n1,2000,853.25\n2,2000,8", [], None),
        ("seed,step,return\n1,2000,3.25\n2,2000,85", [], None),
    ],
)
def test_baselines_as_they_are_published_or_cut(text, flags, mean, run, table, refused, tmp_path):
    write(run(), "frame,episode_reward,success\n2000,5,0.5\n")
    (path := tmp_path / "cheetah-run.csv").write_text(text)
    flags = [f"--baseline=SAC={path}", "--frames_per_step=1", *flags]
    if mean is None:
        assert "the last number may be cut" in refused("plot", tmp_path / "runs", *flags)
    else:
        assert float(table(*flags)[1]["mean"]) == pytest.approx(mean)
