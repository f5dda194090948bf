"""Which of the text forms a data set has."""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

ROWS_ASKED = 25
# Up to three tokens of each line that is neither blank nor a comment.
ROW_START = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*((?!\xef\xbb\xbf)[^\s#]\S*)"
    rb"(?:[ \t]+([^\s#]\S*))?(?:[ \t]+([^\s#]\S*))?.*",
    re.MULTILINE,
)


class Layout(NamedTuple):
    parts: int  # of an entry: 3 is field:id:value, 2 is id:value, 1 is a bare id
    labelled: bool
    settled: bool = True  # false until a row has had an entry


def guess_layout(text: bytes, no_labels: bool, so_far: Layout | None = None) -> Layout:
    """The first rows vote, so that a header or one broken row is blamed, not all the others."""
    votes: Counter[Layout] = Counter()
    rows = (match.groups() for match in ROW_START.finditer(text))
    with_entries = (row for row in rows if no_labels or row[1] or b":" in row[0])
    for tokens in islice(with_entries, ROWS_ASKED):
        colons = [min(token.count(b":"), 2) for token in tokens if token]
        has_label = colons[0] < max(colons) or not max(colons)
        votes[Layout(max(colons) + 1, has_label and not no_labels)] += 1
    if not votes:
        return so_far or Layout(3, not no_labels, settled=False)
    return max(votes, key=lambda layout: (votes[layout], layout.parts))
