"""Keeps a copy of the weights: in memory if there is room, else in a temporary file."""

import tempfile
from collections.abc import Sequence

import numpy as np

from ffmcli.util.arrays import Array
from ffmcli.util.temporary import temporary_space


class Snapshot:
    def __init__(self, parts: Sequence[Array], room: int, folder: str | None) -> None:
        self.parts, self.folder = parts, folder
        fits = sum(part.nbytes for part in self.parts) <= room
        self.copies = [np.empty_like(part) for part in self.parts if fits]
        with temporary_space(folder):
            self.file = None if fits else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def take(self) -> None:
        for part, copy in zip(self.parts, self.copies, strict=False):
            copy[:] = part
        if self.file:
            with temporary_space(self.folder):
                self.file.seek(0)
                self.file.writelines(part.data for part in self.parts)
                self.file.flush()

    def restore(self) -> None:
        for part, copy in zip(self.parts, self.copies, strict=False):
            part[:] = copy
        if self.file:
            with temporary_space(self.folder):
                self.file.seek(0)
                for part in self.parts:
                    self.file.readinto(part.data)

    def close(self) -> None:
        self.copies = []
        if self.file:
            self.file.close()
