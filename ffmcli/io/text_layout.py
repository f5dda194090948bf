"""Which of the text forms a data set has."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ffmcli.core.errors import DataError
from ffmcli.core.events import Listener

ROWS_ASKED, FEWEST_ROWS = 25, 4
CLEAR_VOTES = 3
# Up to three tokens of each line that is neither blank nor a comment.
ROW_START = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*((?!\xef\xbb\xbf)[^\s#]\S*)"
    rb"(?:[ \t]+([^\s#]\S*))?(?:[ \t]+([^\s#]\S*))?.*",
    re.MULTILINE,
)


class RowFormat(NamedTuple):
    parts: int  # of an entry: 3 is field:id:value, 2 is id:value, 1 is a bare id
    labelled: bool
    is_tentative: bool = False  # too few rows have come to tell an odd one from the rule


def layout_of(tokens: Sequence[bytes | None], no_labels: bool) -> RowFormat:
    colons = [token.count(b":") for token in tokens if token]
    most = min(max(colons), 2)
    if (tokens[0] or b"").startswith(b"qid:") and len(colons) > 1:
        return RowFormat(most + 1, False)
    return RowFormat(most + 1, (colons[0] < most or not most) and not no_labels)


def layout_of_line(line: bytes) -> RowFormat:
    match = ROW_START.match(line)
    return layout_of(match.groups(), False) if match else RowFormat(3, False)


class LayoutVote:
    """The first rows vote, so that a header or one broken row is blamed, not all the others."""

    def __init__(self, no_labels: bool, prefers_fields: bool) -> None:
        self.no_labels, self.prefers_fields = no_labels, prefers_fields
        self.votes: Counter[RowFormat] = Counter()

    def add(self, text: bytes) -> None:
        rows = (match.groups() for match in ROW_START.finditer(text))
        with_entries = (row for row in rows if self.no_labels or row[1] or b":" in row[0])
        for tokens in islice(with_entries, ROWS_ASKED):
            self.votes[layout_of(tokens, self.no_labels)] += 1

    @property
    def winner(self) -> RowFormat:
        def rank(layout: RowFormat) -> tuple[int, bool, int]:
            return self.votes[layout], (layout.parts == 3) == self.prefers_fields, layout.parts

        return max(self.votes, key=rank, default=RowFormat(3, not self.no_labels))

    @property
    def is_clear(self) -> bool:
        return self.votes[self.winner] >= CLEAR_VOTES


def doubt_bare_ids(text: bytes, name: str, listener: Listener) -> None:
    """Dense rows and a table's columns parse as bare ids too, but always have one length."""
    lines = (match[0].partition(b"#")[0] for match in ROW_START.finditer(text))
    rows = [line.split()[1:] for line in islice(lines, ROWS_ASKED)]
    if len(rows) < FEWEST_ROWS or len({*map(len, rows)}) > 1:
        return
    if not all(re.fullmatch(rb"[-+.\deE]+", token) for row in rows[1:] for token in row):
        return
    shape = f"{name} has {len(rows[0]) + 1} numbers in each of its first rows"
    if sum(len({*row}) < len(row) for row in rows) > len(rows) // 2:
        raise DataError(
            f"{shape}, and they repeat within a row, so they are columns and not bare ids; "
            "train with --label 1 if the label is first, or add --format ffm if they are ids"
        )
    if all(token.isdigit() for row in rows for token in row):
        listener.warn(
            f"{shape}, which are read as a label and bare ids; if it is a table, name the label's "
            "column with --label, and if not, add --format ffm"
        )
