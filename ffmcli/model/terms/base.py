"""What a term of the score must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.rows.rows import Block
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F32, F64, I64, Array, Mask
from ffmcli.util.errors import ModelError


@dataclass  # not frozen, which would slow the making of one for each request
class PartialRows:
    """Contexts or candidates. One of each, joined, make a whole row."""

    block: Block
    squares: F64  # each one's length squared, unseen entries included
    vector_changes: F32 | None = None  # of contexts whose events were folded in
    pair_changes: SparseRows | None = None  # to their scores with the items that have a feature

    def __len__(self) -> int:
        return len(self.block)

    def take(self, part: slice) -> "PartialRows":
        """Of rows without changes."""
        return PartialRows(self.block.take(part), self.squares[part])


class PreparedTerm(Protocol):
    """A term, with what it can work out from some candidates alone."""

    def scores(self, contexts: PartialRows) -> Array:
        """Contexts by candidates by columns, or a shape that broadcasts to that."""
        ...


class PairVectors(Protocol):
    """Pair terms: the dot product of two entries' vectors, times both their values."""

    @property
    def values(self) -> F64:
        """Of each entry."""
        ...

    @property
    def length(self) -> int: ...

    def meet(self, left: I64, right: I64) -> Mask | None:
        """Which of these pairs of features have a term, or None if all do."""
        ...

    def vectors(self, features: I64, partner_fields: I64) -> F64: ...


@dataclass(frozen=True)
class CrossEffects:
    """What trees make of exact pairs and triples of columns."""

    columns: Array  # of each entry
    effects: Mapping[tuple[int, ...], F64]  # for each row, by the columns
    rest: F64  # for each row, what they make of the factors' score, and of what the row lacks


@dataclass(frozen=True)
class Contributions:
    """One term's part of some rows' scores, taken apart for `explain`."""

    baseline: F64 | float = 0  # for each row, what belongs to no feature
    entries: F64 | float = 0  # for each entry, what it adds alone
    pairs: PairVectors | None = None
    crosses: CrossEffects | None = None


class Term(ABC):
    """It never changes, and threads may share it. Its scores have a *column* for each of the
    model's outputs or draws, or one that stands for all."""

    @abstractmethod
    def scores(self, block: Block) -> F64:
        """Rows by columns, in an array that the caller may change."""

    def row_scores(self, words: bytes) -> list[float]:
        """For one packed row. An override without NumPy is quicker."""
        return list(self.scores(Block.of_row(words))[0].tolist())

    @abstractmethod
    def prepare(self, candidates: PartialRows) -> PreparedTerm: ...

    def prepared_bytes(self, rows: int, entries: int) -> int:
        """What `prepare` takes for so many candidates, or its result for so many contexts."""
        return 0

    @abstractmethod
    def contributions(self, rows: Unpacked, columns: slice) -> Contributions:
        """To the mean of these columns."""

    @abstractmethod
    def graph(self, graph: Graph, entries: Entries) -> Tensor:
        """Add ONNX nodes that give `scores`, as doubles."""

    def tensors(self) -> dict[str, Array]:
        """What the model file holds of it."""
        return {}


class StoredTerm(Term):
    """A term beside the factors, which the model file lists by name."""

    name: ClassVar[str]
    way_out: ClassVar[str] = ""  # how to get a model without it, to end a refusal
    format_version: ClassVar[int]  # the first that has it, so that older releases refuse it

    @classmethod
    @abstractmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> "StoredTerm":
        """Raises ValueError or LookupError if they are not what `tensors` gives."""

    @property
    def needs_fields(self) -> bool:
        return False

    def among(self, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        """A model's terms with this one, from those that come before it."""
        return *terms, self

    def pruned(self, kept: Mask, min_count: int) -> "StoredTerm":
        """For a model with only these features, and nothing that was seen fewer times."""
        raise self.refusal("pruning")

    def refusal(self, job: str) -> ModelError:
        return ModelError(f"{job} cannot take a model with a {self.name} term{self.way_out}")


def total_of(parts: list[Array]) -> Array:
    """The terms' scores added up. A term that stands alone keeps its type, and is not copied."""
    total = parts[0]
    for part in parts[1:]:
        total = np.add(total, part)
    return total
