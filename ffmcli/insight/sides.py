"""Reads the two sides of a recommendation: contexts and candidates."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.core.arrays import F64, UNKNOWN, Mask
from ffmcli.core.errors import DataError, counted, quoted
from ffmcli.core.model import Model
from ffmcli.core.rows import Rows, Source
from ffmcli.data.reader import Reader, encoder_of
from ffmcli.insight.memory import MemoryAccount
from ffmcli.insight.unpacked import Unpacked
from ffmcli.scoring.predicting import Scoring

if TYPE_CHECKING:
    from ffmcli.tables.table import Table

Description = str | dict[str, str]  # a row's entries, or its cells

# Unpacked, copied once while blocks are joined or filtered, and described in a table.
BYTES_PER_ROW, BYTES_PER_ENTRY, BYTES_PER_DRAW = 200, 56, 40


@dataclass(frozen=True)
class Side:
    """The contexts, or the candidates."""

    name: str
    rows: Unpacked
    linear: F64  # each row's own parts of the score, before normalising: rows by draws
    pairs: F64
    has_unseen: Mask
    originals: Sequence[Rows]  # the blocks as they were read, bad rows included
    columns: Sequence[str] | None  # of a table

    def take(self, rows: Mask) -> "Side":
        arrays = {name: getattr(self, name)[rows] for name in ("linear", "pairs", "has_unseen")}
        return replace(self, rows=self.rows.take(rows), **arrays)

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


def table_sources(reader: Reader, tables: Sequence["Table"]) -> list[Source]:
    """Each of the model's columns must be in exactly one of the two tables."""
    contexts, candidates = tables
    fields: tuple[list[int], list[int]] = [], []
    for field, column in enumerate(encoder_of(reader.encoding).encoding.columns):
        owners = [
            at for at, table in enumerate(tables) if table.names.find(column.name) is not None
        ]
        if len(owners) != 1:
            cause = f"both {contexts.name} and" if owners else f"neither {contexts.name} nor"
            raise DataError(
                f"the model's column {quoted(column.name)} is in {cause} {candidates.name}; "
                "it must be in exactly one"
            )
        fields[owners[0]].append(field)
    sources: list[Source] = []
    for table, own in zip(tables, fields, strict=True):
        if not own:
            raise DataError(f"{table.name} has none of the model's columns")
        source = reader.encoded(table, own)
        source.keep(table.names.names)
        sources.append(source)
    return sources


def pairs_only(model: Model) -> Model:
    """The model whose score is the sum of a row's pair terms, not normalised."""
    return replace(
        model,
        settings=replace(model.settings, norm=False, linear=False, negative_rate=1),
        weights=replace(model.weights, bias=np.zeros_like(model.weights.bias)),
    )


def bytes_held(block: Rows) -> int:
    """Its arrays, the text that its `words` are looked up in, and a table's cells."""
    members = [*vars(block).values()]
    if block.words:
        members += inspect.getclosurevars(block.words).nonlocals.values()
    if batch := getattr(block, "batch", None):
        members += batch.columns.values()
    return sum(len(m) if isinstance(m, bytes) else getattr(m, "nbytes", 0) for m in members)


def read_side(source: Source, reader: Reader, model: Model, memory: MemoryAccount) -> Side:
    scoring = Scoring(
        pairs_only(model),
        reader.options,
        reader.listener,
        reads_labels=False,
        taken=memory.kept_from_readers,
    )
    blocks, parts, pairs, has_unseen, first = [], [], [], [], 0
    draws = len(model.weights.bias)  # or the one output
    row_bytes = BYTES_PER_ROW + BYTES_PER_DRAW * (draws - 1)
    for scored in scoring.run(source):
        block = scored.rows
        memory.hold(
            bytes_held(block) + row_bytes * len(block) + BYTES_PER_ENTRY * len(block.ids),
            f"the first {counted(first + len(block), 'row')} of {source.name}",
            "split the file",
        )
        blocks.append(block)
        parts.append(Unpacked.of(scored, model.vocabulary, first))
        pairs.append(scoring.model.each_score(scored.block) if draws > 1 else scored.scores)
        unseen = (model.vocabulary.find(block) == UNKNOWN) & (block.values != 0)
        has_unseen.append(np.bincount(block.row_of(), unseen, len(block)) > 0)
        first += len(block)
    if not sum(map(len, parts)):
        raise DataError(f"{source.name}: it is empty: there are no rows")
    rows = Unpacked.joined(parts)
    parts.clear()
    linear = model.weights.linear.T
    return Side(
        source.name,
        rows,
        np.column_stack([rows.row_sums(rows.values * w[rows.features]) for w in linear]),
        np.concatenate(pairs)[rows.numbers],
        np.concatenate(has_unseen)[rows.numbers],
        blocks,
        getattr(source, "kept", None),
    )


def read_sides(
    reader: Reader, model: Model, paths: tuple[str, str], memory: MemoryAccount
) -> list[Side]:
    found = [reader.locate(path, some_columns=True) for path in paths]
    sources = [each for each in found if isinstance(each, Source)]
    if len(sources) == 1:
        raise DataError("--for and --from must both be tables, or both be libffm text")
    tables = [each for each in found if not isinstance(each, Source)]
    if tables:
        memory.hold_table_reader(reader.encoding)
        sources = table_sources(reader, tables)
    return [read_side(each, reader, model, memory) for each in sources]
