"""A nested JSON value as the text of one cell."""

import json
from collections.abc import Mapping
from typing import Any


class Number(str):
    """Kept as written, so that a long id loses no digit."""


DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=lambda _: None)


def as_json(value: Any) -> str:
    """Write a value so that the order and the case of an object's keys do not show."""
    if isinstance(value, Mapping):
        keys = [str(key).casefold() for key in value]
        if len(set(keys)) < len(keys):  # case tells two of them apart
            keys = [*map(str, value)]
        members = sorted(zip(keys, map(as_json, value.values()), strict=True))
        return "{" + ", ".join(f"{as_json(key)}: {text}" for key, text in members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    if isinstance(value, Number):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
