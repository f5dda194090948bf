"""What comes next: NDCG@10 on logs with times, daily updates, and the cost of a large log.

Each log is a folder with train.csv and test.csv, which have the columns user, item and time, and
items.csv. They may be compressed.
"""

import argparse
import csv
import json
import multiprocessing
import tempfile
from pathlib import Path

from measure import FFM, hardware, print_table, run
from ranking import RANKING, list_figures, unpack

SASREC = Path(__file__).with_name("sasrec.py")
DAYS, DAY_SHARE = 5, 0.02


def train(folder: Path, data: str, *flags: object) -> float:
    """Return the CPU seconds."""
    return run([*FFM, "train", data, "model", "-s", 1, *flags], folder).cpu_seconds


def quality(folder: Path) -> float:
    run([*FFM, "recommend", "model", "lists.csv"], folder)
    return list_figures(folder / "test.csv", folder / "lists.csv")


def after_updates(folder: Path) -> float:
    """Train on the early events, and then add the last ones in five steps."""
    with (folder / "train.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    rows.sort(key=lambda row: float(row[header.index("time")]))
    start = 0
    for days_left in range(DAYS, -1, -1):
        end = round(len(rows) * (1 - DAY_SHARE * days_left))
        with (folder / "day.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows[start:end]])
        flags = ("--init", "model") if start else (*RANKING, "--join", "items.csv")
        train(folder, "day.csv", *flags)
        start = end
    return quality(folder)


def measure_log(folder: Path, arguments: argparse.Namespace) -> dict[str, str]:
    seconds = train(folder, "train.csv", *RANKING, "--join", "items.csv")
    figures = {"ffm": f"{quality(folder):.4f}", "CPU seconds": f"{seconds:.1f}"}
    measuring = "eval", "--quiet", "--json", "--metric", "ndcg@10", "test.csv", "model"
    found = json.loads(run([*FFM, *measuring], folder).output)
    for title, prefix in (("Popular", "popular"), ("Recent", "recent"), ("Again", "again")):
        value = found.get(f"{prefix}_ndcg@10")
        figures[title] = "" if value is None else f"{value:.4f}"
    if arguments.updates:
        figures["After updates"] = f"{after_updates(folder):.4f}"
    if arguments.sasrec:
        repeats = "again_ndcg@10" in found
        result = run([arguments.sasrec, SASREC, arguments.sasrec_epochs, int(repeats)], folder)
        figures["SASRec"] = f"{list_figures(folder / 'test.csv', folder / 'sasrec.csv'):.4f}"
        figures["Its CPU seconds"] = f"{result.cpu_seconds:.0f}"
    return figures


def write_log(path: Path, events: int, users: int, items: int) -> None:
    """Popularity follows Zipf's law, and each user prefers one of a hundred kinds of item."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    random = np.random.default_rng(0)
    who = random.integers(users, size=events)
    ranks = (items // 100) ** random.random(events)
    kinds = np.where(random.random(events) < 0.7, who % 100, random.integers(100, size=events))
    what = 100 * (ranks.astype(np.int64) - 1) + kinds
    what[:items] = np.arange(items)
    columns = {"user": who, "item": what, "time": 1_700_000_000 + np.arange(events)}
    arrow_csv.write_csv(pa.table(columns), path)


def measure_size(folder: Path, events: int) -> None:
    """One epoch, since the peak does not grow with more."""
    sizes = events, events // 10, events // 100
    # In a process of its own, because a child's peak memory starts from its parent's.
    writer = multiprocessing.Process(target=write_log, args=(folder / "large.csv", *sizes))
    writer.start()
    writer.join()
    result = run([*FFM, "train", "large.csv", "model", *RANKING, "-t", 1], folder)
    figures = f"{result.seconds:.0f}", f"{result.cpu_seconds:.0f}", f"{result.peak_mb:.0f}"
    print_table(
        ["Events", "Users", "Items", "Seconds", "CPU seconds", "Peak MB"], [[*sizes, *figures]]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--updates", action="store_true", help="also train in six steps")
    parser.add_argument("--sasrec", metavar="PYTHON", help="one that has RecTools and PyTorch")
    parser.add_argument("--sasrec-epochs", type=int, default=100)
    parser.add_argument("--events", type=int, help="also train an epoch on so many generated ones")
    arguments = parser.parse_args()
    print(hardware())
    rows = {}
    for log in arguments.logs:
        with tempfile.TemporaryDirectory() as name:
            unpack(log, Path(name))
            rows[log.name] = measure_log(Path(name), arguments)
    if rows:
        titles = ["Log", *next(iter(rows.values()))]
        print_table(titles, [[name, *figures.values()] for name, figures in rows.items()])
    if arguments.events:
        with tempfile.TemporaryDirectory() as name:
            measure_size(Path(name), arguments.events)


if __name__ == "__main__":
    main()
