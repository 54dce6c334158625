"""Usage: drqv2 video --run_dir=DIR --output=FILE [FLAGS]

Films a saved policy, at the simulation's own speed.
"""

import sys
from pathlib import Path

from absl import flags

from drqv2.errors import UserError
from drqv2.evaluation.outcomes import caveat_of
from drqv2.observations import as_rgb
from drqv2.reporting.video import beside, check_format, video_writer
from drqv2.scripts.command import command, parse
from drqv2.scripts.config_flags import define_playback_flags, open_playback
from drqv2.specs import Observation


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    define_playback_flags(values, arguments)
    flags.DEFINE_string("output", None, "The .mp4 or .gif to write.", values)
    flags.DEFINE_integer("episodes", 1, "How many to film (default: 1).", 1, flag_values=values)
    flags.DEFINE_integer("size", 256, "In pixels (default: 256).", 16, 2048, flag_values=values)
    flags.DEFINE_bool("agent_view", False, "Show what the agent sees beside the scene.", values)
    parse(values, arguments, __doc__)
    if not values.output:
        raise UserError("Where should the video go? Give an .mp4 or .gif file with --output.")
    output = Path(values.output).expanduser()
    check_format(output)

    with open_playback(values, most_envs=1) as playback:
        envs = playback.envs
        if values.agent_view and not envs.spec.images:
            raise UserError("This agent sees states, and no image. Leave out --agent_view.")
        with video_writer(output, fps=1 / envs.seconds_per_step) as add:

            def film(observation: Observation | None) -> None:
                if observation:
                    scene = envs.render(values.size)
                    for name in envs.spec.images if values.agent_view else ():
                        scene = beside(scene, as_rgb(observation[name]))
                    add(scene)

            outcomes = playback.play(values.episodes, film)
    scores = ", ".join(f"{outcome.reward:.1f}" for outcome in outcomes) + caveat_of(outcomes)
    print(f"Wrote {output}: the policy of {playback.when}, with a return of {scores}")


if __name__ == "__main__":
    sys.exit(main(None))
