"""Top-10 lists from events: their quality on fixed splits, and speed on generated events.

Each set is a folder with train.csv, valid.csv and test.csv, which have the columns user and item,
and perhaps items.csv, whose last column is a list parted by |. They may be compressed.
"""

import argparse
import csv
import gzip
import json
import math
import multiprocessing
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from measure import FFM, Figures, hardware, in_turns, print_table, ratio, run

PEERS = Path(__file__).with_name("ranking_peers.py")
RANKING = "--task", "ranking", "--item", "item"
SWEEPS, FACTORS = 3, 64


def list_figures(test: object, lists: object) -> float:
    """NDCG@10 over the users of `test`, without our own code."""
    wanted, listed = defaultdict(list), defaultdict(list)
    for path, items in ((test, wanted), (lists, listed)):
        with open(str(path), newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                items[row["user"]].append(row["item"])
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    return statistics.fmean(
        sum(gain for gain, item in zip(gains, listed[user], strict=False) if item in items)
        / sum(gains[: len(set(items))])
        for user, items in wanted.items()
    )


def peer(python: str, folder: Path, job: str, *arguments: object) -> tuple[dict, float]:
    result = run([python, PEERS, job, json.dumps(arguments)], folder)
    return json.loads(result.output.splitlines()[-1]), result.peak_mb


def unpack(source: Path, folder: Path) -> None:
    for path in source.glob("*.csv*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        (folder / path.name.removesuffix(".gz")).write_bytes(content)


def accuracy(source: Path, folder: Path, threads: int, peers: str | None) -> dict[str, float]:
    unpack(source, folder)
    flags = [*RANKING, "--columns", "user,item", "-s", threads]
    if has_items := (folder / "items.csv").exists():
        lists = (folder / "items.csv").read_text("utf-8").partition("\n")[0].split(",")[-1]
        flags = [*RANKING, "--join", "items.csv", "--multi", f"{lists}=|", "-s", threads]

    def ours(*words: object) -> float:
        run([*FFM, *words, *flags, "train.csv", "model"], folder)
        run([*FFM, "recommend", "model", "lists.csv", "--exclude", "train.csv"], folder)
        return list_figures(folder / "test.csv", folder / "lists.csv")

    figures = {"ffm": ours("train"), "ffm tune": ours("tune", "--budget", 60, "-p", "valid.csv")}
    measuring = "eval", "--quiet", "--json", "test.csv", "model", "--exclude", "train.csv"
    figures["Most popular"] = json.loads(run([*FFM, *measuring], folder).output)["popular_ndcg@10"]
    for name in ("implicit", "LightFM") if peers else ():
        peer(str(peers), folder, "accuracy", name, str(folder), threads, has_items)
        figures[name] = list_figures(folder / "test.csv", folder / "defaults.csv")
        figures[f"{name}, tuned"] = list_figures(folder / "test.csv", folder / "tuned.csv")
    return figures


def write_events(folder: Path, events: int, users: int, items: int, listed: int) -> None:
    """Popularity follows Zipf's law, and each user prefers one of a hundred kinds of item."""
    import numpy as np

    random = np.random.default_rng(0)
    activity = random.lognormal(0, 1, users)
    who = np.append(
        np.arange(users), random.choice(users, events - users, p=activity / activity.sum())
    )
    popularity = 1 / (np.arange(items) + 10)
    what = random.choice(items, events, p=popularity / popularity.sum())
    what = np.where(random.random(events) < 0.7, what - what % 100 + who % 100, what) % items
    what[random.choice(events, items, replace=False)] = np.arange(items)
    pairs = np.c_[who, random.permutation(items)[what]][random.permutation(events)]
    np.savetxt(folder / "events.csv", pairs, "%d", ",", header="user,item", comments="")
    np.savetxt(folder / "users.csv", np.arange(listed), "%d", header="user", comments="")


def speed(folder: Path, arguments: argparse.Namespace) -> None:
    events, threads = arguments.events, arguments.threads
    sizes = events, events // 10, events // 100, (listed := events // 100)
    writer = multiprocessing.Process(target=write_events, args=(folder, *sizes))
    writer.start()  # in a process of its own, so that this one stays small
    writer.join()

    def ours() -> Figures:
        flags = "-k", FACTORS, "-t", SWEEPS, "-s", threads, "--history", "history"
        trained = run([*FFM, "train", *RANKING, *flags, folder / "events.csv", "model"], folder)
        sweeps = [json.loads(line) for line in (folder / "history").read_text().splitlines()]
        flags = (
            "--for",
            "users.csv",
            "--exclude",
            "events.csv",
            "--max-memory",
            arguments.max_memory,
        )
        lists = run([*FFM, "recommend", "model", "lists.csv", *flags, "-s", threads], folder)
        return {
            "sweep": statistics.median(each["seconds"] for each in sweeps),
            "peak_mb": trained.peak_mb, "training": trained.seconds, "lists": lists.seconds,
            "lists_mb": lists.peak_mb,
        }  # fmt: skip

    def theirs() -> Figures:
        job = "speed", "events.csv", FACTORS, threads, SWEEPS
        peak = peer(arguments.peers, folder, *job, 0)[1]
        return peer(arguments.peers, folder, *job, listed)[0] | {"peak_mb": peak}

    jobs = {"ffm": ours} | ({"implicit": theirs} if arguments.peers else {})
    found = in_turns({name: (job, arguments.runs) for name, job in jobs.items()})
    own, other = found["ffm"], found.get("implicit", {})
    titles = {
        "sweep": "Seconds a sweep", "peak_mb": "Peak MB in training",
        "lists": f"Seconds for {listed:,} lists", "lists_mb": "Peak MB for those",
        "training": f"Seconds from text to model, with {SWEEPS} sweeps",
    }  # fmt: skip
    rows = [
        [title, f"{own[name]:.2f}"]
        + ([f"{other[name]:.2f}", ratio(other, own, name)] if name in other else ["", ""])
        for name, title in titles.items()
    ]
    print_table(["", "ffm", "implicit", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path)
    parser.add_argument("--peers", metavar="PYTHON", help="one with implicit, LightFM and pandas")
    parser.add_argument("--events", type=int, default=10_000_000, help="to generate; 0 for none")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--max-memory", default="1500M", help="for the lists")
    parser.add_argument("--runs", type=int, default=3)
    arguments, results = parser.parse_args(), {}
    print(hardware(), end="\n\n")
    for source in arguments.sets:
        with tempfile.TemporaryDirectory() as folder:
            results[source.name] = accuracy(
                source, Path(folder), arguments.threads, arguments.peers
            )
    if results:
        rows = [[name, *(f"{v:.4f}" for v in each.values())] for name, each in results.items()]
        print_table(["NDCG@10", *next(iter(results.values()))], rows)
    if arguments.events:
        with tempfile.TemporaryDirectory() as folder:
            speed(Path(folder), arguments)


if __name__ == "__main__":
    main()
