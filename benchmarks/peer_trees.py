"""Fits CatBoost or LightGBM to a table on one thread, and prints its losses and CPU seconds.

boosting.py runs this with a Python that has those libraries and pandas. Only fitting is timed.
They are told which columns are categories, get the others as numbers, and stop early on the
validation rows.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

PARTS = "train", "valid", "test"


def read(folder, meta):
    """Each part's features and labels. Categories and classes are numbered from 0."""
    text = dict.fromkeys(meta["categorical"], str)
    parts = [pd.read_csv(next(folder.glob(f"{part}.csv*")), dtype=text) for part in PARTS]
    whole = pd.concat(parts, keys=PARTS)
    for name in text:
        whole[name] = pd.factorize(whole[name], use_na_sentinel=False)[0]
    labels = whole.pop("y")
    if meta["task"] != "regression":
        labels = labels.astype("category").cat.codes
    return [(whole.loc[part], labels.loc[part].to_numpy()) for part in PARTS]


def catboost(meta):
    from catboost import CatBoostClassifier, CatBoostRegressor

    is_regression = meta["task"] == "regression"

    def fit(train, valid):
        model = (CatBoostRegressor if is_regression else CatBoostClassifier)(
            cat_features=meta["categorical"],
            thread_count=1,
            early_stopping_rounds=50,
            verbose=False,
            allow_writing_files=False,
        )
        model.fit(*train, eval_set=valid)
        return model.predict if is_regression else model.predict_proba

    return fit


def lightgbm(meta):
    import lightgbm as library

    def fit(train, valid):
        settings = {"objective": meta["task"], "learning_rate": 0.05, "num_threads": 1}
        settings |= {"verbose": -1, "early_stopping_round": 50}
        if meta["task"] == "multiclass":
            settings["num_class"] = int(train[1].max()) + 1
        data = library.Dataset(*train, categorical_feature=meta["categorical"])
        return library.train(settings, data, 5000, [data.create_valid(*valid)]).predict

    return fit


def loss(task, predicted, actual):
    if task == "regression":
        return np.sqrt(np.square(predicted - actual).mean())
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    return -np.log(predicted[np.arange(len(actual)), actual].clip(1e-15)).mean()


PEERS = {"CatBoost": catboost, "LightGBM": lightgbm}


def main():
    name, folder = sys.argv[1], Path(sys.argv[2])
    meta = json.loads((folder / "meta.json").read_text())
    fit, (train, valid, test) = PEERS[name](meta), read(folder, meta)
    started = time.process_time()
    predict = fit(train, valid)
    report = {"cpu_seconds": time.process_time() - started}
    for key, (features, labels) in ("valid_loss", valid), ("loss", test):
        report[key] = loss(meta["task"], predict(features), labels)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
