"""A job's events, as a Python caller expects them."""

import logging
import warnings

from ffmcli.util.errors import FfmWarning
from ffmcli.util.listeners import Epoch, Listener

LOG = logging.getLogger("ffmcli")


class Reporter(Listener):
    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []

    def note(self, message: str) -> None:
        LOG.info("%s", message)

    def warn(self, message: str) -> None:
        warnings.warn(message, FfmWarning, stacklevel=2)

    def epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch.record())
        LOG.info("%s", ", ".join(f"{name} {value:.6g}" for name, value in epoch.record().items()))
