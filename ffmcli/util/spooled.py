"""An array of floats that grows, and moves to a temporary file when it is large."""

import tempfile
import weakref

import numpy as np

from ffmcli.util.arrays import F64, I64
from ffmcli.util.temporary import temporary_space

MEMORY_SHARE = 256  # a job has a few at once, within the ledger's reserve


class SpooledArray:
    """It is not safe for several threads at once."""

    def __init__(self, memory_limit: int, folder: str | None) -> None:
        self.folder, self.size = folder, 0
        self.file = tempfile.SpooledTemporaryFile(max(memory_limit // MEMORY_SHARE, 1), dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return self.size

    def append(self, values: F64) -> None:
        with temporary_space(self.folder):
            self.file.seek(8 * self.size)
            self.file.write(values.astype(np.float64, copy=False).tobytes())
        self.size += values.size

    def read(self, start: int, stop: int) -> F64:
        with temporary_space(self.folder):
            self.file.seek(8 * start)
            return np.frombuffer(self.file.read(8 * (stop - start)))

    def __getitem__(self, position: int) -> float:
        return float(self.read(position, position + 1)[0])

    def take(self, positions: I64) -> F64:
        """The positions must ascend and lie close together, since all between them is read."""
        if not len(positions):
            return np.empty(0)
        first = int(positions[0])
        return self.read(first, int(positions[-1]) + 1).take(positions - first)
