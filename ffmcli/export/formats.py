"""A model for other programs: JSON, NumPy's npz, or a TSV of vectors."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, Any, BinaryIO

import numpy as np

from ffmcli.io.outputs import open_output
from ffmcli.model.model import Model
from ffmcli.model_io import libffm_model
from ffmcli.model_io.naming import Naming, class_names
from ffmcli.model_io.schema import settings_to_header
from ffmcli.native.formatting import format_numbers
from ffmcli.util.arrays import PIECE_BYTES, Array, spans
from ffmcli.util.errors import ModelError
from ffmcli.util.formulas import ESCAPE, is_formula
from ffmcli.util.memory import format_size

DIGITS = 9  # restore any 32-bit float
FLOATS_AT_ONCE = 1 << 18
# Ratios of the names' padded size to their own. A reader of npz must hold the padding in memory.
COMPRESSED_PADDING, MOST_PADDING = 2, 64
MOST_PADDED_BYTES = 512 << 20  # up to this size, any ratio is allowed
TSV_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


def contents(model: Model) -> dict[str, Any]:
    """What JSON and npz both hold, under the model file's names where it has them."""
    settings, vocabulary, weights = model.settings, model.vocabulary, model.weights
    header, naming = settings_to_header(settings), Naming(model)
    return {
        **{name: header[name] for name in ("model", "task", "norm", "negative_rate")},
        "per_field_ids": vocabulary.per_field_ids,
        **({"ignored_fields": settings.ignored_fields} if settings.ignored_fields else {}),
        **({"item_fields": settings.item_fields} if settings.item_fields else {}),
        "classes": class_names(model),
        **({"draws": len(weights.bias)} if settings.draws else {}),
        "encoding": model.encoding.text.decode() if model.encoding else "",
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
            file.write(((",\n" if part.start else "\n") + text).encode())
        file.write(b"]")
    file.write(b"}\n")


def padded_size(names: list[str]) -> tuple[int, int]:
    """The bytes of the names as a NumPy array, and what they would be without padding."""
    return 4 * len(names) * max(map(len, names), default=0), 4 * (sum(map(len, names)) + len(names))


def write_names(names: list[str], file: IO[bytes]) -> None:
    """As `numpy.save` would, but never holding the whole padded array."""
    dtype = np.dtype(f"<U{max(map(len, names), default=0) or 1}")
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(names),)}
    np.lib.format.write_array_header_1_0(file, header)
    for part in spans(len(names), PIECE_BYTES // dtype.itemsize):
        file.write(np.array(names[part], dtype).tobytes())


def write_npz(model: Model, file: BinaryIO, more: Mapping[str, Any] | None = None) -> None:
    """NumPy pads names to the longest, so a member that is mostly padding is compressed."""
    members = {**contents(model), **(more or {})}
    members["vectors"] = members["vectors"].astype(np.float32, copy=False)
    sizes = {key: padded_size(names) for key, names in members.items() if type(names) is list}
    for padded, plain in sizes.values():
        if padded > max(MOST_PADDED_BYTES, MOST_PADDING * plain):
            raise ModelError(
                f"npz pads names to the longest, which would take {format_size(padded)} here; "
                "use --to json"
            )
    with zipfile.ZipFile(file, "w") as archive:
        for key, value in members.items():
            padded, plain = sizes.get(key, (0, 0))
            entry = zipfile.ZipInfo(f"{key}.npy")
            if padded > COMPRESSED_PADDING * plain:
                entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                if key in sizes:
                    write_names(value, member)
                else:
                    np.save(member, value, allow_pickle=False)


def tsv_cell(text: str) -> str:
    """A spreadsheet must neither run a name nor take it for the start of a quotation."""
    text = text.translate(TSV_ESCAPES)
    return ESCAPE + text if text.startswith('"') or is_formula(text) else text


def write_tsv(model: Model, file: BinaryIO) -> None:
    settings, naming, weights = model.settings, Naming(model), model.weights
    classes = [f"_class_{name}" for name in class_names(model)] or [""]
    if settings.draws:
        classes = [f"_draw_{number + 1}" for number in range(len(weights.bias))]
    titles = ["field", "feature", "count", *(f"linear{name}" for name in classes)] + [
        f"v_{slot}{factor}{name}"
        for name in classes
        for slot in settings.model.slot_prefixes(naming.fields)
        for factor in range(1, settings.factors + 1)
    ]
    file.write("\t".join(map(tsv_cell, titles)).encode() + b"\n")
    for part, vectors in flat_pieces(weights.vectors[..., : settings.factors]):
        numbers = format_numbers(np.hstack([weights.linear[part], vectors]), DIGITS)
        for feature, line in enumerate(numbers.replace(b" ", b"\t").splitlines(True), part.start):
            names = map(tsv_cell, (naming.field_of(feature), naming.value(feature)))
            file.write("\t".join([*names, f"{model.vocabulary.counts[feature]}\t"]).encode() + line)


WRITERS: dict[str, Callable[[Model, BinaryIO], None]] = {
    "json": write_json,
    "npz": write_npz,
    "tsv": write_tsv,
}
FORMATS = (*WRITERS, "libffm")


def export(model: Model, path: str, format: str, more: Mapping[str, Any] | None = None) -> None:
    """`more` are further members for npz."""
    model.check_is_only_factors(f"--to {format}")
    if format == "libffm":
        libffm_model.save_model(model, path)
        return
    with open_output(path) as file:
        (partial(write_npz, more=more) if more else WRITERS[format])(model, file)
