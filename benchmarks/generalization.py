"""The runs of docs/guides/generalization.md: `python -m benchmarks.generalization`."""

from benchmarks.runs import result_of

AUGMENTATIONS = "none", "random_conv"
FLAGS = [
    "--preset=quick",
    "--video_size=0",
    "--eval_tasks=name=colors+env.color_shift=0.5,name=camera+env.camera_shift=0.2",
]

if __name__ == "__main__":
    for name in AUGMENTATIONS:
        for seed in (2, 3):
            result_of(f"generalization_{name}", seed, [*FLAGS, f"--agent.svea={name}"])
