"""Times a live visitor's list, with and without repeats, on a log of events."""

import argparse
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from measure import hardware, print_table

import ffmcli

SESSION_ITEMS = 5


def timings(live: ffmcli.Recommender, requests: Sequence[dict[str, Any]]) -> list[str]:
    live.recommend(**requests[0])  # indexes the columns that it names
    seconds = []
    for request in requests:
        started = time.perf_counter()
        live.recommend(**request)
        seconds.append(time.perf_counter() - started)
    return [f"{each * 1e6:,.0f}" for each in np.quantile(seconds, [0.5, 0.99])]


def measure(model: ffmcli.Model, args: argparse.Namespace) -> None:
    live, random = model.recommender(), np.random.default_rng(0)
    users = [record[args.user] for record in model.recommend(top=1)]
    items = live.recommend(top=1000)
    visits = []
    for _ in range(args.calls):
        session = [items[at] for at in random.integers(len(items), size=SESSION_ITEMS)]
        visit = {"user": users[random.integers(len(users))]}
        visit["items"] = [record[args.item] for record in session]
        visit["where"] = {args.category: session[0][args.category] or "none"}
        visit["cap"] = {args.category: 2}
        visits.append(visit)
    kinds = ["user"], ["items"], ["user", "items"], ["user", "where"], ["user", "cap"]
    rows = [
        [", ".join(keys), *timings(live, [{key: visit[key] for key in keys} for visit in visits])]
        for keys in kinds
    ]
    print(live)
    print_table(["Request", "Median µs", "99th percentile"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a table of events, to train on for one epoch")
    parser.add_argument("--join", help="the items' side table")
    parser.add_argument("--model", nargs="+", help="trained models, in place of --data")
    parser.add_argument("--user", default="user")
    parser.add_argument("--item", default="item")
    parser.add_argument("--category", required=True, help="a column of the items")
    parser.add_argument("--calls", type=int, default=500)
    args = parser.parse_args()
    if bool(args.data) == bool(args.model):
        parser.error("give either --data or --model")
    warnings.simplefilter("ignore", ffmcli.FfmWarning)
    print(hardware())
    for path in args.model or ():
        print(path)
        measure(ffmcli.load(path), args)
    if args.data:
        options = {"task": "ranking", "item": args.item, "join": args.join, "epochs": 1}
        for repeats in True, False:
            print(f"repeats={repeats}")
            measure(ffmcli.train(args.data, repeats=repeats, **options), args)


if __name__ == "__main__":
    main()
