"""A change to the data that adds no information and removes none hardly changes the loss."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from populations import KINDS, crossed, data_of, draw, share_learned, task_of, train

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
TOLERANCE = 0.07  # of the way from a constant's loss to the truth's

ORDERS = {
    "shuffled": lambda rows: np.random.default_rng(1).permutation(len(rows.labels)),
    "sorted by label": lambda rows: np.argsort(rows.labels, kind="stable"),
    "grouped by user": lambda rows: np.argsort(rows.features.user.to_numpy(), kind="stable"),
}
NEW_COLUMNS = {
    "a constant category": lambda rows: rows.with_columns(country="c1"),
    "a constant number": lambda rows: rows.with_columns(year=2024.0),
    "a repeated column": lambda rows: rows.with_columns(title=rows.features["item"]),
    "a smaller unit": lambda rows: rows.with_columns(price=rows.features.price * 1000),
    "a larger unit": lambda rows: rows.with_columns(price=rows.features.price / 1000),
}


def learned(kind, form, training_data, change=lambda rows: rows):
    _, test, best = draw("usual", task_of(kind))
    predictions = train(training_data, kind, form).predict(data_of(change(test), form))
    return share_learned(task_of(kind), predictions, best)


def training_rows(kind):
    return draw("usual", task_of(kind))[0]


@cache
def as_it_was(kind, form):
    share = learned(kind, form, data_of(training_rows(kind), form))
    assert share > 0.3
    return pytest.approx(share, abs=TOLERANCE)


@pytest.mark.parametrize(("order", "kind", "form"), crossed(ORDERS))
def test_the_order_of_rows(order, kind, form):
    rows = training_rows(kind)
    data = data_of(rows.take(ORDERS[order](rows)), form)
    assert learned(kind, form, data) == as_it_was(kind, form)


@pytest.mark.parametrize("form", ["text", "table"])
@pytest.mark.parametrize("kind", ["ffm", "mcmc", "fm-regression", "multiclass"])
def test_files_that_each_have_their_own_labels(kind, form):
    rows = training_rows(kind)
    Path("parts").mkdir()
    for number, positions in enumerate(np.array_split(ORDERS["sorted by label"](rows), 6)):
        part = rows.take(positions)
        if form == "table":
            part.frame().to_csv(f"parts/{number}.csv", index=False)
        else:
            Path(f"parts/{number}.ffm").write_text("\n".join(part.lines) + "\n")
    assert learned(kind, form, "parts") == as_it_was(kind, form)


@pytest.mark.parametrize(("name", "kind", "form"), crossed(NEW_COLUMNS))
def test_a_column_that_says_nothing_new(name, kind, form):
    change = NEW_COLUMNS[name]
    data = data_of(change(training_rows(kind)), form)
    assert learned(kind, form, data, change) == as_it_was(kind, form)


TARGET_UNITS = [(1e4, 0), (1e-4, 0), (1.8, 1e4)]
REGRESSIONS = [kind for kind in KINDS if task_of(kind) == "regression"]


@pytest.mark.parametrize(("unit", "kind", "form"), crossed(TARGET_UNITS, REGRESSIONS), ids=str)
def test_the_unit_of_a_target(unit, kind, form):
    factor, offset = unit
    training, test, best = draw("usual", "regression")
    converted = replace(training, labels=training.labels * factor + offset)
    predictions = train(data_of(converted, form), kind, form).predict(data_of(test, form))
    share = share_learned("regression", (predictions - offset) / factor, best)
    assert share == as_it_was(kind, form)


@cache
def events():
    """Users who mostly choose from their own tenth of the items. Training and test events."""
    random = np.random.default_rng(0)
    users = random.integers(150, size=3000)
    tenths = np.where(random.random(3000) < 0.8, users % 10, random.integers(10, size=3000))
    items = tenths + 10 * random.integers(20, size=3000)
    table = pd.DataFrame({"user": users, "item": items}).drop_duplicates().map("id{}".format)
    return table[:-500], table[-500:]


def quality_of_lists(training, test):
    model = ffmcli.train(training, task="ranking", item="item", threads=1)
    return model.evaluate(test, exclude=training)


EVENT_CHANGES = {
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "grouped by item": lambda table: table.sort_values("item"),
    "a constant column": lambda table: table.assign(country="de"),
    "a repeated column": lambda table: table.assign(email=table.user + "@example.com"),
    "each event twice": lambda table: pd.concat([table, table]),
}


@pytest.mark.parametrize("name", EVENT_CHANGES)
def test_lists_beat_the_most_popular_in_any_form_of_the_events(name):
    before = quality_of_lists(*events())
    assert before["ndcg@10"] > 3 * before["popular_ndcg@10"]
    after = quality_of_lists(*map(EVENT_CHANGES[name], events()))
    assert after["ndcg@10"] == pytest.approx(before["ndcg@10"], rel=0.1)
