"""What a file's folders say: partitions such as `country=de/`, and formats with a log of files."""

import glob
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from ffmcli.util.errors import DataError

DEFAULT_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What marks the folder of such a table, its format, and the library's call that reads it.
LOGGED_TABLES = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "metadata/*.metadata.json*": ("an Iceberg", "pyiceberg's table.scan().to_arrow()"),
    ".hoodie": ("a Hudi", "Spark"),
}


def root_of(argument: str) -> Path:
    """The folder in which a data argument's files are looked for."""
    path = Path(os.path.abspath(argument))
    if os.path.exists(argument):
        return path if path.is_dir() else path.parent
    return Path(*itertools.takewhile(lambda name: glob.escape(name) == name, path.parent.parts))


def partition_cells(folders: Iterable[str]) -> dict[str, str]:
    """Read folder names as Hive, Spark and Arrow write them."""
    cells = {}
    for folder in folders:
        name, sign, value = folder.partition("=")
        if name and sign:
            cells[unquote(name)] = "" if value == DEFAULT_PARTITION else unquote(value)
    return cells


def partitions_of(path: str, root: Path, known: Iterable[str]) -> dict[str, str]:
    """Above the `root`, a folder such as `lr=0.1/` counts only if its column is `known`."""
    if "=" not in os.path.abspath(path):
        return {}
    folder = Path(os.path.abspath(path)).parent
    below = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
    wanted = {name.casefold() for name in (*known, *partition_cells(below))}
    cells = partition_cells(folder.parts)
    return {name: cell for name, cell in cells.items() if name.casefold() in wanted}


def check_has_no_log(argument: str, parts: Iterable[str]) -> None:
    """Refuse a table whose folder also keeps the files that its log has removed."""
    root = root_of(argument)
    while root.name == "data" or "=" in root.name:  # the argument may be inside the table
        root = root.parent
    folders = {Path(os.path.abspath(part)).parent for part in parts}
    folders |= {above for each in folders for above in each.parents if above.is_relative_to(root)}
    for folder in sorted(folders):
        for mark, (kind, reader) in LOGGED_TABLES.items():
            if glob.glob(mark, root_dir=folder):
                raise DataError(
                    f"{folder} is {kind} table, whose files may hold rows that were deleted or "
                    f"replaced; read it with {reader}, and save that as Parquet"
                )
