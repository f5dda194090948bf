"""Measures a command's peak memory."""

import subprocess
import sys

from helpers import SCRIPTS

# A child's peak starts at its parent's size, so a small process starts the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=open("stdout", "w"), check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_memory(*words):
    """In bytes, of `ffm` with these arguments. Its output goes to the file `stdout`."""
    command = [sys.executable, "-c", LAUNCHER, SCRIPTS / "ffm", *map(str, words)]
    return int(subprocess.check_output(command)) * (1 if sys.platform == "darwin" else 1024)
