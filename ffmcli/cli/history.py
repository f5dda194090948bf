"""Remembers the epochs, and logs each to a file as it ends."""

import os
from typing import BinaryIO

from ffmcli.cli.console import as_json
from ffmcli.io.outputs import open_directly, write_errors
from ffmcli.util.listeners import Epoch, Listener, Progress


class History(Listener):
    def __init__(self, path: str | None) -> None:
        self.path = path
        self.file: BinaryIO | None = None  # opened late, so a failed start keeps an old log
        self.epochs: list[Epoch] = []

    def epoch(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.write(epoch.record())

    def learned(self, progress: Progress) -> None:
        self.write(progress.record())

    def write(self, record: dict[str, float]) -> None:
        if not self.path:
            return
        with write_errors(self.path):
            self.file = self.file or open_directly(self.path)
            text = as_json(record, indent=None).encode() + b"\n"
            while text:  # unbuffered, so that closing cannot fail again, or wait
                text = text[os.write(self.file.fileno(), text) :]

    def close(self) -> None:
        if self.file:
            with write_errors(str(self.path)):
                self.file.close()
