"""Limits on how many candidates of one group, such as a brand, a list may hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.data.fields import field_words
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.native.ranking import CappedRanker
from ffmcli.ranking.held_entries import fields_of
from ffmcli.ranking.sides import Side
from ffmcli.ranking.top_lists import OVERFLOW, Seen, empty_ranks
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.arrays import F32, F64, I64, U32, U64, Array, run_starts
from ffmcli.util.errors import DataError, OptionError, quoted

if TYPE_CHECKING:
    from ffmcli.tables.cells import Cells
    from ffmcli.tables.table import Batch


@dataclass(frozen=True)
class Cap:
    """A list holds at most `limit` candidates with one value. Each may have several, or none."""

    candidates: I64  # a position for each of the values
    values: U64
    limit: int


@dataclass(frozen=True)
class Caps:
    """The candidate at position c is in `groups[offsets[c] : offsets[c + 1]]`."""

    offsets: I64
    groups: U32
    limits: I64  # of each group

    @classmethod
    def of(cls, caps: Sequence[Cap], count: int) -> "Caps":
        """For `count` candidates. A group that cannot pass its limit is left out."""
        members, groups, limits = ([np.empty(0, np.int64)] for _ in range(3))
        for cap in caps:
            values = np.unique(cap.values, return_inverse=True)[1]
            pairs = np.sort(values * count + cap.candidates)
            values, candidates = np.divmod(pairs[run_starts(pairs)], count)
            limit = min(cap.limit, count)
            binds = np.bincount(values)[values] > limit
            binding, numbers = np.unique(values[binds], return_inverse=True)
            members.append(candidates[binds])
            groups.append(sum(map(len, limits)) + numbers)
            limits.append(np.full(len(binding), limit))
        every = np.concatenate(members)
        order = np.argsort(every, kind="stable")
        offsets = np.searchsorted(every[order], np.arange(count + 1))
        return cls(offsets, np.concatenate(groups)[order].astype(np.uint32), np.concatenate(limits))

    @property
    def can_bind(self) -> bool:
        return len(self.limits) > 0

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.groups.nbytes + self.limits.nbytes


def capped_lists(scores: F32 | F64, caps: Caps, keys: U32, seen: Seen, top: int) -> Array:
    """Go down each context's candidates from the best, and take each that is unseen and fits.

    `scores` are contexts by all candidates; a single request has one row. The lists are sorted,
    and name the candidates by their positions. Any thread may call this.
    """
    if not np.isfinite([scores.min(), scores.max()]).all():
        raise DataError(OVERFLOW)
    ranks = empty_ranks(len(scores), top)
    ranker = CappedRanker(caps.offsets, caps.groups, caps.limits)
    ranker.rank(scores, ranks, keys, seen.starts, seen.ends, seen.keys)
    return ranks


def cap_by_rows(candidates: Side, numbers: I64, values: U64, limit: int) -> Cap:
    """`numbers` has each value's row. Not every row that was read is still a candidate."""
    is_candidate = np.isin(numbers, candidates.rows.numbers)
    positions = np.searchsorted(candidates.rows.numbers, numbers[is_candidate])
    return Cap(positions, values[is_candidate], limit)


def parts_of(batch: "Batch", name: str, separator: str) -> tuple["Cells", I64]:
    """A column's values, and the row of each. A list has several."""
    import pyarrow.compute as pc

    from ffmcli.tables.cells import is_list, to_numpy

    if not separator and is_list(batch.columns[name].type):
        separator = LIST_SEPARATOR
    cells = batch.cells(name, separator)
    if not separator:
        return cells, np.arange(batch.size)
    lists = pc.split_pattern(cells, separator)
    return lists.flatten(), to_numpy(pc.list_parent_indices(lists))


def column_cap(model: Model, candidates: Side, name: str, limit: int) -> Cap:
    """Cells are compared as the model reads them. An empty one is in no group."""
    from ffmcli.tables.cells import value_keys
    from ffmcli.util.names import Names

    name = Names(candidates.columns or (), candidates.name).one(name, "--cap")
    encoding = encoding_of(model)
    columns = encoding.columns
    at = Names([column.name for column in columns], "the model").find(name)
    separator = "" if at is None else columns[at].list_separator
    numbers, values, first = [], [], 0
    for batch in candidates.batches:
        cells, rows = parts_of(batch, name, separator)
        keys = value_keys(cells, batch.decimal, encoding.reader_of(name))
        numbers.append(first + rows[keys != 0])
        values.append(keys[keys != 0])
        first += batch.size
    return cap_by_rows(candidates, np.concatenate(numbers), np.concatenate(values), limit)


def field_cap(model: Model, candidates: Side, name: str, limit: int) -> Cap:
    """Each id of the field is a group."""
    named = model.vocabulary.names is not None
    field = field_ids(field_words([name], named, "--cap"), named)
    if len(field) != 1:
        raise OptionError(f"--cap takes one field, not {quoted(name)}")
    if field[0] not in candidates.field_ids():
        raise DataError(f"--cap: {candidates.name} has no field {quoted(name)}")
    numbers, values, first = [], [], 0
    for block in candidates.originals:
        entries = (fields_of(block) == field[0]) & (block.values != 0)
        numbers.append(first + block.row_of()[entries].astype(np.int64))
        values.append(block.ids[entries])
        first += len(block)
    return cap_by_rows(candidates, np.concatenate(numbers), np.concatenate(values), limit)


def named_caps(model: Model, candidates: Side, limits: Mapping[str, int]) -> list[Cap]:
    """`limits` go by a table's columns, or by the fields of libffm text."""
    cap_of = field_cap if candidates.columns is None else column_cap
    return [cap_of(model, candidates, name, limit) for name, limit in limits.items()]


def once_each(identities: U64) -> Cap:
    """Candidates with one identity are one item. 0 stands for none."""
    return Cap(np.flatnonzero(identities), identities[identities != 0], 1)
