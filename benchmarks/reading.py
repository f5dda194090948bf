"""Prints the seconds that it takes to read a file into packed rows."""

import os
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command does

from ffmcli.core.events import Listener
from ffmcli.core.options import Options
from ffmcli.training.fit import Request

if __name__ == "__main__":
    request = Request.of(Options.of(threads=int(sys.argv[2])), has_valid=False)
    started = time.perf_counter()
    request.read(sys.argv[1], None, Listener())
    print(time.perf_counter() - started)
