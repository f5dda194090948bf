"""The compiled parts of --boost, against LightGBM and against plain Python."""

import pickle
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.boosting.crosses import View, as_arrays
from ffmcli.boosting.growing import forest_of
from ffmcli.export.onnx.graph import IR_VERSION, OPSETS, Graph
from ffmcli.model_io import container, model_file
from ffmcli.model_io.tensors import tensors_of
from ffmcli.native.trees import StatisticsTable, cross_keys, smoothed_sums
from ffmcli.util.arrays import UNKNOWN


def by_onnx(forest, inputs, outputs):
    graph = Graph(["x"])
    graph.output(
        "y", forest.graph(graph, graph.input("x", np.float32, "n", "m"), outputs), "n", "k"
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "trees", graph.inputs, graph.outputs),
        opset_imports=[onnx.helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=IR_VERSION,
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": inputs})[0]


@pytest.mark.parametrize("outputs", [1, 3])
def test_trees_score_as_lightgbm_does_on_thresholds_zeros_and_missing_values(outputs):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(1500, 5)).astype(np.float32)
    inputs[:, 1] = np.round(inputs[:, 1])
    inputs[random.random(1500) < 0.6, 2] = 0
    inputs[random.random(1500) < 0.3, 3] = np.nan
    inputs[:, 4] = np.where(inputs[:, 4] > 0, 1, np.nan)  # only whether it is missing tells
    signal = np.nan_to_num(inputs, nan=2).sum(axis=1) + (inputs[:, 2] == 0)
    parameters = {"num_threads": 1, "verbosity": -1, "objective": "l2"}
    if outputs > 1:
        parameters |= {"objective": "multiclass", "num_class": outputs}
        signal = np.digitize(signal, [2, 3.5])
    booster = lightgbm.train(parameters, lightgbm.Dataset(inputs, signal), 11)
    forest = forest_of(booster.dump_model()["tree_info"])
    assert set(forest.inputs.tolist()) == {*range(5), UNKNOWN}

    edges = forest.thresholds[forest.inputs != UNKNOWN]
    special = np.float32([0, -0.0, np.nan, np.inf, -np.inf, 1e-30, -1e-30] * 40)
    with np.errstate(over="ignore"):
        beside = [np.nextafter(edges, np.float32(way)) for way in (-np.inf, np.inf)]
    pool = np.concatenate([edges, *beside, special])
    pool = pool[~((np.abs(pool) < 1e-34) & (pool != 0))]  # LightGBM rounds these to 0
    rows = np.vstack([inputs, random.choice(pool, (6000, 5))])
    expected = booster.predict(rows, raw_score=True, num_threads=1).reshape(len(rows), outputs)
    walker = forest.walker(5, outputs)
    np.testing.assert_allclose(walker.scores(rows), expected, atol=1e-6)
    np.testing.assert_allclose(by_onnx(forest, rows, outputs), expected, atol=1e-5)
    roots = forest.values[forest.roots[outputs - 1 :: outputs]].sum()
    credited = walker.attributions(rows, outputs - 1).sum(axis=1) + roots
    np.testing.assert_allclose(credited, expected[:, -1], atol=1e-5)


ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(1, 3), st.floats(-9, 9)), min_size=1)


@given(ROWS, st.lists(st.floats(0, 1), max_size=4), st.integers(0, 2))
def test_a_rows_statistics_are_those_of_the_other_folds(rows, cuts, lag):
    groups = np.array([group for group, _, _ in rows], np.uint32)
    values = np.array([(weight, weight * y) for _, weight, y in rows], np.float32)
    bounds = np.array([0, *sorted(int(cut * len(rows)) for cut in cuts), len(rows)])
    by_row, by_group = smoothed_sums(groups, 5, values, bounds, lag, 2)

    def expected(chosen):
        weight, total = values[chosen].sum(axis=0, dtype=float)
        return pytest.approx([weight, total / (weight + 2)], abs=1e-4)

    for fold, (start, end) in enumerate(pairwise(bounds)):
        others = np.arange(len(rows)) < (bounds[max(fold + 1 - lag, 0)] if lag else start)
        others[end:] = not lag
        for row in range(start, end):
            assert by_row[row] == expected(others & (groups == groups[row]))
        changed = values.copy()
        changed[start:end, 1] = 1e7 / 3
        again = smoothed_sums(groups, 5, changed, bounds, lag, 2)[0]
        assert again[start:end].tobytes() == by_row[start:end].tobytes()
    for group in range(5):
        assert by_group[group] == expected(groups == group)


