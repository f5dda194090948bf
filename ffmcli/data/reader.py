"""Turns a data argument into a source of rows."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ffmcli.io.batching import Batching, encoding_bytes
from ffmcli.io.inputs import JSON_SUFFIXES, display_name, find_parts, open_input, plain_suffix
from ffmcli.io.matrices import MatrixSource
from ffmcli.io.text import Dialect, LineSource, TextSource
from ffmcli.model.model import Model
from ffmcli.model_io.model_file import load_model
from ffmcli.model_io.naming import optional_encoding
from ffmcli.options.options import SPECS, TABLES, Options
from ffmcli.options.rules import INPUT_RULES, MATRIX, TABLE, TEXT, Input, asked_for, check
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Source
from ffmcli.util.errors import DataError, ModelError, OptionError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import MODEL, Ledger

if TYPE_CHECKING:  # the tables' libraries are optional, and slow to import
    from ffmcli.encoding.encoding import Encoding
    from ffmcli.tables.encoder import TableSource
    from ffmcli.tables.joins import Join
    from ffmcli.tables.profile import Profile
    from ffmcli.tables.roles import Roles
    from ffmcli.tables.table import Table

LIMIT_PER_LINE_BYTE = 96  # a line's entries take many times its bytes, in each block in flight
SIDE_TABLES = "the side tables"
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".pq", *JSON_SUFFIXES)
TEXT_SUFFIXES = (".ffm", ".libffm", ".libsvm", ".svm")
TEXT_START = rb"(?m)\A(\xef\xbb\xbf)?(\s*#.*\n)*\s*(\S+[ \t]+)?(\d+:\d+:[-+.\deE]+([ \t\r]+|$))+$"


@dataclass(frozen=True)
class Frame:
    """A data frame, Arrow table or list of dicts, and columns that came apart from it."""

    content: Any
    extra: Mapping[str, Any] = field(default_factory=dict)
    name: str = "the table"
    is_text: bool = False  # its cells came from a file without types


@dataclass(frozen=True)
class Parts:
    """Some of a data set's files."""

    name: str
    paths: Sequence[str]
    columns: Sequence[str] = ()  # of the whole table, which these files may not all have


@dataclass(frozen=True)
class Lines:
    """Lines of libffm text, each a str or bytes."""

    content: Iterable[Any]


Data = str | Parts | Frame | Lines | Source


def load_encoding(path: str) -> "Encoding":
    """Read it from a model, or from the JSON that --save-encoding wrote."""
    from ffmcli.encoding.encoding import Encoding

    with open_input(find_parts(path)[0]) as file:
        head = file.read(16)
        if b"\0" not in head:
            return Encoding.from_json(head + file.read(), path)
    if encoding := optional_encoding(load_model(path, mapped=True)):
        return encoding
    raise ModelError(f"{path} was not trained on a table, so it has no encoding")


