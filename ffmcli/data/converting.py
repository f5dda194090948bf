"""Writes a table as libffm text."""

from collections.abc import Callable

import numpy as np

from ffmcli.data.checks import BadRowPolicy, RowValidator, check_any_good
from ffmcli.data.output_kinds import converted_like
from ffmcli.data.paths import check_holds
from ffmcli.data.reader import Reader
from ffmcli.io.outputs import open_output
from ffmcli.io.text import TextSource
from ffmcli.native.formatting import format_rows
from ffmcli.options.options import Options
from ffmcli.rows.rows import Rows
from ffmcli.util.errors import DataError, OptionError
from ffmcli.util.listeners import Listener
from ffmcli.util.workers import ordered_map


def convert(data: str, path: str, options: Options, listener: Listener) -> bytes:
    """Return the encoding. Bad rows, if they are skipped, are left out."""
    if not options.task.needs_labels:
        raise OptionError(
            f"--task {options.task} trains on the table itself; convert needs a --label"
        )
    reader = Reader(options, listener)
    source = reader.open_training(data, is_only=True)
    if isinstance(source, TextSource) or not reader.encoding:
        raise DataError(
            f"{source.name} is taken for libffm text; if it is a table, name its label with --label"
        )
    if reader.encoding.offset:
        raise OptionError("libffm text has no place for an --offset; train on the table itself")
    task = reader.encoding.task
    # With --encoding-from, the table may have no labels at all.
    is_labelled = not options.encoding_from or getattr(source, "labelled", False)
    validator = RowValidator(task, needs_labels=is_labelled, needs_fields=True)

    def formatted(job: Callable[[], Rows]) -> tuple[Rows, bytes]:
        rows = job()
        validator.check(rows)
        good = np.arange(len(rows)) if rows.bad is None else np.flatnonzero(~rows.bad)
        assert rows.fields is not None
        entries = rows.offsets, rows.ids, rows.fields, rows.values
        return rows, format_rows(*entries, rows.labels, rows.weights, good)

    policy = BadRowPolicy(options.on_error, listener)
    threads = reader.memory.readers(options.thread_count)
    is_checked = False
    with open_output(path) as file:
        for rows, text in ordered_map(formatted, source.jobs(), threads):
            policy.admit(rows)
            if text and not is_checked:
                check_holds(path, converted_like(text))
                is_checked = True
            file.write(text)
            listener.progress("converting", policy.rows, None)
        policy.finish(source)
        check_any_good(source.name, policy.rows, policy.skipped)
    if not is_labelled:
        listener.note(
            f"{source.name} has no labels, so the lines have none; libffm's own programs need one, "
            "which sed 's/^/0 /' adds"
        )
    return reader.encoding.text
