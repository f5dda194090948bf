"""What a cell of the label's column stands for."""

import math

from ffmcli.encoding.cells import NUMBERS, BadCell
from ffmcli.encoding.columns import DECIMALS, why_not_a_number
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.spellings import PLAIN_WORDS, SPACES
from ffmcli.native.cells import CellType, Fault, normal_text
from ffmcli.util.names import listed

NOT_A_WEIGHT = "is not a weight, which is a number of at least 0"


def label_word(text: str, decimal: str = ".") -> str:
    """The same for labels that look the same in any letter case, and for 2 and 2.0."""
    number = NUMBERS.read_one(text, DECIMALS[decimal])[1]
    return normal_text(text, True) if math.isnan(number) else f"{number:.15g}"


class Labels:
    def __init__(self, encoding: Encoding) -> None:
        self.column, self.words, self.decimal = (
            encoding.label,
            encoding.label_words,
            encoding.decimal,
        )
        self.spelled = {word.strip(SPACES): float(at) for at, word in enumerate(self.words) if word}
        self.known = {label_word(w, self.decimal): label for w, label in self.spelled.items()}
        if not self.words and encoding.task.has_positive_class:
            self.known = PLAIN_WORDS
        self.are_shares = encoding.task.takes_counts  # so that 2% is 0.02
        self.event_types = encoding.event_types
        if self.event_types:
            self.words, self.spelled = [*self.event_types], self.event_types
            self.known = {label_word(w, self.decimal): label for w, label in self.spelled.items()}

    def of(self, text: str, convention: int = 0) -> float:
        """NaN for a missing label. A type of event gives its weight, or 0 if it is not chosen."""
        _, number, _, form, _ = NUMBERS.read_one(text, convention)
        if not self.words and form in (CellType.NUMBER, CellType.CODE):
            return number / 100 if self.are_shares and "%" in text else number
        label = self.spelled.get(text.strip(SPACES))
        if label is None:
            label = self.known.get(label_word(text, self.decimal))
        if label is None:  # some files end each row with a full stop
            label = self.known.get(label_word(text.strip(SPACES).removesuffix("."), self.decimal))
        if label is not None or form == CellType.BLANK:
            return math.nan if label is None else label
        if self.event_types:
            return 0.0
        why = why_not_a_number(Fault.AMBIGUOUS if form == CellType.UNDECIDED else 0)
        if self.known:
            known = listed(filter(None, self.words)) or "0 and 1, false and true, no and yes"
            why = f"is not a known label; those are {known}"
        raise BadCell(self.column, text, why)
