"""`python -m benchmarks.peers` trains each side on cartpole_swingup, in turns, on one core and two.

It needs `make install-peers`.
"""

from typing import Any

from benchmarks.measuring import in_a_process, in_turns, median_ratio, on_cores, save, spread
from benchmarks.speed import HUGE_PAGES, KEEP_MEMORY

_QUICK = {"preset": "quick", "device": "cpu"}
_PIXELS = _QUICK | {"updates_per_step": 1.0, "agent.encoder": "drq"}  # As the peer is written.
# SBX moves its target in every update.
_PAPER_SAC = {"device": "cpu", "agent": "sac", "seed_frames": 1024, "agent.target_every": 1}
# Each contest's settings, its peer, and the steps in one turn.
CONTESTS: dict[str, tuple[dict[str, Any], str, int]] = {
    "pixels_quick": (_PIXELS, "stable_baselines", 20),
    "states_quick": (_QUICK | {"agent": "sac"}, "sbx_sac", 100),
    "states_paper": (_PAPER_SAC, "sbx_sac", 2),
}
_TURNS = 9


def contest(given: dict[str, Any], peer: str, steps: int, turns: int) -> dict[str, Any]:
    settings = in_a_process("ours:resolved", given)
    theirs = (f"peers.{peer}:train", settings, steps, turns)
    calls: dict[str, Any] = {
        "ours": (("peers.ours:train", given, steps, turns), {}),
        peer: (theirs, KEEP_MEMORY | HUGE_PAGES),  # Ours runs as it comes.
    }
    results = in_turns(calls)
    del results["ours"]["source"], results["ours"]["settings"]
    # No side may gain by making fewer updates.
    assert {each.pop("updates") for each in results.values()} == {steps * turns}
    ours, frames = results["ours"]["seconds"], steps * settings["env.action_repeat"]
    for each in results.values():
        seconds = each.pop("seconds")
        each["fps"] = spread([frames / turn for turn in seconds])
        each["times_ours"] = median_ratio(seconds, ours)
    return results


if __name__ == "__main__":
    figures = {}
    for name, arguments in CONTESTS.items():
        for cores in (1, 2):
            with on_cores(cores):
                figures[f"{name}_on_{cores}"] = contest(*arguments, _TURNS)
    save("speed_peers", figures)
