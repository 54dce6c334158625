"""The figures and the table that compare groups over their tasks.

The expected values are rliable 1.2.0's, from get_interval_estimates and create_performance_profile.
"""

import csv
import re

import numpy as np
import pytest

from drqv2.analysis import figure
from drqv2.analysis.published import published_seeds
from tests.analysis.test_plot import CHEETAH, QUADRUPED, REACHER, cells, run, table  # noqa: F401

# ruff: noqa: F811
TASKS = "cheetah_run", "reacher_easy", "walker_walk"
OURS = CHEETAH, REACHER, QUADRUPED[:5]
THEIRS = [600, 611, 500, 520], [388, 100, 700, 50], [250, 300, 180, 410]  # With ties.


@pytest.fixture
def two_groups(run):
    for label, tasks in (("a", OURS), ("b", THEIRS)):
        for task, scores in zip(TASKS, tasks, strict=True):
            for seed, score in enumerate(scores):
                run({0: score / 2 + 20 * seed, 2000: score}, task=task, label=label, seed=seed)


@pytest.fixture
def numbers(drqv2, tmp_path):
    def read(*flags):
        files = f"--curves={tmp_path}/c.csv", f"--output={tmp_path}/f.svg"
        status, _, err = drqv2("plot", tmp_path / "runs", *files, *flags)
        assert status == 0, err
        return list(csv.DictReader((tmp_path / "c.csv").read_text().splitlines()))

    return read


def assert_near(row, name, value, low, high, share=0.05):
    assert float(row[name]) == pytest.approx(value, abs=1e-5)
    ends = float(row["low"]), float(row["high"])
    assert ends == pytest.approx((low, high), abs=share * (high - low))  # Both are random.


@pytest.mark.parametrize(
    ("statistic", "first", "last"),
    [
        ("iqm", (265.11111, 224.58, 291.31), (429.53333, 355.45, 505.40)),
        ("mean", (248.33667, 212.56, 280.38), (416.67333, 346.47, 487.38)),
    ],
)
@pytest.mark.parametrize(
    ("x", "axis", "end"), [("frames", "frame", 2000), ("time", "seconds", 200)]
)
def test_the_curve_is_rliables(two_groups, numbers, statistic, first, last, x, axis, end):
    rows = numbers(f"--figure={statistic}", f"--x={x}")
    assert cells(rows[:2], "task", "group", "seeds", axis) == [
        ("3 tasks", "a", "5", str(at)) for at in (0, end)
    ]
    assert_near(rows[0], statistic, *first)
    assert_near(rows[1], statistic, *last)


def test_the_profile_is_rliables(two_groups, numbers):
    rows = {row["score"]: row for row in numbers("--figure=profile") if row["group"] == "a"}
    assert [row["share_above"] for row in rows.values()][:: len(rows) - 1] == ["1", "0"]
    for score, fifteenths in {"203.4": (13, 10, 15), "388": (8, 5, 11), "579": (3, 1, 6)}.items():
        assert_near(rows[score], "share_above", *np.divide(fifteenths, 15), share=0.21)


def test_the_probability_of_improvement_is_rliables(two_groups, numbers, drqv2, tmp_path):
    (row,) = numbers("--figure=improvement")
    assert (row["group"], row["over"]) == ("a", "b")
    assert_near(row, "probability", 0.591667, 0.35, 0.8252)
    assert "a over b: 0.59 [0.3" in drqv2("plot", tmp_path / "runs", "--figure=improvement")[1]
    assert numbers("--figure=improvement", "--frame=0") != [row]


def test_only_shared_tasks_count_and_each_as_much(run, numbers, drqv2, tmp_path):
    for label, task, scores in [("a", "x", [0, 0, 0]), ("a", "y", [8]), ("a", "z", [99])]:
        for score in scores:
            run(score, task=task, label=label)
    run(4, task="x", label="b"), run({0: 0, 1000: 1, 4000: 4}, task="y", label="b")
    assert cells(numbers("--figure=mean"), "group", "frame", "mean", "low") == [
        ("a", "0", "0", ""),
        ("a", "2000", "4", ""),
        ("b", "0", "0", ""),
        ("b", "1000", "1.5", ""),
        ("b", "2000", "3", ""),
        ("b", "4000", "4", ""),  # Its run of x is finished, and counts with its last score.
    ]
    said = drqv2("plot", tmp_path / "runs", "--figure=mean", f"--curves={tmp_path}/c.csv")[2]
    assert "curve of b, a run of x ends early" in said and "curve of a" not in said
    assert ("a", "0", "0.5") in cells(numbers("--figure=profile"), "group", "score", "share_above")
    assert cells(numbers("--figure=improvement"), "probability", "low") == [("0.5", "")]
    run({0: 0, 1000: 2}, task="x", label="b")
    said = drqv2("plot", tmp_path / "runs", "--figure=mean", f"--curves={tmp_path}/c.csv")[2]
    assert "leaves out z, which b lacks" in said and "b ends early, with a run of x" in said
    assert numbers("--figure=mean")[-1]["frame"] == "1000"


