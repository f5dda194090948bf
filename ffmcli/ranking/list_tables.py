"""Recommendations as a table: both sides' columns, a rank and a score."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ffmcli.io.batching import library_bytes
from ffmcli.model.model import Model
from ffmcli.model.tasks import Task
from ffmcli.ranking.recommending import Recommendations
from ffmcli.scoring.writing import PARQUET_BYTES, output_digits, output_values
from ffmcli.util.arrays import F64, I64, spans
from ffmcli.util.errors import import_extra
from ffmcli.util.memory import PROGRAM_BYTES

RANK, SCORE = "rank", "score"
BYTES_AT_ONCE, MOST_ROWS = 4 << 20, 1 << 15


def column_names(sides: list[list[str]], titles: tuple[str, str]) -> list[str]:
    """A name that is taken gets its side's in front: candidate.name."""
    names = [RANK, SCORE]
    for title, own, other in zip(titles, sides, sides[::-1], strict=True):
        for name in own:
            is_taken = name in other
            while is_taken or name in names:
                name, is_taken = f"{title}.{name}", False
            names.append(name)
    return [*names[2:], RANK]


def list_parts(result: Recommendations, rows: int) -> Iterator[tuple[I64, I64, I64, F64]]:
    """The contexts' and candidates' numbers, with the ranks and scores, for some rows at a time."""
    first = 0
    for ranks in result.ranks:
        for part in spans(ranks.size, rows):
            own = ranks.reshape(-1)[part]
            listed = np.flatnonzero(own["score"] > -np.inf)
            contexts, places = np.divmod(part.start + listed, ranks.shape[1])
            numbers = result.contexts.rows.numbers[first + contexts]
            yield numbers, own["candidate"][listed], places + 1, own["score"][listed]
        first += len(ranks)


def writer_bytes(model: Model, path: str) -> int:
    """A table's model has counted Arrow already."""
    arrow = 0 if model.encoding else library_bytes() - PROGRAM_BYTES
    parquet = PARQUET_BYTES if path.lower().endswith(".parquet") else 0
    return arrow + parquet + 4 * BYTES_AT_ONCE


def write_lists(result: Recommendations, task: Task, raw: bool, path: str, escape: bool) -> None:
    from ffmcli.tables.writing import open_table, widest_row

    pa = import_extra("pyarrow", "tables")
    sides = result.contexts.arrays(result.titles[0]), result.candidates.arrays(result.titles[1])
    arrays = [[*side.values()] for side in sides]
    types = [*(array.type for side in arrays for array in side), pa.int64()]
    rows = min(BYTES_AT_ONCE // (widest_row([*arrays[0], *arrays[1]]) + 1), MOST_ROWS)
    names = column_names([[*side] for side in sides], result.titles)
    digits = output_digits(task, raw)
    with open_table(
        path, lambda: types, False, names, [SCORE], digits, escape, BYTES_AT_ONCE
    ) as write:
        for *numbers, ranks, scores in list_parts(result, rows):
            cells = [a.take(own) for side, own in zip(arrays, numbers, strict=True) for a in side]
            write([*cells, pa.array(ranks)], output_values(scores[:, None], task, raw))


def list_records(result: Recommendations, task: Task, raw: bool) -> list[dict[str, Any]]:
    sides = result.contexts, result.candidates
    values = [side.values(title) for side, title in zip(sides, result.titles, strict=True)]
    names, records = [*column_names([[*side] for side in values], result.titles), SCORE], []
    for *numbers, ranks, scores in list_parts(result, MOST_ROWS):
        pairs = zip(values, numbers, strict=True)
        columns = [pick(own) for side, own in pairs for pick in side.values()]
        columns += [ranks.tolist(), output_values(scores, task, raw).tolist()]
        records += [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return records
