"""Loads as little of a model as scoring needs."""

import math
from dataclasses import replace

import numpy as np

from ffmcli.core.arrays import spans
from ffmcli.core.fixed_point import FixedPointTable
from ffmcli.core.memory import Budget
from ffmcli.core.model import Model
from ffmcli.core.workers import ordered_map, usable_cores
from ffmcli.io.inputs import display_name
from ffmcli.model_io import container, libffm_model
from ffmcli.model_io.container import Content
from ffmcli.model_io.model_bytes import CAN_MAP, MOST_THREADS, ReadAt, model_errors, read_content
from ffmcli.model_io.model_file import parse_model

TRAINING_TENSORS = (
    "vectors_accumulators",
    "vectors_resume",
    "rare_keys",
    "rare_counts",
    "last_seen",
)
FLOATS_AT_ONCE = 1 << 17  # stay in the cache while they are converted
READS_A_JOB = 32


def load_for_scoring(
    path: str, budget: Budget, mapped: bool = False, packed: bool = False, held: int = 0
) -> Model:
    """Leaves on the disk what only training needs. The caller has `held` bytes already.

    With `packed`, vectors that were trained in 16 bits go back to 16 bits. They are then good for
    `Model.scores` alone.
    """
    vectors: list[range] = []
    found: list[Model] = []

    def unneeded(head: bytes, size: int) -> list[range]:
        skipped = container.byte_ranges(head, TRAINING_TENSORS)
        # libffm's weights are copied once more, to part them from its accumulators.
        needed = size - sum(map(len, skipped)) + size // 2 * bool(libffm_model.declared_size(head))
        name = display_name(path) + " beside the one in use" * bool(held)
        budget.claim(needed + held, name, "use ffm shrink" + ", or predict --mmap" * CAN_MAP)
        if packed and b"vector_unit" in head:
            vectors.extend(container.byte_ranges(head, ["vectors"]))
        return skipped + vectors

    def read_vectors(content: Content, read_at: ReadAt) -> None:
        if vectors and (model := packed_model(parse_model(content), read_at, vectors[0].start)):
            found.append(model)

    with model_errors(path):
        content = read_content(path, mapped, unneeded, read_vectors)
        if not vectors:
            return parse_model(content).for_scoring()
    return found[0].for_scoring() if found else load_for_scoring(path, budget, held=held)


def packed_model(model: Model, read_at: ReadAt, start: int) -> Model | None:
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
            read_at(floats.data.cast("B"), start + 4 * size * first)
            if not table.set_exactly(slice(first, first + len(floats)), floats):
                return False
        table.weights.linear[part] = weights.linear[part]
        return True

    parts = spans(len(weights.vectors), READS_A_JOB * at_once)
    if not all(ordered_map(fits, parts, min(usable_cores(), MOST_THREADS))):
        return None
    table.weights.bias[:] = weights.bias
    return replace(model, weights=table.weights)
