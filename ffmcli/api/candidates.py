"""One context, many candidates, for Python."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ffmcli.api.inputs import whole_number
from ffmcli.api.reporting import Reporter
from ffmcli.data.reader import Data, Frame, Lines, Reader
from ffmcli.native.candidates import best_first
from ffmcli.options.options import Options
from ffmcli.rows.rows import Source
from ffmcli.serving.candidates import PreparedCandidates
from ffmcli.serving.rows import LAYOUTS_KEPT, Entry, RowEncoder, rows_of
from ffmcli.serving.scorer import RowScorer
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.names import Names


class Candidates:
    """Comes from `Model.candidates`. It never changes, so threads and forks may share it.

    A context is a line of libffm text or, if the candidates were a table, a dict of the model's
    other columns.
    """

    def __init__(self, prepared: PreparedCandidates, read: Callable[[Any], list[Any]]) -> None:
        self._prepared, self._read = prepared, read

    def __len__(self) -> int:
        return self._prepared.count

    def __repr__(self) -> str:
        return f"<ffmcli.Candidates: {len(self):,} rows>"

    def predict(self, context: Any, *, raw: bool = False) -> F64:
        """What the model predicts for the context joined with each candidate, in their order."""
        scores = self._prepared.scores(self._read(context))
        return scores if raw else self._prepared.model.settings.task.predictions(scores)

    def top(self, context: Any, count: int = 10, *, raw: bool = False) -> list[tuple[int, float]]:
        """The best candidates, each as its position and its prediction. The earlier wins a tie."""
        count = count if type(count) is int and count > 0 else whole_number("count", count, 1)
        prepared = self._prepared
        best, scores = best_first(prepared.scores(self._read(context)), min(count, prepared.count))
        values = scores if raw else map(prepared.model.settings.task.prediction, scores)
        return [*zip(best, values, strict=True)]


def own_fields(encoder: RowEncoder, names: Names) -> tuple[int, ...]:
    if fields := encoder.reachable(names):
        return tuple(fields)
    raise DataError(f"{names.source} has none of the model's columns")


def context_reader(
    scorer: RowScorer, candidate_fields: Sequence[int]
) -> Callable[[Any], list[Any]]:
    encoder = scorer.encoder
    fields = tuple(sorted({*range(len(encoder.columns))} - {*candidate_fields}))

    @lru_cache(LAYOUTS_KEPT)
    def check(keys: tuple[Any, ...]) -> None:
        names = Names([str(key).strip() for key in keys], "the context")
        for column in (encoder.columns[field] for field in candidate_fields):
            if names.find(column.name) is not None:
                raise DataError(
                    f"the model's column {quoted(column.name)} is in both the context and the "
                    "candidates; it must be in exactly one"
                )

    def read(context: Any) -> list[Entry]:
        row = encoder.entries(context, fields)
        check(tuple(context))
        return row

    return read


def from_records(scorer: RowScorer, records: Sequence[Mapping[Any, Any]]) -> Candidates:
    """As in any list of dicts, a key that some of them lack is an empty cell there."""
    empty = dict.fromkeys(key for record in records for key in record)
    fields = own_fields(scorer.encoder, Names([str(key).strip() for key in empty], "the table"))

    def entries() -> Iterator[list[Entry]]:
        for number, record in enumerate(records, 1):
            try:
                yield scorer.encoder.entries({**empty, **record}, fields)
            except DataError as error:
                raise DataError(f"row {number}: {error}") from None

    prepared = PreparedCandidates(scorer, [rows_of(entries())])
    return Candidates(prepared, context_reader(scorer, fields))


def prepare_candidates(scorer: RowScorer, data: Data, options: Options) -> Candidates:
    """A list of dicts needs no Arrow, unless options say how to read it."""
    is_records = isinstance(data, Frame) and isinstance(data.content, list)
    if isinstance(data, Frame) and is_records and scorer.model.encoding and not options.given:
        return from_records(scorer, data.content)
    lines = [*data.content] if isinstance(data, Lines) else None
    reader = Reader(options, Reporter(), scorer.model)
    found = reader.locate(data if lines is None else Lines(lines), some_columns=True)
    read: Callable[[Any], list[Any]] = scorer.line
    if not isinstance(found, Source):
        fields = own_fields(scorer.encoder, found.names)
        found, read = reader.encoded(found, fields), context_reader(scorer, fields)
    prepared = PreparedCandidates(scorer, (job() for job in found.jobs()))
    if lines and len(lines) != prepared.count:  # positions would not be those in the list
        raise DataError("a blank line or a comment is no candidate; leave it out")
    return Candidates(prepared, read)
