"""Our model file. docs/model-file.md describes it."""

import json
import os
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from ffmcli.io.inputs import open_input
from ffmcli.io.outputs import open_output
from ffmcli.model.model import Model
from ffmcli.model.ranking import RankingState
from ffmcli.model.weights import ResumeWeights, Weights, fold_into_16_bits
from ffmcli.model_io import container, libffm_model, schema
from ffmcli.model_io.checksums import verify_bytes
from ffmcli.model_io.container import Content, Converted
from ffmcli.model_io.model_bytes import check_not_text, model_errors, open_content
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.recency import Recency
from ffmcli.rows.vocabulary import MAX_FIELDS, Vocabulary
from ffmcli.util.arrays import Array, mapping_of
from ffmcli.util.errors import ModelError

METADATA_KEY = "ffmcli"
SMALLEST_SHRUNK_SCALE = 1e-6  # vectors are about its root, and 16 bits lose digits below 6e-5


def joined_lines(words: Array) -> Array:
    return np.frombuffer(b"".join(word + b"\n" for word in words), np.uint8)


def split_lines(text: Array) -> Array:
    return np.array(text.tobytes().split(b"\n")[:-1], object)


def shrunk(model: Model) -> Model:
    if not fold_into_16_bits(model.scales):  # the weights of raw counts are too small
        return model.for_scoring()
    vectors, scale = model.weights.vectors, model.settings.target_scale
    with np.errstate(over="ignore"):
        fp16 = vectors.astype(np.float16)
    if fp16.size and (np.isinf(fp16).any() or scale < SMALLEST_SHRUNK_SCALE):
        raise ModelError(
            "the model's vectors are outside the range of 16 bits; train on targets nearer to 1"
        )
    return replace(model.for_scoring(), weights=replace(model.weights, vectors=fp16))


def save_model(model: Model, path: str, threads: int = 1) -> None:
    with open_output(path) as file:
        write_model(model, file, threads)


def write_model(model: Model, file: BinaryIO, threads: int = 1) -> None:
    check_mapping(model)
    vocabulary, weights = model.vocabulary, model.weights

    def whole(array: Array) -> Converted:
        return Converted(array, np.uint32 if array.max(initial=0) < 2**32 else np.uint64)

    tensors = {
        "vectors": Converted(weights.vectors),
        "linear": Converted(weights.linear),
        "bias": Converted(weights.bias),
        "feature_ids": whole(vocabulary.ids),
        "feature_counts": whole(vocabulary.counts),
        "feature_fields": Converted(vocabulary.fields),
        "field_ids": Converted(vocabulary.field_ids),
        "pools": Converted(vocabulary.signed_pools),
    }
    if model.accumulators:
        for name, array in vars(model.accumulators).items():
            tensors[f"{name}_accumulators"] = Converted(array)
    if model.resume:
        tensors["resume_features"] = Converted(model.resume.features)
        for name, array in vars(model.resume.weights).items():
            tensors[f"{name}_resume"] = Converted(array)
    if model.scales is not None:
        tensors["value_scales"] = Converted(model.scales)
    if len(model.rare):
        tensors["rare_keys"] = Converted(model.rare.keys)
        tensors["rare_counts"] = Converted(model.rare.counts)
    if vocabulary.names is not None and vocabulary.field_names is not None:
        tensors["feature_names"] = Converted(joined_lines(vocabulary.names))
        tensors["field_names"] = Converted(joined_lines(vocabulary.field_names))
    if model.encoding:
        tensors["encoding"] = Converted(np.frombuffer(model.encoding, np.uint8))
    if recency := model.recency:
        tensors["last_seen"] = whole(recency.last_seen)
        tensors["timeline"] = Converted(recency.timeline)
        tensors["weight_sums"] = Converted(np.array(recency.weight_sums, np.float64))
        if any(recency.row_scales):
            tensors["row_scales"] = Converted(np.array(recency.row_scales, np.float64))
    if ranking := model.ranking:
        tensors["item_gram"] = Converted(ranking.gram)
        tensors["weight_unit"] = Converted(np.array([ranking.weight_unit]))
        tensors["contexts"] = Converted(np.frombuffer(ranking.contexts, np.uint8))
        tensors["items"] = Converted(np.frombuffer(ranking.items, np.uint8))
    description = {
        "format_version": schema.lowest_format(model.settings),
        "epochs": model.epochs,
        "data_fingerprint": model.fingerprint,
        "options": schema.settings_to_header(model.settings)
        | {"per_field_ids": vocabulary.per_field_ids},
    }
    if model.labels:
        description["labels"] = schema.labels_to_header(model.labels)
    if model.rare.table_fingerprint:
        description["table_fingerprint"] = model.rare.table_fingerprint
    metadata = {METADATA_KEY: json.dumps(description, sort_keys=True)}
    container.write_container(file, tensors, metadata, threads)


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


