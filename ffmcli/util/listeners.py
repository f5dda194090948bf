"""What a running job reports. Tables, progress bars and history files listen."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Epoch:
    number: int
    loss_name: str
    loss: float  # over the epoch's steps, each before its update
    seconds: float
    validation: dict[str, float] = field(default_factory=dict)
    mixing_seconds: float | None = None  # on a cluster
    warning: str | None = None  # for whoever keeps this epoch's model

    def record(self) -> dict[str, float]:
        """As a history holds it."""
        return {
            "epoch": self.number,
            f"train_{self.loss_name}": self.loss,
            **{f"valid_{name}": value for name, value in self.validation.items()},
            "seconds": self.seconds,
            **({} if self.mixing_seconds is None else {"mixing_seconds": self.mixing_seconds}),
        }


@dataclass(frozen=True)
class Progress:
    """How far a stream has come. The losses are progressive."""

    rows: int
    loss_name: str
    loss: float
    recent_loss: float
    features: int
    evicted: int
    seconds: float

    def record(self) -> dict[str, float]:
        return {
            "rows": self.rows,
            self.loss_name: self.loss,
            f"recent_{self.loss_name}": self.recent_loss,
            "features": self.features,
            "evicted": self.evicted,
            "seconds": self.seconds,
        }


class Listener:
    """Ignores every event; a subclass overrides those that it wants."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        pass

    def epoch(self, epoch: Epoch) -> None:
        pass

    def kept(self, best: Epoch, stopped_early: bool) -> None:
        pass

    def learned(self, progress: Progress) -> None:
        pass


class WarningsOnly(Listener):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def warn(self, message: str) -> None:
        self.listener.warn(message)


class ProgressOnly(Listener):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        self.listener.progress(stage, rows, total)


class ListenerGroup(Listener):
    """Passes each event to several listeners."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.listeners = listeners

    def note(self, message: str) -> None:
        for listener in self.listeners:
            listener.note(message)

    def warn(self, message: str) -> None:
        for listener in self.listeners:
            listener.warn(message)

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        for listener in self.listeners:
            listener.progress(stage, rows, total)

    def epoch(self, epoch: Epoch) -> None:
        for listener in self.listeners:
            listener.epoch(epoch)

    def kept(self, best: Epoch, stopped_early: bool) -> None:
        for listener in self.listeners:
            listener.kept(best, stopped_early)

    def learned(self, progress: Progress) -> None:
        for listener in self.listeners:
            listener.learned(progress)
