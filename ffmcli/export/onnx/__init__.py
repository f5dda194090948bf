"""A model as a graph of ONNX's standard operators. docs/serving.md has its inputs and outputs."""

from ffmcli.util.errors import import_extra

import_extra("onnx", "onnx")
