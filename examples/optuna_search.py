"""Searches SAC's settings with Optuna, which stops the trials that lag: python optuna_search.py"""

import optuna

import drqv2

SETTINGS = {"agent": "sac", "preset": "quick", "frames": 40_000, "eval_every": 10_000}


def objective(trial):
    chosen = {
        "agent.learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        "agent.n_step": trial.suggest_int("n_step", 1, 5),
    }
    returns, pruned = [], False

    def report(event):
        nonlocal pruned
        if event.log == "eval" and event.frame > 0:
            returns.append(event.values["episode_reward"])
            trial.report(returns[-1], event.frame)
            if pruned := trial.should_prune():
                event.stop()

    folder = f"runs/{trial.study.study_name}/{trial.number}"
    drqv2.train(drqv2.make_config(SETTINGS | chosen | {"run_dir": folder}), callbacks=[report])
    if pruned:
        raise optuna.TrialPruned
    return returns[-1]


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=10)
    print(study.best_params, study.best_value)
