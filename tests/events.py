"""Generated events, and top-K metrics without our code."""

import csv
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from helpers import write

RANKING = "--task", "ranking", "--item"


def write_csv(name, header, rows):
    return write(name, "".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def planted(users=300, items=120, each=14, kinds=6, seed=0):
    """Pairs in a random order. User u prefers the items i with i % kinds == u % kinds."""
    random = np.random.default_rng(seed)
    popularity = random.lognormal(0, 0.5, items)
    pairs = []
    for user in range(users):
        appeal = popularity * np.where(np.arange(items) % kinds == user % kinds, 12, 1)
        pairs += [(user, i) for i in random.choice(items, each, False, appeal / appeal.sum())]
    return [(int(pairs[at][0]), int(pairs[at][1])) for at in random.permutation(len(pairs))]


def grouped(pairs):
    found = defaultdict(list)
    for user, item in pairs:
        found[user].append(item)
    return found


def lists_of(records, user="user", item="item"):
    return grouped((record[user], record[item]) for record in records)


def list_metrics(wanted_pairs, lists, top, candidates=None):
    totals, wanted = defaultdict(float), grouped(wanted_pairs)
    for user, items in wanted.items():
        items = set(items)
        ranks = [rank for rank, item in enumerate(lists.get(user, [])[:top], 1) if item in items]
        most = min(len(items), top)
        ideal = sum(1 / math.log2(rank + 1) for rank in range(1, most + 1))
        totals["ndcg"] += sum(1 / math.log2(rank + 1) for rank in ranks) / ideal
        totals["recall"] += len(ranks) / len(items)
        totals["map"] += sum(hits / rank for hits, rank in enumerate(ranks, 1)) / most
        totals["precision"] += len(ranks) / top
        totals["hit"] += 1 if ranks else 0
        totals["mrr"] += 1 / ranks[0] if ranks else 0
    found = {f"{name}@{top}": total / len(wanted) for name, total in totals.items()}
    if candidates:
        listed = {item for user in wanted for item in lists.get(user, [])[:top]}
        found[f"coverage@{top}"] = len(listed) / candidates
    return found
