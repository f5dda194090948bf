"""Makes a training table ready to be read as events."""

from collections.abc import Sequence
from typing import Any

from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.options.options import Options
from ffmcli.ranking.event_tables import events_for, with_baskets
from ffmcli.ranking.log_roles import decide_roles
from ffmcli.tables.roles import basket_column, forced_kinds
from ffmcli.tables.table import Table
from ffmcli.util.errors import DataError
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names


def kept_roles(options: Options, old: Model) -> dict[str, Any]:
    """The flags that trained a model name only some of the columns that got their role."""
    names = Names(
        [*dict.fromkeys([*encoding_of(old).table_columns, *old.settings.item])], "the model"
    )

    def is_part(choices: Sequence[str], whole: Sequence[str], flag: str) -> bool:
        try:
            return set(names.several(choices, flag)) <= set(whole)
        except DataError:  # a column that is new to the model
            return False

    own = {"item": old.settings.item, "key": old.settings.key}
    return {
        name: whole
        for name, whole in own.items()
        if is_part(getattr(options, name), whole, f"--{name}")
    }


def arrange_log(
    table: Table, options: Options, old: Model | None, listener: Listener
) -> tuple[Table, dict[str, Any]]:
    """Return the table with one item a row, and the options that its columns decide."""
    if old and not old.encoding:  # the reader refuses this
        return table, {}
    if old:
        return events_for(table, old, listener), kept_roles(options, old)
    names = table.names
    column = basket_column(
        names.several(options.item, "--item"), names.several(options.key, "--key")
    )
    kind = forced_kinds(names, options).get(column or "")
    table = with_baskets(table, column, kind.separator if kind else None)
    return table, decide_roles(table, options, listener)
