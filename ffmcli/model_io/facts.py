"""What `ffm info` and Python's `Model.info` say of a model."""

from typing import Any

from ffmcli.model.model import Model
from ffmcli.model_io.naming import Naming, class_labels, encoding_of, trees_of
from ffmcli.model_io.schema import settings_to_header


def facts_of(model: Model) -> dict[str, Any]:
    settings, vocabulary = settings_to_header(model.settings), model.vocabulary
    unused = model.settings.solver.unused_options
    facts = {
        **{name: settings.pop(name) for name in ("model", "task", "factors")},
        "features": len(vocabulary),
        "fields": len(vocabulary.field_ids),
        **{name: settings.pop(name) for name in ("linear", "norm")},
    }
    if settings.pop("classes"):
        facts["classes"] = class_labels(model)
    for name in ("ignored_fields", "item", "key"):
        if words := settings.pop(name, ()):
            facts[name] = list(words)
    for name in ("item_fields", "has_offset", "weights_are_counts"):  # their columns are shown
        settings.pop(name, None)
    if "draws" in settings:
        settings["draws"] = model.columns  # a short run keeps fewer than were asked for
    if model.file_format != "libffm":  # whose file does not say how it was trained
        facts |= {
            "epochs": model.epochs,
            "names": vocabulary.names is not None,
            "per_field_ids": vocabulary.per_field_ids,
            "weight_bits": 8 * model.weights.vectors.itemsize,
            "optimizer_state": model.accumulators is not None,
            **{name: value for name, value in settings.items() if name not in unused},
        }
    if model.further_terms:
        facts["terms"] = [term.name for term in model.further_terms]
    if trees := trees_of(model):
        names, crosses = Naming(model).tree_columns, dict.fromkeys(trees.statistics.crosses)
        facts["trees"] = len(trees.forest.roots)
        facts["crosses"] = [[names[column] for column in each] for each in crosses if len(each) > 1]
    if model.encoding:
        encoding = encoding_of(model)
        facts |= {"label": encoding.label} if encoding.label else {}
        facts |= {
            name: column for name in ("out_of", "offset") if (column := getattr(encoding, name))
        }
        facts["columns"] = {column.name: column.kind for column in encoding.columns}
        if encoding.joins:
            facts["joins"] = [
                {
                    "keys": [column.name for column in join.keys],
                    "columns": [column.name for column in join.columns],
                    "rows": join.rows,
                }
                for join in encoding.joins
            ]
    return facts | {"id": model.id} | model.provenance.to_header()
