"""Writes a run's policy as ONNX or as StableHLO."""

import json
from collections.abc import Mapping
from pathlib import Path

import jax

from drqv2.agents.registry import make_agent
from drqv2.errors import UserError
from drqv2.evaluation.policy import params_of
from drqv2.evaluation.saved_policy import open_policy
from drqv2.export.function import Function, policy_function
from drqv2.export.graph import to_onnx
from drqv2.kernels.library import xla_only
from drqv2.storage.atomic import atomic_write
from drqv2.system.device import start_jax


def _to_stablehlo(function: Function, facts: Mapping[str, str]) -> bytes:
    """As text, with the names and the facts in a comment."""
    lowered = jax.jit(function.call, keep_unused=True).lower(*function.inputs.values())
    header = {**facts, "inputs": list(function.inputs), "outputs": function.outputs}
    return f"// {json.dumps(header)}\n{lowered.as_text()}".encode()


_FORMATS = {".onnx": to_onnx, ".mlir": _to_stablehlo}


def export_policy(run_dir: str, checkpoint: str, output: Path) -> Function:
    if output.suffix.lower() not in _FORMATS:
        raise UserError(f"--output must end in .onnx, or in .mlir for StableHLO, and is {output}.")
    if output.is_dir() or not output.parent.is_dir():
        raise UserError(f"Cannot write {output}. Give --output a file in a folder that exists.")
    start_jax("cpu")  # For a GPU, the networks are written in a form that suits only that.
    config, spec, saved = open_policy(run_dir, checkpoint)
    agent = make_agent(config.updated({"agent.precision": "float32"}), spec)
    spec = spec.for_the_actor()
    facts = {
        "agent": config.agent.name,
        "task": config.task,
        "frame": str(saved.frame),
        "action_repeat": str(spec.action_repeat),
        "sources": json.dumps(spec.sources),
    }
    with xla_only():
        function = policy_function(agent, spec, params_of(agent, saved), config.agent.name)
        content = _FORMATS[output.suffix.lower()](function, facts)
    with atomic_write(output) as file:
        file.write(content)
    return function
