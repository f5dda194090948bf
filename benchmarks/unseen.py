"""Test loss with each way of predicting an unseen value: on cold items, and on a random split."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table

import ffmcli

CHOICES = ("pool", "mean")
STOPPING = {"auto_stop": True, "epochs": 100, "threads": 1}


def ratings_rows(path: Path) -> list[list[str]]:
    """A tenth of the films is held out whole, and a tenth of the other rows at random."""
    ratings = pd.read_csv(path)[["userId", "movieId", "genres", "rating"]]
    random, films = np.random.default_rng(0), ratings.movieId.unique()
    cold = ratings.movieId.isin(random.choice(films, len(films) // 10, replace=False))
    held = ~cold & (random.random(len(ratings)) < 0.1)
    options = {"label": "rating", "task": "regression", "multi": "genres=|", **STOPPING}
    models = [ffmcli.train(ratings[~cold & ~held], unseen=way, **options) for way in CHOICES]
    on_cold, on_held = (
        [model.predict(ratings[rows]) - ratings.rating[rows] for model in models]
        for rows in (cold, held)
    )
    return [
        ["Cold films, mean error", *(f"{errors.mean():+.3f}" for errors in on_cold)],
        ["Cold films, RMSE", *(f"{np.mean(errors**2) ** 0.5:.4f}" for errors in on_cold)],
        ["Random ratings, RMSE", *(f"{np.mean(errors**2) ** 0.5:.4f}" for errors in on_held)],
    ]


def clicks_row(folder: Path, min_count: int) -> list[str]:
    train, valid, test = (next(folder.glob(f"{n}.ffm*")) for n in ("train", "valid", "test"))
    models = (
        ffmcli.train(train, valid=valid, min_count=min_count, unseen=way, **STOPPING)
        for way in CHOICES
    )
    losses = (f"{model.evaluate(test)['logloss']:.4f}" for model in models)
    return [f"{folder.name}, `--min-count {min_count}`, log loss", *losses]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", type=Path, required=True, help="MovieLens, with its genres")
    parser.add_argument("--clicks", type=Path, required=True, help="a set as for accuracy.py")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ffmcli.FfmWarning)
    rows = [*ratings_rows(args.ratings), *(clicks_row(args.clicks, count) for count in (2, 5))]
    print_table(["Test rows", *(f"`--unseen {way}`" for way in CHOICES)], rows)


if __name__ == "__main__":
    main()
