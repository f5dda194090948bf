"""libffm text, libsvm text and bare ids."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from ffmcli.io.inputs import display_name, open_input
from ffmcli.io.signatures import check_is_text
from ffmcli.io.text_chunks import CHUNK_BYTES, MAX_LINE_BYTES, Chunk, file_chunks
from ffmcli.io.text_faults import diagnose, token_at
from ffmcli.io.text_layout import LayoutVote, RowFormat, check_bare_ids, layout_of_line
from ffmcli.native.parser import parse
from ffmcli.rows.rows import Rows, Source
from ffmcli.util.arrays import I64
from ffmcli.util.errors import DataError, quoted

LINES, LINES_AT_ONCE = "<lines>", 2048


@dataclass(frozen=True)
class Dialect:
    names: bool = False
    no_labels: bool = False
    blank_is_row: bool = False
    mixed: bool = False  # some rows may have a label, and some none
    prefers_fields: bool = True  # breaks a tie among the first rows in favour of field:id:value


def parse_text(chunk: Chunk, layout: RowFormat, dialect: Dialect) -> Rows:
    (text, lines), name, first_line = chunk.read(), chunk.name, chunk.first_line
    offsets, ids, fields, values, labels, weights, line_of, faults, positions, queries = parse(
        text,
        lines,
        layout.parts,
        layout.labelled or dialect.mixed,
        dialect.names,
        dialect.blank_is_row,
        dialect.mixed,
    )

    def words(entries: I64) -> list[tuple[bytes, bytes]]:
        assert positions is not None
        tokens = (token_at(text, at).split(b":") for at in positions[entries].tolist())
        feature = 1 if layout.parts == 3 else 0
        return [(parts[0], parts[feature]) for parts in tokens]

    rows = Rows(
        offsets,
        ids,
        fields,
        values,
        labels,
        weights,
        lambda row: f"{name}:{first_line() + line_of[row]}",
        None if positions is None else words,
        queries=queries,
        bare_ids=layout.parts == 1,
        has_tentative_form=layout.is_tentative,
    )

    def why(row: int) -> str:
        assert faults is not None
        if chunk.fault:
            return chunk.fault
        own, line = layout, text[text.rfind(b"\n", 0, faults[row]) + 1 :]
        if dialect.mixed and layout.parts > 1:
            own = layout._replace(labelled=line.split(None, 1)[0].count(b":") < layout.parts - 1)
        return diagnose(text, faults[row], own, dialect.names)

    if faults is not None:
        rows.reject(faults >= 0, why)
    return rows


def parse_jobs(
    chunks: Iterable[Chunk], dialect: Dialect, may_be_table: bool = False
) -> Iterator[Callable[[], Rows]]:
    """The first rows fix the layout, and every later row of every part must follow it.

    A stream's first row may arrive alone and be odd, so there the vote stays open for a few more.
    """
    vote = LayoutVote(dialect.no_labels, dialect.prefers_fields)
    layout, is_settled = vote.winner, False
    for chunk in chunks:
        if not (is_settled or chunk.fault):
            vote.add(text := chunk.read()[0])
            is_stream = chunk.is_eager or dialect.mixed
            is_settled = vote.is_clear if is_stream else bool(vote.votes)
            layout = vote.winner._replace(is_tentative=not is_settled)
            if may_be_table and layout.parts == 1:
                check_bare_ids(text, chunk.name)
        yield partial(parse_text, chunk, layout, dialect)


class TextSource(Source):
    def __init__(
        self,
        name: str,
        parts: Sequence[str],
        dialect: Dialect,
        eager: bool = False,
        chunk_bytes: int = CHUNK_BYTES,
        max_line_bytes: int = MAX_LINE_BYTES,
    ) -> None:
        self.name, self.parts, self.dialect = display_name(name), parts, dialect
        self.eager, self.chunk_bytes = eager, chunk_bytes
        self.may_be_table = False  # nothing says that rows of plain numbers are ids
        self.max_line_bytes = min(max(max_line_bytes, CHUNK_BYTES), MAX_LINE_BYTES)

    def chunks(self) -> Iterator[Chunk]:
        # After freeing a block this large, glibc keeps the chunks' memory between them, and does
        # not have the system clear it again for each.
        np.empty(12 * CHUNK_BYTES, np.uint8)
        for part in self.parts:
            name, eager = display_name(part), self.eager and not os.path.isfile(part)
            with open_input(part) as stream:
                yield from file_chunks(stream, name, self.chunk_bytes, eager, self.max_line_bytes)

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        return parse_jobs(self.chunks(), self.dialect, self.may_be_table)


def one_line(line: object) -> bytes:
    """The line's bytes, ending in its only newline."""
    text = line.encode(errors="surrogateescape") if isinstance(line, str) else line
    if not isinstance(text, bytes) or 0 <= text.find(b"\n") < len(text) - 1:
        raise DataError(f"{quoted(str(line))} is not one line of text")
    return text if text.endswith(b"\n") else text + b"\n"


def parse_line(line: object, dialect: Dialect) -> Rows:
    text = one_line(line)
    rows = parse_text(Chunk.of(LINES, text, 1, 1), layout_of_line(text), dialect)
    if not len(rows):
        raise DataError(f"{quoted(text)} is a comment, not a row")
    return rows


class LineSource(Source):
    """Lines that a Python caller holds, read as a file with those lines would be."""

    name = LINES

    def __init__(self, lines: Iterable[object], dialect: Dialect) -> None:
        self.lines, self.dialect = iter(lines), dialect
        self.may_be_table = False  # as in `TextSource`

    def chunks(self) -> Iterator[Chunk]:
        first = 1
        while lines := [*map(one_line, islice(self.lines, LINES_AT_ONCE))]:
            text = b"".join(lines)
            # A stream's later calls start in its middle, where an odd line is only a bad row.
            if first == 1 and (self.may_be_table or not self.dialect.mixed):
                check_is_text(text, self.name)
            yield Chunk.of(self.name, text, len(lines), first)
            first += len(lines)

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        return parse_jobs(self.chunks(), self.dialect, self.may_be_table)
