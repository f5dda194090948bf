"""Warns of events that a ranking model would learn the wrong thing from."""

import numpy as np

from ffmcli.ranking.event_forms import CONTEXT, EventForm, TextForm
from ffmcli.ranking.events import Events
from ffmcli.ranking.keys import KeyIndex
from ffmcli.ranking.pairs import pair_keys
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import Array
from ffmcli.util.errors import quoted

MOST_COMPARED, FEWEST_REPEATS = 100_000, 50


def follows_from_item(values: Array, items: Array) -> bool:
    """Whether each item's events all have one value, which could not be by chance."""
    numbers, counts = np.unique(values, return_inverse=True, return_counts=True)[1:]
    item_count = len(np.unique(items))
    return bool(
        len(items) - item_count >= FEWEST_REPEATS
        and counts.max() < (1 - 1 / FEWEST_REPEATS) * len(values)
        and len(np.unique(pair_keys(items, numbers))) == item_count
    )


def warnings_on(
    events: Events, keys: tuple[KeyIndex, KeyIndex], vocabulary: Vocabulary, form: EventForm
) -> list[str]:
    warnings, names = [], form.names_of(CONTEXT, vocabulary)
    if isinstance(form, TextForm) and len(names) > 1:  # a table's columns have their roles
        sample = slice(None, None, len(events.pairs) // MOST_COMPARED + 1)
        contexts = events.contexts.take(events.pairs.row_of()[sample])
        items = keys[1].of_row[events.pairs.partners[sample]]
        for name in names:
            values = contexts.within(vocabulary.features_in(form.fields_of([name])))
            if follows_from_item(values.signatures(), items):
                warnings.append(
                    f"{quoted(name)} follows from the item, so as a context it gives the item "
                    "away; add it to --item, or leave it out with --ignore"
                )
    if (
        len(events.pairs) >= FEWEST_REPEATS
        and keys[0].count == len(events.pairs)
        and len(names) <= 1
    ):
        warnings.append(
            "no context has two items, so nothing can be learned but their popularity; is "
            f"{quoted(names[0])} the user?"
        )
    return warnings
