"""Which of the text forms a data set has."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ffmcli.util.arrays import U64
from ffmcli.util.errors import DataError

ROWS_ASKED, FEWEST_ROWS, ROWS_COMPARED = 25, 4, 500
# Numbers that rise along each row are ids if a row has MANY_IDS, or if the highest is below
# DENSE_RANGE times the count of different ones.
MANY_IDS, DENSE_RANGE = 6, 10
# Numbers are hashed ids if a row has FEWEST_HASHED, and each position's highest is above
# HASHED_RANGE, and within MOST_RANGE_RATIO of the other positions'.
FEWEST_HASHED, HASHED_RANGE, MOST_RANGE_RATIO = 3, 1 << 12, 64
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


def are_plainly_ids(rows: U64) -> bool:
    """One-hot ids rise along a row, and hashed ones fill one wide range. Rows have one length."""
    if (rows[:, 1:] > rows[:, :-1]).all() and rows.shape[1] > 1:
        is_dense = rows.max() < DENSE_RANGE * len(np.unique(rows))
        if is_dense or rows.shape[1] >= MANY_IDS:
            return True
    highest = rows.max(axis=0)
    is_wide = highest.min() >= max(HASHED_RANGE, highest.max() // MOST_RANGE_RATIO)
    return bool(is_wide and rows.shape[1] >= FEWEST_HASHED)


def check_bare_ids(text: bytes, name: str) -> None:
    """Dense rows and a table's columns parse as bare ids too, but always have one length."""
    lines = (match[0].partition(b"#")[0] for match in ROW_START.finditer(text))
    rows = [line.split()[1:] for line in islice(lines, ROWS_COMPARED)]
    if len(rows) < FEWEST_ROWS or len({*map(len, rows)}) > 1 or not rows[0]:
        return
    if not all(re.fullmatch(rb"[-+.\deE]+", token) for row in rows[1:] for token in row):
        return
    shape = f"{name} has {len(rows[0]) + 1} numbers in each of its first rows"
    cure = "name the label's column with --label, as in --label 1, or add --format ffm for ids"
    if sum(len({*row}) < len(row) for row in rows) > len(rows) // 2:
        raise DataError(
            f"{shape}, and they repeat within a row, so they are columns and not bare ids; {cure}"
        )
    if not all(re.fullmatch(rb"\d{1,20}", token) for row in rows for token in row):
        return  # the parser names what is wrong
    ids = [[min(int(token), 2**64 - 1) for token in row] for row in rows]
    if not are_plainly_ids(np.array(ids, np.uint64)):
        raise DataError(f"{shape}, so it may be a table, or a label and bare ids; {cure}")
