"""How often the intervals of `eval --against` hold the true difference, on simulated data.

python tests/scoring/interval_trials.py TRIALS [CASE...]
"""

import sys
import warnings
from functools import cache, partial

import numpy as np

import ffmcli
from ffmcli.model.list_metrics import metrics_named
from ffmcli.options.options import Options
from ffmcli.scoring.comparing import PairedMeter
from ffmcli.scoring.meter import Meter
from ffmcli.scoring.row_log import GROUP, LABEL, SCORES, WEIGHT

POPULATION = 2_000_000  # rows, which stand for the truth
USERS, ITEMS = 6000, 60


@cache
def binary_settings():
    return ffmcli.train(["1 0:0:1", "0 0:1:1"], epochs=1)._model.settings


def scored_rows(random, sizes, bias):
    """Groups of these sizes. Each has a rate of its own, and each model an error of its own."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    truth = bias + random.normal(size=len(groups)) + random.normal(0, 0.5, len(sizes))[groups]
    rows = np.zeros((len(groups), SCORES + 2))
    rows[:, LABEL] = random.random(len(groups)) < 1 / (1 + np.exp(-truth))
    rows[:, WEIGHT], rows[:, GROUP] = 1, groups
    for column, error in (SCORES, 0.3), (SCORES + 1, 0.4):
        errors = random.normal(size=len(groups)) + random.normal(size=len(sizes))[groups]
        rows[:, column] = truth + error * errors
    return rows


def row_coverage(trials, names, sizes, bias=-1, population=POPULATION, by_group=True):
    random, metrics, options = np.random.default_rng(0), metrics_named(names), Options()
    rows = scored_rows(random, np.tile(sizes, population // sum(sizes)), bias)
    values = []
    for column in SCORES, SCORES + 1:
        meter = Meter(binary_settings(), metrics, options)
        meter.add(rows[:, [column]], rows[:, LABEL], rows[:, WEIGHT], rows[:, GROUP])
        values.append(np.array([*meter.values().values()]))
    held = []
    for _ in range(trials):
        meter, rows = (
            PairedMeter(binary_settings(), metrics, options),
            scored_rows(random, sizes, bias),
        )
        if not by_group:
            rows[:, GROUP] = np.arange(len(rows))
        meter.add(rows)
        pairs = zip(meter.differences(), values[0] - values[1], strict=True)
        held.append([each.low <= truth <= each.high for each, truth in pairs])
    return dict(zip(names, np.mean(held, axis=0).tolist(), strict=True))


def list_coverage(trials, names, users):
    """Two fixed models, and test sets of some of their many users."""
    random = np.random.default_rng(0)
    tastes = random.normal(size=(USERS, 3)) @ random.normal(size=(3, ITEMS))
    items = np.argsort(-(tastes + random.gumbel(size=tastes.shape)))[:, :9]
    items = random.permuted(items, axis=1)

    def events(chosen, part):
        return [f"1 0:{user}:1 1:{USERS + item}:1" for user in chosen for item in items[user, part]]

    training = {"task": "ranking", "item": "1", "epochs": 3, "threads": 1}
    new, old = (ffmcli.train(events(range(USERS), slice(6)), factors=k, **training) for k in (4, 1))
    compare = partial(new.compare, against=old, metric=names, threads=1)
    truths = [each["difference"] for each in compare(events(range(USERS), slice(6, 9)))["metrics"]]
    held = []
    for _ in range(trials):
        found = compare(events(random.choice(USERS, users, replace=False), slice(6, 9)))["metrics"]
        pairs = zip(found, truths, strict=True)
        held.append([each["low"] <= truth <= each["high"] for each, truth in pairs])
    return dict(zip(names, np.mean(held, axis=0).tolist(), strict=True))


BOTH = ["logloss", "auc"]
CASES = {
    "rows": partial(row_coverage, names=[*BOTH, "pr_auc"], sizes=[1] * 2000),
    "few-rows": partial(row_coverage, names=BOTH, sizes=[1] * 30),
    "rare": partial(row_coverage, names=BOTH, sizes=[1] * 5000, bias=-5.7),
    "groups": partial(row_coverage, names=[*BOTH, "group_auc"], sizes=[20] * 100),
    "large-groups": partial(row_coverage, names=["logloss"], sizes=[200] * 60),
    "groups-ignored": partial(row_coverage, names=["logloss"], sizes=[200] * 60, by_group=False),
    "few-groups": partial(row_coverage, names=BOTH, sizes=[50] * 6),
    "unequal-groups": partial(row_coverage, names=BOTH, sizes=[400 // n for n in range(1, 101)]),
    "lists": partial(list_coverage, names=["ndcg@10", "recall@10"], users=100),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ffmcli.FfmWarning)
    for case in sys.argv[2:] or CASES:
        print(case, CASES[case](int(sys.argv[1])), flush=True)
