"""Tells the rows of a table that are not data: rules, counts, totals, units and footnotes."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ffmcli.encoding.cells import NUMBERS
from ffmcli.encoding.columns import DECIMALS

Row = Mapping[Any, Any]  # cells by column; only those that are text are looked at
SAMPLE_ROWS = 50
FEWEST_ROWS = 3  # that show what a column holds
FEWEST_ADDENDS = 8  # of a sum that no word announces; fewer add up to a later number by chance
ROUNDING = 1e-5  # of a sum, as a share of it
SUMMARY_WORDS = (
    "total", "totals", "grand total", "subtotal", "sub-total", "sum", "average", "avg", "mean",
    "summe", "gesamt", "gesamtergebnis", "totale", "totaal", "total général", "total general",
    "suma", "somme", "итого", "всего", "合计", "总计", "合計", "합계",
)  # fmt: skip
SUMMARY_SPELLINGS = frozenset(
    spell(word) + end
    for word in SUMMARY_WORDS
    for spell in (str.lower, str.upper, str.title, str.capitalize)
    for end in ("", ":")
)
# A whole line that a database shell or Markdown draws, or on which a shell counts the rows.
DECORATION = (
    r"[-=+|:,;\t ]*(?:---|===)[-=+|:,;\t ]*|```\w*"
    r"|\(\d+ rows?(?: affected)?\)|\d+ rows? (?:selected\.|in set.*)"
)
EMPTY = re.compile(r"(?i)|[-?]|n/?a|nan|null|none|\\n|#.*[!?]|#n/a")
FIGURE = re.compile(r"[^\w]*\d[\W\deETZ]*")  # a number or a date, however it is written
CURE = "remove the row, or add --on-error skip"


def filled_cells(row: Row) -> dict[Any, str]:
    cells = ((column, cell.strip()) for column, cell in row.items() if isinstance(cell, str))
    return {column: cell for column, cell in cells if not EMPTY.fullmatch(cell)}


def words_of(cells: Mapping[Any, str]) -> dict[Any, str]:
    return {column: cell for column, cell in cells.items() if not FIGURE.fullmatch(cell)}


def amount(cell: Any, decimal: str) -> float:
    """The cell's number. Anything else counts as 0."""
    number = NUMBERS.read_one(cell, DECIMALS[decimal])[1] if isinstance(cell, str) else 0.0
    return 0.0 if math.isnan(number) else number


class Sample:
    """A table's first rows, against which an odd one is judged.

    Each `why_` method returns the message for a row that is not data, and else None.
    """

    def __init__(self, decimal: str = ".") -> None:
        self.decimal = decimal
        self.rows: list[Row] = []

    @property
    def room(self) -> int:
        return SAMPLE_ROWS - len(self.rows)

    def others(self, row: Row) -> list[dict[Any, str]]:
        """The filled cells of the other rows, without those that may be totals themselves."""
        rows = (filled_cells(other) for other in self.rows if other != row)
        return [cells for cells in rows if SUMMARY_SPELLINGS.isdisjoint(cells.values())]

    def why_summary(self, row: Row) -> str | None:
        """Judge a row in any place. A brand may be called Total, so the word is not enough."""
        cells = filled_cells(row)
        words = words_of(cells)
        if len(words) != 1 or SUMMARY_SPELLINGS.isdisjoint(words.values()):
            return None
        if not (others := self.others(row)):
            return None
        always_words = set.intersection(*(set(words_of(other)) for other in others))
        if (
            always_words - words.keys()
            or holds_figures(others, *words)
            or self.columns_that_could_be_sums(cells, others, FEWEST_ROWS)
        ):
            return f"the row sums up other rows, and is not data; {CURE}"
        return None

    def why_footnote(self, row: Row) -> str | None:
        """Judge the last row: it may be one remark, in a column of numbers."""
        return self.why_units(row) if len(filled_cells(row)) == 1 else None

    def why_units(self, row: Row) -> str | None:
        """Judge the first row: it may have only words of its own, also in columns of numbers."""
        cells = filled_cells(row)
        if not cells or len(words_of(cells)) < len(cells):
            return None
        others = self.others(row)
        recurs = any(other.get(column) == cells[column] for other in others for column in cells)
        if recurs or len(others) < FEWEST_ROWS or len(row) == 1:
            return None
        if not any(holds_figures(others, column) for column in cells):
            return None
        return f"the row has words where the others have numbers, like units or a note; {CURE}"

    def why_sum(self, row: Row, rows_above: Callable[[], Iterable[Row]]) -> str | None:
        """Judge the last row, by arithmetic. Only if it may be a sum is the table read for that."""
        cells = filled_cells(row)
        words = words_of(cells)
        is_announced = not SUMMARY_SPELLINGS.isdisjoint(words.values())
        if len(words) > 1 and not is_announced:
            return None
        if is_announced:
            columns = [column for column in cells if amount(cells[column], self.decimal)]
        else:
            others = [other for other in self.rows if other != row]
            columns = self.columns_that_could_be_sums(cells, others, FEWEST_ADDENDS)
        if not columns:
            return None
        own = {column: amount(cells[column], self.decimal) for column in columns}
        sums, count = dict.fromkeys(columns, 0.0), 0
        for above in rows_above():
            count += 1
            for column in columns:
                sums[column] += amount(above.get(column), self.decimal)
            # A running number, or one large value, is soon overtaken.
            if not is_announced and all(sums[column] > 2 * own[column] for column in columns):
                return None
        for column, total in sums.items():
            is_sum = math.isclose(own[column], total, rel_tol=ROUNDING)
            is_mean = is_announced and math.isclose(own[column] * count, total, rel_tol=0.002)
            if count > 1 and (is_sum or is_mean):
                return f"the row sums up those above it, and is not data; {CURE}"
        return None

    def columns_that_could_be_sums(
        self, cells: Mapping[Any, str], others: Iterable[Row], fewest: int
    ) -> list[Any]:
        """Those in which the row has at least the sum of the `others`."""
        amounts = {column: amount(cell, self.decimal) for column, cell in cells.items()}
        room = {column: own * (1 + ROUNDING) for column, own in amounts.items() if own > 0}
        addends = dict.fromkeys(room, 0)
        for other in others:
            for column in list(room):
                if addend := amount(other.get(column), self.decimal):
                    room[column] -= addend
                    addends[column] += 1
                if room[column] < 0:
                    del room[column]
        return [column for column in room if addends[column] >= fewest]


def holds_figures(rows: Iterable[Mapping[Any, str]], column: Any) -> bool:
    cells = [row[column] for row in rows if column in row]
    return bool(cells) and all(map(FIGURE.fullmatch, cells))


def mark_summaries(records: dict[int, Any], sample: Sample) -> None:
    """Replace each record that sums up others by a message. The first ones join the sample."""
    rows = {line: record for line, record in records.items() if isinstance(record, dict)}
    if sample.room:
        sample.rows += list(rows.values())[: sample.room]
    for line, row in rows.items():
        if not SUMMARY_SPELLINGS.isdisjoint(row.values()):
            records[line] = sample.why_summary(row) or row
