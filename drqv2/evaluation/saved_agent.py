"""An agent and its whole state out of a run's folder, and a policy of one's own loop into one."""

import os
from typing import Any

import jax

from drqv2.agents.parts.vision import pinned_weights
from drqv2.agents.registry import make_agent
from drqv2.config.files import write_config
from drqv2.config.schema import Config
from drqv2.config.settings import check_number, values_of
from drqv2.errors import UserError
from drqv2.evaluation.saved_policy import open_policy
from drqv2.pretrained import folder_of
from drqv2.runs import provenance
from drqv2.runs.checkpoints import Checkpoints, named_leaves
from drqv2.runs.code import keep_copy
from drqv2.runs.folder import RunFolder
from drqv2.runs.recorded import config_as_recorded, refuse_changes
from drqv2.runs.trust import trust
from drqv2.specs import Spec
from drqv2.system.device import start_jax


def load_agent(run_dir: str | os.PathLike[str]) -> tuple[Any, Any]:
    """Returns a run's agent, and its whole state at the newest checkpoint.

        agent, state = drqv2.load_agent("runs/mine")
        features = agent.encoder.apply(state.encoder, observations)

    It only reads the folder, and makes no environment. Like `load_policy`, it imports the modules
    of any custom agent, encoder or augmentation.

    Raises:
        UserError: The folder holds no run, or only its policy.
    """
    config, spec, _ = open_policy(os.fspath(run_dir), "latest")
    saved = Checkpoints(RunFolder(folder_of(os.fspath(run_dir))).checkpoints).load_newest("state")
    if saved is None:
        raise UserError(
            f"{run_dir} holds a policy, but no state file with the critic and the optimizers. "
            "Use drqv2.load_policy."
        )
    start_jax()
    agent = make_agent(config, spec)
    like = jax.eval_shape(agent.init, jax.random.PRNGKey(0))
    return agent, jax.device_put(saved.tree("agent", like))


def save_policy(
    run_dir: str | os.PathLike[str], config: Config, spec: Spec, params: Any, frame: int
) -> None:
    """Saves a policy from a loop of your own, for `load_policy`, `evaluate`, `video` and `export`.

        agent = drqv2.make_agent(config, spec)
        ...
        drqv2.save_policy("runs/own", config, spec, agent.policy_params(state), frame=50_000)

    Args:
        run_dir: The folder. It keeps the policy of every frame that you save.
        config: The settings that the agent was made with, from `make_config`.
        spec: The `Spec` that it was made with.
        params: What its `policy_params` gives.
        frame: How long it has trained. The highest is the "latest" checkpoint.

    Raises:
        UserError: `params` are not that agent's or not finite, or the folder holds another run
            or a later frame.
    """
    if not (isinstance(config, Config) and isinstance(spec, Spec)):
        raise UserError("save_policy takes a folder, a Config, a Spec, the params and a frame.")
    frame, folder = check_number("frame", frame, 1), RunFolder(os.fspath(run_dir))
    config = config.updated(pinned_weights(config.agent))
    start_jax()
    _check_fits(config, spec, params)
    if not all(jax.numpy.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise UserError("The params hold NaN or infinity. Train again with a lower learning rate.")
    with folder.locked():
        checkpoints = Checkpoints(folder.checkpoints)
        if checkpoints.frames("state"):
            raise UserError(f"{folder.path} is a run of `drqv2 train`. Choose another folder.")
        if folder.holds_run():
            here = config.updated({"run_dir": str(folder.path)})
            refuse_changes(config_as_recorded(str(folder.path)), here)
            if (latest := max(checkpoints.frames("policy"), default=0)) > frame:
                raise UserError(
                    f"{folder.path} has a policy of frame {latest:,}, which would still be read as "
                    "the latest. Choose another folder, or delete that one."
                )
        else:
            write_config(folder.config, config, provenance.gather(provenance.NO_RENDERER, config))
            keep_copy(config, folder.code)
        trust(values_of(config))
        checkpoints.save_policy(frame, params, spec, keep=True)


def _check_fits(config: Config, spec: Spec, params: Any) -> None:
    def described(tree: Any) -> dict[str, str]:
        return {name: f"{x.dtype}{list(x.shape)}" for name, x in named_leaves(tree).items()}

    agent = make_agent(config, spec)
    wanted = jax.eval_shape(lambda: agent.policy_params(agent.init(jax.random.PRNGKey(0))))
    needs, has = described(wanted), described(jax.eval_shape(lambda: params))
    for name in (name for name in needs | has if needs.get(name) != has.get(name)):
        raise UserError(
            f"The params have {has.get(name, 'nothing')} as {name}, and {config.agent.name} has "
            f"{needs.get(name, 'nothing')}. Give `agent.policy_params(state)`, of an agent from "
            "drqv2.make_agent(config, spec)."
        )
    if spec.action_repeat != config.env.action_repeat or (
        spec.images and spec.frame_stack != config.env.frame_stack
    ):
        raise UserError(
            f"The spec has an action repeat of {spec.action_repeat} and stacks {spec.frame_stack} "
            "frames. Give the config the same env.action_repeat and env.frame_stack."
        )
