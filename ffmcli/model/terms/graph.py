"""What a term needs of an ONNX graph. `export.onnx.graph` builds one."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from ffmcli.util.arrays import Array


class Tensor(NamedTuple):
    name: str


class Entries(NamedTuple):
    """Each is rows by entries. A value of 0 is no entry, and one of NaN marks a bad row."""

    features: Tensor  # the one after the model's last has weights of 0
    fields: Tensor  # as positions in the vocabulary
    values: Tensor  # doubles
    base_scores: Tensor | None = None  # rows by 1


class Graph(Protocol):
    def __call__(self, operator: str, *operands: Any, **details: Any) -> Tensor: ...

    def constant(self, value: Any) -> Tensor: ...

    def weights(self, shape: tuple[int, ...], pieces: Callable[[], Iterator[Array]]) -> Tensor: ...

    def look_up(
        self, keys: Tensor, kind: type, table: Mapping[Any, int], default: int
    ) -> Tensor: ...

    def cast(self, tensor: Tensor, kind: Any) -> Tensor: ...

    def with_axes(self, tensor: Tensor, *axes: int) -> Tensor: ...

    def sum(self, tensor: Tensor, *axes: int, keep: bool = False) -> Tensor: ...
