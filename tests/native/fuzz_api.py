"""Fuzz targets that use the Python interface. The fuzzer's bytes make every choice."""

import contextlib
import pickle

import atheris
import numpy as np
from scipy import sparse

import ffmcli

IDS = [*range(12), 70_000, 2**21, 2**32, 2**64 - 1]
FIELDS = [0, 1, 2, 3, 4, 5, 64, 2**64 - 1]
VALUES = [1, 1, 1, 1, 0.5, -2, 0, 1e-30]
ODD_NUMBERS = [-1, 0.5, 7, 2**31, 2**53 + 1, 2**64, 10**400, 1e38, np.nan, np.inf, None, "x", 1j]
DTYPES = ["f8", "f4", "i8", "i1", "u8", "?", "g", "f2", ">f4", ">i4", "c8", "O", "U3", "m8[s]"]
OPTIONS = {
    "model": ["fm", "ffm", "linear"], "task": ["binary", "regression", "multiclass"],
    "factors": [4, 1, 9], "min_count": [1, 2, 4], "solver": ["adagrad", "sgd"],
    "accumulators": ["weight", "feature"], "average": [False, True], "linear": [True, False],
    "threads": [1, 1, 2, 5], "epochs": [1, 2], "on_error": ["skip", "stop"],
}  # fmt: skip
TEXT_OPTIONS = {"names": [False, False, True], "per_field_ids": [False, False, True]}


class Choices:
    def __init__(self, content):
        self.provider = atheris.FuzzedDataProvider(content)

    def below(self, count):
        return self.provider.ConsumeIntInRange(0, count - 1)

    def pick(self, items):
        return items[self.below(len(items))]

    def seldom(self):
        return self.below(8) == 7

    def options(self, table):
        return {name: self.pick(values) for name, values in table.items()}

    def lines(self):
        """Rows in one form: with fields, without them, or bare ids; with numbers or words."""
        form = self.pick(["{0}:{1}:{2}", "{0}:{1}:{2}", "{1}:{2}", "{1}"])
        form = form.replace("{1}", "w{1}") if self.seldom() else form
        fields, ids = FIELDS[self.below(4) :][: 1 + self.below(8)], IDS[self.below(8) :]
        labels = self.pick([[0, 1, 2], ["0:2", "1:0", 1], [0, 1, "x"]]) if self.seldom() else [0, 1]
        lines = []
        for _ in range(2 + self.below(6)):
            entries = [
                form.format(self.pick(fields), self.pick(ids), self.pick(VALUES))
                for _ in range(self.below(7))
            ]
            if self.seldom():  # wider than any row of the other input
                entries += [form.format(at, at, 1) for at in range(self.below(90))]
            lines.append(" ".join([str(self.pick(labels)), *entries]))
        return lines * (60 if self.seldom() else 1)

    def recast(self, array):
        """Mostly the same numbers, in another type or layout."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            array = array.astype(self.pick(DTYPES)) if self.seldom() else array
        return self.pick([
            array, array, np.asfortranarray(array), array[::-1].copy()[::-1],
            np.repeat(array, 2, axis=-1)[..., ::2], np.broadcast_to(array, array.shape),
        ])  # fmt: skip

    def vector(self, length, items):
        values = [self.pick(items) for _ in range(length)]
        if values and self.seldom():
            values[self.below(length)] = self.pick(ODD_NUMBERS)
        if self.seldom():
            return self.pick([values[1:], values * 2, [values], None, 1, [*values, [0]]])
        return self.recast(np.array(values)) if self.below(2) else values

    def damaged(self, array):
        array = array.copy()
        if array.size and array.dtype.kind == "i" and self.below(4):
            wrong = np.array(self.pick([-1, 0, 1, 5, 99, 2**31 - 1, -(2**31)]))
            array.flat[self.below(array.size)] = wrong.astype(array.dtype)
            return array
        return self.pick([array[1:], array[:-1], array[:0], array[None], self.recast(array)])

    def matrix(self):
        """A matrix, and its dense equal unless it is damaged."""
        shape = self.below(7), self.below(9)
        dense = np.array([self.pick([0, 0, 1, 1, -2, 3]) for _ in range(np.prod(shape))], float)
        dense = dense.reshape(shape)
        form = self.pick(["dense", "csr", "csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
        if form == "dense":
            return self.recast(dense), None
        matrix = sparse.coo_array(dense.astype(self.pick(["f8", "f4", "i1"]))).asformat(form)
        if self.below(3) or form == "dok":
            return matrix, dense
        if form == "lil":
            for lists in (matrix.rows, matrix.data)[: self.below(3)] if len(dense) else ():
                lists[self.below(len(dense))] += [self.pick([-1, 0, 99])]
        elif form == "coo" and self.below(3):
            matrix.coords = self.pick([(self.damaged(matrix.row), matrix.col), matrix.coords[::-1]])
        else:
            name = self.pick(
                [n for n in ("indptr", "indices", "offsets", "data") if n in vars(matrix)]
            )
            setattr(matrix, name, self.damaged(getattr(matrix, name)))
        return matrix, None


def check_validation(model, valid, **how):
    """Training and scoring pack the validation rows apart, and must agree on them."""
    metric = "rmse" if model.info()["task"] == "regression" else "logloss"
    found = model.evaluate(valid, metric=metric, threads=1, **how)[metric]
    np.testing.assert_allclose(model.history[-1][f"valid_{metric}"], found, rtol=1e-3, atol=1e-5)


def validate(content):
    """Training rows, with validation rows of any form."""
    choose = Choices(content)
    options, rows, valid = choose.options(OPTIONS | TEXT_OPTIONS), choose.lines(), choose.lines()
    model = ffmcli.train(rows, valid=valid, **options)
    check_validation(model, valid, on_error=options["on_error"])


def score(content):
    """A model, with data of any form."""
    choose = Choices(content)
    model = ffmcli.train(choose.lines(), **choose.options(OPTIONS | TEXT_OPTIONS))
    model = pickle.loads(pickle.dumps(model)) if choose.below(2) else model
    for lines in (choose.lines(), choose.lines()):
        with contextlib.suppress(ffmcli.FfmError):
            scores = model.predict(lines, raw=True, on_error="skip", threads=choose.pick([1, 3]))
            assert len(scores) == len(lines)
            alone = model.predict_line(lines[0], raw=True)
            if not np.isnan(scores[0]).any():
                np.testing.assert_allclose(alone, scores[0], rtol=1e-4, atol=1e-5)
            model.evaluate(lines)


def resume(content):
    """A model, with further training and validation rows of any form."""
    choose = Choices(content)
    model = ffmcli.train(choose.lines(), **choose.options(OPTIONS | TEXT_OPTIONS))
    for _ in range(2):
        with contextlib.suppress(ffmcli.FfmError):
            names = ["threads", "epochs", "on_error", "min_count", "average"]
            options = choose.options({name: OPTIONS[name] for name in names})
            rows, valid = choose.lines(), choose.lines() if choose.below(2) else None
            stops = bool(valid) and choose.seldom()
            model = ffmcli.train(rows, valid=valid, init=model, auto_stop=stops, **options)
            model = pickle.loads(pickle.dumps(model))
            if valid and not stops:
                check_validation(model, valid, on_error=options["on_error"])


def arrays(content):
    """Matrices, sound or damaged, with labels and fields; also after training on text."""
    choose = Choices(content)

    def example():
        matrix, dense = choose.matrix()
        rows, columns = matrix.shape
        fields = choose.vector(columns, FIELDS) if choose.below(3) else None
        return matrix, dense, choose.vector(rows, [0, 1]), fields

    options = choose.options(OPTIONS | {"per_field_ids": [False, True]})
    model = ffmcli.train(["1 0:0:1 1:3:1 2:5:1", "0 0:1:1 1:3:1"], **options)
    with contextlib.suppress(ffmcli.FfmError):
        matrix, _, labels, fields = example()
        valid, _, valid_labels, _ = example() if choose.seldom() else [None] * 4
        model = ffmcli.train(
            matrix, labels=labels, fields=fields, valid=valid, valid_labels=valid_labels,
            init=choose.pick([None, model]), **options,
        )  # fmt: skip
    matrix, dense, labels, fields = example()
    scores = model.predict(matrix, fields=fields, threads=1)
    if dense is not None:
        np.testing.assert_array_equal(scores, model.predict(dense, fields=fields, threads=1))
    model.evaluate(matrix, labels=labels, fields=fields, threads=1)


def estimators(content):
    """scikit-learn's way in, which adds row weights. Its own checks raise built-in errors."""
    from ffmcli.sklearn import FFMClassifier, FMRegressor

    choose = Choices(content)
    estimator = choose.pick([FFMClassifier, FMRegressor])(epochs=1, n_jobs=choose.pick([1, 3]))
    for learn in (estimator.fit, estimator.partial_fit):
        with contextlib.suppress(ffmcli.FfmError, ValueError, TypeError, OverflowError):
            matrix, _ = choose.matrix()
            rows = matrix.shape[0]
            labels, weights = choose.vector(rows, [0, 1, 2]), choose.vector(rows, [1, 0, 0.5, 1e30])
            assert len(learn(matrix, labels, sample_weight=weights).predict(matrix)) == rows


