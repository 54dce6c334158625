"""Usage: drqv2 profile [FLAGS]

Trains briefly with train's flags, in a temporary folder, and reports where the time goes.
"""

import json
import sys
from pathlib import Path
from typing import Any

from absl import flags

from drqv2.errors import UserError
from drqv2.launch.profiling import profile
from drqv2.scripts.command import command
from drqv2.scripts.config_flags import parse_config

_ADVICE = {
    "physics": "The simulator sets the pace. Raise --num_envs if there are idle cores.",
    "rendering": "Give GL a GPU (see `drqv2 doctor`), raise --num_envs, or try --renderer=warp.",
    "waiting_for_envs": "Raise --num_envs if there are idle cores. With 1, the profile says more.",
    "acting": "The policy's forward pass and its transfers set the pace.",
    "storing": "Compressing and writing frames sets the pace.",
    "waiting_for_batch": "Use --replay.location=device, or raise --replay.prefetch_threads.",
    "updating": "Smaller networks or batches help, and on a GPU so may --agent.precision=bfloat16.",
    "waiting_for_actors": "Raise --distributed.actors if the cluster has idle cores.",
    "receiving": "Raise --distributed.send_every.",
    "publishing": "Raise --distributed.publish_every.",
}


def describe_actors(report: dict[str, Any]) -> str:
    if report["actors_fps"] is None:
        return "The actors sent nothing in that time. Raise --seconds."
    shares = sorted(report["actor_stages"].items(), key=lambda item: -item[1])
    return (
        f"The learner could take {report['learner_fps']:.1f} FPS, and waits "
        f"{report['learner_waiting']:.0%} of its time for the actors.\n"
        f"The actors could give {report['actors_fps']:.1f} FPS, and wait "
        f"{report['actors_waiting']:.0%} of theirs for the learner.\n"
        f"Their time: {', '.join(f'{name} {share:.0%}' for name, share in shares)}.\n"
        f"They act with a policy that is {report['policy_lag']:.1f} updates old."
    )


def _as_text(report: dict[str, Any]) -> str:
    wall, stages = report["wall_seconds"], report["stages"]
    rows = [*stages.items(), ("sum of the stages", sum(stages.values())), ("wall time", wall)]
    advice = _ADVICE[report["bottleneck"]]
    if report["replay_location"] == "reverb" and report["bottleneck"] == "waiting_for_batch":
        advice = "Raise --replay.prefetch_threads if there are idle cores, or do without Reverb."
    updates, evaluation = report["updates_per_second"], report["seconds_per_evaluation"]
    rates = (
        f"{report['fps']:.1f} FPS and {updates:.2f} updates a second, "
        f"over {report['frames']} frames\n"
        f"{report['fps_with_evaluation']:.1f} FPS with evaluations, "
        f"at about {evaluation:.1f} s each\n"
    )
    if not report["frames"]:  # A run on a dataset plays none.
        rates = f"{updates:.2f} updates a second, and about {evaluation:.1f} s an evaluation\n"
    return "\n".join(
        [
            rates,
            *(f"  {name:<18}{spent:9.3f} s {spent / wall:7.1%}" for name, spent in rows),
            f"\nBottleneck: {report['bottleneck']}. {advice}",
            *([describe_actors(report)] if "actor_stages" in report else []),
            f"An update alone takes {1000 * report['seconds_per_update_alone']:.1f} ms.",
            f"Not counted above: {report['compilation_seconds']:.1f} s of compilation and "
            f"{report['seeding_seconds']:.1f} s of seeding.",
            f"Peak memory: {report['peak_rss_bytes'] / 1e9:.2f} GB.",
        ]
    )


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_float("seconds", 20, "How long to measure (default: 20).", flag_values=values)
    flags.DEFINE_string("trace", None, "Write a trace for Perfetto to this .json.gz file.", values)
    flags.DEFINE_bool("json", False, "Print JSON.", values)
    config = parse_config(values, arguments, __doc__)
    if not 0 < values.seconds <= 3600:
        raise UserError(f"seconds must be above 0 and at most 3600, not {values.seconds}.")
    report = profile(config, values.seconds, Path(values.trace) if values.trace else None)
    print(json.dumps(report) if values.json else _as_text(report))


if __name__ == "__main__":
    sys.exit(main(None))
