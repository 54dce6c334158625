"""`drqv2 train` for one run or a pack of seeds, in a process that ends with its sweep."""

import json
import sys

from drqv2.system.processes import follow_parent

if __name__ == "__main__":
    runs = follow_parent()
    from drqv2.scripts import train

    sys.exit(train.main(json.loads(runs[0])) if len(runs) == 1 else train.together(runs))
