"""MuJoCo Playground's tasks, for --simulator=device. docs/guides/device.md has the command."""

from mujoco_playground import registry


def make(name="CartpoleBalance", impl="warp"):
    return registry.load(name, config_overrides={"impl": impl})
