"""Rewrites the JSON of encodings 1 and 2 as version 3, so that they read cells as they did."""

import contextlib
from typing import Any

from ffmcli.encoding.nested import DECODER, as_json

TRUTH_SPELLINGS = (("true", "True", "TRUE"), ("false", "False", "FALSE"))


def migrate(content: dict[str, Any]) -> None:
    columns = content["columns"]
    has_times = any(column["kind"] == "time" for column in columns)
    has_local_hours = content.pop("local_hours", False)
    content["parquet_in_utc"] = has_times and content["delimiter"] is None and not has_local_hours
    for join in content.get("joins", ()):
        join["exact_keys"] = True
    for column in columns:
        migrate_column(column, content["delimiter"])


def migrate_column(column: dict[str, Any], delimiter: str | None) -> None:
    kind = column["kind"]
    column["match"] = "exact"
    if column.pop("lenient", False):  # a flag chose the kind
        column["words"] = "none"
        if delimiter:
            column["decimal"] = "."
    if kind == "binned":
        column["edges"], column["bin_ids"] = column.pop("values", []), column.pop("ids")
    elif kind in ("numeric", "raw-numeric"):
        (column["number_id"],) = column.pop("ids")
    elif kind == "categorical" and column.get("numbers"):
        column["words"] = "any"
    elif kind in ("categorical", "multi"):
        column["aliases"] = aliases_of(column.get("values", []), delimiter)


def aliases_of(values: list[str], delimiter: str | None) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for spellings in TRUTH_SPELLINGS if len(values) <= 2 else ():
        for known in set(spellings).intersection(values):
            aliases |= {word: known for word in spellings if word not in values}
    if delimiter == "\t":  # release 0.1.0 could leave the quotes on a whole cell
        quoted = (value for value in values if value[:1] == '"' == value[-1])
        aliases |= {value[1:-1].replace('""', '"'): value for value in quoted}
    for value in values:
        if value.startswith(('{"', "[{")):  # a nested JSON object, with its keys as they came
            with contextlib.suppress(ValueError):
                aliases.setdefault(as_json(DECODER.decode(value)), value)
    return aliases
