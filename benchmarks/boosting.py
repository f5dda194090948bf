"""Measures --boost: beside CatBoost and LightGBM, on libffm text, in time, and as rows grow.

A table is a folder with train.csv, valid.csv and test.csv, which may be compressed, with the label
in y. Its meta.json has the `task`, and the `categorical` columns, which only the peers are told.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import FFM, Run, hardware, print_table, run

PEERS = "CatBoost", "LightGBM"
SIZES = 100_000, 1_000_000
CATEGORIES, NUMBERS = 8, 4


def part(source: Path, name: str) -> Path:
    return next(source.resolve().glob(f"{name}.*"))


def trained(folder: Path, *words: object) -> Run:
    return run([*FFM, "train", "-s", 1, *words, "model"], folder)


def loss(folder: Path, test: Path) -> float:
    output = run([*FFM, "eval", "--quiet", "--json", test, "model"], folder).output
    report = json.loads(output[output.index("{\n") :])  # after any warnings
    return float(report.get("logloss") or report["rmse"])


def ours(folder: Path, source: Path, *flags: object) -> dict[str, float]:
    seconds = trained(folder, "-p", part(source, "valid"), *flags, part(source, "train"))
    return {
        "loss": loss(folder, part(source, "test")),
        "cpu_seconds": seconds.cpu_seconds,
        "mb": (folder / "model").stat().st_size / 1e6,
    }


def peer(folder: Path, source: Path, name: str, args: argparse.Namespace) -> dict[str, float]:
    """From --peer-results if it is there. Else it runs, if --peers is given, and is added."""
    path, key = args.peer_results, f"{name} {source.name}"
    known = json.loads(path.read_text()) if path and path.exists() else {}
    if key not in known and args.peers:
        script = Path(__file__).resolve().with_name("peer_trees.py")
        output = run([args.peers.absolute(), script, name, source.resolve()], folder).output
        known[key] = json.loads(output.splitlines()[-1])
        if path:
            path.write_text(json.dumps(known, indent=1))
    return known.get(key, {})


def cell(figures: dict[str, float]) -> str:
    return f"{figures['loss']:.4f} ({figures['cpu_seconds']:.1f})" if figures else "not run"


def tables(folder: Path, args: argparse.Namespace) -> None:
    rows, pairs = [], []
    for source in args.tables:
        peers = [peer(folder, source, name, args) for name in PEERS]
        if args.only_peers:
            continue
        flags = "--label", "y", "--task", json.loads((source / "meta.json").read_text())["task"]
        plain, boosted = ours(folder, source, *flags), ours(folder, source, *flags, "--boost")
        ratio = f"{boosted['loss'] / peers[0]['loss']:.4f}" if peers[0] else ""
        sizes = f"{plain['mb']:.1f}, {boosted['mb']:.1f}"
        rows.append([source.name, *map(cell, (plain, boosted, *peers)), ratio, sizes])
        print(f"  {rows[-1]}", file=sys.stderr, flush=True)
        if peers[0]:
            pairs.append((boosted, peers[0]))
    header = "Test loss (CPU seconds)", "Plain", "`--boost`", *PEERS, "Over CatBoost's"
    print_table([*header, "MB: plain, boosted"], rows)
    if pairs:
        mean = statistics.fmean(own["loss"] / other["loss"] for own, other in pairs)
        own, other = (
            sum(each["cpu_seconds"] for each in side) for side in zip(*pairs, strict=True)
        )
        print(f"Mean over CatBoost's: {mean:.4f}. CPU seconds: {own:.0f} and {other:.0f}.\n")


def sets(folder: Path, sources: list[Path]) -> None:
    found = {each.name: [ours(folder, each), ours(folder, each, "--boost")] for each in sources}
    means = (statistics.fmean(each[side]["loss"] for each in found.values()) for side in (0, 1))
    rows = [[name, *map(cell, both)] for name, both in found.items()]
    rows.append(["mean", *(f"{mean:.4f}" for mean in means)])
    print_table(["Test loss (CPU seconds)", "Plain", "`--boost`"], rows)


def in_time(folder: Path, train: Path, test: Path, flags: list[str]) -> None:
    rows = []
    for name, more in ("Plain", []), ("`--boost`", ["--boost"]):
        trained(folder, *flags, *more, train.resolve())
        rows.append([name, f"{loss(folder, test.resolve()):.4f}"])
    print_table([" ".join(flags), "Loss on the later rows"], rows)


def generate(path: str, rows: str, seed: str) -> None:
    """Skewed ids and numbers. The label has exact pairs, and thresholds in the numbers."""
    import numpy as np
    import pandas as pd

    random, count = np.random.default_rng(int(seed)), int(rows)
    sizes = np.geomspace(5, 100_000, CATEGORIES).astype(np.int64)
    ids, numbers = (
        random.zipf(1.2, (CATEGORIES, count)) % sizes[:, None],
        random.normal(size=(NUMBERS, count)),
    )
    scores = np.sin(ids[4] * 7.0 + ids[2] ** 2.0) + np.cos(ids[6] * 3.0) + np.sin(ids[1] * ids[3])
    scores += 2 * (numbers[:3] > 0.2).all(axis=0) + np.sin(3 * numbers[3]) - 1
    columns = {f"c{at}": np.char.add("v", each.astype(str)) for at, each in enumerate(ids)}
    columns |= {f"x{at}": each.round(4) for at, each in enumerate(numbers)}
    labels = (scores + random.logistic(size=count) > 0).astype(int)
    pd.DataFrame({"y": labels, **columns}).to_csv(path, index=False)


def growth(folder: Path) -> None:
    results = []
    for size in SIZES:
        for name, rows, seed in ("train.csv", size, 0), ("valid.csv", size // 10, 1):
            run([sys.executable, Path(__file__).resolve(), "generate", name, rows, seed], folder)
        results.append(trained(folder, "--label", "y", "--boost", "-p", "valid.csv", "train.csv"))
        print(f"  {results[-1].output.splitlines()[-1]}", file=sys.stderr, flush=True)
    figures = [(each.cpu_seconds, each.peak_mb) for each in results]
    rows = [
        [f"{size:,}", *(f"{x:.1f}" for x in each)]
        for size, each in zip(SIZES, figures, strict=True)
    ]
    rows.append(["ratio", *(f"{large / small:.1f}" for small, large in zip(*figures, strict=True))])
    print_table(["Rows", "CPU seconds", "Peak MB"], rows)


def latency(folder: Path, source: Path) -> None:
    """Last, since it makes this process large. Each of the test rows is scored once."""
    import pandas as pd

    import ffmcli

    task = json.loads((source / "meta.json").read_text())["task"]
    ours(folder, source, "--label", "y", "--task", task, "--boost")
    model, times = ffmcli.load(folder / "model"), []
    frame = pd.read_csv(part(source, "test")).drop(columns="y")
    for row in frame.astype(object).where(frame.notna(), None).to_dict("records"):
        started = time.perf_counter()
        model.predict_row(row)
        times.append(1e6 * (time.perf_counter() - started))
    marks = statistics.quantiles(times, n=100)
    row = [
        source.name,
        frame.shape[1],
        model.info().get("trees", 0),
        *(f"{marks[at]:.0f}" for at in (49, 98)),
    ]
    print_table(["`predict_row`", "Columns", "Trees", "Median µs", "99th percentile"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*")
    parser.add_argument("--peers", type=Path, help="a Python with catboost, lightgbm and pandas")
    parser.add_argument("--peer-results", type=Path, help="a JSON file that keeps their results")
    parser.add_argument("--only-peers", action="store_true", help="just fill that file")
    parser.add_argument("--sets", type=Path, nargs="+", help="binary sets, as for accuracy.py")
    parser.add_argument(
        "--in-time", nargs=4, metavar=("EARLIER", "LATER", "LABEL", "TIME"), help="two tables"
    )
    parser.add_argument("--growth", action="store_true", help="on generated rows")
    parser.add_argument("--latency", type=Path, metavar="TABLE", help="time predict_row")
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.tables:
            tables(folder, args)
        if args.sets:
            sets(folder, args.sets)
        if args.in_time:
            earlier, later, label, column = args.in_time
            in_time(folder, Path(earlier), Path(later), ["--label", label, "--order-by", column])
        if args.growth:
            growth(folder)
        if args.latency:
            latency(folder, args.latency)


if __name__ == "__main__":
    generate(*sys.argv[2:]) if sys.argv[1:2] == ["generate"] else main()