class Reader:
    """Opens data in the way that a model, or the model to be trained, needs."""

    def __init__(
        self,
        options: Options,
        listener: Listener,
        model: Model | None = None,
        encoding: "Encoding | None" = None,
        endless: bool = False,
        memory: Ledger | None = None,
    ) -> None:
        """In data that may be `endless`, a label is optional, and a table is not read ahead.

        Unless it is given the job's ledger, the reader starts one.
        """
        self.memory = memory or options.new_ledger()
        self.batching: Batching | None = None  # from the first table on
        if model:
            self.memory.record(MODEL, model.resident_bytes)
        self.endless = endless
        self.options, self.listener, self.model = options, listener, model
        self.encoding = optional_encoding(model) if model else encoding
        self.table_counts: RareCounts | None = None  # once an encoding has been fitted
        self.plain_encoding: Encoding | None = None  # if it was then given finer bins
        self.joins: list[Join] | None = None  # planned with the first table, and kept for the next
        if options.encoding_from and not encoding:
            given = load_encoding(options.encoding_from)
            if self.encoding not in (None, given):
                raise OptionError("--encoding-from conflicts with the model's own encoding")
            self.encoding = given
        named = model.vocabulary.names is not None if model else options.names
        has_fields = model.vocabulary.has_fields if model else True
        self.dialect = Dialect(named, options.no_labels, options.no_labels, endless, has_fields)
        self.table_options = [
            name for name in options.given if SPECS[name].group == TABLES and name != "ignore"
        ]

    def expect_tables(self) -> Batching:
        """Claim the memory for reading tables, once."""
        if not self.batching:
            self.batching = Batching(self.options, self.memory)
            self.batching.claim("the table's encoding", encoding_bytes(self.encoding))
        return self.batching

    def finish_reading(self) -> None:
        """Release what only reading took. Side tables stay: their rows, and the encoding twice."""
        if self.batching:
            self.batching.finish_reading()
        if rows := sum(join.loaded.nbytes for join in self.joins or () if join.loaded):
            self.memory.record(
                SIDE_TABLES, rows + (2 * len(self.encoding.text) if self.encoding else 0)
            )

    def is_table(self, parts: Parts) -> bool:
        """--format decides, else the suffix, else whether the options or the model expect one."""
        if self.options.format:
            return self.options.format != "ffm"
        path = parts.paths[0]
        suffix = plain_suffix(path)
        if suffix in TEXT_SUFFIXES or not (
            suffix in TABLE_SUFFIXES or self.encoding or self.table_options
        ):
            return False
        if not os.path.isfile(path):
            return True
        with open_input(path) as file:  # people do save libffm text as .csv
            return bool(self.table_options) or not re.match(TEXT_START, file.read(1 << 16))

    def locate(
        self, data: "Data | Table", some_columns: bool = False, eager: bool = False
    ) -> "Table | Source":
        """A table comes with its side tables. What has been located already is left as it is."""
        found = self.locate_alone(data, some_columns, eager)
        if not isinstance(found, Source):
            return found if found is data else self.joined(found)
        if self.options.join:
            raise OptionError(f"--join is for tables, and {found.name} is not one")
        return found

    def joined(self, table: "Table") -> "Table":
        from ffmcli.tables.joined import JoinedTable
        from ffmcli.tables.joins import plan_joins

        if self.joins is None:
            self.joins = plan_joins(table, self.encoding, self.options, self.listener)
            for join in self.joins:
                if join.stored:  # now, before a job shares out what is free
                    join.claim(self.batching or table.batching, join.stored.indexed_bytes)
        return JoinedTable(table, self.joins) if self.joins else table

    def locate_alone(
        self, data: "Data | Table", some_columns: bool = False, eager: bool = False
    ) -> "Table | Source":
        """Open it without side tables. With only `some_columns`, a table must have a header."""
        if isinstance(data, str):
            data = Parts(data, find_parts(data))
        if isinstance(data, Frame):
            from ffmcli.tables.frames import FrameTable

            frame = FrameTable(data.content, data.extra, self.options, data.name)
            frame.delimiter = "," if data.is_text else None
            return frame
        if isinstance(data, Lines):
            return LineSource(data.content, self.dialect)
        if not isinstance(data, Parts):
            return data
        if not self.is_table(data):
            longest = self.memory.limit // LIMIT_PER_LINE_BYTE
            return TextSource(data.name, data.paths, self.dialect, eager, max_line_bytes=longest)
        batching = self.expect_tables()
        from ffmcli.tables.files import FileTable

        known = self.encoding
        if not known and self.model:
            raise no_encoding(display_name(data.name))
        options = self.options
        if known and some_columns:
            known = replace(known, header=True)
            options = options if options.header is False else options.updated(header=True)
        if self.endless and known and not os.path.isfile(data.paths[0]):
            from ffmcli.tables.streams import PipedTable

            return PipedTable(data.name, data.paths, options, self.listener, known, batching)
        return FileTable(
            data.name, data.paths, options, self.listener, known, batching, data.columns
        )

    def encoded(self, table: "Table", fields: Sequence[int] | None = None) -> "TableSource":
        from ffmcli.tables.encoder import TableSource
        from ffmcli.tables.joined import JoinedSource, JoinedTable

        if not self.encoding:
            raise no_encoding(table.name)
        kind = JoinedSource if isinstance(table, JoinedTable) else TableSource
        return kind(table, self.encoding, self.options, self.listener, fields)

    def open(self, data: "Data | Table", eager: bool = False) -> Source:
        """An eager source hands on each line of a pipe as it comes."""
        found = self.locate(data, eager=eager)
        return found if isinstance(found, Source) else self.encoded(found)

    def check_options(self, found: "Table | Source", is_only: bool = True) -> None:
        """Refuse those that cannot apply to the job's main data, which may be its only data."""
        if isinstance(found, Source):
            form, is_delimited = MATRIX if isinstance(found, MatrixSource) else TEXT, False
        else:
            form, is_delimited = TABLE, found.delimiter is not None
        facts = Input(
            found.name,
            form,
            is_delimited or not is_only,
            bool(self.encoding),
            self.options,
            self.model,
            self.encoding.task if self.encoding else self.options.task,
            bool(self.options.out_of or (self.encoding and self.encoding.out_of)),
        )
        check(INPUT_RULES, asked_for(self.options), facts)

    def open_to_score(self, data: Data, eager: bool = False) -> Source:
        """Like `open`, for a job's only data."""
        found = self.locate(data, eager=eager)
        self.check_options(found)
        return found if isinstance(found, Source) else self.encoded(found)

    def roles_to_fit(self, found: "Table | Source", is_only: bool = False) -> "Roles | None":
        """What each column of a training table is for, if an encoding is to be fitted to it."""
        options = self.options
        self.check_options(found, is_only)
        if isinstance(found, Source):
            return None
        from ffmcli.tables.joined import JoinedTable
        from ffmcli.tables.roles import read_roles

        if isinstance(found, JoinedTable):
            found.must_match = True
            if self.model and not options.columns:
                options = options.updated(columns=found.new_columns)
        if options.encoding_from:
            return None
        if self.model and not self.encoding:
            raise no_encoding(found.name)
        return read_roles(found.names, options, self.encoding)

    def open_training(
        self, data: "Data | Table", profile: "Profile | None" = None, is_only: bool = False
    ) -> Source:
        """Fits the encoding to a table first: to the `profile`'s counts, or else to all rows."""
        options, found = self.options, self.locate(data)
        roles = None if profile else self.roles_to_fit(found, is_only)
        if isinstance(found, Source):
            if isinstance(found, TextSource | LineSource) and not (self.model or options.format):
                found.may_be_table = True
            return found
        from ffmcli.tables.fitting import fit_encoding, with_fine_bins, with_rare_values
        from ffmcli.tables.joined import JoinedTable
        from ffmcli.tables.profile import take_profile

        if roles:
            profile = take_profile(found, roles, None, options, self.listener)
        if profile:
            self.encoding, self.table_counts = fit_encoding(
                found, profile, options, self.listener, self.encoding, self.model
            )
            if options.boost:
                self.plain_encoding = self.encoding
                self.encoding = with_fine_bins(self.encoding, profile)
                if "min_count" not in options.given:
                    self.encoding = with_rare_values(self.encoding, profile)
        if self.encoding and isinstance(found, JoinedTable):
            from ffmcli.encoding.stand_ins import without_unused_cells

            item = found.names.several(options.item, "--item")
            self.encoding = without_unused_cells(found.stored_in(self.encoding), item)
            if self.plain_encoding:
                self.plain_encoding = without_unused_cells(found.stored_in(self.plain_encoding))
        source = self.encoded(found)
        source.is_fitted = profile is not None
        return source


def no_encoding(name: str) -> DataError:
    return DataError(
        f"{name} is a table, but the model's training data was not; give the encoding that it "
        "was converted with, by --encoding-from, or add --format ffm if this is libffm text"
    )
