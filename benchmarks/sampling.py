"""The Gibbs sampler's time and memory as the rows grow, on one thread.

It takes the first rows of a file in libffm's format. A sweep's time is the difference between two
runs, so it leaves out reading and saving.
"""

import argparse
import tempfile
from itertools import islice
from pathlib import Path

from measure import FFM, hardware, print_table, run

SWEEPS = (2, 12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    table = []
    with tempfile.TemporaryDirectory() as name:
        folder, train = Path(name), [*FFM, "train", "--solver", "mcmc", "-s", 1, "--draws", 2]
        for rows in args.rows:
            with args.data.open("rb") as source, (folder / "rows").open("wb") as part:
                part.writelines(islice(source, rows))
            short, long = (run([*train, "-t", count, "rows", "model"], folder) for count in SWEEPS)
            seconds = (long.cpu_seconds - short.cpu_seconds) / (SWEEPS[1] - SWEEPS[0])
            table.append([f"{rows:,}", f"{seconds:.3f}", f"{long.peak_mb:.0f}"])
    print_table(["Rows", "CPU seconds a sweep", "Peak MB"], table)


if __name__ == "__main__":
    main()
