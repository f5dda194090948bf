"""Lengths and indices that do not fit are refused before compiled code follows them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import ffmcli
from ffmcli.encoding.cells import NUMBERS
from ffmcli.encoding.columns import Lists
from ffmcli.native.als import RowSolver
from ffmcli.native.cells import hash_cells
from ffmcli.native.formatting import format_rows
from ffmcli.native.rng import fill_vectors

DENSE = np.array([[1, 0, 2, 0], [0, 3, 0, 1], [0, 0, 0, 0], [1, 1, 0, 2]], float)
LINES = ["1 0:0:1 1:2:2", "0 0:1:3 1:3:1", "1", "0 0:0:1 0:1:1 1:3:2"]
LABELS, FIELDS = [1, 0, 1, 0], [0, 0, 1, 1]
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


@pytest.fixture(scope="module")
def model():
    return ffmcli.train(LINES, threads=1)


def as_sparse(form):
    matrix = sparse.coo_array(DENSE)
    return matrix.tobsr((2, 2)) if form == "bsr" else matrix.asformat(form)


@pytest.mark.parametrize(
    "matrix",
    [
        *map(as_sparse, FORMATS),
        *(DENSE.astype(kind) for kind in ("i1", "u8", "f2", ">f4", "g")),
        np.asfortranarray(DENSE),
        DENSE[::-1, ::-1].copy()[::-1, ::-1],
        np.ma.masked_array(DENSE, False),
        DENSE.tolist(),
        # Out of order, and with an entry in two parts.
        sparse.csr_array(([2, 1, 1, 1, 2, 2, 1, 1], [2, 0, 1, 3, 1, 3, 1, 0], [0, 2, 5, 5, 8])),
    ],
)
def test_any_sound_matrix_is_read_as_its_text(model, matrix):
    np.testing.assert_allclose(model.predict(matrix), model.predict(LINES), rtol=1e-6)


def put(position, value):
    def change(array):
        array[position] = value
        return array

    return change


@pytest.mark.parametrize(
    ("form", "member", "change"),
    [
        *(
            (form, member, change)
            for form in ("csr", "csc", "bsr")
            for member, change in [
                ("indices", put(0, 2 if form == "bsr" else 4)),
                ("indices", put(-1, -1)),
                ("indices", lambda indices: indices[:-1]),
                ("indices", lambda indices: indices + 0.5),
                ("indptr", put(0, 1)),
                ("indptr", put(1, 10**9)),
                ("indptr", put(-1, 0)),
                ("indptr", put(-1, 8)),
                ("indptr", lambda starts: starts[:-1]),
                ("data", lambda data: data[:-1]),
                ("data", lambda data: data[..., None]),
            ]
        ),
        ("bsr", "data", lambda data: np.ones((len(data), 2, 3))),
        ("coo", "row", put(0, 4)),
        ("coo", "col", put(0, -1)),
        ("coo", "data", lambda data: data[:-1]),
        ("dia", "offsets", lambda offsets: offsets[:-1]),
        ("dia", "offsets", put(0, 2**31 - 1)),
        ("lil", "rows", put(0, [0, 4])),
        ("lil", "data", put(2, [1.0])),
    ],
)
def test_a_damaged_sparse_matrix_is_refused(model, form, member, change):
    matrix = as_sparse(form)
    setattr(matrix, member, change(getattr(matrix, member)))
    with pytest.raises(ffmcli.DataError, match="damaged"):
        model.predict(matrix)
    with pytest.raises(ffmcli.DataError, match="damaged"):
        ffmcli.train(matrix, labels=LABELS, fields=FIELDS)


@pytest.mark.parametrize("kind", ["f2", ">f4"])
def test_sparse_values_that_scipy_cannot_read_are_refused(model, kind):
    matrix = as_sparse("csr")
    matrix.data = matrix.data.astype(kind)
    with pytest.raises(ffmcli.DataError, match="use float32"):
        model.predict(matrix)


def test_masked_numbers_are_missing(model):
    with pytest.raises(ffmcli.DataError, match="row 2: a value is NaN"):
        model.predict(np.ma.masked_equal(DENSE, 3))
    with pytest.raises(ffmcli.DataError, match="row 3: the label is missing"):
        model.evaluate(DENSE, labels=np.ma.masked_array(LABELS, [0, 0, 1, 0]))


@pytest.mark.parametrize("last", [-1, 0.5, 2**64, 1e20, np.inf, np.nan, 1j, [1]])
def test_a_field_that_is_no_id_is_refused(model, last):
    with pytest.raises(ffmcli.DataError, match="fields must be"):
        model.predict(DENSE, fields=[0, 0, 1, last])


def test_large_fields_stay_apart():
    fields = [0, 2**63, 2**63 + 1, 2**64 - 1]
    trained = ffmcli.train(DENSE, labels=LABELS, fields=fields)
    lines = [" ".join(f"{fields[id]}:{id}:{x}" for id, x in enumerate(row)) for row in DENSE]
    assert trained.info()["fields"] == 4
    np.testing.assert_allclose(trained.predict(DENSE), trained.predict(lines), rtol=1e-6)


@pytest.mark.parametrize("labels", [np.array(LABELS, "c8"), np.array(LABELS, "M8[s]"), LABELS[1:]])
def test_a_matrix_needs_a_real_label_for_each_row(model, labels):
    with pytest.raises(ffmcli.DataError, match="labels"):
        model.evaluate(DENSE, labels=labels)


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table.from_pylist, list])
def test_a_table_needs_a_label_for_each_row(kind):
    table = kind([{"a": letter} for letter in "xyxy"])
    for labels in (LABELS[1:], [*LABELS, 1], iter(LABELS * 2), "1010", 1, np.c_[LABELS]):
        with pytest.raises(ffmcli.DataError, match="4 rows, and needs as many labels"):
            ffmcli.train(table, labels=labels)
    x, y = ffmcli.train(table, labels=iter(LABELS)).predict(table)[:2]
    assert x > 0.5 > y


@pytest.mark.parametrize("rows", [[[1, 2], [3]], [{"a": 1}, [2]], [[1], {"a": 2}]])
def test_uneven_rows_are_refused(model, rows):
    with pytest.raises(ffmcli.DataError, match=r"rows must all be"):
        model.predict(rows)


def test_a_damaged_arrow_table_is_refused():
    offsets = pa.py_buffer(np.array([0, 2**30, 2], np.int32))
    column = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"xy")])
    with pytest.raises(ffmcli.DataError, match="cannot read the table"):
        ffmcli.train(pa.table({"a": column}), labels=[0, 1])


@pytest.mark.parametrize("offsets", [[], [-1, 2], [0, 4], [0, 9, 3], [0, 2, 1, 3]])
def test_cells_must_lie_within_their_text(offsets):
    arrays = np.array(offsets, np.int64), np.frombuffer(b"123", np.uint8)
    with pytest.raises(ValueError, match="offsets"):
        hash_cells(*arrays)
    with pytest.raises(ValueError, match="offsets"):
        NUMBERS.read_all(*arrays, 0)
    encoder = Lists("tags", separator="|").encoder(0)
    with pytest.raises(ValueError, match="offsets"):
        encoder.encode(*arrays, 0)
    with pytest.raises(ValueError, match="offsets"):
        encoder.split(*arrays)


def spell(**changes):
    """Two rows, of which the first is as long as a row of one entry can be."""
    arrays = {
        "offsets": ([0, 1, 2], "i8"), "ids": ([2**64 - 1, 5], "u8"),
        "fields": ([2**64 - 1, 0], "u8"), "values": ([-1.17549435e-38, 1], "f4"),
        "labels": ([-2.2250738585072014e-308, 1], "f8"), "weights": ([1.17549435e-38, 2], "f4"),
        "chosen": ([0, 1], "i8"),
    }  # fmt: skip
    return format_rows(
        *(np.array(changes.get(k, each), kind) for k, (each, kind) in arrays.items())
    )


def test_rows_that_are_spelled_again_have_room():
    largest = 2**64 - 1
    line = f"-2.2250738585072014e-308:1.17549435e-38 {largest}:{largest}:-1.17549435e-38\n"
    assert spell(chosen=[0] * 5000 + [1]).decode() == line * 5000 + "1:2 0:5:1\n"


@pytest.mark.parametrize(
    "change",
    [
        *({name: [1]} for name in ("ids", "fields", "values", "labels", "weights")),
        *({"chosen": [row]} for row in (-1, 2)),
        *({"offsets": offsets} for offsets in ([-1, 1, 2], [0, 2, 1], [0, 1, 3])),
    ],
    ids=str,
)
def test_rows_to_spell_must_lie_within_their_arrays(change):
    with pytest.raises(ValueError, match=r"length|one a row|outside"):
        spell(**change)


@pytest.mark.parametrize(
    ("keys", "fields", "factors", "step"), [(1, 3, 4, 1), (2, 2, 4, 1), (2, 3, 9, 1), (2, 3, 4, 2)]
)
def test_starting_vectors_must_fit_their_table(keys, fields, factors, step):
    vectors = np.zeros((3, 1, 3, 8), np.float32)[:2, :, :, ::step]
    with pytest.raises(ValueError, match="vector"):
        fill_vectors(vectors, np.zeros(keys, "u8"), np.zeros(fields, "u8"), factors, 0, 1, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"offsets": np.array([0, 3, 2])}, {"offsets": np.array([0, 1, 3])}, {"end": 3},
        {"partners": np.array([0, 2], "u4")}, {"partners": np.array([0, 2**32 - 1], "u4")},
        {"places": np.array([0, 2], "u4")}, {"owns": np.array([2, 0], "u4")},
        {"weights": np.ones(1, "f4")}, {"diagonal": np.ones(8, "f4")},
    ],
)  # fmt: skip
def test_least_squares_checks_its_arrays(change):
    def solve(**given):
        two, ones = np.arange(2, dtype="u4"), np.ones(2, "f4")
        own = {
            "offsets": np.arange(3), "partners": two, "weights": None, "places": two, "owns": two,
            "end": 2, "diagonal": np.ones(4, "f4"),
        } | given  # fmt: skip
        events, rows = [*own.values()][:3], (own["places"], own["owns"], ones, ones)
        vectors = np.ones((3, 2, 4), "f4")
        return RowSolver(*events, 1, *rows, "portable").solve(
            0, own["end"], *vectors, own["diagonal"], 1
        )

    assert solve() == 2 * (4 + 3**2)
    with pytest.raises(ValueError, match="do not fit"):
        solve(**change)
