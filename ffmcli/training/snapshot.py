"""Keeps the best epoch's weights: in memory if there is room, else in a temporary file."""

import tempfile

import numpy as np

from ffmcli.core.arrays import pieces
from ffmcli.core.records import Records
from ffmcli.core.store import temporary_space


class Snapshot:
    def __init__(self, records: Records, room: int, folder: str | None) -> None:
        self.records, self.folder = records, folder
        self.bias = records.bias.copy()
        self.table = np.empty_like(records.table) if records.table.nbytes <= room else None
        with temporary_space(folder):
            self.file = tempfile.TemporaryFile(dir=folder) if self.table is None else None  # noqa: SIM115

    def take(self) -> None:
        table, self.bias = self.records.table, self.records.bias.copy()
        with temporary_space(self.folder):
            if self.file:
                self.file.seek(0)
            for part in pieces(table):
                if self.file:
                    self.file.write(table[part].data)
                elif self.table is not None:
                    self.table[part] = table[part]

    def restore(self) -> None:
        table, self.records.bias[:] = self.records.table, self.bias
        with temporary_space(self.folder):
            if self.file:
                self.file.seek(0)
            for part in pieces(table):
                if self.file:
                    self.file.readinto(table[part].data)
                elif self.table is not None:
                    table[part] = self.table[part]

    def close(self) -> None:
        self.table = None
        if self.file:
            self.file.close()
