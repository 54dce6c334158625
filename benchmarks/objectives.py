"""MO-MPO's bounds against its trade-off: `python -m benchmarks.objectives`.

MO-Gymnasium's swimmer pays for speed, and charges for the square of each action. A seed that the
ledger has is skipped.
"""

from benchmarks.runs import result_of

SPEED_BOUND, ENERGY_BOUNDS = 0.1, (0.01, 0.05, 0.1, 0.2)
SPEED, ENERGY = "objective_1_sum", "objective_2_sum"
FLAGS = [
    "--agent=mo_mpo",
    "--preset=quick",
    "--task=mo_gymnasium:mo-swimmer-v5",
    "--env.arguments.max_episode_steps=200",
    "--agent.discount=0.95",
    "--frames=6000",
]

if __name__ == "__main__":
    for bound in ENERGY_BOUNDS:
        flags = [*FLAGS, f"--agent.objective_bounds={SPEED_BOUND}+{bound}"]
        for seed in (2, 3):
            result_of(f"objectives_{bound}", seed, flags, columns=(SPEED, ENERGY))
