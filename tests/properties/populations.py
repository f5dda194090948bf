"""Rows drawn from a known truth, so that a test can say how good a model must be."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy import special

import ffmcli

TRAINING_ROWS, TEST_ROWS = 4000, 600
USERS, ITEMS, TAGS = 16, 12, 60
CLASSES = 3

KINDS = {
    "ffm": {},
    "fm": {"model": "fm"},
    "linear": {"model": "linear"},
    "sgd": {"solver": "sgd", "learning_rate": 0.2},
    "16-bit": {"precision": 16},
    "averaged": {"average": True},
    "mcmc": {"solver": "mcmc", "epochs": 30, "factors": 2, "draws": 8},
    "ffm-regression": {"task": "regression"},
    "fm-regression": {"task": "regression", "model": "fm"},
    "mcmc-regression": {
        "task": "regression",
        "model": "fm",
        "solver": "mcmc",
        "epochs": 30,
        "factors": 2,
        "draws": 8,
    },
    "multiclass": {"task": "multiclass"},
}


@dataclass(frozen=True)
class Sample:
    """Text columns are categories, float columns are values, and lists are several categories."""

    features: pd.DataFrame
    labels: np.ndarray

    def take(self, positions):
        return Sample(self.features.iloc[positions], self.labels[positions])

    def with_columns(self, **columns):
        return replace(self, features=self.features.assign(**columns))

    def frame(self):
        return self.features.assign(y=self.labels)

    @cached_property
    def lines(self):
        """As libffm text. A category is a letter and a number, which is its id within its field."""
        columns = [self.labels.tolist()]
        for field, name in enumerate(self.features):
            columns.append([entries(field, cell) for cell in self.features[name].tolist()])
        return [" ".join(map(str, row)) for row in zip(*columns, strict=True)]


def entries(field, cell):
    first_id = field * 100_000
    if isinstance(cell, float):
        return f"{field}:{first_id}:{cell:.6g}"
    if isinstance(cell, list):
        return " ".join([entries(field, item) for item in cell])
    return f"{field}:{first_id + int(cell[1:])}:1"


def categories(letter, numbers):
    return [f"{letter}{number}" for number in numbers]


def usual(random, rows):
    """Users and items that interact, a price that matters, and a site that does not."""
    user, item = random.integers(USERS, size=rows), random.integers(ITEMS, size=rows)
    price = random.uniform(0.5, 2, rows)
    tastes, traits = random.normal(size=USERS), random.normal(size=ITEMS)
    scores = np.sin(user) + np.cos(2 * item) + tastes[user] * traits[item] - price + 1
    features = {
        "user": categories("u", user),
        "item": categories("i", item),
        "site": categories("s", random.integers(4, size=rows)),
        "price": price,
    }
    return features, scores


def raw_counts(random, rows):
    features, scores = usual(random, rows)
    return features | {"views": random.lognormal(7, 1, rows).round() + 1}, scores


def long_lists(random, rows):
    """Each user comes with a list of all that they have seen."""
    features, scores = usual(random, rows)
    seen = {user: categories("t", random.permutation(TAGS)[:30]) for user in features["user"]}
    return features | {"seen": [seen[user] for user in features["user"]]}, scores


def rare_ids(random, rows):
    """A third of the addresses occur once, and those rows have higher labels."""
    features, scores = usual(random, rows)
    is_new = random.random(rows) < 1 / 3
    addresses = np.where(is_new, 50 + np.arange(rows), random.integers(50, size=rows))
    return features | {"address": categories("a", addresses)}, scores + 1.5 * is_new - 0.5


def low_scores(random, rows):
    """Few positives, or a class that is much rarer than the others."""
    features, scores = usual(random, rows)
    return features, scores - 3


POPULATIONS = {
    each.__name__: each for each in (usual, raw_counts, long_lists, rare_ids, low_scores)
}


def task_of(kind):
    return KINDS[kind].get("task", "binary")


def expected_labels(task, scores):
    """What a model that knew the truth would predict."""
    if task == "regression":
        return 50 + 10 * scores
    if task == "multiclass":
        return special.softmax(np.outer(scores, [-1, 0, 1]), axis=1)
    return special.expit(scores)


def draw_labels(random, task, expected):
    if task == "regression":
        return random.normal(expected, 10)
    if task == "multiclass":
        return (random.random((len(expected), 1)) > expected.cumsum(axis=1)).sum(axis=1)
    return (random.random(len(expected)) < expected).astype(int)


@cache
def draw(population, task):
    """Training rows, test rows, and the best possible predictions for the test rows."""
    random = np.random.default_rng(0)
    features, scores = POPULATIONS[population](random, TRAINING_ROWS + TEST_ROWS)
    expected = expected_labels(task, scores)
    rows = Sample(pd.DataFrame(features), draw_labels(random, task, expected))
    first, rest = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    return rows.take(first), rows.take(rest), expected[rest]


def excess_loss(task, predictions, best):
    """The expected loss beyond the truth's, which is free of the test labels' noise."""
    if task == "regression":
        return np.mean((predictions - best) ** 2)
    if task == "binary":
        predictions, best = np.c_[1 - predictions, predictions], np.c_[1 - best, best]
    return special.rel_entr(best, predictions).sum(axis=1).mean()


def as_targets(task, labels):
    """What the predictions estimate: for several classes, a column of 0 and 1 for each."""
    return np.eye(CLASSES)[labels] if task == "multiclass" else labels


def share_learned(task, predictions, best):
    """0 for the loss of the best constant, and 1 for that of the truth."""
    constant = np.broadcast_to(best.mean(axis=0), best.shape)
    return 1 - excess_loss(task, predictions, best) / excess_loss(task, constant, best)


def crossed(names, kinds=KINDS):
    """Each name with each kind, as text and as a table by turns, like the squares of a chessboard.

    That covers every pair of the three at half the cost of all triples.
    """
    return [
        (name, kind, ("text", "table")[(row + column) % 2])
        for row, name in enumerate(names)
        for column, kind in enumerate(kinds)
    ]


def data_of(sample, form):
    return sample.frame() if form == "table" else sample.lines


def train(data, kind, form, **options):
    if form == "table":
        options["label"] = "y"
    return ffmcli.train(data, threads=1, **KINDS[kind] | options)
