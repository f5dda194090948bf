"""Answers the rows of a pipe as they come, with a model that may be replaced meanwhile."""

import gc
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, cast

from ffmcli.data.checks import check_any_good
from ffmcli.data.reader import Parts, Reader
from ffmcli.drift.watching import Alerts
from ffmcli.io.batching import encoding_bytes
from ffmcli.io.inputs import STANDARD_STREAM, display_name, open_input
from ffmcli.io.json_records import Records, read_records
from ffmcli.io.outputs import is_stream, open_output
from ffmcli.io.signatures import check_is_table
from ffmcli.io.text import TextSource, parse_jobs
from ffmcli.model.model import Model
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.model_io.naming import encoding_of
from ffmcli.options.options import Options
from ffmcli.rows.rows import Rows, Source
from ffmcli.scoring.predicting import ScoreTotals, Scoring
from ffmcli.scoring.writing import Output, write_lines
from ffmcli.serving.json_rows import JsonSource
from ffmcli.serving.reloading import ModelWatcher
from ffmcli.serving.rows import RowEncoder
from ffmcli.util.errors import DataError, OptionError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import MODEL, Ledger

JSON_BYTES_AT_ONCE = 1 << 16
INDEX_COPIES = 2  # Python's dicts of values and keys, against Arrow's arrays and our id maps
SourceOf = Callable[[Iterator[Any]], Source]  # from what arrives


class Feed(Protocol):
    def arrivals(self) -> Iterator[Any]:
        """The whole lines that the pipe holds, each time that it holds any."""
        ...

    def prepare(self, model: Model, memory: Ledger) -> SourceOf: ...


class TextFeed(Source):
    def __init__(self, source: TextSource, chunks: Iterator[Any] | None = None) -> None:
        self.source, self.name, self.chunks = source, source.name, chunks or source.chunks()

    def arrivals(self) -> Iterator[Any]:
        return self.chunks

    def prepare(self, model: Model, memory: Ledger) -> SourceOf:
        return lambda chunks: TextFeed(self.source, chunks)

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        return parse_jobs(self.chunks, self.source.dialect)


@dataclass
class JsonFeed:
    path: str
    options: Options
    listener: Listener
    reloads: bool  # a key that no row had must then not end the run

    def arrivals(self) -> Iterator[Records]:
        name, is_empty = display_name(self.path), True
        with open_input(self.path) as stream:
            head = stream.read1(JSON_BYTES_AT_ONCE)
            if b"\0" in head[:16]:  # wide text, which names its charset
                check_is_table(head, name)
            pieces = itertools.chain([head], iter(lambda: stream.read1(JSON_BYTES_AT_ONCE), b""))
            for records in read_records(lambda: next(pieces, b"")):
                is_empty = False
                yield records
        if is_empty:
            raise DataError(f"{name}: it is empty: there are no rows")

    def prepare(self, model: Model, memory: Ledger) -> SourceOf:
        memory.claim("the table's encoding", INDEX_COPIES * encoding_bytes(model.encoding))
        encoder, options = RowEncoder(encoding_of(model)), self.options
        return lambda arrivals: JsonSource(
            display_name(self.path), arrivals, encoder, self.listener, options, not self.reloads
        )


def open_feed(data: str, reader: Reader, out: str, output: Output, reloads: bool) -> Feed | None:
    """None for rows that are scored as a file's are."""
    options, is_pipe = reader.options, data == STANDARD_STREAM or is_stream(data)
    waits = {
        "--keep": output.keep,
        "Parquet": out.lower().endswith(".parquet"),
        "--join": options.join,
        "--charset": options.charset,
        "--encoding-from": options.encoding_from,
        "--column-names": options.column_names,
    }
    cause = next((name for name, given in waits.items() if given), None)
    if cause and reloads:
        raise OptionError(f"--reload cannot be used with {cause}")
    if is_pipe and options.format == "jsonl" and reader.encoding:
        if not cause:
            return JsonFeed(data, options, reader.listener, reloads)
        reader.listener.note(f"with {cause}, the answers come when the input has ended")
    if not reloads:
        return None
    if not is_pipe or reader.is_table(Parts(data, [data])):
        raise OptionError(
            "--reload is for a pipe whose rows are answered as they come: libffm text, or for a "
            "table model --format jsonl"
        )
    return TextFeed(cast(TextSource, reader.open(data, eager=True)))


class Coprocess:
    def __init__(
        self,
        feed: Feed,
        model: Model,
        output: Output,
        options: Options,
        listener: Listener,
        memory: Ledger,
    ) -> None:
        self.feed, self.output, self.listener = feed, output, listener
        # On one thread, no row is read before the one before it has been answered.
        self.options, self.memory = options.updated(threads=1), memory
        self.alerts = Alerts()
        self.current = self.prepare(model)

    def prepare(self, model: Model) -> tuple[Scoring, SourceOf]:
        if self.output.std:
            model.check_has_deviations("--std")
        self.memory.record(MODEL, model.resident_bytes)
        scoring = Scoring(
            model,
            self.options,
            self.listener,
            memory=self.memory,
            most_all_bad=math.inf,
            alerts=self.alerts,
        )
        return scoring, self.feed.prepare(model, self.memory)

    def run(self, out: str, watcher: ModelWatcher | None, mapped: bool) -> ScoreTotals:
        arrivals, totals = self.feed.arrivals(), None
        held: list[Any] = []  # what had come when the model was found replaced

        def until_replaced(old: Model) -> Iterator[Any]:
            if held:
                yield held.pop()
            for arrival in arrivals:
                if watcher and self.reload(watcher, old, mapped):
                    held.append(arrival)
                    return
                yield arrival

        with open_output(out) as file:
            while held or not totals:
                scoring, source_of = self.current
                source = source_of(until_replaced(scoring.model))
                write_lines(scoring, source, file, self.output)
                if totals:
                    scoring.totals.merge(totals)
                totals = scoring.totals
            check_any_good(source.name, totals.rows, totals.skipped)
        return totals

    def reload(self, watcher: ModelWatcher, old: Model, mapped: bool) -> bool:
        def load() -> Model:
            gc.collect()  # the encoder before the old one, whose caches refer to it
            self.memory.record(MODEL, 0 if mapped else old.resident_bytes)
            return load_for_scoring(watcher.path, self.memory, mapped, packed=True)

        ready = watcher.replacement(old, load, self.prepare, isinstance(self.feed, TextFeed))
        self.current = ready or self.current
        return bool(ready)
