"""Every kind of model, each with rows that it has not seen."""

import tempfile
import zlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest import mock

import every_kind
import numpy as np
import pytest
from helpers import ffm

import ffmcli
from ffmcli.boosting import attempts

ROW_COUNT = 24
ITEM_COLUMNS = "user", "tags", "count", "plain"
ITEM_FIELDS = 3, 4
LONG_LIST = 40

# Options beyond those of `every_kind`
TABLE_OPTIONS = {
    "averaged-sgd": {"solver": "sgd", "average": True},
    "fm-multiclass-16-bit": {
        "model": "fm",
        "label": "class",
        "task": "multiclass",
        "precision": 16,
    },
    "raw-counts": {"numeric": None, "raw_numeric": "plain,count,scaled"},
    "ranking": {
        "task": "ranking",
        "item": ",".join(ITEM_COLUMNS),
        "key": ["word", *ITEM_COLUMNS],
        "columns": [*sorted(every_kind.OWN), "age", "town", "sights", "founded", "offer"],
        "init_scale": None,
    },
}


def with_raw_counts(row, random):
    return [*row, (5, 101, int(random.lognormal(7, 1)) + 1)]


def with_long_list(row, random):
    return [*row, *((5, 200 + int(id), 1) for id in random.choice(80, LONG_LIST, replace=False))]


TEXT_SHAPES = {
    "raw-counts": (with_raw_counts, {}),
    "raw-counts-fm-16-bit": (with_raw_counts, {"model": "fm", "precision": 16}),
    "raw-counts-mcmc": (with_raw_counts, {"solver": "mcmc", "epochs": 10}),
    "long-lists": (with_long_list, {"average": True}),
    "long-lists-regression": (with_long_list, {"model": "fm", "task": "regression"}),
}


@dataclass(frozen=True)
class TableSubject:
    model: ffmcli.Model
    rows: list[dict]  # with the labels, and with columns that the model does not use
    label: str
    weight: str | None

    @property
    def unlabelled(self):
        return [every_kind.features(row) for row in self.rows]

    @property
    def labels(self):
        return [row[self.label] for row in self.rows]

    def sides(self):
        """Each row as a context and a candidate."""
        contexts, items = [], []
        for row in self.unlabelled:
            items.append({name: row.pop(name) for name in ITEM_COLUMNS})
            contexts.append(row)
        return contexts, items


@dataclass(frozen=True)
class TextSubject:
    model: ffmcli.Model
    entries: list[list[tuple]]
    weight = None

    @property
    def unlabelled(self):
        return [every_kind.line(row) for row in self.entries]

    @property
    def labels(self):
        return [int(sum(id for field, id, _ in row if field == 0) % 3 > 0) for row in self.entries]

    @property
    def rows(self):
        return [f"{label} {line}" for label, line in zip(self.labels, self.unlabelled, strict=True)]

    def sides(self):
        """Each row as a context and a candidate."""
        contexts, items = [], []
        for row in self.entries:
            contexts.append(every_kind.line(each for each in row if each[0] not in ITEM_FIELDS))
            items.append(every_kind.line(each for each in row if each[0] in ITEM_FIELDS))
        return contexts, items


def text_entries(count, seed, ids, shape=None):
    """Rows that have both a context and an item."""
    random, rows = np.random.default_rng(seed), []
    while len(rows) < count:
        row = every_kind.entries(random, range(5), ids)
        if {field in ITEM_FIELDS for field, _, value in row if value} == {True, False}:
            rows.append(shape(row, random) if shape else row)
    return rows


def trained_on_table(variant):
    options = TABLE_OPTIONS.get(variant) or every_kind.VARIANTS[variant]
    if variant in TABLE_OPTIONS:
        model = every_kind.train_on_table(**options)
    else:
        model = every_kind.table_model(variant)
    rows = every_kind.table(ROW_COUNT, seed=1)
    return TableSubject(model, rows, options.get("label", "y"), options.get("weight"))


def trained_on_text(variant):
    shape, options = TEXT_SHAPES.get(variant, (None, {}))
    if shape:
        lines = TextSubject(None, text_entries(400, 0, 20, shape)).rows
        model = ffmcli.train(lines, **{"epochs": 4, "threads": 1} | options)
    else:
        model = every_kind.text_model(variant)
    return TextSubject(model, text_entries(ROW_COUNT, 1, 40, shape))


