"""A `cached_property` that is safe across a fork."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """Without a lock, as from Python 3.12 on. Before that, all instances share one, and a child
    that is forked while a thread holds it waits forever."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = contextlib.nullcontext()
