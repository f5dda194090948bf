"""Reads the two sides of a recommendation: contexts and candidates."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.data.reader import Reader
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.model.terms.base import PartialRows
from ffmcli.model_io.naming import Naming
from ffmcli.ranking.cross_term import cross_term
from ffmcli.ranking.held_entries import HeldEntries, fields_of
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.unpacked import Unpacked
from ffmcli.scoring.predicting import Scoring
from ffmcli.util.arrays import F32, I64, U32, U64, UNKNOWN, Array, Mask
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, import_extra, quoted
from ffmcli.util.memory import Ledger

if TYPE_CHECKING:
    from ffmcli.tables.table import Batch, Table

Description = str | dict[str, str]  # a row's entries, or its cells

# Unpacked, copied once while blocks are joined or filtered, and described in a table.
BYTES_PER_ROW, BYTES_PER_ENTRY = 200, 56


@dataclass(frozen=True)
class Changes:
    """What folding in adds, with a row for each context."""

    vectors: F32
    pairs: SparseRows | None = None  # to the scores of the items that have these features

    def take(self, rows: Array) -> "Changes":
        return Changes(self.vectors[rows], self.pairs and self.pairs.take(rows))

    def with_none(self) -> "Changes":
        """Add a row for the contexts that have no changes."""
        pairs = self.pairs
        if pairs:
            pairs = replace(pairs, offsets=np.append(pairs.offsets, pairs.offsets[-1]))
        return Changes(np.vstack([self.vectors, np.zeros_like(self.vectors[:1])]), pairs)


@dataclass(frozen=True)
class Side:
    """The contexts, or the candidates."""

    name: str
    rows: Unpacked
    has_unseen: Mask
    originals: Sequence[Rows]  # the blocks as they were read, bad rows included
    columns: Sequence[str] | None  # of a table
    is_text: bool = False  # the table's cells have no types
    encoding: Encoding | None = None  # that it was read with
    # From folding in: changes, and which of them each row takes, by its number.
    changes: tuple[Changes, U32] | None = None

    def take(self, rows: Mask) -> "Side":
        return replace(self, rows=self.rows.take(rows), has_unseen=self.has_unseen[rows])

    @cached_property
    def block_ends(self) -> Any:
        return np.cumsum([len(block) for block in self.originals])

    def describe(self, number: int) -> Description:
        at = int(np.searchsorted(self.block_ends, number, "right"))
        block: Any = self.originals[at]
        row = int(number - self.block_ends[at] + len(block))
        if self.columns is None:
            return str(block.format(row))
        return {name: block.batch.cell(name, row) for name in self.columns}

    @property
    def batches(self) -> list["Batch"]:
        return [getattr(block, "batch") for block in self.originals]  # noqa: B009

    def column(self, name: str) -> str:
        """The column's name as this table spells it."""
        from ffmcli.util.names import Names

        return Names(self.columns or (), self.name).one(name, "--key")

    def cells(self, name: str) -> Any:
        """A column as text, by the rows' numbers."""
        from ffmcli.tables.writing import as_written, typed_column

        return typed_column([as_written(b.columns[self.column(name)]) for b in self.batches], False)

    def arrays(self, title: str) -> dict[str, Any]:
        """The columns as Arrow arrays. Rows of libffm text are one column, called `title`."""
        from ffmcli.tables.writing import typed_column

        if self.columns is None:
            arrow = import_extra("pyarrow", "tables")
            texts = map(self.describe, range(self.block_ends[-1]))
            return {title: arrow.array(texts, arrow.large_string())}
        return {
            name: typed_column([batch.columns[name] for batch in self.batches], self.is_text)
            for name in self.columns
        }

    def values(self, title: str) -> dict[str, Callable[[I64], list[Any]]]:
        """For each column, a function from rows to Python values. Text needs no Arrow."""
        if self.columns is None:
            return {title: lambda rows: [*map(self.describe, rows.tolist())]}
        return {
            name: partial(lambda array, rows: array.take(rows).to_pylist(), array)
            for name, array in self.arrays(title).items()
        }

    def field_ids(self) -> U64:
        return np.unique(np.concatenate([np.unique(fields_of(block)) for block in self.originals]))

    def signatures(self, names: Sequence[str]) -> U64:
        """As `HeldRows.signatures`, by the rows' numbers."""
        if self.columns is None:
            return np.concatenate([HeldEntries(rows).signatures(names) for rows in self.originals])
        from ffmcli.ranking.held_cells import batch_signatures

        assert self.encoding
        own = [*map(self.column, names)]
        return np.concatenate(
            [batch_signatures(batch, own, self.encoding) for batch in self.batches]
        )

    def identities(self, key: Sequence[str]) -> U64:
        """For each row: equal for those that are one item, and 0 where nothing tells.

        Without a key, a table's rows must be equal in every column. Rows of libffm text have only
        their features, which different items may share.
        """
        if key:
            return self.signatures(key)[self.rows.numbers]
        if self.columns is None:
            return np.zeros(len(self.rows), np.uint64)
        from ffmcli.ranking.held_cells import cell_signatures

        assert self.encoding
        columns = ((name, self.cells(name)) for name in self.columns)
        return cell_signatures(columns, ".", self.encoding)[self.rows.numbers]

    def partial_rows(self, part: slice) -> PartialRows:
        rows = self.rows.take(part)
        if not self.changes:
            return PartialRows(rows.packed(), rows.squares)
        changes = self.changes[0].take(self.changes[1][rows.numbers])
        return PartialRows(rows.packed(), rows.squares, changes.vectors, changes.pairs)

    def vectors(self, model: Model, part: slice) -> F32:
        """For a ranking model, whose score is a context's dot product with an item's."""
        vectors = self.rows.take(part).sparse().sums(cross_term(model).table)
        if self.changes:
            vectors += self.changes[0].vectors[self.changes[1][self.rows.numbers[part]]]
        return vectors


