"""Decides what each side table is joined by, and what its columns are called."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.joins import StoredJoin
from ffmcli.io.batching import ENCODING_COPIES, WIDE_ENCODING_COPIES, Batching
from ffmcli.options.options import TableFormat
from ffmcli.tables.side_files import SideFile
from ffmcli.tables.side_rows import SideRows, stored_rows
from ffmcli.tables.table import Table
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import PANDAS_INDEX, Names, listed

ROW_ID = re.compile(r"(?i)_?(row[_ .]?)?(id|index|idx|no\.?|nr|num|number)|row|pk|uuid|#")
REPEATING = 0.9  # the share of distinct values below which a column is no row id


@dataclass(eq=False)
class Join:
    """Rows from the model, from a file, or from both. `keys` and `columns` map names in the
    joined table to those in the side table."""

    keys: dict[str, str]
    columns: dict[str, str]
    stored: StoredJoin | None = None
    file: SideFile | None = None
    separators: Mapping[str, str] = field(default_factory=dict)  # of multi-valued columns
    loaded: SideRows | None = None

    @classmethod
    def of(cls, stored: StoredJoin, encoding: Encoding) -> "Join":
        keys, columns = ({c.name: c.source for c in each} for each in (stored.keys, stored.columns))
        return cls(keys, columns, stored, None, separators_of(encoding))

    @property
    def name(self) -> str:
        own = f"the model's table of {listed(self.keys)}"
        if not self.file:
            return own
        return f"{self.file.name} or {own}" if self.stored else self.file.name

    def claim(self, batching: Batching, size: int, purpose: str = "joining") -> None:
        advice = "" if self.stored else "--ignore some of its columns"
        batching.claim(f"{purpose} {self.name} on {listed(self.keys)}", size, advice)

    def rows(self, wanted: Collection[str], batching: Batching) -> SideRows:
        """Only columns that are wanted take memory."""
        if self.loaded is None or not self.loaded.columns.keys() >= set(wanted):
            names = {*wanted, *(self.loaded.columns if self.loaded else ())}
            self.loaded = None
            self.loaded = self.load(names, batching)
            pa.default_memory_pool().release_unused()
        self.claim(batching, self.loaded.nbytes)
        return self.loaded

    def load(self, names: set[str], batching: Batching) -> SideRows:
        old = None
        if self.stored:
            self.claim(batching, self.stored.indexed_bytes)
            old = stored_rows(self.stored)
            if not self.file:
                return old
            names |= old.columns.keys()
        assert self.file
        columns = {name: source for name, source in self.columns.items() if name in names}
        taken, copies = (2 * old.nbytes, 2) if old else (0, 1)
        new = self.file.read(
            [*self.keys.values()], columns, lambda size: self.claim(batching, taken + copies * size)
        )
        return old.updated(new, self.separators) if old else new

    def to_store(
        self, needed: Collection[str], encoding: Encoding, batching: Batching
    ) -> StoredJoin | None:
        columns = {name: source for name, source in self.columns.items() if name in needed}
        if not (self.file and columns):
            return self.stored
        rows = self.rows(columns, batching)
        size, is_ascii = rows.text_size(columns)
        self.claim(
            batching, size * (ENCODING_COPIES if is_ascii else WIDE_ENCODING_COPIES), "storing"
        )
        stored = rows.stored(self.keys, columns, separators_of(encoding))
        pa.default_memory_pool().release_unused()  # the JSON is made in Python's memory
        return stored


def separators_of(encoding: Encoding) -> dict[str, str]:
    return {column.name: column.list_separator for column in encoding.columns}


def own_name(names: Names, name: str) -> str | None:
    position = names.find(name)
    return None if position is None else names.names[position]


def key_pairs(key: str, names: Names, side: Names) -> list[tuple[str, str]]:
    """KEY, or KEY:SIDE_KEY where the side table calls it otherwise; several have commas."""
    items = [key] if names.find(key) is not None else key.split(",")
    parts = (
        (item, "", "") if names.find(item) is not None else item.partition(":") for item in items
    )
    return [(name, side_column(side, side_name or name)) for name, _, side_name in parts]


def side_column(side: Names, name: str) -> str:
    if side.find(name) is None and not name.strip().isdecimal():
        raise DataError(
            f"--join: {side.source} has no column {quoted(name)}; it has {listed(side.names)}. "
            "If it calls the key otherwise, or has no header, give its column's name or number "
            "too: FILE=KEY:COLUMN"
        )
    return side.one(name, "--join")


def foreign_key(file: SideFile, names: Names) -> dict[str, str]:
    """By the usual convention, user_id refers to the id of users.csv."""
    row_id = next(filter(ROW_ID.fullmatch, file.names.names), None)
    table = re.sub(r"[\W_]", "", os.path.basename(file.name.rstrip("/")).partition(".")[0]).lower()
    for name in names.names if row_id else ():
        thing = re.sub(r"[\W_]", "", name).lower().removesuffix("id")
        plurals = thing, f"{thing}s", f"{thing}es", f"{thing[:-1]}ies"
        if row_id and name.lower().endswith("id") and thing and table in plurals:
            return {name: row_id}
    return {}


def repeats_values(table: Table, name: str) -> bool:
    """Whether a column refers to something, as its first rows show, and does not name the rows."""
    if table.is_endless or table.names.find(name) is None:
        return False
    for batch in table.batches([name]):
        cells = [cell for cell in batch.cells(name).to_pylist() if cell]
        return len(set(cells)) < REPEATING * len(cells)
    return False


def find_keys(file: SideFile, names: Names, main: Table, label: str | None) -> dict[str, str]:
    """`names` has the `main` table's columns, and those of earlier side tables."""
    if file.key:
        pairs = key_pairs(file.key, names, file.names)
        return {names.one(name, "--join"): side_name for name, side_name in pairs}
    shared = {
        name: side_name
        for side_name in file.names.names
        if not (side_name.isdecimal() or PANDAS_INDEX.fullmatch(side_name))
        if (name := own_name(names, side_name)) and name != own_name(names, label or "")
    }
    referring = foreign_key(file, names)
    if referring and referring.keys().isdisjoint(shared):
        return referring
    # Two side tables may well both have a column such as name.
    shared = {name: shared[name] for name in shared if name in main.names.names} or shared
    row_ids = [name for name in shared if ROW_ID.fullmatch(name) and not repeats_values(main, name)]
    if row_ids and len(row_ids) == len(shared):
        raise OptionError(
            f"--join: {file.name} and {names.source} share only {listed(row_ids)}, which may "
            f"number each one's own rows; name the key among {listed(names.names)} with "
            f"FILE=KEY:{shared[row_ids[0]]}, or add ={row_ids[0]} if the rows do belong together"
        )
    if len(shared) == 1:
        return shared
    if shared:
        raise OptionError(
            f"--join: {file.name} and {names.source} share the columns {listed(shared)}; name the "
            "key with FILE=KEY, or several with FILE=KEY,KEY"
        )
    raise DataError(
        f"--join: {file.name} has {listed(file.names.names)}, and {names.source} has none of "
        f"those but {listed(names.names)}; name the key in both with FILE=KEY:COLUMN"
    )


