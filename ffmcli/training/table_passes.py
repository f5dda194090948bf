"""The passes over a training table that come before its rows are encoded."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ffmcli.data.reader import Reader
from ffmcli.rows.rows import Source
from ffmcli.rows.splits import Splitter
from ffmcli.training.ordered_splits import OrderedSplitter
from ffmcli.training.request import Request
from ffmcli.util.listeners import Listener

if TYPE_CHECKING:  # the tables' libraries are optional, and slow to import
    from ffmcli.tables.profile import Profile
    from ffmcli.tables.roles import Roles
    from ffmcli.tables.table import Table


@dataclass
class TablePasses:
    """Held-out rows must not shape the encoding, so they are found before values are counted."""

    request: Request
    listener: Listener
    splitter: Splitter | None  # None until the keys are read, where splitting needs them
    also_counted: "Table | None" = None

    def splitter_for(self, table: "Table", label: str, roles: "Roles | None" = None) -> Splitter:
        from ffmcli.tables.roles import Roles
        from ffmcli.tables.split_keys import read_split_keys

        if not self.splitter:
            options = self.request.options
            keys = read_split_keys(table, roles or Roles(label, None, {}), options, self.listener)
            self.splitter = OrderedSplitter(keys, options, table.name, table.batching.memory)
        return self.splitter

    def profile(self, reader: Reader, table: "Table | Source", is_only: bool) -> "Profile | None":
        """Count the training rows' cells, if an encoding is to be fitted to them."""
        if isinstance(table, Source) or not (roles := reader.roles_to_fit(table, is_only)):
            return None
        from ffmcli.tables.profile import take_profile

        options, listener = self.request.options, self.listener
        splitter = self.splitter_for(table, roles.label, roles)
        split = splitter.holdout() if self.request.holds_out else None
        if not options.task.pools_rare_values:  # so a held-out value needs a feature too
            split = None
        profile = take_profile(table, roles, split, options, listener)
        if self.also_counted:
            roles = replace(roles, weight=None)
            profile.merge(take_profile(self.also_counted, roles, None, options, listener))
        return profile
