"""Decides how a column reads cells such as 1,234 and 1/2/2024, from the cells around them."""

from collections.abc import Iterable

from ffmcli.encoding.columns import Column
from ffmcli.native.cells import Convention

USUAL, SWAPPED, DEPENDS, BINDING = map(int, Convention)


def only_shown(shows: int) -> int:
    """The convention that some cells need, unless others need the other one. Else 0."""
    shown = shows & (USUAL | SWAPPED)
    return 0 if shown == USUAL | SWAPPED else shown


def together(shows: Iterable[int]) -> int:
    total = 0
    for each in shows:
        total |= each
    return total


class DateOrder:
    """The first date that can be read only one way decides for a column that comes in pieces.
    Once the order of the training data has been used for a row, it stays."""

    def __init__(self, column: Column, given: int) -> None:
        self.convention = given | BINDING if given else column.convention
        self.has_assumed = False

    @property
    def is_decided(self) -> bool:
        return bool(self.convention & BINDING)

    def see(self, shows: int) -> None:
        """Take note of what the next rows' cells show."""
        if self.is_decided:
            return
        if shown := only_shown(shows):
            self.convention = (self.convention if self.has_assumed else shown) | BINDING
        elif self.convention and shows & DEPENDS:
            self.has_assumed = True
