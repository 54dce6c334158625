"""The record of learning results, the marks on stale ones, and the reproduction's rule."""

import dataclasses
import itertools
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import drqv2 as package
from benchmarks import ablation, by_time, ledger, reproduce, runs, staleness, suite, tables
from benchmarks.released import ROOT, commit_of
from tests.support.runs import table

FLAGS = ("--agent=td3", "--preset=quick", "--seed_frames=200", "--agent.hidden_size=8")
FLAGS += ("--eval_episodes=2", "--checkpoint_every=200")


@pytest.fixture
def own_files(tmp_path, monkeypatch):
    """Copies of the committed ones."""
    for module, name in ((ledger, "LEDGER"), (staleness, "FINGERPRINTS")):
        path = getattr(module, name)
        monkeypatch.setattr(module, name, shutil.copy(path, tmp_path / path.name))
    monkeypatch.setattr(runs, "SCRATCH", tmp_path / "runs")
    monkeypatch.setattr(suite, "PRETRAINED", tmp_path / "pretrained")


def test_every_result_has_its_curve_commit_processor_command_and_fingerprint():
    found = ledger.entries()
    assert len(found) > 100 and len({(x.experiment, x.seed) for x in found}) == len(found)
    for entry in found:
        assert entry.command.startswith("drqv2 train ") and f"--seed={entry.seed}" in entry.command
        assert len(entry.commit) == 7 and tables.processor(entry) and entry.curves[ledger.RETURN]
        assert isinstance(staleness.why_stale(entry), str)


def test_results_that_are_added_at_once_are_all_kept(own_files):
    before = ledger.entries()
    new = [dataclasses.replace(before[0], experiment="new", seed=n % 6) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ledger.add, new))
    assert ledger.entries("new") == new[:6] and len(ledger.entries()) == len(before) + 6


def test_the_best_of_five_is_settled_by_three_whatever_the_others_would_do():
    for outcomes in itertools.product((False, True), repeat=5):
        whole = "reproduced" if sum(outcomes) >= 3 else "not reproduced"
        for count in range(6):
            some = outcomes[:count]
            settled = max(sum(some), count - sum(some)) >= 3
            assert reproduce.verdict(dict(enumerate(some))) == (whole if settled else "")


@pytest.mark.parametrize(
    ("settings", "metrics", "why"),
    [
        ({"rate": 1, "new": 3}, {"loss": 1.001, "new": 9}, ""),
        ({"rate": 2}, {"loss": 1.0}, "rate was 1, and is 2"),
        ({"rate": 1, "policy_average": 0}, {"loss": 1.0}, ""),
        ({"rate": 1, "policy_average": 9}, {"loss": 1.0}, "policy_average was 0, and is 9"),
        ({"rate": 1}, {"loss": 1.2}, "what it learns has changed"),
        ({"rate": 1}, {"renamed": 1.0}, "what it learns has changed"),
    ],
)
def test_what_makes_a_result_stale(settings, metrics, why):
    then = {"settings": {"rate": 1}, "metrics": {"loss": 1.0}, "stale": ""}
    assert staleness.difference(then, {"settings": settings, "metrics": metrics}) == why


def test_a_stale_result_says_so_in_the_manual_and_is_run_again(own_files):
    entry = ledger.entries("quick_reacher_easy")[0]
    flags = entry.command.split()[2:-1]
    assert runs.fresh_result(entry.experiment, entry.seed, flags) == entry
    with ledger.rewriting(staleness.FINGERPRINTS) as lines:
        lines[:] = [x | {"stale": "it moved"} if x["recipe"] == entry.recipe else x for x in lines]
    (row,) = (row for row in tables.tables()["four tasks"].splitlines() if "it moved" in row)
    assert "DrQ-v2 | `reacher_easy`" in row and "**Stale:**" in row
    assert runs.fresh_result(entry.experiment, entry.seed, flags) is None


def test_a_stale_row_of_the_reproduction_keeps_its_scores_and_loses_its_verdict(own_files):
    fresh = tables.tables()["reproduction"].splitlines()[2]
    with ledger.rewriting(staleness.FINGERPRINTS) as lines:
        lines[:] = [line | {"stale": "it moved"} for line in lines]
    stale = tables.tables()["reproduction"].splitlines()[2]
    assert "(seed 3)" in stale and stale.split("|")[:6] == fresh.split("|")[:6]
    assert "| stale |" in stale and "**Stale:** it moved" in stale


def test_seeds_with_equal_figures_are_each_listed(own_files):
    like = ledger.entries("suite_cartpole_swingup")[0]
    for seed, score in ((2, 700), (3, 700), (4, 800)):
        figures = {"score": 1, "shipped_score": score}
        ledger.add(dataclasses.replace(like, seed=seed, figures=figures))
    assert "| 700, 700, 800 |" in tables.tables()["suite"]


@pytest.mark.slow
def test_no_setting_has_changed_under_a_result_without_its_mark():
    changes = staleness.mark(train=False, write=False)
    assert not changes, "Run `python -m benchmarks.staleness --settings`, and then `make docs`."


