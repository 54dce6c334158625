"""Usage: drqv2 export --run_dir=DIR --output=FILE

Writes a saved policy as one file that runs without drqv2: .onnx, or .mlir for StableHLO.
"""

import sys
from pathlib import Path

from absl import flags

from drqv2.errors import UserError
from drqv2.export.files import export_policy
from drqv2.scripts.command import command, parse


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("run_dir", None, "The run's folder.", values)
    flags.DEFINE_string("checkpoint", "latest", "latest (the default), best, or a frame.", values)
    flags.DEFINE_string("output", None, "The .onnx or .mlir file to write.", values)
    parse(values, arguments, __doc__)
    if not (values.run_dir and values.output):
        raise UserError("Give the run's folder with --run_dir, and the file with --output.")
    function = export_policy(values.run_dir, values.checkpoint, Path(values.output).expanduser())
    inputs = (f"{name} {x.dtype}{list(x.shape)}" for name, x in function.inputs.items())
    print(f"Wrote {values.output}.\nInputs: {', '.join(inputs)}")
    print(f"Outputs: {', '.join(function.outputs)}")


if __name__ == "__main__":
    sys.exit(main(None))