def known_rows(model: Model, side: Side) -> Mask:
    """Those with a feature that training saw. A pool or an empty cell tells nothing of a row."""
    naming, is_known = Naming(model), model.vocabulary.counts > 0
    empty = [column.missing for column in naming.columns if column.missing is not None]
    is_known[list(naming.pools)] = False
    is_known[np.isin(model.vocabulary.ids, np.array(empty, np.uint64))] = False
    return side.rows.row_sums(is_known[side.rows.features] & (side.rows.values != 0)) > 0


def expect_new_values(source: Any) -> None:
    """Spare a table the warning that many of its values are unknown."""
    if hasattr(source, "unknown_is_usual"):
        source.unknown_is_usual = True


def table_sources(reader: Reader, tables: Sequence["Table"]) -> list[Source]:
    """Each of the model's columns must be in exactly one of two tables. One table may lack some."""
    contexts, candidates = tables[0], tables[-1]
    fields: list[list[int]] = [[] for _ in tables]
    assert reader.encoding
    for field, column in enumerate(reader.encoding.columns):
        owners = [
            at for at, table in enumerate(tables) if table.names.find(column.name) is not None
        ]
        if len(owners) != 1 and len(tables) > 1:
            cause = f"both {contexts.name} and" if owners else f"neither {contexts.name} nor"
            raise DataError(
                f"the model's column {quoted(column.name)} is in {cause} {candidates.name}; "
                "it must be in exactly one"
            )
        for owner in owners:
            fields[owner].append(field)
    sources: list[Source] = []
    for table, own in zip(tables, fields, strict=True):
        if not own:
            raise DataError(f"{table.name} has none of the model's columns")
        source = reader.encoded(table, own)
        source.keep(table.names.names)
        sources.append(source)
    return sources


def bytes_held(block: Rows) -> int:
    """Its arrays, the text that its `words` are looked up in, and a table's cells."""
    members = [*vars(block).values()]
    if block.words:
        members += inspect.getclosurevars(block.words).nonlocals.values()
    if batch := getattr(block, "batch", None):
        members += batch.columns.values()
    return sum(len(m) if isinstance(m, bytes) else getattr(m, "nbytes", 0) for m in members)


def read_side(
    source: Source, reader: Reader, model: Model, memory: Ledger, reports_unseen: bool
) -> Side:
    scoring = Scoring(
        model,
        reader.options,
        reader.listener,
        reads_labels=False,
        reports_unseen=reports_unseen,
        memory=memory,
    )
    scoring.watch = None  # a side lacks the other's fields
    blocks, parts, has_unseen, first = [], [], [], 0
    for scored in scoring.run(source):
        block = scored.rows
        memory.add(
            f"the rows of {source.name}",
            bytes_held(block) + BYTES_PER_ROW * len(block) + BYTES_PER_ENTRY * len(block.ids),
            "split the file",
        )
        blocks.append(block)
        parts.append(Unpacked.of(block, scored.block, model.vocabulary, first))
        unseen = (model.vocabulary.find(block) == UNKNOWN) & (block.values != 0)
        has_unseen.append(np.bincount(block.row_of(), unseen, len(block)) > 0)
        first += len(block)
    if not sum(map(len, parts)):
        raise DataError(f"{source.name}: it is empty: there are no rows")
    rows = Unpacked.joined(parts)
    parts.clear()
    return Side(
        source.name,
        rows,
        np.concatenate(has_unseen)[rows.numbers],
        blocks,
        getattr(source, "kept", None),
        bool(getattr(getattr(source, "table", None), "delimiter", None)),
        getattr(source, "encoding", None),
    )
