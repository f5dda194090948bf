"""What the options say of each column."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from ffmcli.encoding.columns import (
    BinnedCategories,
    Bins,
    Categories,
    Column,
    Lists,
    Numbers,
    RawNumbers,
    ScaledNumbers,
)
from ffmcli.encoding.encoding import Encoding
from ffmcli.native.cells import Reads
from ffmcli.options.options import ColumnOptions
from ffmcli.options.spec import flag
from ffmcli.rows.vocabulary import check_field_count
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.names import Names, listed

FLAGGED_KINDS = Categories, Bins, ScaledNumbers, RawNumbers


@dataclass(frozen=True)
class Role:
    """What a flag or the model has decided. Where a member is None, the data decides."""

    kind: type[Column] | None = None
    separator: str = ""
    reads: Reads | None = None
    match: str = "folded"
    convention: int = 0

    @classmethod
    def of(cls, column: Column) -> "Role":
        separator = column.separator if isinstance(column, Lists) else ""
        return cls(type(column), separator, column.reads, column.match, column.convention)

    @property
    def flag(self) -> str:
        return f"--{self.kind.kind}" if self.kind else ""

    @property
    def is_standardised(self) -> bool:
        return self.kind is ScaledNumbers


@dataclass(frozen=True)
class Roles:
    label: str  # empty for events without one
    weight: str | None
    features: dict[str, Role]
    only_numbers: Sequence[str] = ()  # the features in which a word makes a bad row
    label_words: list[str] | None = None  # as in an encoding, once they are known
    basket_separator: str | None = None  # from --multi, for the item of a ranking
    has_event_types: bool = False  # so that no label is bad
    out_of: str | None = None
    offset: str | None = None

    @property
    def special(self) -> list[str]:
        """The columns that are read, and are no features."""
        return [*filter(None, [self.label, self.weight, self.out_of, self.offset])]

    @property
    def wanted(self) -> list[str]:
        return list(dict.fromkeys([*self.special, *self.features]))


def forced_kinds(names: Names, options: ColumnOptions) -> dict[str, Role]:
    asked = []
    for kind in FLAGGED_KINDS:
        role = Role(kind, reads=None if kind is Categories else kind.reads)
        chosen = getattr(options, kind.kind.replace("-", "_"))
        asked += [(name, role) for name in names.several(chosen, role.flag)]
    for choice in options.multi:
        columns, _, separator = choice[:-1].rpartition("=")
        if not columns:
            raise OptionError(
                f"--multi takes COLUMN=SEPARATOR, as in 'genres=|', not {quoted(choice)}"
            )
        role = Role(Lists, separator + choice[-1], Reads.TEXT)
        asked += [(name, role) for name in names.several([columns], "--multi")]
    forced: dict[str, Role] = {}
    for name, role in asked:
        if forced.setdefault(name, role) != role:
            raise OptionError(f"column {quoted(name)} is both {forced[name].flag} and {role.flag}")
    return forced


def basket_column(item: Sequence[str], key: Sequence[str]) -> str | None:
    """The one that identifies the item, so that a list there is several events."""
    ids = [name for name in item if name in key] or item
    return ids[0] if len(ids) == 1 else None


def id_columns(names: Names, options: ColumnOptions, ignored: Set[str | None]) -> list[str]:
    """Those that tell items or contexts apart, so that their numbers are only names."""
    item = names.several(options.item, "--item")
    for name in ignored & set(item[:1]):
        raise OptionError(f"--item {quoted(str(name))} is also the label, weight, time or ignored")
    used = names.several(options.columns, "--columns") or names.names
    used = [name for name in used if name not in ignored and name not in names.index]
    others = [name for name in used if name not in item]
    ids = [*item[:1], *names.several(options.key, "--key"), *(others if len(others) == 1 else [])]
    return [name for name in ids if name in used]


def special_column(
    option: str, names: Names, options: ColumnOptions, old: Encoding | None
) -> str | None:
    if given := getattr(options, option):
        return names.one(given, flag(option))
    return getattr(old, option) if old else None


def read_roles(names: Names, options: ColumnOptions, old: Encoding | None) -> Roles:
    """With an `old` encoding its columns keep their kinds, and --columns may add others."""
    label = names.one(options.label, "--label") if options.label else old.label if old else ""
    if options.task.needs_labels and not label:
        raise OptionError(f"name the label's column with --label; there are {listed(names.names)}")
    weight, out_of, offset = (
        special_column(option, names, options, old) for option in ("weight", "out_of", "offset")
    )
    for name in filter(None, [out_of, offset]):
        if [label, weight, out_of, offset].count(name) > 1:
            raise OptionError(
                f"column {quoted(name)} can be only one of --label, --weight, --out-of and --offset"
            )
    if old and offset and not old.offset:
        raise OptionError("--offset conflicts with the model being continued, which has none")
    if old and out_of and (old.weight or old.label_words):
        raise OptionError(
            "--out-of conflicts with the model being continued, whose rows had a --weight or "
            "words as labels"
        )
    if old and not options.out_of and old.task.is_classification:
        out_of = out_of if out_of and names.find(out_of) is not None else None  # single trials
    ignored = {label, weight, out_of, offset, *names.several(options.ignore, "--ignore")}
    if options.time:
        ignored.add(names.one(options.time, "--time"))
    chosen = names.several(options.columns, "--columns")
    forced = forced_kinds(names, options)
    basket_separator = None
    if options.item and (not old or old.basket_separator):
        item, key = names.several(options.item, "--item"), names.several(options.key, "--key")
        if (basket := basket_column(item, key)) and forced.get(basket, Role()).separator:
            basket_separator = forced.pop(basket).separator
    if old and basket_separator not in (None, old.basket_separator):
        raise OptionError(
            f"the model's baskets are divided by {quoted(old.basket_separator or '')}"
        )
    if options.item and not old:
        forced = dict.fromkeys(id_columns(names, options, ignored), Role(Categories)) | forced
    if not (chosen or old):
        chosen = [name for name in names.names if name in forced or name not in names.index]
    features = {}
    for column in old.columns if old else ():
        own = names.names[at] if (at := names.find(column.name)) is not None else column.name
        agreeing = [f"--{column.kind}"]
        if isinstance(column, BinnedCategories):
            agreeing = ["--categorical", "--binned"]
        if own in ignored or (own in forced and forced[own].flag not in agreeing):
            raise OptionError(f"column {quoted(own)} is {column.kind} in the model, and stays so")
        features[column.name] = Role.of(column)
        ignored.add(own)
        forced.pop(own, None)
    features |= {name: forced.get(name, Role()) for name in chosen if name not in ignored}
    for name in forced.keys() - features.keys():
        raise OptionError(f"{forced[name].flag} names {quoted(name)}, which is not a feature")
    if not features:
        hint = "; if it has more, give their --delimiter" * (len(names.names) == 1)
        raise DataError(f"{names.source} has no column left to learn from{hint}")
    check_field_count(len(features))
    only_numbers = [name for name, role in forced.items() if role.reads == Reads.NUMBERS]
    for column in old.columns if old else ():
        if isinstance(column, Numbers) and column.words == "none":
            only_numbers.append(column.name)
    label_words = old.label_words if old else [] if out_of else None
    has_types = bool(old.event_types if old else options.task.ranks and options.positive)
    return Roles(
        label,
        weight or None,
        features,
        only_numbers,
        label_words,
        basket_separator,
        has_types,
        out_of,
        offset,
    )
