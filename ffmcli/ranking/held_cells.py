"""Some columns of a table's rows, in memory."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ffmcli.encoding.encoding import Encoding
from ffmcli.native.cells import Reads
from ffmcli.native.idmap import scoped_ids
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.tables.cells import TEXT, Cells, trimmed, value_keys
from ffmcli.tables.side_rows import swap_decimal
from ffmcli.tables.table import Batch
from ffmcli.util.arrays import I64, U64
from ffmcli.util.errors import ModelError


def cell_signatures(columns: Iterable[tuple[str, Cells]], decimal: str, encoding: Encoding) -> U64:
    return combined_keys(
        [value_keys(cells, decimal, encoding.reader_of(name)) for name, cells in columns]
    )


def combined_keys(columns: Sequence[U64]) -> U64:
    signatures, *others = columns
    for keys in others:
        signatures = np.where(signatures | keys, scoped_ids(keys, signatures), np.uint64(0))
    return signatures


def batch_signatures(batch: Batch, names: Sequence[str], encoding: Encoding) -> U64:
    return cell_signatures(((name, batch.cells(name)) for name in names), batch.decimal, encoding)


@dataclass(frozen=True)
class HeldCells(HeldRows):
    """Numbers have a decimal point."""

    columns: dict[str, Cells]
    encoding: Encoding  # which tells the cells apart

    @classmethod
    def of(cls, batch: Batch, names: Sequence[str], encoding: Encoding) -> "HeldCells":
        known = {column.name: column for column in encoding.columns}

        def cells(name: str) -> Cells:
            column = known.get(name)
            found = batch.cells(name, column.list_separator if column else "")
            has_commas = batch.decimal == "," and (not column or column.reads == Reads.NUMBERS)
            return swap_decimal(found, ",") if has_commas else found

        return cls({name: cells(name) for name in names}, encoding)

    @classmethod
    def of_lists(cls, columns: Mapping[str, Sequence[str]], encoding: Encoding) -> "HeldCells":
        return cls(
            {name: pa.array(cells, TEXT).fill_null("") for name, cells in columns.items()}, encoding
        )

    @classmethod
    def load(cls, text: bytes, names: Sequence[str], encoding: Encoding) -> "HeldCells":
        """A column that is newer than the text is empty."""
        try:
            stored = json.loads(text)
            (count,) = {len(cells) for cells in stored.values()}
            return cls.of_lists(
                {name: stored.get(name) or [""] * count for name in names}, encoding
            )
        except (ValueError, TypeError, AttributeError, RecursionError, pa.ArrowException):
            raise ModelError("the model's catalogue is damaged") from None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def nbytes(self) -> int:
        return sum(cells.nbytes for cells in self.columns.values())

    def take(self, rows: I64, /) -> "HeldCells":
        return replace(
            self, columns={name: cells.take(rows) for name, cells in self.columns.items()}
        )

    def followed_by(self, others: Sequence["HeldCells"]) -> "HeldCells":
        parts = [self.columns, *(other.columns for other in others)]
        return replace(
            self, columns={n: pa.concat_arrays([part[n] for part in parts]) for n in self.columns}
        )

    def with_new(self, keys: Mapping[str, Cells]) -> "HeldCells":
        """Add a row for each of these keys that no row has. Its other cells are empty."""
        offered = replace(self, columns=dict(keys))
        new = offered.take(np.flatnonzero(~np.isin(offered.signatures(), self.signatures([*keys]))))
        empty = pa.array([""] * len(new), TEXT)
        return self.followed_by(
            [replace(self, columns={n: new.columns.get(n, empty) for n in self.columns})]
        )

    def signatures(self, names: Sequence[str] | None = None) -> U64:
        return cell_signatures(
            ((name, self.columns[name]) for name in names or self.columns), ".", self.encoding
        )

    def dump(self) -> bytes:
        lists = {name: trimmed(cells).to_pylist() for name, cells in self.columns.items()}
        return json.dumps(lists, ensure_ascii=False, separators=(",", ":")).encode()
