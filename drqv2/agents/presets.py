"""What the agents' presets have in common, as dotted settings that differ from the defaults."""

_QUICK = {
    "updates_per_step": 1.0,
    "eval_every": 50_000,
    "checkpoint_every": 10_000,
    "agent.n_step": 3,
    "agent.hidden_size": 128,
    "agent.reward_per_frame": True,
    "agent.head_layer_norm": True,
    # At these learning rates a policy soon goes stale, and actors that hold one cost returns.
    "distributed.send_every": 4,
    "distributed.publish_every": 4,
}
QUICK_PIXELS = _QUICK | {
    "frames": 190_000,
    "video_size": 128,
    "env.action_repeat": 8,
    "env.image_size": 32,
    "re3.channels": 16,
    "agent.batch_size": 64,
    "agent.discount": 0.97,
    "agent.learning_rate": 1.5e-3,
    "agent.target_rate": 0.03,
    "agent.channels": 16,
    "agent.motion_gain": 6.0,
}
QUICK_STATES = _QUICK | {
    "frames": 150_000,
    "env.action_repeat": 4,
    "agent.batch_size": 128,
    "agent.discount": 0.98,
    "agent.learning_rate": 1e-3,
    "agent.target_rate": 0.02,
}
QUICK_SAC = {"agent.temperature_learning_rate": 1e-3, "agent.target_every": 1}
QUICK_SOFT_PIXELS = {
    **QUICK_PIXELS,
    **QUICK_SAC,
    "agent.batch_size": 32,
    "agent.hidden_size": 256,
    "agent.target_rate": 0.05,
    "agent.temperature": 0.03,
}
QUICK_DETERMINISTIC = {"agent.saturation_penalty": 0.01}
PAPER_STATES = {"frames": 1_000_000, "updates_per_step": 1.0}
