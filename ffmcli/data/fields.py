"""Finds fields of libffm text by what a user calls them."""

import re
from collections.abc import Iterable

from ffmcli.rows.vocabulary import MAX_FIELDS
from ffmcli.util.errors import OptionError, quoted


def field_words(choices: Iterable[str], named: bool, flag: str) -> tuple[str, ...]:
    """Each choice is a field as the rows have it, a range, or a list of those with commas."""
    items = [item.strip() for choice in choices for item in choice.split(",")]
    if named:
        return tuple(sorted(set(items)))
    numbers: set[int] = set()
    for item in items:
        span = re.fullmatch(r"([0-9]{1,20})(?:-([0-9]{1,20}))?", item)
        low, high = (int(span[1]), int(span[2] or span[1])) if span else (1, 0)
        if not low <= high < min(low + MAX_FIELDS, 2**64):
            raise OptionError(
                f"{flag} takes the number of a field in libffm text, not {quoted(item)}"
            )
        numbers.update(range(low, high + 1))
    return tuple(map(str, sorted(numbers)))