@pytest.mark.parametrize("count", [0, 1, 7, 3000])
def test_the_table_finds_each_crosss_own_keys_and_no_others(count):
    random, (a, b, c) = np.random.default_rng(0), (View(column, 0) for column in range(3))
    crosses = [(a,), (b,), (a, b), (a, b, c), (a, View(2, 37))]
    codes = random.choice(random.integers(2**40, size=30), (count + 500, 3))  # shared by columns

    def cells(at, row):
        return at, *(row[column] >> shift for column, shift in crosses[at])

    by_cells, by_key = defaultdict(lambda: random.random(2).astype(np.float32)), {}
    for at, arrays in enumerate(zip(*as_arrays(crosses), strict=True)):
        keys = cross_keys(codes.T.copy(), *arrays, at)[:count].tolist()
        for key, row in zip(keys, codes[:count], strict=True):
            by_key[key] = by_cells[cells(at, row)]
    keys = np.array(sorted(by_key), np.uint64)
    values = np.array([by_key[key] for key in keys.tolist()], np.float32).reshape(-1, 2)
    nothing = np.empty((len(codes), 0), np.float32)
    found = StatisticsTable(*as_arrays(crosses), keys, values, 3).inputs(nothing, nothing, codes)
    expected = [[by_cells.get(cells(at, row), (0, 0)) for at in range(5)] for row in codes]
    np.testing.assert_array_equal(found, np.reshape(expected, found.shape))


LINES = [
    f"{(a * b + a // 3) % 2} 0:{a}:1 1:{10 + b}:1 2:20:{(a * 7 + b + turn) % 11 + 1}"
    for turn in range(12)
    for a in range(9)
    for b in range(7)
]


@cache
def small_model():
    return ffmcli.train(LINES, boost=True, model="linear", epochs=1, threads=1)


def with_item(place, value):
    def change(array):
        array[place] = value
        return array

    return change


DAMAGE = [
    ("tree_lefts", with_item(0, 0)),  # a cycle
    ("tree_lefts", with_item(0, UNKNOWN)),
    ("tree_lefts", lambda lefts: lefts + 70),  # into the next tree
    ("tree_inputs", with_item(0, 10_000)),
    ("tree_inputs", with_item(-1, 0)),  # the last node has no children
    ("tree_roots", with_item(-1, 10**6)),
    ("tree_roots", with_item(0, 1)),
    ("tree_roots", with_item(2, 0)),
    ("tree_thresholds", with_item(0, np.nan)),
    ("tree_values", with_item(-1, np.inf)),
    ("cross_members", with_item((0, 1), 9)),
    ("cross_members", with_item((0, 0), UNKNOWN)),
    ("cross_shifts", with_item(0, 64)),
    ("cross_keys", with_item(-1, 2**52)),
    ("cross_keys", lambda keys: keys[::-1]),
    ("cross_values", with_item(0, np.nan)),
    ("cross_values", lambda values: values[:, :1]),
    ("boost_sizes", with_item(0, 2**31)),
    ("boost_sizes", with_item(0, 1)),
    ("boost_field_columns", lambda _: np.zeros(2, np.uint32)),
    ("boost_field_columns", lambda _: np.full(3, 9, np.uint32)),
    ("boost_feature_columns", with_item(0, 9)),
    ("boost_feature_inputs", with_item(0, 9)),
    ("boost_feature_codes", with_item(0, -1)),
    ("boost_feature_numbers", with_item(0, np.inf)),
    ("boost_share", with_item(0, np.nan)),
    ("boost_centre", with_item(0, np.nan)),
]
CHANGES_OF_FORM = [lambda a: a[1:], lambda a: a[None], lambda a: a.astype(np.uint16)]


def loaded_with(name, change):
    model = small_model()._model
    tensors = tensors_of(model)
    with np.errstate(invalid="ignore"):
        tensors[name] = container.Converted(change(tensors[name].array.copy()))
    header = container.read_header(small_model().__getstate__()[0])[0]
    with open("model", "wb") as file:
        container.write_container(file, tensors, header["__metadata__"], 1)
    return ffmcli.load("model")


def test_a_file_with_any_damaged_tensor_is_refused():
    whole = loaded_with("tree_lefts", lambda lefts: lefts)
    np.testing.assert_array_equal(whole.predict(LINES), small_model().predict(LINES))
    tensors = small_model()._model.further_terms[0].tensors()
    reshaped = [(name, each) for name in tensors for each in CHANGES_OF_FORM]
    reshaped.remove(("boost_field_columns", CHANGES_OF_FORM[0]))  # which is empty
    for name, change in DAMAGE + reshaped:
        with pytest.raises(ffmcli.ModelError, match="damaged"):
            loaded_with(name, change)
            pytest.fail(name)


def test_the_file_has_format_5_and_takes_no_second_term():
    model = pickle.loads(pickle.dumps(small_model()))._model
    assert model.file_format == "ffmcli 5"
    model_file.save_model(replace(model, further_terms=2 * model.further_terms), "model")
    with pytest.raises(ffmcli.ModelError, match="damaged"):
        ffmcli.load("model")
