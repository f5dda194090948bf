"""Times an epoch on one and on two local workers, with one thread each."""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import FFM, Figures, hardware, in_turns, print_table, ratio, run

HERE = Path(__file__).resolve().parent


def epochs(data: Path, workers: int, folder: Path) -> Figures:
    flags = ["--cluster", f"local:{workers}", "-s", 1, "-t", 3, "--history", "history"]
    run([*FFM, "train", *flags, data, "model"], folder)
    history = [json.loads(line) for line in (folder / "history").read_text().splitlines()]
    figures = ("seconds", "mixing_seconds")
    return {name: statistics.median(epoch[name] for epoch in history) for name in figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of parts (default: generated)")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = args.data.resolve() if args.data else folder / "parts"
        for part in () if args.data else range(2):
            data.mkdir(exist_ok=True)
            words = ["clicks", args.rows // 2, data / str(part), "--seed", part]
            run([sys.executable, HERE / "synthetic.py", *words], folder)
        results = in_turns(
            {str(n): (partial(epochs, data, n, folder), args.rounds) for n in (1, 2)}
        )
    print_table(
        ["Workers", "Seconds an epoch", "Of which mixing", "Ratio"],
        [
            [workers, f"{each['seconds']:.1f}", f"{each['mixing_seconds']:.1f}",
             ratio(results["1"], each, "seconds")]
            for workers, each in results.items()
        ],
    )  # fmt: skip


if __name__ == "__main__":
    main()
