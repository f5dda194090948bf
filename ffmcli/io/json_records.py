"""Reads JSON lines, from a file or a pipe, as records of cells. It needs no Arrow."""

import codecs
import difflib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.nested import DECODER, Number, as_json
from ffmcli.io.batching import MAX_ROW_BYTES
from ffmcli.rows.vocabulary import MAX_FIELDS
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import listed

Cell = str | tuple[str | None, ...] | None
Record = dict[str, Cell] | str  # or why the line is bad
Records = dict[int, Record]  # by line
MAX_DEPTH = 200  # well within what `as_json` can recurse
TOO_DEEP = f"the line's JSON is nested too deeply: the limit is {MAX_DEPTH} levels"
KEY_SETS_KEPT = 1024
LEAST_LIKENESS = 0.8


# Only what is nested is written as JSON again, so the numbers of other lines can be plain text.
FLAT_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
CELL_TYPES = frozenset([str, Number, type(None)])


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else as_json(value)


def as_cell(value: Any) -> Cell:
    return tuple(map(as_text, value)) if isinstance(value, list) else as_text(value)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for own in members for each in own if isinstance(each, dict | list)]
        if not level:
            return False
    return True


def read_object(line: bytes, decoder: json.JSONDecoder) -> dict[str, Any] | str:
    """The line's object, or why it has none."""
    try:
        record = decoder.decode(line.decode())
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
    return record


def read_record(line: bytes) -> Record:
    objects, lists = line.count(b"{"), line.count(b"[")
    record = read_object(line, DECODER if max(objects, lists) > 1 else FLAT_DECODER)
    if isinstance(record, str):
        return record
    if len(record) > MAX_FIELDS:
        return f"the row has over {MAX_FIELDS:,} keys, the limit"
    if CELL_TYPES.issuperset(map(type, record.values())):
        return record
    if objects + lists > MAX_DEPTH and is_too_deep(record):
        return TOO_DEEP
    for key, value in record.items():
        if type(value) not in CELL_TYPES:
            record[key] = as_cell(value)
    return record


def read_records(
    read: Callable[[], bytes], parse: Callable[[bytes], Record] = read_record
) -> Iterator[Records]:
    """Yield the whole lines that each `read` brings, except blank ones."""
    number, rest = 0, b""
    while (data := read()) or rest:
        *lines, rest = (rest + (data or b"\n")).split(b"\n")
        rest = rest[: MAX_ROW_BYTES + 1]  # still too long
        records: Records = {}
        for line in lines:
            number += 1
            if len(line) > MAX_ROW_BYTES:
                records[number] = "the row is over 2 MB, the limit"
            elif text := line.removeprefix(codecs.BOM_UTF8).strip():
                records[number] = parse(text)
        if records:
            yield records


class Keys:
    """Matches the keys of records to columns. Case matters only where it tells two apart."""

    def __init__(self, source: str, columns: Iterable[str] = (), grows: bool = True) -> None:
        """A key that matches no column becomes one if this `grows`, and else stays as it is."""
        self.source, self.grows = source, grows
        self.columns = set(columns)
        self.folded = {name.casefold(): name for name in sorted(self.columns)}
        self.seen: dict[str, None] = {}  # the columns that records have had, in order
        self.matched: dict[tuple[Any, ...], tuple[str, ...] | None] = {}

    def renamed(self, record: Mapping[Any, Any]) -> Any:
        """Return the record with its columns' names for keys."""
        keys = tuple(record)
        if keys not in self.matched:
            if len(self.matched) >= KEY_SETS_KEPT:
                self.matched.clear()
            names = self.match([str(key).strip() for key in keys])
            self.matched[keys] = None if names == keys else names
        found = self.matched[keys]
        return dict(zip(found, record.values(), strict=True)) if found else record

    def match(self, keys: list[str]) -> tuple[str, ...]:
        names, taken = [], self.columns.intersection(keys)
        for key in keys:
            name = key if key in self.columns else self.folded.get(key.casefold(), key)
            if name in taken:
                name = key
            if self.grows and name not in self.columns:
                self.add(name)
            if name in self.columns:
                self.seen[name] = None
            taken.add(name)
            names.append(name)
        return tuple(names)

    def add(self, name: str) -> None:
        if len(self.columns) >= MAX_FIELDS:
            raise DataError(f"{self.source} has over {counted(MAX_FIELDS, 'key')}, the limit")
        self.columns.add(name)
        if self.folded.setdefault(name.casefold(), name) != name:
            self.matched.clear()  # earlier records may have had this key for the other column


class PipedKeys(Keys):
    """A pipe cannot be looked over for its keys, so its columns are the model's."""

    def __init__(
        self, source: str, encoding: Encoding, listener: Listener, more: Collection[str] = ()
    ) -> None:
        side_columns = [column.name for join in encoding.joins for column in join.columns]
        names = [*encoding.own_columns, *side_columns, encoding.label]
        names += [encoding.weight or "", encoding.out_of or "", *more]
        self.names = list(dict.fromkeys(name for name in names if name))
        super().__init__(source, self.names, grows=False)
        self.listener, self.has_good_rows, self.has_warned = listener, False, False
        self.awaited = set(encoding.own_columns)  # no good row has had these yet
        self.spelled_rightly = {*self.names, *encoding.table_columns}

    def checked(self, records: Records) -> Records:
        """Rename the keys, and turn a record that misspells one into a bad line."""
        for line, record in records.items():
            if isinstance(record, dict):
                records[line] = record = self.renamed(record)
                if self.awaited and (why := self.misspelling(record)):
                    records[line] = why
                elif self.awaited:
                    self.awaited -= record.keys()
                    self.has_good_rows = True
        return records

    def misspelling(self, record: Mapping[str, Cell]) -> str | None:
        if record and not self.seen:
            return f"it has none of {listed(self.names)}"
        others = record.keys() - self.spelled_rightly
        for name in sorted(self.awaited - record.keys()):
            if alike := difflib.get_close_matches(name, others, 1, LEAST_LIKENESS):
                return (
                    f"it has {quoted(alike[0])}, and the model's column is {quoted(name)}; rename "
                    "the key, or if it is another, give that column as null"
                )
        return None

    def warn_of_awaited(self) -> None:
        if self.awaited and self.has_good_rows and not self.has_warned:
            self.has_warned = True
            self.listener.warn(
                f"{self.source}: no row so far has {listed(sorted(self.awaited))}, which the "
                "model uses; a key that a row lacks is an empty cell"
            )

    def check_all_came(self) -> None:
        """Stop at the end of a pipe, as for a file that lacks a column."""
        if self.awaited and self.seen:
            absent = " or ".join(map(quoted, sorted(self.awaited)[:5]))
            raise DataError(f"{self.source} has no column {absent}: none of its rows had that key")
