"""`drqv2 train`, in a process that ends with its sweep."""

import sys

from drqv2.system.children import follow_parent

if __name__ == "__main__":
    arguments = follow_parent()
    from drqv2.scripts import train

    sys.exit(train.main(arguments))
