"""The base of tasks, metrics, model kinds and solvers."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar


@dataclass(frozen=True, repr=False)
class Kind:
    """A choice that users and files know by name. Other code asks it, and never tests the name."""

    name: ClassVar[str]
    format_version: ClassVar[int] = 1  # the lowest model format that can hold it

    def __repr__(self) -> str:
        return self.name


SomeKind = TypeVar("SomeKind", bound=Kind)


def by_name(*kinds: SomeKind) -> dict[str, SomeKind]:
    return {kind.name: kind for kind in kinds}
