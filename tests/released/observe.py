"""Turns what a build does into JSON values, in the same way for a release and for later builds."""

import hashlib
import inspect
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow.parquet
from scipy import sparse

import ffmcli
import ffmcli.sklearn


def plain(value):
    if isinstance(value, np.ndarray):
        return {"kind": value.dtype.kind, "values": value.tolist()}
    return value


def content(path):
    """An output file, as far as it is promised."""
    path = Path(path)
    match path.suffix:
        case ".json":
            return json.loads(path.read_text("utf-8"))
        case ".jsonl":
            return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        case ".npz":
            with np.load(path) as arrays:
                return {name: plain(array) for name, array in arrays.items()}
        case ".parquet":
            return pyarrow.parquet.read_table(path).to_pydict()
        case ".libffm":
            return {"bytes": path.stat().st_size, "sha256": digest(path)}
        case ".png":
            return list(path.read_bytes()[:8])
        case ".onnx":
            graph = onnx.load(path).graph
            return [[each.name for each in side] for side in (graph.input, graph.output)]
        case ".model":
            return ffmcli.load(path).info()["task"]
    return path.read_bytes().decode()


def digest(path):
    return int(hashlib.sha256(path.read_bytes()).hexdigest(), 16)


def unpickle(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Trying to unpickle estimator")  # scikit-learn moves on
        return pickle.loads(Path(path).read_bytes())


def examples(estimator, form, part):
    """X and y. FM classifies into three classes, and FFM into two."""
    table = pd.read_csv(f"shop-{part}.csv")
    target = {"FMClassifier": "size", "FFMClassifier": "bought"}.get(estimator, "stars")
    if form == "frame":
        return table[["user", "item", "price"]], table[target]
    hot = [np.eye(8)[table[name].str[1:].astype(int) % 8] for name in ("user", "item")]
    return sparse.csr_array(np.hstack(hot)), table[target].to_numpy()


def answer(expression):
    """The value of a Python expression, or the names of its exception's public classes."""
    names = {"ffmcli": ffmcli, "np": np, "pd": pd, "sparse": sparse}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ffmcli.FfmWarning)
            return plain(eval(expression, names | {"unpickle": unpickle, "examples": examples}))
    except ffmcli.FfmError as error:
        return {"raises": bases(type(error))}


def bases(kind):
    return {base.__name__: True for base in kind.__mro__ if not base.__name__.startswith("_")}


def parameters(function):
    """Each as its name, its kind, and its default or "required"."""
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(function).parameters.values()
    ]
