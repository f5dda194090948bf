"""Fits CatBoost, LightGBM or myFM on one thread, and prints its test loss and CPU seconds.

accuracy.py runs this with a Python that has those libraries. Only fitting is timed, not reading
or importing. The trees take each field as a category, and stop early on the validation rows.
"""

import json
import sys
import time
from collections import Counter, defaultdict

import numpy as np
from scipy import sparse

MYFM_RANK, MYFM_SWEEPS = 8, 200


def read(path):
    """The labels, and each row's (field, id, value) entries."""
    with open(path) as file:
        lines = [line.split() for line in file]
    rows = [[entry.split(":") for entry in line[1:]] for line in lines]
    rows = [[(int(field), int(id), float(value)) for field, id, value in row] for row in rows]
    return np.array([float(line[0]) for line in lines]), rows


def categories(parts):
    """A column for each field. Several features in one field are one category together, and each
    also has a column of its own."""
    fields = 1 + max(field for rows in parts for row in rows for field, _, _ in row)
    codes = [{} for _ in range(fields)]

    shared = {f for row in parts[0] for f, n in Counter(e[0] for e in row).items() if n > 1}
    members = sorted({(field, id) for row in parts[0] for field, id, _ in row if field in shared})

    def coded(row):
        cells = defaultdict(tuple)
        for field, id, _ in row:
            cells[field] += (id,)
        whole = [own.setdefault(cells[field], len(own)) for field, own in enumerate(codes)]
        return whole + [int(id in cells[field]) for field, id in members]

    return [np.array([*map(coded, rows)]) for rows in parts]


def catboost(parts, labels, is_binary):
    from catboost import CatBoostClassifier, CatBoostRegressor

    train, valid, test = categories(parts)
    model = (CatBoostClassifier if is_binary else CatBoostRegressor)(
        cat_features=[*range(train.shape[1])], thread_count=1, early_stopping_rounds=50,
        verbose=False, allow_writing_files=False,
    )  # fmt: skip
    yield
    model.fit(train, labels[0], eval_set=(valid, labels[1]))
    yield
    yield model.predict_proba(test)[:, 1] if is_binary else model.predict(test)


def lightgbm(parts, labels, is_binary):
    import lightgbm as library

    train, valid, test = categories(parts)
    settings = {"objective": "binary" if is_binary else "regression", "learning_rate": 0.05}
    settings |= {"num_threads": 1, "verbose": -1, "early_stopping_round": 50}
    yield
    data = library.Dataset(train, labels[0], categorical_feature=[*range(train.shape[1])])
    model = library.train(settings, data, 5000, [data.create_valid(valid, labels[1])])
    yield
    yield model.predict(test)


def myfm(parts, labels, is_binary):
    from myfm import MyFMClassifier, MyFMRegressor

    known = sorted({(field, id) for row in parts[0] for field, id, _ in row})
    columns = {key: column for column, key in enumerate(known)}

    def matrix(rows):
        cells = [(at, columns.get(e[:2], -1), e[2]) for at, row in enumerate(rows) for e in row]
        at, column, value = zip(*(cell for cell in cells if cell[1] >= 0), strict=True)
        return sparse.csr_matrix((value, (at, column)), (len(rows), len(known)))

    train, test = matrix(parts[0]), matrix(parts[2])
    groups = np.unique([field for field, _ in known], return_counts=True)[1].tolist()
    model = (MyFMClassifier if is_binary else MyFMRegressor)(MYFM_RANK)
    yield
    model.fit(train, labels[0], n_iter=MYFM_SWEEPS, group_shapes=groups)
    yield
    yield model.predict_proba(test) if is_binary else model.predict(test)


PEERS = {"CatBoost": catboost, "LightGBM": lightgbm, "myFM": myfm}


def main():
    name, task, *paths = sys.argv[1:]
    labels, parts = zip(*map(read, paths), strict=True)
    steps = PEERS[name](parts, labels, task == "binary")  # it pauses before and after fitting
    started, ended = ((next(steps), time.process_time())[1] for _ in range(2))
    predicted, actual = next(steps), labels[2]
    if task == "binary":
        loss = -np.log(np.where(actual > 0, predicted, 1 - predicted).clip(1e-15)).mean()
    else:
        loss = np.sqrt(np.square(predicted - actual).mean())
    print(json.dumps({"loss": loss, "cpu_seconds": ended - started}))


if __name__ == "__main__":
    main()
