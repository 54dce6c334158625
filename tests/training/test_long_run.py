import json
import subprocess
import sys

import pytest

from tests.support.runs import TINY

# In a process of its own, so that other tests' memory and threads do not count.
PROGRAM = """
import json, os, resource, sys
from pathlib import Path
import drqv2
from drqv2.training.loop import Loop

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
settings, finish = json.loads(sys.argv[1]), Loop.finish

def measuring(loop):
    if loop.frame % 10_000 == 1000:
        files = [path for path in Path(settings["run_dir"]).rglob("*.npz")]
        print(json.dumps({
            "memory": int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(),
            "threads": len(os.listdir("/proc/self/task")),
            "descriptors": len(os.listdir("/proc/self/fd")),
            "files": len(files),
            "disk": sum(path.stat().st_size for path in files),
        }))
    return finish(loop)

Loop.finish = measuring
drqv2.train(drqv2.make_config(settings))
"""


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="left out: it reads /proc")
def test_memory_threads_descriptors_and_disk_stay_flat(tmp_path):
    settings = TINY | {
        "run_dir": str(tmp_path),
        "frames": 200_000,
        "updates_per_step": 0.125,
        "replay.capacity": 3000,
        "eval_every": 2000,
        "checkpoint_every": 2000,
        "log_every": 500,
        "video_size": 16,
    }
    out = subprocess.check_output([sys.executable, "-c", PROGRAM, json.dumps(settings)], text=True)
    samples = [json.loads(line) for line in out.splitlines()][5:]  # Past the second dictionary.
    assert len(samples) == 15
    growth = {name: max(s[name] for s in samples) - samples[0][name] for name in samples[0]}
    print(samples[0], growth)
    assert growth["threads"] == 0 and growth["descriptors"] <= 1 and growth["files"] <= 1
    assert growth["memory"] < 8 * 10**6  # About 100 bytes for each of the 70,000 steps.
    assert growth["disk"] < 0.1 * samples[0]["disk"]
