"""Data frames of any library, told by their methods so that none is imported."""

from typing import Any

from ffmcli.util.errors import DataError, import_extra


def is_any_frame(data: Any) -> bool:
    return hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")


def collected(data: Any) -> Any:
    """A lazy frame's rows: polars', Dask's, or those of an Arrow data set."""
    if hasattr(type(data), "collect_schema") and hasattr(type(data), "collect"):
        return data.collect()
    if hasattr(type(data), "__dask_graph__"):
        return data.compute()
    return data.to_table() if hasattr(type(data), "to_table") else data


def checked_frame(table: Any) -> Any:
    """Records or named columns as they are, and anything else as an Arrow table."""
    if isinstance(table, list) or hasattr(table, "items"):
        return table
    arrow = import_extra("pyarrow", "tables")
    try:
        frame, table = table, arrow.table(table)
        table.validate(full=True)  # Arrow's compiled code trusts its offsets
    except (arrow.ArrowException, TypeError) as error:
        raise DataError(f"cannot read the table: {error}") from None
    # polars keeps the likes of UUIDs as objects, and gives Arrow only their addresses.
    for at, kind in enumerate(frame.dtypes if hasattr(frame, "get_column") else ()):
        if str(kind) == "Object":
            name = table.column_names[at]
            cells = [None if v is None else str(v) for v in frame.get_column(name).to_list()]
            table = table.set_column(at, name, arrow.array(cells, arrow.large_string()))
    return table
