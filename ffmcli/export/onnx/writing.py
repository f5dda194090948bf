"""Writes the graph's file, and beside it the weights that protobuf cannot hold."""

import contextlib
import json
import math
import os
from typing import Any, BinaryIO

import numpy as np
from onnx import TensorProto, helper

from ffmcli import __version__
from ffmcli.data.output_kinds import HEAD_BYTES, ONNX
from ffmcli.export.onnx.graph import IR_VERSION, OPSETS, Graph, LargeTensor
from ffmcli.export.onnx.scores import add_outputs
from ffmcli.export.onnx.table_inputs import TableGraph
from ffmcli.export.onnx.text_inputs import INPUTS, text_entries
from ffmcli.io.outputs import check_output, is_stream, open_output
from ffmcli.model.model import Model
from ffmcli.model_io.naming import class_names, encoding_of
from ffmcli.util.errors import FfmError, ModelError, quoted
from ffmcli.util.listeners import Listener

LARGEST_FILE = 2**31 - (16 << 20)  # protobuf's limit, less room for the rest of the file
ALIGNMENT = 1 << 16  # so that a runtime can map a tensor, on Windows too


def build_graph(model: Model, listener: Listener) -> Graph:
    if model.encoding:
        graph = Graph((encoding := encoding_of(model)).own_columns)
        table = TableGraph(graph, encoding, model.vocabulary)
        entries = table.entries()
        if names := table.columns_with_lost_words():
            listener.warn(
                f"ONNX takes only numbers for {', '.join(map(quoted, names))}, where training also "
                "had words; to pass those too, train with --categorical for such a column"
            )
    else:
        entries = text_entries(graph := Graph(INPUTS), model)
    add_outputs(graph, model, entries)
    return graph


def fill(proto: Any, tensor: LargeTensor, beside: tuple[BinaryIO, str] | None) -> None:
    proto.name, proto.data_type = tensor.name, TensorProto.FLOAT
    proto.dims.extend(tensor.shape)
    pieces = (np.asarray(piece, "<f4").tobytes() for piece in tensor.pieces())
    if not beside:
        proto.raw_data = b"".join(pieces)
        return
    file, name = beside
    file.write(bytes(-file.tell() % ALIGNMENT))
    place = {"location": name, "offset": file.tell(), "length": 4 * math.prod(tensor.shape)}
    file.writelines(pieces)
    proto.data_location = TensorProto.EXTERNAL
    for key, value in place.items():
        proto.external_data.add(key=key, value=str(value))


def check_weights_file(weights_path: str, path: str) -> None:
    """Weights are bare numbers, so they are known by the graph that lies beside them."""
    if not (os.path.isfile(weights_path) and os.path.getsize(weights_path)):
        return
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if ONNX.matches(path, file.read(HEAD_BYTES)):
                return
    raise FfmError(
        f"the weights would replace {weights_path}, which belongs to no earlier export; name "
        "another OUT, or remove that file"
    )


def write_onnx(model: Model, path: str, inputs: list[str], listener: Listener) -> str | None:
    """Return the path of the weights, if they are in a file of their own. No input is replaced."""
    graph = build_graph(model, listener)
    size = sum(part.ByteSize() for part in (*graph.nodes, *graph.constants))
    if size > LARGEST_FILE:
        raise ModelError(
            "the model's ids and side tables pass 2 GB, which is ONNX's limit for them"
        )
    size += sum(4 * math.prod(tensor.shape) for tensor in graph.large)
    weights_path = f"{path}.data" if size > LARGEST_FILE else None
    if weights_path and is_stream(path):
        raise ModelError(
            "past 2 GB, ONNX keeps the weights in a second file, so OUT must be a file"
        )
    whole = helper.make_model(
        helper.make_graph(graph.nodes, "ffmcli", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="ffmcli",
        producer_version=__version__,
    )
    facts = {"task": model.settings.task.name, "classes": json.dumps(class_names(model))}
    helper.set_model_props(whole, facts)
    with contextlib.ExitStack() as stack:
        file, beside = stack.enter_context(open_output(path)), None
        if weights_path:
            check_output(weights_path, inputs)
            check_weights_file(weights_path, path)
            weights = stack.enter_context(open_output(weights_path, like=path))
            beside = weights, os.path.basename(weights_path)
        for tensor in graph.large:
            fill(whole.graph.initializer.add(), tensor, beside)
        file.write(whole.SerializeToString())
    return weights_path