@pytest.mark.full
def test_a_changed_loss_changes_the_fingerprint(tmp_path):
    recipe = " ".join(["drqv2 train --task=counting", *FLAGS])
    for folder in ("drqv2", "envs", "replay", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    source = tmp_path / "drqv2/agents/online/td3.py"
    source.write_text(source.read_text().replace("-q.mean()", "q.mean()"))
    before, after = (staleness.take(each, [recipe])[0] for each in (ROOT, tmp_path))
    assert staleness.difference(before, before) == "" != staleness.difference(before, after)
    elsewhere = after | {"recipe": recipe, "commit": commit_of("HEAD"), "stale": ""}
    assert staleness.confirmed_difference(elsewhere, before) == ""
    assert staleness.confirmed_difference(elsewhere | before, after)


@pytest.mark.full
def test_a_commit_settles_a_doubt_without_the_settings_that_it_lacked():
    recipe = "drqv2 train --agent=td3 --preset=quick --observation=state --task=cartpole_swingup"
    recipe += " --agent.hindsight=false"
    now = staleness.take(ROOT, [recipe])[0]
    older = {name: x for name, x in now["settings"].items() if name != "agent.hindsight"}
    then = {"recipe": recipe, "commit": "86ffd23", "stale": "", "settings": older, "metrics": {}}
    assert staleness.difference(then, now) and not staleness.confirmed_difference(then, now)


@pytest.mark.full
def test_a_row_runs_until_its_verdict_resumes_and_is_not_run_again(own_files, monkeypatch, capfd):
    row = reproduce.Row("TD3", "counting", 400, "", -1, FLAGS, by_training=True)
    monkeypatch.setattr(reproduce, "ROWS", {"tiny": row})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(reproduce, "_training_return", lambda *_: 1 / 0)
        reproduce.reproduce(["tiny"], "HEAD", 1)
    assert reproduce.standing("tiny") == "not run"
    head = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"])

    assert reproduce.reproduce(["tiny"], "HEAD", 1) == []
    assert "is finished" in capfd.readouterr().err
    assert reproduce.standing("tiny") == "reproduced: 3 of 3 passed"
    found = ledger.entries("paper_tiny")
    assert [(x.seed, x.commit) for x in found] == [(s, commit_of("HEAD")) for s in (3, 4, 5)]
    episodes = [
        float(x["episode_reward"]) for x in table(runs.SCRATCH / "paper_tiny_seed4", "train")
    ]
    assert row.score(found[1]) == pytest.approx(sum(episodes) / len(episodes), rel=1e-3)
    assert ["cpu_seconds" in entry.figures for entry in found][::2] == [False, True]

    shutil.rmtree(runs.SCRATCH)
    reproduce.reproduce(["tiny"], "HEAD", 2)
    assert not runs.SCRATCH.exists()
    assert head == subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"])


def test_the_suites_means_count_a_seed_only_once_it_has_every_task(own_files):
    like = ledger.entries()[0]
    with ledger.rewriting(ledger.LEDGER) as lines:
        lines.clear()

    def record(tasks, seed, score):
        for task in tasks:
            command = f"drqv2 train --preset=quick --agent=mrq --task={task} --seed={seed}"
            own = {"seed": seed, "command": command, "figures": {"score": score, "cpu_seconds": 90}}
            ledger.add(entry := dataclasses.replace(like, experiment=f"suite_{task}", **own))
            with ledger.rewriting(staleness.FINGERPRINTS) as lines:
                lines.append({"recipe": entry.recipe, "commit": entry.commit, "stale": ""})

    record(suite.TUNING, 2, 900)
    assert suite.report().endswith("1.5 CPU minutes.\n6 of the 36 runs are done.")
    record(suite.HELD_OUT, 2, 300)
    record(suite.HELD_OUT[1:], 3, 0)
    _, whole, held_out = suite.means()
    assert whole[:4] == ["All 18", "1 of each task", "500", "420"] and held_out[2:4] == [
        "300",
        "300",
    ]
    theirs = [*map(float, whole[4:6] + held_out[4:6])]
    assert theirs == pytest.approx([499.5, 716.5, 462.9, 659.5], abs=1)  # From the authors' files.
    assert int(whole[6]) == pytest.approx(60, abs=3)  # Ours is 500 here, as theirs is by then.
    record(suite.HELD_OUT[:1], 3, 0)
    assert [row[1] for row in suite.means()[1:]] == ["1 of each task", "2 of each task"]
    record(suite.TUNING, 3, 900)
    _, whole, held_out = suite.means()
    assert whole[1] == "2 of each task" and whole[2].startswith("400 [")
    assert held_out[2].startswith("150 [")
    assert " | ".join(whole) in suite.report()


@pytest.mark.full
def test_the_suite_scores_the_last_policy_and_runs_nothing_twice(own_files, monkeypatch, drqv2):
    tiny = {"FLAGS": (*FLAGS, "--frames=400"), "SEEDS": (2,), "EPISODES": 3}
    for name, value in tiny.items():
        monkeypatch.setattr(suite, name, value)
    suite.train(["cartpole_swingup"])
    (entry,) = suite.results("cartpole_swingup")
    folder = runs.SCRATCH / "suite_cartpole_swingup_seed2"
    scored = json.loads(drqv2("evaluate", f"--run_dir={folder}", "--episodes=3", "--json")[1])
    assert entry.figures["score"] == pytest.approx(scored["mean_return"], rel=1e-3)
    assert scored["frame"] == 400 and len(entry.figures["evaluated_at"]) == 2
    assert (suite.PRETRAINED / "cartpole_swingup/config.json").exists()
    shutil.rmtree(runs.SCRATCH)
    suite.train(["cartpole_swingup"])
    assert not runs.SCRATCH.exists()


def test_a_mean_by_time_credits_no_score_early_and_weighs_tasks_alike():
    def entry(seconds, returns):
        own = {"curves": {ledger.RETURN: dict(enumerate(returns))}}
        return dataclasses.replace(ledger.entries()[0], figures={"evaluated_at": seconds}, **own)

    two_seeds = [entry([60, 180], [0, 400]), entry([60, 240], [0, 800])]
    minutes, returns = by_time.ours_by_time([two_seeds, [entry([120, 300], [100, 1000])]])
    assert minutes.tolist() == [2, 3, 4, 5] and returns.tolist() == [50, 150, 350, 800]


def settings_of(flags):
    """With lengths in steps."""
    given = dict(flag[2:].split("=") for flag in flags)
    config = package.make_config(
        {k: x if x[0].isalpha() else json.loads(x) for k, x in given.items()}
    )
    found = {each.name: each.value for each in config.walk()}
    for each in ("frames", "seed_frames", "eval_every", "checkpoint_every"):
        found[each] /= config.env.action_repeat
    return found


def test_the_ablations_rows_undo_what_their_names_say_and_together_give_the_old_preset():
    def differences(these, those):
        return {name: value for name, value in these.items() if value != those[name]}

    rows = {x: settings_of(ablation.run_of(x, "walker_walk")[2]) for x in ablation.CHANGES}
    preset, together = rows.pop("preset"), rows.pop("all")
    upgrade = re.search(
        r"MR.Q's `quick` from pixels has.*`(--.*)`", (ROOT / "CHANGELOG.md").read_text()
    )
    old = settings_of([*suite.FLAGS, "--task=walker_walk", *upgrade[1].split()])
    schedules = {"agent.early_steps", "agent.fading_steps"}  # The old one has neither.
    idle = {"eval_every", "checkpoint_every", "replay.capacity"}
    assert differences(together, old).keys() == schedules | idle
    undone = {name: differences(row, preset).keys() for name, row in rows.items()}
    assert undone == {
        "contrastive": {"agent.contrastive_weight"},
        "fading": {"agent.priority_floor"},
        "decay": {"agent.weight_decay"},
        "hold": {"agent.noise_hold"},
        "noise": {"agent.noise_hold", "agent.noise_scale", "agent.early_noise"},
        "average": {"policy_average"},
        "images": {"env.image_size", "frames"},
        "repeat": {"env.action_repeat"},
        "updates": {"updates_per_step", "frames"} | schedules,
    }
    for name in schedules:
        share = rows["updates"][name] / rows["updates"]["frames"]
        assert share == pytest.approx(preset[name] / preset["frames"], rel=1e-3)
    rare = settings_of(ablation.run_of("hold", ablation.RARE)[2])
    assert (preset["frames"], rare["frames"]) == (60_000, 180_000)


def test_the_ablation_has_means_of_whole_rows_and_the_suites_seeds_at_the_same_step(own_files):
    like = ledger.entries()[0]
    with ledger.rewriting(ledger.LEDGER) as lines:
        lines.clear()

    def record(experiment, seed, flags, curve):
        command = " ".join(["drqv2 train", *flags, f"--seed={seed}"])
        own = {"experiment": experiment, "seed": seed, "command": command}
        entry = dataclasses.replace(like, curves={ledger.RETURN: curve}, **own)
        ledger.add(entry)
        with ledger.rewriting(staleness.FINGERPRINTS) as lines:
            lines.append({"recipe": entry.recipe, "commit": entry.commit, "stale": ""})

    record(*ablation.run_of("images", "cup_catch"), {"1": 5})
    every_step = {str(60_000 * count): count for count in range(1, 13)}
    record(*ablation.run_of("hold", ablation.RARE), {"1": 7})
    for number, task in enumerate(ablation.SHORT):
        record(*ablation.run_of("fading", task), {"0": 0, "1": 100 * number})
    for task in suite.TUNING:
        record(f"suite_{task}", 3, [*suite.FLAGS, f"--task={task}"], every_step)
    assert ablation.rows()[1:] == [
        ["No fading priorities", "60,000", "0", "100", "200", "300", "400", "200", ""],
        ["Noise that is not held", "", "", "", "", "", "", "", "7"],
        ["32x32 images", "88,000", "", "", "5", "", "", "", ""],
        ["The preset, seed 3", "60,000", "5", "5", "3", "3", "2", "4", "12"],
        ["The preset, seed 3", "120,000", "10", "10", "6", "6", "4", "7", ""],
    ]
