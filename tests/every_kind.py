"""A table with every kind of column and join, and models of every kind, for serving."""

import datetime
import warnings
from functools import cache

import numpy as np

import ffmcli

WORDS = ["a", "b", "café", "NA", "7", "2.5", "1e+20", "true", "x y"]
TAGS = ["red", "green", "blue", "1", "true"]
USERS = [{"user": n, "age": 18 + n * 1.5, "town": f"t{n % 5}"} for n in range(40)]
TOWNS = [
    {"town": f"t{n}", "sights": TAGS[: n + 1], "founded": f"19{n}0-0{n + 1}-01"} for n in range(4)
]
OFFERS = [
    {"shop": s, "aisle": n, "offer": f"o{(n + len(s)) % 3}"} for s in ("s", "07") for n in (1, 2)
]
OWN = {
    "word", "flag", "code", "small", "count", "price", "money", "scaled", "plain", "tags", "when",
    "day", "user", "shop", "aisle",
}  # fmt: skip
FORM = {
    "multi": "tags=,", "binned": "money", "numeric": "scaled", "raw_numeric": "plain",
    "categorical": "user", "ignore": "shop,aisle,class,amount,y,w",
    "join": {"user": USERS, "town": TOWNS, ("shop", "aisle"): OFFERS},
}  # fmt: skip
VARIANTS = {
    "ffm": {},
    "fm": {"model": "fm", "factors": 6, "negative_rate": 0.3, "weight": "w", "threads": 2},
    "linear": {"model": "linear", "norm": False},
    "regression": {"label": "amount", "task": "regression", "min_count": 20},
    "multiclass": {"label": "class", "task": "multiclass"},
    "mcmc": {"solver": "mcmc", "epochs": 12},
    "mcmc-regression": {"solver": "mcmc", "epochs": 12, "label": "amount", "task": "regression"},
    "16-bit": {"precision": 16},
}


def table(rows=600, seed=0):
    random = np.random.default_rng(seed)

    def pick(values):
        return values[random.integers(len(values))]

    def row():
        when = datetime.datetime(1999, 12, 1) + datetime.timedelta(hours=pick(range(3000)))
        cells = {
            "word": pick(WORDS), "flag": pick([True, False]), "code": pick(["007", "08", "9"]),
            "small": pick([0, 1, 2.5, -3]), "count": pick(range(60)), "price": random.normal(),
            "money": f"${pick(range(5000)):,}.50", "scaled": random.normal(100, 20),
            "plain": pick([0, 0.5, -1.25]), "tags": ", ".join(random.choice(TAGS, pick([1, 2, 3]))),
            "when": when.isoformat(" "), "day": f"{when:%d/%m/%Y}", "user": pick(range(45)),
            "shop": pick(["s", "07", "7"]), "aisle": pick([1, 2, 3]),
        }  # fmt: skip
        signal = cells["count"] / 20 + (cells["word"] < "b") + random.normal()
        cells = {name: None if random.random() < 0.04 else cell for name, cell in cells.items()}
        labels = {"y": int(signal > 2), "amount": signal, "class": "abc"[int(abs(signal)) % 3]}
        return cells | labels | {"w": pick([1, 3])}

    return [row() for _ in range(rows)]


def features(row):
    return {name: cell for name, cell in row.items() if name in OWN}


@cache
def table_model(variant):
    return train_on_table(**VARIANTS[variant])


@cache
def training_table():
    return table()


def train_on_table(rows=None, **given):
    options = {"label": "y", "epochs": 4, "threads": 1, "init_scale": 0.3} | given
    if "solver" in options or options.get("model") == "linear":
        del options["init_scale"]
    ignored = set(FORM["ignore"].split(",")) - {options["label"], options.get("weight")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ffmcli.FfmWarning)
        form = FORM | {"ignore": ",".join(sorted(ignored))}
        return ffmcli.train(rows or training_table(), **form | options)


TEXT_VARIANTS = {
    "ffm": {"factors": 5},
    "fm": {"model": "fm", "norm": False, "linear": False, "l2": 0, "epochs": 8},
    "pools": {"min_count": 12},
    "per-field": {"per_field_ids": True, "min_count": 4},
    "names": {"names": True, "min_count": 12, "ignore": "2"},
    "names-per-field": {"names": True, "per_field_ids": True},
    "ignored": {"ignore": "1", "negative_rate": 0.5},
    "mcmc": {"solver": "mcmc", "epochs": 10},
    "16-bit": {"precision": 16},
    "ranking": {"task": "ranking", "item": "3,4"},
}
LARGE_ID = 2**64 - 5


def entries(random, fields, ids=30):
    """Some fields have several features, and some have none."""
    own = np.repeat(fields, random.choice([0, 1, 1, 1, 3], len(fields))).tolist()
    numbers = random.integers(ids, size=len(own)).tolist()
    values = random.choice([1, 1, 1, 0.5, -2, 0], len(own)).tolist()
    each = zip(own, numbers, values, strict=True)
    return [(field, LARGE_ID - field if id == 0 else 20 * field + id, x) for field, id, x in each]


def line(row):
    return " ".join(f"{field}:{id}:{value}" for field, id, value in row)


@cache
def text_model(variant):
    random, options = np.random.default_rng(0), TEXT_VARIANTS[variant]
    rows = [entries(random, range(5), 20 if "task" in options else 30) for _ in range(400)]
    if "task" in options:
        rows = [row for row in rows if len({field > 2 for field, _, value in row if value}) == 2]
    lines = [f"{int(sum(id for _, id, _ in row) % 3 > 0)} {line(row)}" for row in rows if row]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ffmcli.FfmWarning)
        return ffmcli.train(lines, **{"epochs": 4, "threads": 1} | options)
