"""Gives each column of a log its role, as the options that say the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ffmcli.native.cells import Reads
from ffmcli.native.idmap import scoped_ids
from ffmcli.options.options import Options
from ffmcli.ranking import log_names
from ffmcli.ranking.event_tables import main_table
from ffmcli.ranking.log_sample import SampledColumn, sample_columns
from ffmcli.tables.guessing import FEW_VALUES, named_like_id
from ffmcli.tables.joined import JoinedTable
from ffmcli.tables.joins import own_name
from ffmcli.tables.roles import forced_kinds
from ffmcli.tables.table import Table
from ffmcli.util.arrays import U64, run_starts
from ffmcli.util.errors import OptionError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import listed

Columns = Sequence[SampledColumn]


def key_values(columns: Columns) -> U64:
    values = columns[0].values
    for column in columns[1:]:
        values = scoped_ids(column.values, values)
    return values


def without_twins(columns: Columns) -> list[SampledColumn]:
    """Of those that tell the same rows apart, such as an id and a name, keep the first."""
    kept: list[SampledColumn] = []
    for column in columns:
        if not any(map(column.matches, kept)):
            kept.append(column)
    return kept


def item_key(columns: Columns) -> SampledColumn:
    """Among the columns of --item, the id with the most values."""
    ids = [each for each in columns if each.may_be_id and not each.is_unique] or columns[:1]
    ids = [each for each in ids if not log_names.names_a_detail(each.name)] or ids
    return max(ids, key=lambda each: each.count)


def time_evidence(column: SampledColumn) -> int:
    """0 for none. What the cells are counts for more than any name."""
    if column.is_time_of_day:  # it orders one day's events only, so any date is better
        return 1
    name = column.name
    is_the_time, is_moment = log_names.names_the_time(name), log_names.names_a_moment(name)
    by_name = 0
    if is_the_time:
        by_name = 2
    elif log_names.names_an_action(name):
        by_name = 1
    is_other_number = named_like_id(name) or log_names.names_a_person(name)
    is_other_number = is_other_number or log_names.names_a_purchase(name)
    if column.reads == Reads.TIMES or (column.is_unix_time and not is_other_number):
        is_dated = column.reads == Reads.TIMES or is_moment or "time" in name.lower()
        return 5 + by_name if is_dated or by_name else 4
    if column.reads != Reads.NUMBERS:
        return 0
    if is_the_time:
        return 3
    if is_moment:
        return 2
    subject = log_names.subject(name)
    if subject in log_names.POSITIONS or column.count > log_names.PERIODS.get(subject, np.inf):
        return 1
    return 0


def find_time(columns: Columns, users: U64, items: U64, source: str, is_whole: bool) -> str | None:
    """Unless the sample `is_whole`, it may well be all of one day."""

    def may_be_time(column: SampledColumn) -> bool:
        if (is_whole and column.count < 2) or not time_evidence(column):
            return False
        if log_names.names_the_time(column.name):
            return True
        if column.reads == Reads.NUMBERS and log_names.subject(column.name) in log_names.POSITIONS:
            # A place on the page recurs for one user, and a place in the history does not.
            return len(np.unique(scoped_ids(column.values, users))) > 0.9 * len(users)
        if len(run_starts(column.values)) == column.count < len(np.unique(users)) / 2:
            return True  # the log is sorted by it
        return not (column.follows_from(users) or column.follows_from(items))

    found = [*filter(may_be_time, columns)]
    if not found:
        return None
    most = max(map(time_evidence, found))
    found = [each for each in found if time_evidence(each) == most]
    finest = max(found, key=lambda each: each.count)
    # A date beside its timestamp is the same time.
    if all(each is finest or is_rounding(each, finest) for each in found):
        return finest.name
    raise OptionError(
        f"{source}: any of {listed(each.name for each in found)} may be the events' time; name "
        "it with --time"
    )


def is_rounding(coarse: SampledColumn, fine: SampledColumn) -> bool:
    """Two plain names for the time mean one time, if the finer does not contradict the other."""
    if not (log_names.names_the_time(coarse.name) and log_names.names_the_time(fine.name)):
        return False
    return fine.is_unique or coarse.follows_from(fine.values)


def likely_users(columns: Columns, items: U64) -> list[SampledColumn]:
    """By their names if those tell, and else by what they hold."""
    for is_named in (log_names.names_a_person, log_names.names_a_login):
        named = [each for each in columns if is_named(each.name) and each.count]
        if len(named) > 1:
            named = [each for each in named if not each.follows_from(items)] or named
            named = [each for each in named if each.count > FEW_VALUES] or named
        if named:
            return without_twins(named)
    untimed = [each for each in columns if not time_evidence(each)]
    if len(untimed) == 1 and untimed[0].may_be_id and not log_names.names_a_detail(untimed[0].name):
        return untimed
    ids = [
        each
        for each in untimed
        if each.may_be_id and each.count > 1 and not each.is_unique
        if not (log_names.names_a_detail(each.name) or each.follows_from(items))
    ]
    if not ids:
        return []
    finest = max(ids, key=lambda each: each.count)
    if log_names.names_a_purchase(finest.name):  # what follows from it may be who bought
        return without_twins([e for e in ids if e is finest or e.follows_from(finest.values)])
    fewest = min(FEW_VALUES, finest.count // 4)  # such as a device, which is nobody's id
    return without_twins([each for each in ids if each.count > fewest])


def find_user(columns: Columns, items: U64, source: str) -> SampledColumn:
    first = columns[0]
    if len(columns) == 1 and not (
        first.reads == Reads.TIMES or log_names.names_the_time(first.name)
    ):
        return first
    found = likely_users(columns, items)
    if len(found) == 1:
        return found[0]
    raise OptionError(
        f"{source}: it is unclear who the user is; name one of "
        f"{listed(each.name for each in found or columns)} with --key"
    )


class GivenRoles:
    """What the options say of the log's own columns. A side table's go with its key."""

    def __init__(self, table: Table, options: Options) -> None:
        names, own = table.names, main_table(table).names.names
        self.item = names.several(options.item, "--item")
        self.key = names.several(options.key, "--key")
        self.ignored = names.several(options.ignore, "--ignore")
        self.label = options.label and names.one(options.label, "--label")
        self.weight = options.weight and names.one(options.weight, "--weight")
        self.time = options.time and names.one(options.time, "--time")
        self.order_by = options.order_by and names.one(options.order_by, "--order-by")
        self.kinds = forced_kinds(names, options)
        joins = table.joins if isinstance(table, JoinedTable) else ()
        self.join_keys = {own_name(names, key) for join in joins for key in join.keys}
        chosen = names.several(options.columns, "--columns")
        self.asked = {*chosen, *self.kinds, *self.key, *self.join_keys}
        usable = {*(chosen or set(own) - names.index), *self.kinds}.difference(self.ignored)
        usable |= {*self.key, *self.join_keys}
        taken = {*self.item, self.label, self.weight, self.time}
        self.open = [name for name in own if name in usable and name not in taken]
        self.are_own = set(self.item + self.key) <= set(own)


def decide_roles(table: Table, options: Options, listener: Listener) -> dict[str, Any]:
    """Return `item`, `key`, `time` and `ignore` for a new model, and say what they are."""
    given = GivenRoles(table, options)
    if not (given.open and given.are_own):  # `TableForm` says what is wrong
        return {}
    wanted = [*given.item, *given.open]
    sample, is_whole = sample_columns(main_table(table), wanted, options.memory_limit)
    if not len(sample[wanted[0]].values):
        return {}

    # Who chose what.
    item = [name for name in given.key if name in given.item]
    item = item or [item_key([sample[name] for name in given.item]).name]
    items = key_values([sample[name] for name in item])
    user = [name for name in given.key if name in given.open]
    if not user:
        candidates = [sample[name] for name in given.open if name != given.order_by]
        user = [find_user(candidates or [sample[given.open[0]]], items, table.name).name]
    users = key_values([sample[name] for name in user])

    # When.
    rest = [name for name in given.open if name not in user]
    untyped = [name for name in rest if name not in given.kinds and name not in given.ignored]
    time = given.time
    if not time and given.order_by in untyped:
        time = given.order_by
    time = time or find_time([sample[name] for name in untyped], users, items, table.name, is_whole)

    # What describes either.
    of_item, of_user, context, left_out = [], [], [], []
    for name in rest:
        if name == time:
            continue
        if sample[name].follows_from(items):
            of_item.append(name)
        elif sample[name].follows_from(users) and not log_names.names_a_purchase(name):
            of_user.append(name)
        elif name in given.asked:
            context.append(name)
        else:
            left_out.append(name)

    roles = {
        "the user": user,
        "the item": item,
        "the time": [time] if time else [],
        "the label": [given.label] if given.label else [],
        "the weight": [given.weight] if given.weight else [],
        "describing the user": of_user,
        "describing the item": [name for name in given.item if name not in item] + of_item,
        "further context": context,
        "left out": given.ignored,
        "left out, as neither the user's nor the item's (--columns takes them)": left_out,
    }
    for role, names in roles.items():
        if names:
            listener.note(f"{role}: {', '.join(map(quoted, names))}")
    return {
        "item": [*given.item, *of_item],
        "key": [*user, *item],
        "time": time,
        "ignore": [*given.ignored, *left_out],
    }