def add_columns(join: Join, file: SideFile, taken: Names) -> None:
    """A name that is taken, or is only a number, gets the key's in front: plane.year."""
    used, prefix = {*join.keys.values(), *join.columns.values()}, next(iter(join.keys))
    for source in file.names.names:
        if source in used or source in file.names.index or not source:
            continue
        is_free = taken.find(source) is None and not source.isdecimal()
        name = source if is_free else f"{prefix}.{source}"
        if taken.find(name) is not None:
            raise DataError(
                f"--join: {file.name} has the column {quoted(source)}, and both that name and "
                f"{quoted(name)} are taken; rename it"
            )
        join.columns[name] = source


def update(join: Join, file: SideFile, names: Names) -> bool:
    """Give the file to one of the model's joins, if it has that one's key and columns."""
    keys = {
        name: own_name(file.names, s) or own_name(file.names, name) for name, s in join.keys.items()
    }
    if file.key:
        known = Names([*join.keys], "")
        pairs = key_pairs(file.key, known, file.names)
        given = {own_name(known, own_name(names, key) or key): source for key, source in pairs}
        keys = {name: given.get(name) if len(given) == len(keys) else None for name in keys}
    columns = {name: own_name(file.names, source) for name, source in join.columns.items()}
    if None in keys.values() or not any(columns.values()):
        return False
    if lacking := [join.columns[name] for name, own in columns.items() if own is None]:
        raise DataError(
            f"--join: {file.name} lacks {listed(lacking)}; its rows replace the model's whole, so "
            f"it needs {listed(join.columns.values())}"
        )
    if join.file:
        raise OptionError(
            f"--join: {join.file.name} and {file.name} both have rows for the model's "
            f"{listed(join.columns)}; put them in one file or folder, or name each one's key"
        )
    join.file = file
    join.keys, join.columns = ({n: s or "" for n, s in each.items()} for each in (keys, columns))
    return True


def plan_joins(
    main: Table, encoding: Encoding | None, options: TableFormat, listener: Listener
) -> list[Join]:
    """Return the model's joins, and those of --join. One may be by a column of an earlier one."""
    names, label = main.names, options.label or (encoding.label if encoding else None)
    decimal = options.decimal or (encoding.decimal if encoding else ".")
    joins = [Join.of(stored, encoding) for stored in encoding.joins] if encoding else []

    def so_far(also: Sequence[str] = ()) -> Names:
        added = dict.fromkeys([*also, *(name for join in joins for name in join.columns)])
        return Names([*names.names, *(n for n in added if names.find(n) is None)], names.source)

    for request in options.join:
        file = SideFile(request, options, listener, main.batching, decimal)
        own = [join for join in joins if join.stored and update(join, file, names)]
        # New rows may come without the label, and a side column must not then pass for it.
        reserved = encoding.table_columns if encoding and own else []
        if not own:
            joins += (own := [Join(find_keys(file, so_far(), main, label), {}, None, file)])
        for join in own:
            listener.note(f"joining {file.name} by {listed(join.keys)}")
            add_columns(join, file, so_far(reserved))
    return joins
