"""A model for other programs: JSON, NumPy's npz, or a TSV of vectors."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from ffmcli.core.arrays import Array, spans
from ffmcli.core.errors import ModelError
from ffmcli.core.memory import machine_memory
from ffmcli.core.model import Model
from ffmcli.formats import libffm_model
from ffmcli.formats.naming import Naming, class_names
from ffmcli.formats.outputs import FORMULA, open_output
from ffmcli.native.spelling import spell_numbers

DIGITS = 9  # restore any 32-bit float
FLOATS_AT_ONCE = 1 << 18
TSV_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


def contents(model: Model) -> dict[str, Any]:
    """What JSON and npz both hold, under the model file's names where it has them."""
    settings, vocabulary, weights, naming = (
        model.settings,
        model.vocabulary,
        model.weights,
        Naming(model),
    )
    return {
        **{name: getattr(settings, name) for name in ("model", "task", "norm", "negative_rate")},
        "per_field_ids": vocabulary.per_field_ids,
        "classes": class_names(model),
        "encoding": (model.encoding or b"").decode(),
        "field_ids": vocabulary.field_ids,
        "field_names": naming.fields,
        "pools": vocabulary.signed_pools,
        "feature_ids": vocabulary.ids,
        "feature_names": [naming.value(feature) for feature in range(len(vocabulary))],
        "feature_fields": vocabulary.fields,
        "feature_counts": vocabulary.counts,
        "bias": weights.bias,
        "linear": weights.linear,
        "vectors": weights.vectors[..., : settings.factors],
    }


def flat_pieces(array: Array) -> Iterator[tuple[slice, Array]]:
    for part in spans(len(array), FLOATS_AT_ONCE * len(array) // max(array.size, 1)):
        yield part, array[part].reshape(part.stop - part.start, -1).astype(np.float64)


def write_json(model: Model, file: BinaryIO) -> None:
    """The weights are streamed, a feature a line."""
    members = contents(model)
    large = {name: members.pop(name) for name in ("linear", "vectors")}
    file.write(json.dumps(members, default=np.ndarray.tolist).removesuffix("}").encode())
    for name, array in large.items():
        line = json.dumps(np.zeros(array.shape[1:], int).tolist(), separators=(",", ":"))
        line = line.replace("0", f"%.{DIGITS}g")
        file.write(f',\n"{name}": ['.encode())
        for part, numbers in flat_pieces(array):
            text = ",\n".join(line % tuple(row) for row in numbers.tolist())
            file.write(("," * bool(part.start) + "\n" + text).encode())
        file.write(b"]")
    file.write(b"}\n")


def write_npz(model: Model, file: BinaryIO) -> None:
    members = contents(model)
    for name in ("classes", "field_names", "feature_names"):
        words = members[name]
        if 4 * len(words) * max(map(len, words), default=0) > machine_memory() // 2:
            raise ModelError("npz pads names to the longest, which is too long; use --to json")
        members[name] = np.array(words, str)
    members["vectors"] = members["vectors"].astype(np.float32, copy=False)
    np.savez(file, **members)


def tsv_cell(text: str) -> str:
    """A spreadsheet must neither run a name nor take it for the start of a quotation."""
    text = text.translate(TSV_ESCAPES)
    return "'" * bool(re.match(f'"|{FORMULA}', text)) + text


def write_tsv(model: Model, file: BinaryIO) -> None:
    settings, naming, weights = model.settings, Naming(model), model.weights
    slots = {"ffm": [f"{field}_" for field in naming.fields], "fm": [""], "linear": []}
    classes = [f"_class_{name}" for name in class_names(model)] or [""]
    titles = ["field", "feature", "count", *(f"linear{name}" for name in classes)] + [
        f"v_{slot}{factor}{name}"
        for name in classes
        for slot in slots[settings.model]
        for factor in range(1, settings.factors + 1)
    ]
    file.write("\t".join(map(tsv_cell, titles)).encode() + b"\n")
    for part, vectors in flat_pieces(weights.vectors[..., : settings.factors]):
        numbers = spell_numbers(np.hstack([weights.linear[part], vectors]), DIGITS)
        for feature, line in enumerate(numbers.replace(b" ", b"\t").splitlines(True), part.start):
            names = map(tsv_cell, (naming.field_of(feature), naming.value(feature)))
            file.write("\t".join([*names, f"{model.vocabulary.counts[feature]}\t"]).encode() + line)


WRITERS: dict[str, Callable[[Model, BinaryIO], None]] = {
    "json": write_json, "npz": write_npz, "tsv": write_tsv,
}  # fmt: skip
FORMATS = (*WRITERS, "libffm")


def export(model: Model, path: str, format: str) -> None:
    if format == "libffm":
        libffm_model.save_model(model, path)
        return
    with open_output(path) as file:
        WRITERS[format](model, file)
