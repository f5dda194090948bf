"""What each way of validating reports, and the model's loss on the period that follows."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table

import ffmcli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="Parquet, with a binary label")
    parser.add_argument("--label", required=True)
    parser.add_argument("--time", required=True, help="the column for --order-by")
    parser.add_argument("--period", required=True, help="a column such as the month")
    parser.add_argument("--tests", type=int, default=4, help="how many of the last periods")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ffmcli.FfmWarning)
    table = pd.read_parquet(args.table)
    periods = sorted(table[args.period].unique())[-args.tests :]
    ways = {
        "`--valid-fraction 0.1`": {"valid_fraction": 0.1},
        "`--valid-last 0.1 --order-by`": {"valid_last": 0.1, "order_by": args.time},
        "The same, with `--refit`": {"valid_last": 0.1, "order_by": args.time, "refit": True},
    }
    rows = []
    for name, options in ways.items():
        losses = []
        for period in periods:
            before, test = table[table[args.period] < period], table[table[args.period] == period]
            model = ffmcli.train(
                before, label=args.label, auto_stop=True, epochs=50, threads=1, **options
            )
            reported = min(epoch["valid_logloss"] for epoch in model.history)
            losses.append((reported, model.evaluate(test, metric="logloss")["logloss"]))
        pairs = [*losses, np.mean(losses, axis=0)]
        rows.append([name, *(f"{reported:.3f} / {scored:.3f}" for reported, scored in pairs)])
    print_table([args.period.capitalize(), *map(str, periods), "Mean"], rows)


if __name__ == "__main__":
    main()
