"""Loads as little of a model as scoring needs."""

import math
from dataclasses import replace

import numpy as np

from ffmcli.io.inputs import display_name
from ffmcli.model.fixed_point import FixedPointTable
from ffmcli.model.model import Model
from ffmcli.model_io import container, libffm_model
from ffmcli.model_io.checksums import MOST_THREADS, CheckedFile
from ffmcli.model_io.model_bytes import CAN_MAP, model_errors, open_content
from ffmcli.model_io.model_file import parse_model
from ffmcli.model_io.tensors import TRAINING_TENSORS
from ffmcli.util.arrays import spans
from ffmcli.util.memory import Ledger
from ffmcli.util.workers import ordered_map, usable_cores

FLOATS_AT_ONCE = 1 << 17  # stay in the cache while they are converted
READS_A_JOB = 32


def load_for_scoring(
    path: str, memory: Ledger, mapped: bool = False, packed: bool = False
) -> Model:
    """Keeps nothing that only training needs. Refuses a model that does not fit in `memory`.

    With `packed`, vectors that were trained in 16 bits go back to 16 bits. They are then good for
    `Model.scores` alone.
    """
    vectors: list[range] = []

    def unneeded(head: bytes, size: int) -> list[range]:
        """The byte ranges not to read. Refuses the model if the rest would not fit."""
        skipped = container.byte_ranges(head, TRAINING_TENSORS)
        # libffm's weights are copied once more, to part them from its accumulators.
        copied = size // 2 if libffm_model.declared_size(head) else 0
        needed = size - sum(map(len, skipped)) + copied
        advice = "use ffm shrink, or predict --mmap" if CAN_MAP else "use ffm shrink"
        memory.check(f"loading {display_name(path)}", needed, advice)
        if packed and b"vector_unit" in head:
            vectors.extend(container.byte_ranges(head, ["vectors"]))
        return skipped + vectors

    with model_errors(path), open_content(path, mapped, unneeded) as (content, file):
        model: Model | None = parse_model(content, TRAINING_TENSORS)
        if model and file and vectors:
            model = packed_model(model, file, vectors[0].start)
    return model.for_scoring() if model else load_for_scoring(path, memory)


def packed_model(model: Model, file: CheckedFile, start: int) -> Model | None:
    """The model with its vectors from the file, if 16 bits hold them exactly."""
    settings, weights = model.settings, model.weights
    if not (settings.vector_unit and weights.vectors.size and weights.vectors.dtype == np.float32):
        return None
    table = FixedPointTable(replace(settings, accumulators="feature"), model.vocabulary)
    size = math.prod(weights.vectors.shape[1:])
    at_once = max(FLOATS_AT_ONCE // size, 1)

    def fits(part: slice) -> bool:
        buffer = np.empty((at_once, size), np.float32)
        for first in range(part.start, part.stop, at_once):
            floats = buffer[: part.stop - first]
            file.read_at(floats.data.cast("B"), start + 4 * size * first)
            if not table.set_exactly(slice(first, first + len(floats)), floats):
                return False
        table.weights.linear[part] = weights.linear[part]
        return True

    parts = spans(len(weights.vectors), READS_A_JOB * at_once)
    if not all(ordered_map(fits, parts, min(usable_cores(), MOST_THREADS))):
        return None
    table.weights.bias[:] = weights.bias
    return replace(model, weights=table.weights)
