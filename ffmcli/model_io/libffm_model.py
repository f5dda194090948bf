"""libffm's model file, as its default (SSE) build lays it out.

A header of three int32 (ids, fields, k) and a byte for normalisation, then float32 values
shaped [id][field][ceil(k / 4)][weights, accumulators][4]. There is no magic number, so only
the size tells a libffm model from any other file.
"""

import struct
from dataclasses import replace

import numpy as np

from ffmcli.io.outputs import open_output
from ffmcli.model.kinds import FFM
from ffmcli.model.model import Model
from ffmcli.model.settings import MAX_FACTORS, Settings
from ffmcli.model.solvers import ADAGRAD
from ffmcli.model.tasks import BINARY
from ffmcli.model.weights import Weights
from ffmcli.model_io.container import Content
from ffmcli.rows.vocabulary import MAX_FIELDS, Vocabulary
from ffmcli.util.arrays import UNKNOWN, Array, pieces, spans
from ffmcli.util.errors import ModelError
from ffmcli.util.memory import format_size, machine_memory
from ffmcli.util.workers import ordered_map, run_all, usable_cores

HEADER = struct.Struct("<iiiB")
MAX_ID = 2**31 - 2


def libffm_settings(factors: int, norm: bool) -> Settings:
    return Settings(
        model=FFM,
        task=BINARY,
        factors=factors,
        linear=False,
        norm=norm,
        min_count=1,
        learning_rate=0.2,
        l2=2e-5,
        linear_l2=0,
        init_scale=factors**-0.5,
        solver=ADAGRAD,
        accumulators="weight",
        average=False,
        pos_weight=1,
        negative_rate=1,
        seed=0,
        init_centred=False,
        accumulator_start=1,
        linear_rate_share=1,
        target_scale=1,
        classes=(),
    )


def file_size(ids: int, fields: int, factors: int) -> int:
    return HEADER.size + ids * fields * -(-factors // 4) * 32


def dense_vocabulary(ids: int, fields: int) -> Vocabulary:
    """libffm has weights for every id and field up to the largest, and records no counts."""
    return Vocabulary(
        np.arange(ids, dtype=np.uint64),
        np.zeros(ids, np.int64),
        np.zeros(ids, np.uint16),
        np.arange(fields, dtype=np.uint64),
    )


def declared_size(head: Content) -> int | None:
    """The file's size by its header, or None if that is not libffm's."""
    if len(head) < HEADER.size:
        return None
    ids, fields, factors, norm = HEADER.unpack_from(head)
    valid = ids > 0 and 0 < fields <= MAX_FIELDS and 0 < factors <= MAX_FACTORS and norm <= 1
    return file_size(ids, fields, factors) if valid else None


def parse_model(content: Content) -> Model:
    ids, fields, factors, norm = HEADER.unpack_from(content)
    if not declared_size(content):
        raise ModelError("is not a model of ffmcli or libffm")
    if file_size(ids, fields, factors) != len(content):
        raise ModelError(
            f"is a truncated libffm model, or not a model: it has {len(content):,} bytes, and "
            f"its header calls for {file_size(ids, fields, factors):,}"
        )
    settings = libffm_settings(factors, bool(norm))
    quads = -(-factors // 4)
    stored = np.frombuffer(content, "<f4", offset=HEADER.size).reshape(ids, 1, fields, quads, 2, 4)
    shape = (ids, 1, fields, settings.width)

    def separated(side: int, padding: float) -> Array:
        # A view does where no padding is needed; only continued training reads accumulators.
        if side and settings.width == 4:
            return stored[..., 0, side, :]
        vectors = np.empty(shape, np.float32)

        def copy(part: slice) -> None:
            quad_items = stored[part].view("V16")[..., side, 0]  # one move for four floats
            vectors[part].view("V16")[..., :quads] = quad_items
            vectors[part, ..., factors:] = padding

        run_all(copy, pieces(vectors), usable_cores())
        return vectors

    weights = Weights(np.zeros(1), np.zeros((ids, 1), np.float32), separated(0, 0))
    accumulators = Weights(np.ones(1), np.ones((ids, 1), np.float32), separated(1, 1))
    return Model(
        settings, dense_vocabulary(ids, fields), weights, accumulators, file_format="libffm"
    )


def check_expressible(model: Model) -> None:
    settings, vocabulary = model.settings, model.vocabulary
    missing = {
        "--solver adagrad": model.columns > settings.outputs,
        "--model ffm": settings.model != FFM,
        "--task binary": settings.task != BINARY,
        "--no-linear": settings.linear,
        "--min-count 1": vocabulary.has_pools,
        "no --negative-rate": settings.negative_rate != 1,
        "no --ignore": bool(settings.ignored_fields),
        "no --names": vocabulary.names is not None,
        "no --per-field-ids": vocabulary.per_field_ids,
        f"ids of at most {MAX_ID:,}": vocabulary.ids.max(initial=0) > MAX_ID,
        f"fields below {MAX_FIELDS:,}": vocabulary.field_ids.max(initial=0) >= MAX_FIELDS,
    }
    if any(missing.values()):
        flags = ", ".join(flag for flag, needed in missing.items() if needed)
        raise ModelError(f"libffm's format cannot express this model; train one with {flags}")


def save_model(model: Model, path: str, threads: int = 1) -> None:
    """Ids and fields that the model lacks get zero weights, so they still add nothing."""
    check_expressible(model)
    vocabulary, factors = model.vocabulary, model.settings.factors
    ids, fields = int(vocabulary.ids.max()) + 1, int(vocabulary.field_ids.max()) + 1
    size, quads = file_size(ids, fields, factors), -(-factors // 4)
    if size > 2 * machine_memory():
        raise ModelError(
            f"libffm stores every id up to the largest ({ids - 1:,}), which would take "
            f"{format_size(size)}; number the features from 0"
        )
    if model.settings.rule != "weight":
        model = replace(model, accumulators=None)
    columns = vocabulary.field_ids.astype(np.int64)

    def interleaved(part: slice) -> Array:
        features, _ = vocabulary.feature_map.find(np.arange(part.start, part.stop, dtype=np.uint64))
        known = np.flatnonzero(features != UNKNOWN)
        block = np.empty((len(features), fields, quads, 2, 4), np.float32)
        complete = len(known) == len(features) and len(columns) == fields
        if not (complete and model.accumulators):
            block[..., 0, :], block[..., 1, :] = 0, 1
        place = (slice(None), slice(None)) if complete else (known[:, None], columns)
        for side, source in enumerate(filter(None, [model.weights, model.accumulators])):
            vectors = np.ascontiguousarray(source.vectors[features[known], 0], np.float32)
            block.view("V16")[..., side, 0][place] = vectors.view("V16")[..., :quads]
        return block

    with open_output(path) as file:
        file.write(HEADER.pack(ids, fields, factors, model.settings.norm))
        for block in ordered_map(interleaved, spans(ids, (1 << 20) * ids // size), threads):
            file.write(block.data)
