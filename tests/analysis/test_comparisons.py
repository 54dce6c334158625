"""Baselines from a table, normalised scores, and the curves as numbers."""

import csv

import numpy as np
import pytest
from scipy import stats

from drqv2.analysis import figure
from tests.analysis.test_plot import CHEETAH, QUADRUPED, cells, run, table  # noqa: F401

# ruff: noqa: F811

CLEAN = "task,seed,step,return\n" + "".join(
    f"cheetah_run,{seed},{step},{seed * step / 8}\n" for seed in (1, 2) for step in (0, 500, 1000)
)


@pytest.fixture
def baseline(tmp_path):
    def write(text=CLEAN, name="b.csv"):
        (tmp_path / name).write_text(text, newline="")
        return f"--baseline=B={tmp_path / name}"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy results\r\n\r\n"
        + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace("task,seed,step,return", "Env,Run,Env Step,Score").replace("_run", "-run"),
        CLEAN.replace("cheetah_run", "dmc_cheetah_run") + "walker_walk,1,0,3\n,,,\n" + CLEAN,
        "agent," + CLEAN.replace("\nc", "\nb,c") + "other,cheetah_run,1,1000,0\n",
    ],
)
def test_a_baseline_is_a_group_in_frames(text, baseline, run, table, tmp_path):
    run(7)
    rows = table(baseline(text), "--frames_per_step=B=2", f"--curves={tmp_path}/c.csv")
    assert cells(rows, "group", "seeds", "max_frame", "mean")[1] == ("B", "2", "2000", "187.5")
    curves = list(csv.reader((tmp_path / "c.csv").read_text().splitlines()))
    assert curves[2] == ["cheetah_run", "drqv2", "1", "2000", "7", "", ""]
    assert curves[4] == ["cheetah_run", "B", "2", "1000", "93.75", "62.5", "125"]


def test_a_file_may_be_named_for_its_task_and_count_frames(baseline, run, table):
    run(7)
    rows = table(baseline("frame,reward\n2000,5\n", "cheetah-run.csv"))
    assert cells(rows, "group", "max_frame", "mean")[1] == ("B", "2000", "5")


def test_a_file_without_seeds_is_one_and_says_how_it_was_read(baseline, run, drqv2):
    text = "task,frame,episode_reward,eval/return\ncheetah_run,2000,0,{}\n"
    _, out, err = drqv2("plot", run(), *(baseline(text.format(n), f"{n}.csv") for n in (4, 6)))
    assert "5.000 [4.000, 6.000]" in out and "`eval_return` by `frame`" in err and "ONE SEED" in err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN + "cheetah_run,2,1000,3\n", "line 8, a task and seed have a second return"),
        (CLEAN.replace("cheetah", "walker"), "It has walker_run"),
        (CLEAN.replace(",1000,", ',"1,000",'), "thousands separator"),
        (CLEAN.replace("250.0", '"1,250"'), "thousands separator"),
        (CLEAN.replace("cheetah_run,2,0", ",2,0"), "the task is empty"),
        (CLEAN.replace("step", "epoch"), "no column of steps"),
        (CLEAN.replace("return", "loss"), "names a column `return`"),
        ("agent,step,return\nx,1,1\ny,1,1\n", "several methods: x, y"),
    ],
)
def test_a_fault_is_named(text, said, baseline, run, refused):
    assert said in refused("plot", run(), baseline(text), "--frames_per_step=1")


def test_a_steps_unit_is_never_guessed_and_no_input_is_overwritten(
    baseline, run, refused, tmp_path
):
    assert "--frames_per_step" in refused("plot", run(), baseline())
    assert "Choose from: B" in refused("plot", run(), baseline(), "--frames_per_step=B.=2")
    assert "another name" in refused("plot", run(), baseline(), f"--curves={tmp_path}/b.csv")


def test_normalised_scores_of_tasks_that_an_argument_names_match_scipys(run, table, tmp_path):
    scores, ranges = (
        {"push": CHEETAH, "reach": QUADRUPED[:5]},
        {"push": (100, 900), "reach": (0, 500)},
    )
    for name, values in scores.items():
        for score in values:
            run(score, {"env.arguments": {"env_name": name}}, task="family:make")
    (tmp_path / "n.csv").write_text("Task,Random,Expert\npush,100,900\nreach,0,500\n")
    *tasks, row = table("--task_argument=env_name", f"--normalize={tmp_path}/n.csv")
    assert cells(tasks, "task", "group") == [("push", "drqv2"), ("reach", "drqv2")]
    strata = [(np.array(scores[name]) - low) / (high - low) for name, (low, high) in ranges.items()]
    for name, cut in (("mean", 0), ("iqm", 0.25)):

        def statistic(*samples, axis=-1, cut=cut):
            return stats.trim_mean(np.concatenate(samples, axis), cut, axis=axis)

        theirs = stats.bootstrap(strata, statistic, n_resamples=50_000, method="percentile", rng=0)
        low, high = theirs.confidence_interval
        assert float(row[name]) == pytest.approx(statistic(*strata))
        ours = float(row[f"{name}_low"]), float(row[f"{name}_high"])
        assert ours == pytest.approx((low, high), abs=0.015 * (high - low))  # Both are random.


def test_in_an_older_run_a_test_that_never_gives_a_value_scores_0(run, table):
    header = (
        "frame,episode_reward,success,success_max,success_sum,episode_reward/a,episode_reward/b"
    )
    rows = "0,1,1,1,1,1,1,1\n1000,1,1,1,1,1,1,\n2000,1,1,1,1,1,,\n"
    (run() / "eval.csv").write_text(f"{header},success/a\n{rows}")
    found = cells(table("--metric=success"), "group", "max_frame", "mean")
    assert found[1:] == [("drqv2 on a", "2000", "0"), ("drqv2 on b", "1000", "0")]


def test_episodes_that_diverged_get_a_note(run, table):
    (run() / "eval.csv").write_text("frame,episode_reward,physics_errors\n0,1,0\n2000,1,4\n")
    assert "4 episodes that a physics error" in table()[0]["notes"]
    assert "physics" not in table("--frame=0")[0]["notes"]


def test_the_axes_have_the_limits_that_are_given(run, drqv2, refused, tmp_path, monkeypatch):
    figures, draw = [], figure.draw
    monkeypatch.setattr(figure, "draw", lambda *a: figures.append(draw(*a)) or figures[-1])
    assert drqv2("plot", run(), f"--output={tmp_path}/a.svg", "--xlim=5,1e3", "--ylim=-1,9")[0] == 0
    assert figures[0].axes[0].axis() == (5, 1000, -1, 9)
    assert "the lower first" in refused("plot", run(), "--ylim=9,1")
