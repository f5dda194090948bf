"""Builds an ONNX graph, a node at a time."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ffmcli.model.terms.graph import Tensor
from ffmcli.util.arrays import Array

ML = "ai.onnx.ml"
OPSETS = {"": 20, ML: 4}  # the first with StringSplit, and with lookups of doubles
IR_VERSION = 9
ROWS = "rows"


@dataclass(frozen=True)
class LargeTensor:
    """Of 32-bit floats. It is never whole in memory unless it goes into the graph's own file."""

    name: str
    shape: tuple[int, ...]
    pieces: Callable[[], Iterator[Array]]


def type_code(kind: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(object if kind is str else kind)))


class Graph:
    """An operand is a `Tensor`, or a constant: Python's int is int64, and its float a double."""

    def __init__(self, input_names: Collection[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.large: list[LargeTensor] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.input_names, prefix = input_names, "ffm/"
        while any(name.startswith(prefix) for name in input_names):
            prefix += "/"
        self.names = (f"{prefix}{number}" for number in itertools.count())

    def input(self, name: str, kind: Any, *shape: str, doc: str = "") -> Tensor:
        self.inputs.append(helper.make_tensor_value_info(name, type_code(kind), shape, doc))
        return Tensor(name)

    def output(self, name: str, tensor: Tensor, *shape: str | int) -> None:
        while name in self.input_names:  # a graph's names must all differ
            name += "_"
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, type_code(float), shape))

    def constant(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, object if isinstance(value, str) else None)
        array = array.astype(np.int64) if array.dtype.kind in "iu" else array
        self.constants.append(numpy_helper.from_array(array, name := next(self.names)))
        return Tensor(name)

    def weights(self, shape: tuple[int, ...], pieces: Callable[[], Iterator[Array]]) -> Tensor:
        self.large.append(LargeTensor(name := next(self.names), shape, pieces))
        return Tensor(name)

    def __call__(self, operator: str, *operands: Any, outputs: int = 1, **details: Any) -> Tensor:
        """Add a node, and return its first output."""
        inputs = [self.constant(operand).name for operand in operands]
        names = [*itertools.islice(self.names, outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, **details))
        return Tensor(names[0])

    def cast(self, tensor: Tensor, kind: Any) -> Tensor:
        return self("Cast", tensor, to=type_code(kind))

    def with_axes(self, tensor: Tensor, *axes: int) -> Tensor:
        return self("Unsqueeze", tensor, axes)

    def sum(self, tensor: Tensor, *axes: int, keep: bool = False) -> Tensor:
        return self("ReduceSum", tensor, axes, keepdims=int(keep))

    def like(self, tensor: Tensor, value: Any) -> Tensor:
        return self("Expand", value, self("Shape", tensor))

    def side_by_side(self, tensors: Sequence[Any]) -> Tensor:
        return self("Concat", *tensors, axis=-1)

    def look_up(self, keys: Tensor, kind: type, table: Mapping[Any, int], default: int) -> Tensor:
        """`kind` is that of the keys: int, float or str, which bytes may stand for."""
        table = table or {kind(): default}  # the operator needs a key
        details: dict[str, Any] = {"keys_int64s" if kind is int else "keys_strings": [*table]}
        if kind is float:
            details = {"keys_tensor": numpy_helper.from_array(np.array([*table], float))}
        return self(
            "LabelEncoder",
            keys,
            domain=ML,
            **details,
            values_tensor=numpy_helper.from_array(np.array([*table.values()], np.int64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )

    def look_up_pairs(
        self, first: Tensor, second: Tensor, seconds: int, pairs: Array, default: int
    ) -> tuple[Tensor, Array]:
        """Number the distinct `pairs`, which are two rows of numbers from 0. `second` is at most
        `seconds`. Return the number of the tensors' pair, and those of the `pairs`."""
        codes, numbers = np.unique(pairs[0] * (seconds + 1) + pairs[1], return_inverse=True)
        code = self("Add", self("Mul", first, seconds + 1), second)
        return self.look_up(code, int, numbering(codes.tolist()), default), numbers


def numbering(keys: Sequence[Any]) -> dict[Any, int]:
    """The distinct keys, by first appearance."""
    return {key: number for number, key in enumerate(dict.fromkeys(keys))}
