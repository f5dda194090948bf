"""What one option takes: its type, range and help."""

import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ffmcli.util.errors import OptionError


@dataclass(frozen=True)
class Spec:
    kind: type
    help: str
    group: str
    short: str = ""
    metavar: str | None = None
    choices: Collection[str] = ()  # a mapping turns each name into its object
    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False  # of `low`
    repeated: bool = False
    negatable: bool = False
    parse: Callable[[Any], Any] | None = None  # for a value that is neither a number nor text

    def checked(self, name: str, value: Any) -> Any:
        """Return the value as a plain Python one, or say what the option takes."""
        if self.parse:
            return self.parse(value)
        if self.repeated:
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(self.checked_one(name, each) for each in values)
        return self.checked_one(name, value)

    def checked_one(self, name: str, value: Any) -> Any:
        if self.kind is str:
            text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
            if not self.choices or text in self.choices:
                return self.choices[text] if isinstance(self.choices, Mapping) else text
            wanted = "one of " + ", ".join(self.choices)
        elif self.kind is bool:
            if value in (True, False):
                return bool(value)
            wanted = "True or False"
        else:
            if (
                isinstance(value, numbers.Integral if self.kind is int else numbers.Real)
                and abs(self.kind(value)) < math.inf
                and self.low <= self.kind(value) <= self.high
                and not (self.exclusive and value == self.low)
            ):
                return self.kind(value)
            wanted = self.describe_range()
        raise OptionError(f"{self.flags(name)} takes {wanted}, not {value!r}")

    def describe_range(self) -> str:
        noun = "a whole number" if self.kind is int else "a number"
        lower = f"above {self.low:,}" if self.exclusive else f"of at least {self.low:,}"
        upper = f" and at most {self.high:,}" if self.high < math.inf else ""
        return f"{noun} {lower}{upper}"

    def flags(self, name: str) -> str:
        return f"{self.short}/{flag(name)}" if self.short else flag(name)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def option(default: Any, kind: type, group: str, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"spec": Spec(kind, help, group, **details)})
