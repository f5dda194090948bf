"""Our model file. docs/model-file.md describes it."""

import json
import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any, BinaryIO

from ffmcli.io.inputs import open_input
from ffmcli.io.outputs import open_output
from ffmcli.model.model import Model
from ffmcli.model.provenance import Provenance
from ffmcli.model_io import container, libffm_model, schema
from ffmcli.model_io.checksums import verify_bytes
from ffmcli.model_io.container import Content
from ffmcli.model_io.migration import migrated
from ffmcli.model_io.model_bytes import check_not_text, model_errors, open_content
from ffmcli.model_io.tensors import TensorReader, tensors_of
from ffmcli.util.arrays import Array, mapping_of
from ffmcli.util.errors import ModelError

METADATA_KEY = "ffmcli"


def save_model(model: Model, path: str, threads: int = 1) -> None:
    with open_output(path) as file:
        write_model(model, file, threads)


def write_model(model: Model, file: BinaryIO, threads: int = 1) -> None:
    check_mapping(model)
    metadata = {METADATA_KEY: json.dumps(description_of(model), sort_keys=True)}
    container.write_container(file, tensors_of(model), metadata, threads)


def description_of(model: Model) -> dict[str, Any]:
    options = schema.settings_to_header(model.settings)
    description = {
        "format_version": schema.lowest_format(model.settings, model.further_terms),
        "epochs": model.epochs,
        "data_fingerprint": model.fingerprint,
        "options": options | {"per_field_ids": model.vocabulary.per_field_ids},
        "labels": schema.labels_to_header(model.labels),
    }
    if model.rare.table_fingerprint:
        description["table_fingerprint"] = model.rare.table_fingerprint
    if provenance := model.provenance.to_header():
        description["provenance"] = provenance
    if model.further_terms:
        description["terms"] = [term.name for term in model.further_terms]
    return description


def is_model_or_empty(path: str) -> bool:
    """Ours shows by its header, even if it is cut off. libffm's has only its size to show."""
    with open_input(path) as file:
        head, plain = file.read(1 << 16), hasattr(file, "raw")
    if container.looks_like_container(head):
        return b'"__metadata__"' in head and f'"{METADATA_KEY}"'.encode() in head
    size = libffm_model.declared_size(head)
    return not head or size == os.path.getsize(path) or (size is not None and not plain)


def load_model(path: str, *, mapped: bool = False) -> Model:
    """Open our model file or libffm's."""
    with model_errors(path), open_content(path, mapped) as (content, _):
        return parse_model(content)


def model_from_bytes(content: bytes) -> Model:
    """Open what `write_model` wrote into a pickle."""
    with model_errors("the pickled model"):
        model = parse_model(content)
        verify_bytes(content)
    return model


def check_mapping(model: Model) -> None:
    """A mapped file may have been written to since it was verified."""
    if mapping := mapping_of(model.weights.bias):
        with model_errors("the mapped model"):
            if container.looks_like_container(mapping):
                verify_bytes(memoryview(mapping))


def parse_model(content: Content, skipped: Collection[str] = ()) -> Model:
    """The caller verifies the checksum. `skipped` are tensors that were not read."""
    check_not_text(bytes(content[:1024]))
    if not container.looks_like_container(content):
        if len(content) < 13:
            raise ModelError("is truncated, or not a model")
        return migrated(libffm_model.parse_model(content))
    try:
        header, start = container.read_header(content)
        if METADATA_KEY not in header.get("__metadata__", {}):
            raise ModelError("is a safetensors file of another program, not an ffmcli model")
        description = json.loads(header["__metadata__"][METADATA_KEY])
        if description["format_version"] > schema.newest_format():
            raise ModelError(
                f"is from a newer release (format {int(description['format_version'])}; this "
                f"one reads up to {schema.newest_format()}): upgrade ffmcli"
            )
        tensors = container.map_tensors(content, header, start)
        return assemble(description, {n: each for n, each in tensors.items() if n not in skipped})
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise ModelError("is damaged: its header does not describe a model") from None


def assemble(description: dict[str, Any], tensors: dict[str, Array]) -> Model:
    settings = schema.settings_from_header(description["options"])
    reader = TensorReader(tensors, settings)
    encoding = None
    if "encoding" in tensors:
        from ffmcli.encoding.encoding import Encoding  # slow to import, and only for tables

        encoding = Encoding.from_json(tensors["encoding"].tobytes(), "the model")
    model = Model(
        settings,
        reader.vocabulary(bool(description["options"]["per_field_ids"])),
        reader.weights(),
        accumulators=reader.accumulators(),
        epochs=schema.whole(description["epochs"]),
        fingerprint=int(description["data_fingerprint"]),
        encoding=encoding,
        file_format=f"ffmcli {int(description['format_version'])}",
        resume=reader.resume(),
        rare=reader.rare(int(description.get("table_fingerprint", 0))),
        recency=reader.recency(),
        ranking=reader.ranking(),
        scales=reader.scales(),
        further_terms=reader.terms(schema.words(description.get("terms", []))),
        profile=reader.profile(),
        provenance=Provenance.from_header(description.get("provenance", {})),
    )
    if "labels" not in description:
        return migrated(model)
    return replace(model, labels=schema.labels_from_header(description["labels"]))
