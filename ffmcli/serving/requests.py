"""What a live visitor's list is asked for with, from Python or as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ffmcli.util.errors import DataError, OptionError, shortened


def checked_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise OptionError(
            f"{name} takes a whole number of at least 1, not {shortened(repr(value), 40)}"
        )
    return int(value)


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def checked_list(name: str, value: Any) -> list[Any]:
    if value is None:
        return []
    if not is_list(value):
        raise DataError(f'{name} takes a list, such as ["a", "b"]')
    return list(value)


def checked_columns(name: str, value: Any, example: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise DataError(f"{name} goes by columns, as in {example}")
    return {str(column): own for column, own in value.items()}


@dataclass(frozen=True)
class Request:
    user: Any
    items: list[Any]  # the session's, oldest first
    top: int
    exclude: list[Any]
    where: dict[str, list[Any]]
    cap: dict[str, int]

    @classmethod
    def of(cls, user: Any, items: Any, top: Any, exclude: Any, where: Any, cap: Any) -> "Request":
        """Checks what a caller gave. None stands for nothing."""
        where = checked_columns("where", where, '{"genre": "drama"}')
        cap = checked_columns("cap", cap, '{"brand": 2}')
        return cls(
            user,
            checked_list("items", items),
            checked_count("top", top),
            checked_list("exclude", exclude),
            {name: list(own) if is_list(own) else [own] for name, own in where.items()},
            {name: checked_count("cap", limit) for name, limit in cap.items()},
        )
