"""Usage: python -m tests.support.isolated COMMAND...

Runs the command in a network namespace that has nothing but loopback, if the machine allows one.
"""

import fcntl
import functools
import os
import socket
import struct
import subprocess
import sys

_INSIDE = "DRQV2_TESTS_ARE_ISOLATED"
_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


@functools.cache
def is_allowed():
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def is_inside():
    return _INSIDE in os.environ


if __name__ == "__main__":
    command = sys.argv[1:]
    if is_inside():
        fcntl.ioctl(socket.socket(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    elif is_allowed():
        os.environ[_INSIDE] = "1"
        command = [*_UNSHARE, sys.executable, __file__, *command]
    else:
        print("No network namespace is allowed here: servers will be reachable.", file=sys.stderr)
    os.execvp(command[0], command)
