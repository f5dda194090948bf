"""Runs implicit or LightFM for ranking.py, in the Python that has them. It prints JSON."""

import itertools
import json
import os
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as implicit asks; it has threads of its own

import numpy as np
import pandas as pd
from scipy import sparse

TOP, BATCH = 10, 1000


def matrix(rows, columns, shape):
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)


def item_features(path, items):
    """Each item's id, and each value of its other columns but a title. | parts a list."""
    table = pd.read_csv(path, dtype=str).set_index("item").drop(columns="title", errors="ignore")
    table = table.reindex(items.astype(str)).reset_index(drop=True)
    values = pd.concat([name + table[name].str.split("|").explode().dropna() for name in table])
    codes, names = pd.factorize(values)
    side = matrix(values.index, codes, (len(items), len(names)))
    return sparse.hstack([sparse.identity(len(items), np.float32), side], "csr")


def fit_implicit(plays, features, threads, **settings):
    from implicit.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(num_threads=threads, random_state=0, **settings)
    model.fit(plays, show_progress=False)
    return model.user_factors, model.item_factors


def fit_lightfm(plays, features, threads, epochs=1, **settings):
    from lightfm import LightFM

    model = LightFM(loss="warp", random_state=0, **settings)
    model.fit(plays, item_features=features, epochs=epochs, num_threads=threads)
    users = model.get_user_representations()[1]
    biases, items = model.get_item_representations(features)
    return np.c_[users, np.ones(len(users))], np.c_[items, biases]


def grid(**choices):
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


PEERS = {
    "implicit": (
        fit_implicit,
        {},
        grid(factors=[64, 128], alpha=[2, 8, 32], regularization=[10, 30, 100]),
    ),
    "LightFM": (
        fit_lightfm,
        {"epochs": 30},  # its default is one
        grid(no_components=[32, 96], item_alpha=[1e-6, 1e-4], epochs=[30], side=[False, True]),
    ),
}


def accuracy(peer, folder, threads, has_items):
    """Write lists from the defaults, and from the best of a grid on valid.csv."""
    from ranking import list_figures

    train = pd.read_csv(f"{folder}/train.csv", dtype=str)
    (rows, users), (columns, items) = pd.factorize(train["user"]), pd.factorize(train["item"])
    plays = matrix(rows, columns, (len(users), len(items)))
    features = item_features(f"{folder}/items.csv", items) if has_items else None
    fit, defaults, searched = PEERS[peer]

    def write_lists(name, side=True, **settings):
        contexts, candidates = fit(plays, features if side else None, threads, **settings)
        best = []
        for first in range(0, len(users), BATCH):
            scores = contexts[first : first + BATCH] @ candidates.T
            scores[plays[first : first + BATCH].nonzero()] = -np.inf
            top = np.argpartition(-scores, TOP)[:, :TOP]
            best.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
        lists = {"user": users.repeat(TOP), "item": items[np.concatenate(best).ravel()]}
        pd.DataFrame(lists).to_csv(f"{folder}/{name}.csv", index=False)
        return list_figures(f"{folder}/valid.csv", f"{folder}/{name}.csv")

    write_lists("defaults", **defaults)
    searched = [each for each in searched if has_items or not each.get("side")]
    chosen = max(searched, key=lambda settings: write_lists("tuned", **settings))
    write_lists("tuned", **chosen)
    return chosen


def speed(path, factors, threads, sweeps, listed):
    """The ids are row numbers already, so implicit needs no map of them."""
    from implicit.als import AlternatingLeastSquares

    events = pd.read_csv(path, dtype=np.int32)
    plays = matrix(events["user"], events["item"], None)
    del events
    model = AlternatingLeastSquares(factors, iterations=sweeps, num_threads=threads, random_state=0)
    seconds = []
    model.fit(plays, show_progress=False, callback=lambda _, spent, __: seconds.append(spent))
    figures = {"sweep": float(np.median(seconds))}
    if listed:
        users, started = np.arange(listed), time.perf_counter()
        model.recommend(users, plays[:listed], TOP)
        figures["lists"] = time.perf_counter() - started
    return figures


def neighbours(path, threads):
    """The CPU seconds for every item's neighbours, from the vectors that ffm exported."""
    from implicit.als import AlternatingLeastSquares

    vectors = np.load(path)["item_vectors"]
    model = AlternatingLeastSquares(vectors.shape[1], num_threads=threads)
    model.item_factors = vectors
    started = time.process_time()
    model.similar_items(np.arange(len(vectors)), TOP + 1)  # the first is the item itself
    return {"cpu_seconds": time.process_time() - started}


if __name__ == "__main__":
    job = {"accuracy": accuracy, "speed": speed, "neighbours": neighbours}[sys.argv[1]]
    print("\n" + json.dumps(job(*json.loads(sys.argv[2]))))
