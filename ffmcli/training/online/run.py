"""Feeds a stream to a learner: reading, reporting and saving on the way."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ffmcli.data.checks import BadRowPolicy, check_any_good
from ffmcli.data.moved_fields import FieldCheck, MovedFieldsError
from ffmcli.data.reader import Data, Parts, Reader
from ffmcli.encoding.encoding import Encoding
from ffmcli.io.inputs import display_name, find_parts
from ffmcli.io.matrices import MatrixSource
from ffmcli.io.text import LineSource, TextSource
from ffmcli.options.options import Options
from ffmcli.rows.rows import Rows, Source
from ffmcli.training.online.destination import Destination
from ffmcli.training.online.learner import OnlineLearner
from ffmcli.util.amounts import Span
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, FfmError, OptionError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names, left_out
from ffmcli.util.workers import in_background

FIRST_REPORT_ROWS, SECONDS_BETWEEN_REPORTS = 1000, 10
MOST_READERS = 3  # more would outrun the one thread that learns


def open_stream(data: Data, learner: OnlineLearner, options: Options, listener: Listener) -> Source:
    # The rows before a bad one are learned from, so the reader only marks it.
    reading = replace(options, on_error="skip", encoding_from=None)
    reader = Reader(
        reading, listener, None, learner.columns.encoding if learner.columns else None, endless=True
    )
    if len(learner.vocabulary):
        reader.dialect = replace(reader.dialect, prefers_fields=learner.has_fields)
    if isinstance(data, str):
        data = Parts(data, find_parts(data))
    if not learner.columns and isinstance(data, Parts) and reader.is_table(data):
        raise needs_encoding(display_name(data.name))
    found = reader.locate(data, eager=True)
    if isinstance(found, Source):
        if learner.columns:
            raise DataError(f"the model learns from tables, and {found.name} is not one")
        if isinstance(found, MatrixSource) and learner.vocabulary.names is not None:
            raise DataError("this model knows its features by name, so it cannot read a matrix")
        reader.check_options(found)
        if isinstance(found, TextSource | LineSource) and not (learner.clock or options.format):
            found.may_be_table = True
        return found
    if not learner.columns:
        raise needs_encoding(found.name)
    if unused := unused_columns(found.names, learner.columns.encoding, options):
        listener.note(left_out(found.name, unused))
    if options.join:
        learner.columns.keep_joins(found)
        reader.encoding = learner.columns.encoding
    source = reader.encoded(found)
    source.grows = source.unknown_is_usual = True
    return source


def unused_columns(names: Names, encoding: Encoding, options: Options) -> list[str]:
    used = [*encoding.own_columns, *(column.name for column in encoding.columns), encoding.label]
    used += [column.name for join in encoding.joins for column in join.columns]
    weights = encoding.weight, encoding.out_of, options.weight
    positions = {names.find(name) for name in [*used, *weights] if name}
    unused = (name for at, name in enumerate(names.names) if at not in positions)
    return [name for name in unused if name not in names.index]


def needs_encoding(name: str) -> OptionError:
    return OptionError(
        f"{name} is a table, and a stream cannot be looked over for the kinds of its columns; "
        "train on some of its rows first, and give that model to --init or --encoding-from"
    )


@dataclass
class Stream:
    """One run of `ffm learn`."""

    learner: OnlineLearner
    destination: Destination
    save_every: Span
    answer: Callable[[F64], object]
    listener: Listener

    def __post_init__(self) -> None:
        self.started = self.saved_at = self.reported_at = time.monotonic()
        self.first_clock = self.saved_clock = self.learner.clock
        self.reported_rows, self.must_stop, self.has_saved = 0, False, False
        self.is_writing = self.is_saving = self.has_warned = False

    def stop_soon(self) -> None:
        self.must_stop = True

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """An output may block. The model is whole meanwhile, so that may be interrupted."""
        self.is_writing = True
        try:
            yield
        finally:
            self.is_writing = False

    @property
    def rows(self) -> int:
        return self.learner.clock - self.first_clock

    def save(self) -> None:
        learner = self.learner
        if learner.clock > self.saved_clock and len(learner.vocabulary):
            self.is_saving = True  # and stays so if this fails
            fault = learner.stuck_labels.finding()
            self.destination.save(learner.model(), learner.saving_threads, fault)
            self.is_saving, self.has_saved = False, True
        self.saved_clock, self.saved_at = learner.clock, time.monotonic()

    def save_on_the_way(self) -> None:
        """Wait with it while the labels are in doubt: later rows will tell."""
        labels = self.learner.stuck_labels
        if not labels.are_suspect:
            self.save()
            self.has_warned = False
            return
        self.saved_at = time.monotonic()
        if not self.has_warned and (finding := labels.finding()):
            self.has_warned = True
            with self.writing():
                self.listener.warn(f"{finding}; not saving until the labels vary again")

    def report(self) -> None:
        learner, self.reported_at = self.learner, time.monotonic()
        if self.rows > self.reported_rows:
            self.reported_rows = self.rows
            with self.writing():
                self.listener.learned(learner.report(self.reported_at - self.started))

    def rows_until_due(self) -> int:
        """Reports come each time that the rows have doubled."""
        doublings = (self.rows // FIRST_REPORT_ROWS).bit_length()
        every = self.save_every.rows
        due = (FIRST_REPORT_ROWS << doublings) - self.rows
        return min(due, every - self.rows % every) if every else due

    def parts(self, rows: Rows) -> Iterator[Rows]:
        """Cut the rows wherever a report or a save is due."""
        learned, done = np.cumsum(~np.isnan(self.learner.labels_of(rows))), 0
        while done < len(rows):
            before = learned[done - 1] if done else 0
            end = min(int(np.searchsorted(learned, before + self.rows_until_due())) + 1, len(rows))
            yield rows if end - done == len(rows) else rows.take(slice(done, end))
            done = end

    def take(self, rows: Rows, policy: BadRowPolicy) -> None:
        for part in self.parts(rows):
            due = self.rows + self.rows_until_due()
            scores = self.learner.learn(part, stops_at_bad_row=not policy.skip)
            with self.writing():
                self.answer(scores)
                policy.admit(part)
            if self.rows == due:
                if due % FIRST_REPORT_ROWS == 0 and (due // FIRST_REPORT_ROWS).bit_count() == 1:
                    self.report()
                if self.save_every.rows and due % self.save_every.rows == 0:
                    self.save_on_the_way()

    def run(self, source: Source, options: Options) -> None:
        """Learn until the stream ends, or until `stop_soon`. On an error, save a sound model."""
        policy = BadRowPolicy(options.on_error, self.listener)
        try:
            self.take_all(source, options, policy)
        except MovedFieldsError:
            raise  # the few rows before it had those fields too
        except BaseException:
            if self.learner.is_sound and not self.is_saving:
                self.save()
                with contextlib.suppress(OSError, FfmError):  # an output may be what failed
                    self.report_end(policy)
            raise
        if not self.must_stop:
            check_any_good(source.name, policy.rows, policy.skipped)
        if not (self.rows or self.first_clock or self.must_stop):
            why = "no row has a label" if policy.rows else "it has no good rows"
            raise DataError(f"{source.name}: there is nothing to learn from: {why}")
        if not (self.must_stop or self.rows):
            self.saved_clock = -1  # so that MODEL exists after any run that ends well
        self.save()
        self.report_end(policy)
        if not (self.has_saved or self.must_stop):
            raise DataError(f"{source.name}: too few rows have a label and a feature")

    def take_all(self, source: Source, options: Options, policy: BadRowPolicy) -> None:
        learner = self.learner
        readers = min(learner.memory.readers(options.thread_count - 1), MOST_READERS)

        field_check = FieldCheck(source.name, policy.skip)

        def read(job: Callable[[], Rows]) -> Rows:
            learner.check(rows := job())
            return rows

        # With one thread, the other only waits for the pipe, so that this one can watch the time.
        is_alone, ahead = options.thread_count == 1, 2 * readers
        work: Callable[[Any], Any] = (lambda job: job) if is_alone else read
        for ready in in_background(work, source.jobs(), readers, ahead, ticks=True):
            if ready is not None:
                rows = read(ready) if is_alone else ready
                learner.check_fields(rows, field_check)
                with self.writing():
                    learner.watch.add(rows, source.name, self.listener)
                self.take(rows, policy)
            now = time.monotonic()
            if now >= self.saved_at + (self.save_every.seconds or math.inf):
                self.save_on_the_way()
            if now >= self.reported_at + SECONDS_BETWEEN_REPORTS:
                self.report()
            if self.must_stop:  # first learn from the blocks that were read ahead
                if ready is None or not ahead:
                    break
                ahead -= 1
        with self.writing():
            learner.watch.finish(source.name, self.listener)
            policy.finish(source)

    def report_end(self, policy: BadRowPolicy) -> None:
        try:
            self.report()
        finally:
            if self.has_saved:
                note = f"saved {self.destination.path} after learning from "
                note += counted(self.rows, "row")
                scored = policy.rows - policy.skipped - self.rows
                if scored > 0 and policy.skip:
                    note += f", and scoring {scored:,} more"
                with self.writing():
                    self.listener.note(note)
