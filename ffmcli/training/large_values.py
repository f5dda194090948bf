"""Finds raw counts and the like, which drown a row's other entries."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64
from ffmcli.core.encoding import Encoding
from ffmcli.core.errors import quoted
from ffmcli.core.vocabulary import Vocabulary

LARGE = 10  # as a feature's mean magnitude
COMMON = 0.05  # of the rows
MOST_NAMED = 3


@dataclass(frozen=True)
class LargeValues:
    """Those of one field or, in rows without fields, of one feature."""

    kind: str
    id: int
    name: str
    mean: float
    beside_small: bool  # the rows have entries of ordinary size too


def find_large_values(
    vocabulary: Vocabulary, magnitudes: F64, rows: int
) -> tuple[LargeValues, ...]:
    """The largest come first."""
    large = np.flatnonzero(magnitudes > LARGE * vocabulary.counts)
    if not len(large):
        return ()
    kind, groups, ids, names = "feature", large, vocabulary.ids, vocabulary.names
    if vocabulary.has_fields:
        kind, groups = "field", vocabulary.fields[large].astype(np.int64)
        ids, names = vocabulary.field_ids, vocabulary.field_names
    counts = np.bincount(groups, vocabulary.counts[large])
    means = np.bincount(groups, magnitudes[large]) / np.maximum(counts, 1)
    beside_small = bool(vocabulary.counts.sum() - counts.sum() >= rows / 2)
    found = np.flatnonzero(counts >= COMMON * rows)
    return tuple(
        LargeValues(
            kind,
            int(ids[at]),
            str(ids[at]) if names is None else quoted(names[at]),
            float(means[at]),
            beside_small,
        )
        for at in found[np.lexsort((ids[found], -means[found]))]
    )


def large_values_warning(
    found: Sequence[LargeValues], norm: bool, encoding: Encoding | None
) -> str | None:
    """Normalising cures large values, if a row has no others."""
    if not found or (norm and not found[0].beside_small):
        return None
    shown = found[:MOST_NAMED]
    titles = [f"{each.kind} {each.name}" for each in shown]
    cure = "standardise them, take their logarithm, or bin them into features of value 1"
    if encoding and all(each.id < len(encoding.columns) for each in shown):
        names = [encoding.columns[each.id].name for each in shown]
        titles = [f"column {quoted(name)}" for name in names]
        cure = f"use --numeric or --binned for {shlex.quote(','.join(names))}, not --raw-numeric"
    places = [f"{title} (about {each.mean:.3g})" for title, each in zip(titles, shown, strict=True)]
    more = f" and {len(found) - len(shown):,} more" * (len(found) > len(shown))
    harm = "drown the other entries" if norm else "make the steps too long"
    return f"the large values in {', '.join(places)}{more} {harm}; {cure}"
