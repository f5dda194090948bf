"""Side tables, as --join asks for them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ffmcli.util.errors import OptionError
from ffmcli.util.frames import collected, is_any_frame


@dataclass(frozen=True, eq=False)
class JoinRequest:
    table: Any  # a path or a frame
    key: str = ""  # as the user typed it

    @property
    def path(self) -> str | None:
        return self.table if isinstance(self.table, str) else None

    def __str__(self) -> str:
        table = self.path or "<frame>"
        return f"{table}={self.key}" if self.key else table


def join_request(table: Any, key: Any = None) -> JoinRequest:
    if isinstance(table, JoinRequest):
        return table
    key = ",".join(map(str, key)) if isinstance(key, tuple) else key
    if isinstance(table, str | os.PathLike):
        path = os.fsdecode(table)
        named = re.fullmatch(r"(?s)(.+)=([^=/*]+)", path)  # and not a folder such as day=1/
        if key is None and named and not os.path.exists(path):
            return JoinRequest(named[1], named[2])
        return JoinRequest(path, "" if key is None else str(key))
    if not (is_records(table := collected(table)) or is_any_frame(table)):
        raise OptionError(
            "join takes a path or a data frame, a list of those, or a dict from key columns to "
            f"those; not this {type(table).__name__}"
        )
    return JoinRequest(table, "" if key is None else str(key))


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, Mapping) for v in value)


def join_requests(value: Any) -> tuple[JoinRequest, ...]:
    if isinstance(value, Mapping):
        return tuple(join_request(table, key) for key, table in value.items())
    is_several = isinstance(value, list | tuple) and not is_records(value)
    return tuple(map(join_request, value if is_several else [value]))