# The factors get one epoch, so that the trees have much to add.
BOOSTED = {
    "ffm": {"weight": "w", "negative_rate": 0.5},
    "linear-regression": {"model": "linear", "label": "amount", "task": "regression"},
    "fm-multiclass": {"model": "fm", "label": "class", "task": "multiclass", "precision": 16},
}


def with_exact_pair(row):
    """Labels that depend on the pair of a word and a number, on a list and on a price."""
    signal = zlib.crc32(f"{row['word']} {row['small']}".encode()) % 3
    signal += ("red" in (row["tags"] or "")) + ((row["price"] or 0) > 0.3)
    return row | {"y": int(signal > 1), "amount": 1e3 + signal, "class": "abc"[min(signal, 2)]}


def boosted_on_table(variant):
    options, rows = BOOSTED[variant], [*map(with_exact_pair, every_kind.training_table())]
    with mock.patch("ffmcli.boosting.growing.MOST_ROUNDS", 40):
        model = every_kind.train_on_table(rows * 2, boost=True, epochs=1, **options)
    assert model.info()["crosses"]
    rows = [*map(with_exact_pair, every_kind.table(ROW_COUNT, seed=1))]
    return TableSubject(model, rows, options.get("label", "y"), options.get("weight"))


def with_shared_id(row, random):
    return [*row, (int(random.integers(3)), 500, random.normal())]


def boosted_on_text(variant):
    shape = {"blended": with_raw_counts, "shared-ids": with_shared_id}[variant]
    lines = []
    for row in text_entries(1000, 0, 8, shape):
        signal = sum(id % 2 for _, id, value in row[:-1] if value) + (row[-1][2] % 900 > 450)
        lines.append(f"{int(signal > 2)} {every_kind.line(row)}")
    stages = [[attempts.Attempt(attempts.LARGE, 0, 0, 0.5 if variant == "blended" else 1)]]
    with mock.patch.object(attempts, "STAGES", stages):
        model = ffmcli.train(lines, boost=True, epochs=1, threads=1, min_count=2)
    assert model.info()["trees"]
    return TextSubject(model, text_entries(ROW_COUNT, 1, 10, shape))


def later_rows(subject):
    if isinstance(subject, TableSubject):
        rows = every_kind.table(200, seed=2)
        return [row | {"word": "later"} for row in rows[:20]] + rows[20:]
    return TextSubject(None, text_entries(200, 2, 35)).rows


def streamed(subject):
    learner = ffmcli.Learner(subject.model)
    learner.learn(later_rows(subject))
    return learner.model()


def streamed_anew(subject):
    learner = ffmcli.Learner(precision=16)
    learner.learn(later_rows(subject))
    return learner.model()


def continued(subject):
    return ffmcli.train(later_rows(subject), init=subject.model, epochs=1, threads=1)


def shrunk(subject):
    with tempfile.TemporaryDirectory() as folder:
        subject.model.save(Path(folder, "whole"))
        ffm("shrink", "whole", "small", "--min-count", 8, cwd=folder)
        return ffmcli.load(Path(folder, "small"))


FORMS = {"table": trained_on_table, "text": trained_on_text}
FORMS |= {"boosted-table": boosted_on_table, "boosted-text": boosted_on_text}
STEPS = {step.__name__: step for step in (streamed, streamed_anew, continued, shrunk)}
NAMES = [
    *(f"table {variant}" for variant in (*every_kind.VARIANTS, *TABLE_OPTIONS)),
    *(f"text {variant}" for variant in (*every_kind.TEXT_VARIANTS, *TEXT_SHAPES)),
    "table regression streamed",
    "table fm shrunk",
    "text ffm streamed_anew",
    "text raw-counts streamed",
    "text long-lists continued",
    "text raw-counts shrunk",
    *(f"boosted-table {variant}" for variant in BOOSTED),
    "boosted-table ffm shrunk",
    "boosted-text blended",
    "boosted-text shared-ids",
]


@cache
def subject_named(name):
    form, variant, *steps = name.split()
    if not steps:
        return FORMS[form](variant)
    subject = subject_named(name.rpartition(" ")[0])
    return replace(subject, model=STEPS[steps[-1]](subject))


every_subject = pytest.mark.parametrize("name", NAMES)
