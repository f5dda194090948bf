"""Prints the seconds that it takes to read a file into packed rows."""

import os
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command does

from ffmcli.options.options import Options
from ffmcli.util.listeners import Listener

try:
    from ffmcli.training.raw_dataset import RawDataset
    from ffmcli.training.request import Request

    def read(request: Request, path: str) -> None:
        RawDataset.read(path, None, request, Listener())
except ImportError:  # the first release, to compare with
    from ffmcli.training.trainer import Request

    def read(request: Request, path: str) -> None:
        request.read(path, None, Listener())


if __name__ == "__main__":
    request = Request.of(Options.of(threads=int(sys.argv[2])), has_valid=False)
    started = time.perf_counter()
    read(request, sys.argv[1])
    print(time.perf_counter() - started)
