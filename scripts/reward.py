"""Usage: drqv2 reward --successes=DIR --failures=DIR --output=FILE

Trains a classifier that tells from the cameras whether a task is done, and scores it on every fifth
episode, which it does not learn from. --env.success_classifier=FILE makes it a run's reward.
"""

import json
import sys
from pathlib import Path

from absl import flags

from drqv2.envs.success import STEPS_RUNNING
from drqv2.errors import UserError
from drqv2.launch.classifier import train_classifier
from drqv2.scripts.command import command, parse


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("successes", None, "A dataset whose episodes end in success.", values)
    flags.DEFINE_string("failures", None, "A dataset with no success, but near misses.", values)
    flags.DEFINE_string("output", None, "A new file for the classifier.", values)
    text = "How many images at the end of each success show it (default: 10)."
    flags.DEFINE_integer("last", 10, text, STEPS_RUNNING, flag_values=values)
    flags.DEFINE_integer("seed", 1, "The random seed (default: 1).", 0, 2**31 - 1, values)
    flags.DEFINE_bool("json", False, "Print JSON.", values)
    parse(values, arguments, __doc__)
    if missing := [name for name in ("successes", "failures", "output") if not values[name].value]:
        raise UserError(f"Give --{missing[0]}. See --help.")
    output = Path(values.output).expanduser()
    if output.exists():
        raise UserError(f"{output} exists, and a run may depend on it. Choose a new --output.")
    output.parent.mkdir(parents=True, exist_ok=True)

    classifier, report = train_classifier(
        values.successes, values.failures, values.last, values.seed
    )
    classifier.write(output)
    if values.json:
        print(json.dumps(report._asdict()))
        return
    print(
        f"Wrote {output}. On the held-out episodes:\n"
        f"  False positives: {report.false_positives} of {report.failure_images} images\n"
        f"  Failures that it would reward: {report.rewarded_failures} of {report.failures}\n"
        f"  Successes that it would miss: {report.missed_successes} of {report.successes}"
    )
    if report.false_positives:
        print("An agent will seek out such mistakes. Record more failures that are near misses.")


if __name__ == "__main__":
    sys.exit(main(None))
