"""Whether a model can learn from a row without harm. It depends only on the rows before."""

import math

import numpy as np

from ffmcli.model.settings import Settings
from ffmcli.native.stream import Outliers, Wild
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import MAX_FIELDS
from ffmcli.training.online.growing import GrowingModel
from ffmcli.util.errors import counted

MOST_EVICTED_SHARE = 1 / 4  # by one row
# Each field makes every feature of an FFM larger for good.
MOST_NEW_FIELDS, MOST_FIELD_GROWTH, FEWEST_ROWS = 256, 4, 100


def why_wild(model: GrowingModel, outliers: Outliers, row: Rows, label: float) -> str | None:
    weight = 1.0 if row.weights is None else float(row.weights[0])
    norm = math.sqrt(np.square(row.values, dtype=np.float64).sum())
    part = outliers.wild_part(model.totals, label, weight, norm)
    if part == Wild.LABEL:
        known = f"those so far are from {model.labels.lowest:g} to {model.labels.highest:g}"
        return f"the label {label:g} is wild: {known}"
    if part == Wild.WEIGHT:
        total, rows = model.weight_sums
        return f"the weight {weight:g} is wild: the mean so far is {total / rows:g}"
    if part == Wild.VALUES:
        largest = np.abs(row.values).max()
        return f"the value {largest:g} is wild: a million times those of the rows so far"
    return None


def usual_features(model: GrowingModel) -> float:
    """Estimate a row's number of features. Evictions lower the mean, so try the last row too."""
    usage = model.vocabulary["usage"]
    last_row = int((usage["last_seen"] == model.clock).sum())
    return max(last_row, int(usage["count"].sum()) / max(model.clock, 1))


def why_too_large(
    model: GrowingModel, settings: Settings, new_features: int, new_fields: int
) -> str | None:
    """Say why a row with so many new features and fields would not fit, under these settings."""
    size, fields = len(model.vocabulary), len(model.vocabulary.field_ids)
    if fields + new_fields > MAX_FIELDS:
        return f"more than {MAX_FIELDS:,} fields, the limit; are fields and ids swapped?"
    is_wide = new_fields > max(MOST_NEW_FIELDS, MOST_FIELD_GROWTH * fields)
    if is_wide and settings.model.is_field_aware and model.clock >= FEWEST_ROWS:
        return (
            f"the row brings {new_fields:,} new fields to a model of {fields:,}, and each feature "
            "would need a vector for each; if they are meant, add them with ffm train --init"
        )
    record_bytes = model.record_bytes(settings, new_fields)
    limit = model.limit_with(record_bytes)
    evicted = size + new_features - limit
    if new_features <= limit and (
        evicted <= MOST_EVICTED_SHARE * size or evicted <= 2 * usual_features(model)
    ):
        return None
    brought = counted(new_features, "new feature")
    if new_fields:
        brought += f" and {counted(new_fields, 'new field')}"
    harm = "do not fit in" if new_features > limit else "would evict much of"
    cure = f"--max-features {size + new_features}"
    if limit != settings.max_features:
        cure = model.memory_for(size + new_features, record_bytes)
    return f"the row's {brought} {harm} a model of {limit:,} features at most; it needs {cure}"
