import optuna
import pytest

import drqv2
from examples import optuna_search
from tests.support.runs import TINY, assert_same_weights, frames_of, table, train


@pytest.mark.slow
def test_callbacks_see_each_row_add_to_it_and_stop_a_run_that_can_go_on(tmp_path, tiny_run):
    seen = []

    def double(event):
        if event.log == "eval":
            event.add("twice", 2 * event.values["episode_reward"])

    def stop(event):
        seen.append((event.log, event.frame, event.values.get("user/twice")))
        if event.log == "metrics" and event.frame == 240:
            event.stop()

    config = drqv2.make_config(TINY | {"run_dir": tmp_path})
    assert drqv2.train(config, callbacks=[double, stop]) == tmp_path
    assert frames_of(tmp_path, "state")[-1] == 240
    for log in ("train", "metrics", "eval"):
        assert [f for name, f, _ in seen if name == log] == [
            int(r["frame"]) for r in table(tmp_path, log)
        ]
    assert_same_weights(train(tmp_path), tiny_run)
    *before, after = table(tmp_path, "eval")
    doubled = [2 * float(row["episode_reward"]) for row in before]
    assert [float(row["user/twice"]) for row in before] == doubled == [x for *_, x in seen if x]
    assert after["user/twice"] == ""


@pytest.mark.parametrize(("name", "value"), [("a,b", 1), ("a", "high"), ("a", [1, 2])])
def test_what_a_log_cannot_hold_is_refused(name, value, tmp_path):
    with pytest.raises(drqv2.UserError, match="A callback"):
        drqv2.Event("eval", {"frame": 1}, tmp_path).add(name, value)


def test_one_function_is_no_list_of_callbacks(tmp_path):
    with pytest.raises(drqv2.UserError, match="list of functions"):
        drqv2.train(drqv2.make_config(TINY | {"run_dir": tmp_path / "a"}), print)
    assert not list(tmp_path.iterdir())


@pytest.mark.full
def test_the_optuna_example_stops_a_trial_that_is_pruned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(optuna_search, "SETTINGS", TINY)
    for pruner, state, frame in (
        (optuna.pruners.ThresholdPruner(lower=1e9), "PRUNED", 200),
        (optuna.pruners.NopPruner(), "COMPLETE", 400),
    ):
        study = optuna.create_study(study_name=state, pruner=pruner)
        study.optimize(optuna_search.objective, n_trials=1)
        assert study.trials[0].state.name == state
        assert frames_of(tmp_path / f"runs/{state}/0", "state")[-1] == frame