def counts(content):
    """Tables with counts and offsets: trained, continued, watched, and compared."""
    choose = Choices(content)

    def table():
        def cell(usual):
            return choose.pick([*ODD_NUMBERS[:3], 1e15, 1e-40, 1e38, None, "x"] if odd() else usual)

        def odd():
            return choose.below(32) == 31

        rows = [
            {
                "y": cell([0, 1, 2]), "n": cell([2, 5, 10**6]), "s": cell([0, -2.5, 3]),
                "a": cell(["p", "q", "", "r"]), "b": cell([1, 2.5, 70]),
            }
            for _ in range(2 + choose.below(8))
        ]  # fmt: skip
        return rows * choose.pick([1, 1, 110])

    task = choose.pick(["binary", "poisson", "regression"])
    options = {"label": "y", "task": task, "epochs": 1, "threads": 1, "on_error": "skip"}
    options |= {"out_of": None if task == "regression" else "n", "offset": choose.pick([None, "s"])}
    model = ffmcli.train(table(), model=choose.pick(OPTIONS["model"]), **options)
    rows = table()
    scores = model.predict(rows, raw=True, on_error="skip", threads=1)
    if np.isfinite(scores[0]):
        np.testing.assert_allclose(model.predict_row(rows[0], raw=True), scores[0], 1e-4, 1e-5)
    if choose.below(2):
        learner = ffmcli.Learner(model, on_error="skip", threads=1)
        learner.learn(rows)
        new = learner.model()
    else:
        new = ffmcli.train(rows, init=model, **options)
    pickle.loads(pickle.dumps(new)).compare(table(), model, on_error="skip", threads=1)


TARGETS = {each.__name__: each for each in (validate, score, resume, arrays, estimators, counts)}
