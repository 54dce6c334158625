"""The 24 tasks of the DrQ-v2 paper, by its three grades."""

EASY = {"cartpole_balance", "cartpole_balance_sparse", "cartpole_swingup", "cup_catch"}
EASY |= {"finger_spin", "hopper_stand", "pendulum_swingup", "walker_stand", "walker_walk"}
MEDIUM = {"acrobot_swingup", "cartpole_swingup_sparse", "cheetah_run", "finger_turn_easy"}
MEDIUM |= {"finger_turn_hard", "hopper_hop", "quadruped_run", "quadruped_walk", "reach_duplo"}
MEDIUM |= {"reacher_easy", "reacher_hard", "walker_run"}
HARD = {"humanoid_stand", "humanoid_walk", "humanoid_run"}
PAPER_TASKS = EASY | MEDIUM | HARD
