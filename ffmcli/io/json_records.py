"""Lines that each hold a JSON object."""

import codecs
import json
from collections.abc import Callable, Iterator
from typing import Any

from ffmcli.io.table_budget import MAX_ROW_BYTES
from ffmcli.rows.vocabulary import MAX_FIELDS

Record = dict[str, Any] | str  # or why the line is bad
MAX_DEPTH = 200  # well within what `as_json` can recurse
TOO_DEEP = f"the line's JSON is nested too deeply: the limit is {MAX_DEPTH} levels"


class Number(str):
    """Kept as written, so that a long id loses no digit."""


DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=lambda _: None)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for own in members for each in own if isinstance(each, dict | list)]
        if not level:
            return False
    return True


def read_record(line: bytes) -> Record:
    try:
        record = DECODER.decode(line.decode())
        if b"\\ud" in line or b"\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        return "this is not UTF-8 text; name its charset, as in --charset cp1252"
    except UnicodeEncodeError:
        return "the line has half of a surrogate pair, which is no character"
    except json.JSONDecodeError as error:
        return f"the line is not a whole JSON object: {error.msg} (character {error.pos + 1})"
    except RecursionError:
        return TOO_DEEP
    if not isinstance(record, dict):
        return "the line is JSON, but not an object"
    if len(record) > MAX_FIELDS:
        return f"the row has over {MAX_FIELDS:,} keys, the limit"
    if line.count(b"[") + line.count(b"{") > MAX_DEPTH and is_too_deep(record):
        return TOO_DEEP
    return record


def record_of(line: bytes) -> Record | None:
    """None for a blank line."""
    if len(line) > MAX_ROW_BYTES:
        return "the row is over 2 MB, the limit"
    line = line.removeprefix(codecs.BOM_UTF8).strip()
    return read_record(line) if line else None


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return as_json(value)


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(k)}: {as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def arriving_records(read: Callable[[], bytes]) -> Iterator[dict[int, Record]]:
    """The whole lines that each `read` brings, by their numbers."""
    first, rest = 1, b""
    while (data := read()) or rest:
        *lines, rest = (rest + (data or b"\n")).split(b"\n")
        rest = rest[: MAX_ROW_BYTES + 1]  # still too long
        found = {first + at: record_of(line) for at, line in enumerate(lines)}
        first += len(lines)
        if records := {line: each for line, each in found.items() if each is not None}:
            yield records
