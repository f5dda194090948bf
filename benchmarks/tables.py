"""Times encoding a Criteo-shaped TSV: ffm beside pandas with scikit-learn's encoders."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import FFM, hardware, in_turns, print_table, ratio, timed

COUNTS, CATEGORIES, BATCH = 13, 26, 20_000


def generate(path: str, rows: str) -> None:
    """A label, 13 counts and 26 hexadecimal categories, with empty cells and no header."""
    import numpy as np

    random = np.random.default_rng(0)
    sizes = np.geomspace(3, 1e7, CATEGORIES).astype(np.int64)
    with open(path, "w") as file:
        for done in range(0, int(rows), BATCH):
            size = min(BATCH, int(rows) - done)
            counts = random.lognormal(np.arange(COUNTS) / 2, 2, (size, COUNTS)).astype(int)
            words = (random.zipf(1.2, (size, CATEGORIES)) % sizes + sizes) * 2_654_435_761 % 2**32
            cells = np.hstack([counts.astype(str), np.char.mod("%08x", words)])
            cells[random.random(cells.shape) < 0.1] = ""
            labels = (random.random((size, 1)) < 0.25).astype(int).astype(str)
            file.writelines("\t".join(row) + "\n" for row in np.hstack([labels, cells]).tolist())


def with_pandas(path: str, out: str = "") -> None:
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.datasets import dump_svmlight_file
    from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder

    frame = pd.read_csv(path, sep="\t", header=None)
    counts, categories = list(range(1, 1 + COUNTS)), list(range(1 + COUNTS, frame.shape[1]))
    frame[counts] = frame[counts].fillna(-1)
    matrix = make_column_transformer(
        (KBinsDiscretizer(32, strategy="quantile"), counts),
        (OneHotEncoder(min_frequency=2, handle_unknown="infrequent_if_exist"), categories),
    ).fit_transform(frame)
    if out:
        dump_svmlight_file(matrix, frame[0], out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a TSV in Criteo's form (default: generated)")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        run, child = partial(timed, Path(name)), [sys.executable, Path(__file__).resolve()]
        data = args.data.resolve() if args.data else Path(name) / "data.tsv"
        if not args.data:
            run(*child, "generate", data, args.rows)
        commands = {
            "`ffm convert`, to a file": [*FFM, "convert", data, "out", "--label", 1],
            "pandas and scikit-learn, to a matrix": [*child, "with_pandas", data],
            "pandas and scikit-learn, to a file": [*child, "with_pandas", data, "out"],
        }
        results = in_turns({n: (partial(run, *c), args.rounds) for n, c in commands.items()})
    ours = next(iter(results.values()))
    print_table(
        ["Encoding", "Seconds", "Ratio", "Peak MB", "Ratio"],
        [
            [name, f"{each['seconds']:.1f}", ratio(each, ours, "seconds"),
             f"{each['peak_mb']:,.0f}", ratio(each, ours, "peak_mb")]
            for name, each in results.items()
        ],
    )  # fmt: skip


if __name__ == "__main__":
    # Each job runs in a process of its own, so that its peak memory is its own.
    job = {"generate": generate, "with_pandas": with_pandas}.get(next(iter(sys.argv[1:]), ""))
    job(*sys.argv[2:]) if job else main()