def test_a_finished_run_counts_on_though_its_last_row_has_no_reading(run, numbers):
    run({0: 0, 1000: 2, 2000: ""}, task="x"), run({0: 0, 1000: 2, 4000: 4}, task="y")
    assert cells(numbers("--figure=mean"), "frame", "mean")[-1] == ("4000", "3")


def test_groups_keep_their_order_and_means_over_other_tasks_stay_apart(run, numbers, table):
    for label, tasks in {"a": "yz", "b": "xy"}.items():
        for task in tasks:
            run(task=task, label=label)
    assert [numbers(f"--figure={x}")[0]["group"] for x in ("iqm", "profile")] == ["a", "a"]
    assert cells(table("--wide")[-2:], "task", "a") == [
        (f"{name} of the 2 tasks of b", "") for name in ("Mean", "IQM")
    ]


def test_published_curves_are_averaged_over_the_same_tasks(run, numbers, monkeypatch):
    figures, draw = [], figure.draw
    monkeypatch.setattr(figure, "draw", lambda *a: figures.append(draw(*a)) or figures[-1])
    tasks = "cartpole_swingup", "hopper_hop"
    for task in tasks:
        run({0: 0, 100_000: 5}, task=task)
    numbers("--figure=mean")
    labels = [text.get_text().split(",")[0] for text in figures[0].legends[0].get_texts()]
    assert labels[1:] == ["DrQ-v2", "DreamerV3 in training"]  # The others lack a task.
    theirs = [next(published_seeds(task)) for task in tasks]
    wanted = np.mean([each.returns[:, each.frames == 100_000].mean() for each in theirs])
    assert figures[0].axes[0].lines[0].get_xydata()[-1] == pytest.approx([100_000, wanted])


def test_a_wide_table_has_the_long_ones_numbers(two_groups, run, table, drqv2, tmp_path):
    run(7, task="finger_spin", label="=b|&")
    long = {(row["task"], row["group"]): row for row in table()}
    wide = {row["task"]: row for row in table("--wide")}
    assert list(wide) == [*sorted([*TASKS, "finger_spin"]), "Mean of 3 tasks", "IQM of 3 tasks"]
    for (task, group), row in long.items():
        titles = {"mean": f"Mean of {task}", "iqm": f"IQM of {task}"}
        for name, title in titles.items() if task == "3 tasks" else [("mean", task)]:
            ours = [wide[title][group + end] for end in ("", " low", " high")]
            assert ours == [row[name + end] for end in ("", "_low", "_high")]
    assert wide["finger_spin"]["a"] == "" and "b: With fewer than 5" in wide[TASKS[0]]["notes"]
    for suffix, between in ((".md", "|"), (".tex", "&")):
        drqv2("plot", tmp_path / "runs", "--wide", f"--table={tmp_path}/t{suffix}")
        lines = (tmp_path / f"t{suffix}").read_text().splitlines()
        rows = [re.split(rf"(?<!\\)\{between}", x.strip("|")) for x in lines if f" {between} " in x]
        assert {len(row) for row in rows} == {5}
        assert [cell.strip() for cell in rows[-2][:4]] == ["Seeds", "5", "4", "1"]
        assert re.match(r" b: \d", rows[-5][4])  # Only that group has too few seeds.


def test_what_cannot_be_compared_is_refused(run, refused, tmp_path):
    folder, output = run(task="x", label="a").parent, f"--output={tmp_path}/f.png"
    assert "compares 2 to 10 groups" in refused("plot", folder, "--figure=improvement")
    assert "needs --figure=tasks" in refused("plot", folder, "--figure=iqm", "--each_seed")
    assert "needs a file" in refused("plot", folder, "--figure=profile")
    run({0: 1, 500: 1}, task="x", label="a"), run({3000: 1}, task="y", label="a")
    assert "end before others begin" in refused("plot", folder, "--figure=iqm", output)
    run(task="z", label="b")
    assert "No task has runs of every group" in refused("plot", folder, "--figure=profile", output)
    assert not (tmp_path / "f.png").exists()
