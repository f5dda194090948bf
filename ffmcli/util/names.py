"""Finds columns by what a user calls them."""

import re
from collections.abc import Iterable, Sequence

from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.formulas import ESCAPE, is_formula

LISTED = 12
COMMENT_MARK = re.compile(r"^(?:#+|%|//)\s*(?=\S)")
PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|")  # polars leaves it empty


def listed(words: Iterable[str]) -> str:
    every = list(words)
    shown = ", ".join(map(quoted, every[:LISTED]))
    return f"{shown}, ..." if len(every) > LISTED else shown


def left_out(source: str, names: Iterable[str]) -> str:
    """The note for columns that a stream brings, and that the model cannot take there."""
    return (
        f"{source}: leaving out {listed(names)}, which the model lacks; `ffm train --init` adds "
        "columns with --columns"
    )


def column_numbers(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def plain_name(name: str) -> str:
    """Without case, or the comment mark that a header may start with."""
    return COMMENT_MARK.sub("", name.strip()).casefold()


def given_names(choices: Sequence[str]) -> list[str]:
    """From --column-names: one list with commas, or several names, which may then have commas."""
    names = [name.strip() for name in (choices[0].split(",") if len(choices) == 1 else choices)]
    if "" in names or len(set(names)) < len(names):
        raise OptionError(f"--column-names needs a different name for each column: {listed(names)}")
    return names


class Names:
    def __init__(self, names: Sequence[str], source: str, index: Iterable[str] = ()) -> None:
        """The `index` columns only name the rows, so they are features only by request."""
        self.names, self.source = list(names), source
        self.index = {*index, *filter(PANDAS_INDEX.fullmatch, names)}
        self.exact: dict[str, list[int]] = {}
        self.folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self.exact.setdefault(name, []).append(position)
            self.folded.setdefault(name.casefold(), []).append(position)

    def find(self, name: str) -> int | None:
        """Letter case matters only where it tells two columns apart."""
        found = self.exact.get(name) or self.folded.get(name.strip().casefold(), [])
        if not found and is_formula(name):  # as our own CSV has it
            found = self.exact.get(ESCAPE + name, [])
        if len(found) > 1:
            raise DataError(f"{self.source} has {len(found)} columns named {quoted(name)}")
        if found:
            return found[0]
        return 0 if self.names and plain_name(self.names[0]) == plain_name(name) else None

    def missing(self, what: str) -> str:
        hint = ""
        if len(self.names) == 1 and re.search(r"[^\w ]", self.names[0]):
            hint = "; if that is several, give their --delimiter"
        elif self.names == column_numbers(len(self.names)):
            hint = "; it has no header, so give a number, or name them with --column-names"
            hint = hint if self.names[1:] else "; if it has more, give their --delimiter"
        return f"{self.source} has no column {what}; it has {listed(self.names)}{hint}"

    def one(self, name: str, flag: str) -> str:
        chosen = self.several([name], flag)
        if len(chosen) != 1:
            raise OptionError(f"{flag} takes one column, not {quoted(name)}")
        return chosen[0]

    def several(self, choices: Iterable[str], flag: str) -> list[str]:
        """Each choice is a name, a number from 1, a range, or a list of those with commas."""
        chosen = []
        for choice in choices:
            for item in [choice] if self.find(choice) is not None else choice.split(","):
                span = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", item)
                if (position := self.find(item)) is not None:
                    chosen.append(self.names[position])
                elif span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= len(self.names):
                    chosen += self.names[int(span[1]) - 1 : int(span[2] or span[1])]
                else:
                    raise DataError(f"{flag}: {self.missing(quoted(item))}")
        return list(dict.fromkeys(chosen))


def check_distinct(names: Names, wanted: Sequence[str]) -> None:
    """A table that has only one of `id` and `ID` must not give it for both."""
    found: dict[int | None, str] = {}
    for name in wanted:
        if (at := names.find(name)) is not None and found.setdefault(at, name) != name:
            raise DataError(names.missing(quoted(found[at] if name in names.exact else name)))
