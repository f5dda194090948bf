"""Runs an exported graph, with the inputs that the manual asks for."""

import re

import numpy as np
import onnx
import onnxruntime
import pandas as pd


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def outputs(session, inputs):
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def time_digits(cell):
    """As the manual says."""
    if cell is None or re.fullmatch(r"\d\d:\d\d", cell):
        return int((cell or "-1")[:2])
    moment = pd.to_datetime(cell, dayfirst="/" in cell)
    return int(f"{moment:%Y%m%d}") * 100 + (moment.hour if ":" in cell else 99)


def table_inputs(session, rows):
    forms = {
        "tensor(string)": (lambda cell: "" if cell is None else str(cell), object),
        "tensor(double)": (
            lambda cell: re.sub("[$,]", "", str(cell)).replace("None", "nan"),
            float,
        ),
        "tensor(int64)": (time_digits, np.int64),
    }
    return {
        each.name: np.array([convert(row[each.name]) for row in rows], kind)
        for each in session.get_inputs()
        for convert, kind in [forms[each.type]]
    }


def text_inputs(session, rows):
    width, inputs = max(map(len, rows)), {}
    padded = np.array([row + [(0, 0, 0)] * (width - len(row)) for row in rows], object)
    for each in session.get_inputs():
        own = padded.reshape(len(rows), width, 3)[..., ("fields", "ids", "values").index(each.name)]
        if each.type == "tensor(int64)":
            inputs[each.name] = own.astype(np.uint64).view(np.int64)
        else:
            inputs[each.name] = own.astype(np.float32 if each.name == "values" else str)
    return inputs
