"""Usage: drqv2 evaluate --run_dir=DIR [FLAGS]

Scores a saved policy with its mean actions, on the episodes that the run itself evaluates on.
--checkpoint=best, --record and another --seed each play other episodes.
"""

import json
import sys
from pathlib import Path

from absl import flags

from drqv2.evaluation.outcomes import caveat_of, figures_of, mean_values
from drqv2.launch.recording import record
from drqv2.scripts.command import command, parse
from drqv2.scripts.config_flags import define_playback_flags, open_playback


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    define_playback_flags(values, arguments)
    flags.DEFINE_integer("episodes", 10, "How many to play (default: 10).", 1, flag_values=values)
    flags.DEFINE_bool("json", False, "Print JSON.", values)
    flags.DEFINE_string(
        "record", None, "A new folder, to keep the episodes in as a dataset.", values
    )
    parse(values, arguments, __doc__)

    with open_playback(values, values.episodes, values.record is not None) as playback:
        if values.record is None:
            outcomes = playback.play(values.episodes)
        else:
            outcomes = record(playback, values.episodes, Path(values.record).expanduser())
    returns = [outcome.reward for outcome in outcomes]
    figures, means = figures_of(outcomes), mean_values(outcomes)
    mean, deviation = figures["episode_reward"], figures["episode_reward_std"]
    if values.json:
        report = {
            "task": playback.config.task,
            "frame": playback.frame,
            "mean_return": mean,
            "std_return": deviation,
            "returns": returns,
            "physics_errors": figures["physics_errors"],
            "cut_episodes": figures["cut_episodes"],
            "values": means,
        }
        print(json.dumps(report))
    else:
        print(
            f"{playback.config.task} at {playback.when}: mean return "
            f"{mean:.1f}, standard deviation {deviation:.1f} over {len(returns)} episodes"
            + caveat_of(outcomes)
        )
        for name, value in means.items():
            print(f"  {name}: {value:.4g}")
        if values.record:
            print(f"They are recorded in {values.record}.")


if __name__ == "__main__":
    sys.exit(main(None))