def parse_model(content: Content) -> Model:
    """The caller verifies the checksum."""
    check_not_text(bytes(content[:1024]))
    if not container.looks_like_container(content):
        if len(content) < 13:
            raise ModelError("is truncated, or not a model")
        return libffm_model.parse_model(content)
    try:
        header, start = container.read_header(content)
        if METADATA_KEY not in header.get("__metadata__", {}):
            raise ModelError("is a safetensors file of another program, not an ffmcli model")
        description = json.loads(header["__metadata__"][METADATA_KEY])
        if description["format_version"] > schema.NEWEST_FORMAT:
            raise ModelError(
                f"is from a newer release (format {int(description['format_version'])}; this "
                f"one reads up to {schema.NEWEST_FORMAT}): upgrade ffmcli"
            )
        return assemble(description, container.map_tensors(content, header, start))
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise ModelError("is damaged: its header does not describe a model") from None


def assemble(description: dict[str, Any], tensors: dict[str, Array]) -> Model:
    """Checks every shape and index, because the compiled code trusts them."""

    def tensor(name: str, shape: tuple[int, ...], *dtypes: type) -> Array:
        if tensors[name].shape != shape or tensors[name].dtype not in dtypes:
            raise ValueError(name)
        return tensors[name]

    settings = schema.settings_from_header(description["options"])
    features, field_count = len(tensors["feature_ids"]), len(tensors["field_ids"])
    named = "feature_names" in tensors
    vocabulary = Vocabulary(
        tensor("feature_ids", (features,), np.uint32, np.uint64).astype(np.uint64, copy=False),
        tensor("feature_counts", (features,), np.uint32, np.uint64).astype(np.int64),
        tensor("feature_fields", (features,), np.uint16),
        tensor("field_ids", (field_count,), np.uint64),
        bool(description["options"]["per_field_ids"]),
        split_lines(tensors["feature_names"]) if named else None,
        split_lines(tensors["field_names"]) if named else None,
    )
    if (
        vocabulary.fields.max(initial=0) >= max(field_count, 1)
        or field_count > MAX_FIELDS
        or (np.diff(np.sort(vocabulary.field_ids)) == 0).any()
        or len(vocabulary.feature_map) != features
        or (vocabulary.names is not None and len(vocabulary.names) != features)
        or (vocabulary.field_names is not None and len(vocabulary.field_names) != field_count)
    ):
        raise ValueError("vocabulary")
    words = settings.ignored_fields + settings.item_fields
    if not named and not all(0 <= int(word) < 2**64 for word in words):
        raise ValueError("fields")

    outputs = len(tensors["bias"]) if settings.draws else settings.outputs
    if not 0 < outputs <= (settings.draws or outputs):
        raise ValueError("bias")
    shape = (features, outputs, settings.model.slot_count(field_count), settings.width)

    def weights(suffix: str, vector_shape: tuple[int, ...]) -> Weights:
        return Weights(
            tensor(f"bias{suffix}", shape[1:2], np.float64),
            tensor(f"linear{suffix}", vector_shape[:2], np.float32),
            tensor(f"vectors{suffix}", vector_shape, np.float32, np.float16),
        )

    accumulators = None
    if "bias_accumulators" in tensors:
        accumulators = weights("_accumulators", shape if settings.rule == "weight" else shape[:2])
    resume, rare, labels = None, RareCounts(), None
    if "resume_features" in tensors:
        which = tensor("resume_features", (tensors["resume_features"].size,), np.uint32)
        if which.max(initial=0) >= features:
            raise ValueError("resume_features")
        resume = ResumeWeights(which, weights("_resume", (len(which), *shape[1:])))
    if "rare_keys" in tensors:
        size = (tensors["rare_keys"].size,)
        rare = RareCounts(
            tensor("rare_keys", size, np.uint64), tensor("rare_counts", size, np.uint32)
        )
    if "labels" in description:
        labels = schema.labels_from_header(description["labels"])
    ranking = recency = scales = None
    if "value_scales" in tensors:
        scales = tensor("value_scales", (features,), np.float32)
        if not ((scales >= 0) & (scales < np.inf)).all():
            raise ValueError("value_scales")
    if "last_seen" in tensors:
        last_seen = tensor("last_seen", (features,), np.uint32, np.uint64).astype(np.int64)
        timeline = tensor("timeline", (len(tensors["timeline"]), 2), np.float64)
        total, rows = map(schema.not_negative, tensor("weight_sums", (2,), np.float64).tolist())
        if (
            not np.isfinite(timeline).all()
            or last_seen.min(initial=0) < 0
            or bool(total) != bool(rows)
        ):
            raise ValueError("last_seen")
        recency = Recency(last_seen, timeline, (total, rows))
        if "row_scales" in tensors:
            squares, norm = map(
                schema.not_negative, tensor("row_scales", (2,), np.float64).tolist()
            )
            recency = replace(recency, row_scales=(squares, norm))
    if settings.task.ranks:
        ranking = RankingState(
            tensor("item_gram", (settings.width,), np.float32),
            schema.positive(tensor("weight_unit", (1,), np.float64).item()),
            *(tensors[name].tobytes() for name in ("contexts", "items")),
        )
        if not vocabulary.has_fields:
            raise ValueError("field_ids")
    return Model(
        settings,
        vocabulary,
        weights("", shape),
        accumulators,
        schema.whole(description["epochs"]),
        int(description["data_fingerprint"]),
        tensors["encoding"].tobytes() if "encoding" in tensors else None,
        f"ffmcli {int(description['format_version'])}",
        resume,
        replace(rare, table_fingerprint=int(description.get("table_fingerprint", 0))),
        labels,
        recency,
        ranking,
        scales,
    )
