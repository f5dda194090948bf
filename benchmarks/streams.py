"""Learning from a stream: its loss and speed beside Vowpal Wabbit, its memory, and drift.

--flights is libffm text in the order of time, whose first two fields are the month and the day.
"""

import argparse
import gzip
import itertools
import json
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

from measure import FFM, hardware, in_turns, print_table, ratio, run, timed

NAMESPACES = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
VW = "-m", "vowpalwabbit", "--loss_function", "logistic", "-b", 24
FIRST_DAYS, CAP = 30, "1M"


def as_vw(source: Path, target: Path, rows: int | None = None) -> tuple[int, str]:
    """A namespace for each field. Return the number of rows, and the namespaces."""
    count = fields = 0
    with source.open() as lines, target.open("w") as file:
        for line in itertools.islice(lines, rows):
            label, *entries = line.split()
            parts = [entry.split(":") for entry in entries]
            spaces = " ".join(f"|{NAMESPACES[int(field)]} {id}" for field, id, _ in parts)
            file.write(f"{1 if label == '1' else -1} {spaces}\n")
            count, fields = count + 1, max(fields, len(parts))
    return count, NAMESPACES[:fields]


def progressive_loss(flights: Path, folder: Path, vw: str | None) -> None:
    run([*FFM, "learn", flights, "model", "--history", "history"], folder)
    rows = [["ffm learn", json.loads((folder / "history").read_text().splitlines()[-1])["logloss"]]]
    spaces = as_vw(flights, folder / "flights.vw")[1]
    for flags in ([], ["-q", "::"], ["--lrqfa", f"{spaces}4"]) if vw else ():
        output = run([vw, *VW, *flags, "-d", "flights.vw"], folder).output
        rows.append(
            [" ".join(["vw", *flags]), float(re.findall(r"average loss = (\S+)", output)[0])]
        )
    print_table(["Tool", "Progressive log loss"], [[name, f"{loss:.4f}"] for name, loss in rows])


def speed(data: Path, folder: Path, vw: str | None, runs: int, vw_rows: int) -> None:
    with data.open("rb") as file:
        rows = sum(1 for _ in file)

    def ours(*words: object) -> dict[str, float]:
        (folder / "model").unlink(missing_ok=True)
        return timed(folder, *FFM, *words, data, "model") | {"rows": rows}

    def theirs(*flags: str) -> dict[str, float]:
        return timed(folder, vw, *VW, "--quiet", *flags, "-d", folder / "log.vw") | {"rows": count}

    jobs = {
        "ffm learn -s 1": partial(ours, "learn", "-s", 1),
        "ffm learn -s 2": partial(ours, "learn", "-s", 2),
        "ffm train -t 1 -s 1": partial(ours, "train", "-t", 1, "-s", 1),
    }
    if vw:
        count, spaces = as_vw(data, folder / "log.vw", vw_rows)
        jobs["vw -q ::"] = partial(theirs, "-q", "::")
        jobs["vw --lrqfa, k = 4"] = partial(theirs, "--lrqfa", f"{spaces}4")
    found = in_turns({name: (job, runs) for name, job in jobs.items()})
    rates = {name: each["rows"] / each["seconds"] for name, each in found.items()}
    print_table(
        ["Command", "Rows a second", "Our -s 2 over that", "Peak MB"],
        [
            [
                name,
                f"{rate:,.0f}",
                f"{rates['ffm learn -s 2'] / rate:.2f}",
                f"{found[name]['peak_mb']:.0f}",
            ]
            for name, rate in rates.items()
        ],
    )
    slower = ratio(found["ffm learn -s 1"], found["ffm train -t 1 -s 1"], "seconds")
    print(f"On one thread, a pass takes {slower} times as long as train's.\n")


def churn(rows: int, folder: Path) -> None:
    """Three of each row's eight ids keep changing. Linux only, since it reads /proc."""
    import numpy as np

    from ffmcli.native.formatting import format_rows

    command = [*FFM, "learn", "-", "churned", "--max-features", CAP, "--save-every", "0"]
    random, size, table = np.random.default_rng(0), 100_000, []
    fields, ones = np.tile(np.arange(8, dtype=np.uint64), size), np.ones(8 * size, np.float32)
    with subprocess.Popen([*command, "--quiet"], cwd=folder, stdin=subprocess.PIPE) as process:
        assert process.stdin
        used = 0.0
        for first in range(0, rows, size):
            ids = (1000 * random.random((size, 8)) ** 3).astype(np.uint64)
            ids[:, 5:] += (first + np.arange(size, dtype=np.uint64))[:, None] // np.array(
                [1, 10, 1000], np.uint64
            )
            labels = (random.random(size) < 0.2 + 0.3 * (ids[:, 0] % 2 == ids[:, 1] % 2)).astype(
                float
            )
            arrays = np.arange(size + 1) * 8, ids.ravel() * np.uint64(8) + fields, fields, ones
            process.stdin.write(format_rows(*arrays, labels, None, np.arange(size)))
            if (first + size) % (rows // 5) == 0:
                figures = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
                before, used = used, (int(figures[11]) + int(figures[12])) / 100
                peak = re.findall(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                table.append(
                    [
                        f"{first + size:,}",
                        f"{1e6 * (used - before) / (rows // 5):.2f}",
                        round(int(peak[0]) * 1024 / 1e6),
                    ]
                )
    print_table(["Rows so far", "CPU µs a row", "Peak MB"], table)


def small_batches(data: Path) -> None:
    import numpy as np
    from scipy import sparse

    import ffmcli
    from ffmcli.sklearn import FFMClassifier

    with data.open() as file:
        lines = list(itertools.islice(file, 40_000))
    entries = np.array([[each.split(":")[:2] for each in line.split()[1:]] for line in lines], int)
    count, labels = entries.shape[1], np.array([int(line[0]) for line in lines])
    columns = entries[..., 1] * count + entries[..., 0]
    columns = np.unique(columns, return_inverse=True)[1].reshape(columns.shape)
    filler = columns.max() + 1 + np.arange(-(-(10**6) // count) * count).reshape(-1, count)
    columns, fields = np.vstack([filler, columns]), np.empty(filler.max() + 1, np.int64)
    fields[columns] = np.arange(count)
    X = sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * count)
    )
    y = np.append(np.arange(len(filler)) % 2, labels)
    texts = [
        " ".join([str(label), *(f"{f}:{id}:1" for f, id in enumerate(row))])
        for label, row in zip(labels, columns[len(filler) :].tolist(), strict=True)
    ]
    estimator = FFMClassifier(epochs=1, fields=fields).fit(X[: len(filler)], y[: len(filler)])
    learner, starts = ffmcli.Learner(estimator.model_), range(0, len(lines), 100)
    matrices = [(X[at : at + 100], y[at : at + 100]) for at in range(len(filler), len(y), 100)]

    def median(call: object, batches: list) -> str:
        seconds = []
        for batch in batches:
            started = time.perf_counter()
            call(*batch)
            seconds.append(time.perf_counter() - started)
        return f"{1000 * statistics.median(seconds):.2f}"

    rows = [
        ["Learner.learn, lines", median(learner.learn, [(texts[at : at + 100],) for at in starts])],
        ["partial_fit, a sparse matrix", median(estimator.partial_fit, matrices)],
    ]
    print_table([f"100 rows of {count} fields, into {filler.size:,} features", "Median ms"], rows)


def calibration(flights: Path) -> None:
    import numpy as np

    import ffmcli

    warnings.simplefilter("ignore", ffmcli.FfmWarning)
    lines = flights.read_text().splitlines()
    days = [[*day] for _, day in itertools.groupby(lines, lambda line: line.split()[2])]
    first, later = [line for day in days[:FIRST_DAYS] for line in day], days[FIRST_DAYS:]
    labels = np.array([line[0] == "1" for line in lines[len(first) :]])
    _, months, sizes = np.unique(
        [line.split()[1] for line in lines[len(first) :]], False, True, True
    )

    def daily(**options: object) -> object:
        model = ffmcli.train(first, epochs=1, threads=1, **options)
        for day in later:
            yield model.predict(day)
            model = ffmcli.train(day, init=model, epochs=1, threads=1)

    def streamed(**options: object) -> object:
        learner = ffmcli.Learner(**options)
        learner.learn(first)
        for day in later:
            learner = ffmcli.Learner(learner.model())
            yield learner.learn(day)

    rows = []
    for name, predictions in (
        ("`train --init -t 1`, predicting the next day", daily()),
        ("The same, with `--half-life 3000`", daily(half_life=3000)),
        ("The same, without the day's field", daily(half_life=3000, ignore=1)),
        ("`learn --init`, predicting the next row", streamed()),
        ("The same, with `--half-life 20K`", streamed(half_life=20_000)),
    ):
        values = np.concatenate([*predictions])
        ratios = (np.bincount(months, values) / np.bincount(months, labels))[
            sizes > sizes.max() / 2
        ]
        loss = -np.log(np.where(labels, values, 1 - values)).mean()
        rows.append([name, f"{ratios.min():.2f} to {ratios.max():.2f}", f"{loss:.4f}"])
    print_table([f"{len(later)} daily updates", "Monthly calibration", "Log loss"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=Path)
    parser.add_argument("--data", type=Path, help="a click log, with a value of 1 in each field")
    parser.add_argument("--vw", metavar="PYTHON", help="one with the package vowpalwabbit")
    parser.add_argument("--vw-rows", type=int, default=200_000, help="of the log, for it to time")
    parser.add_argument("--churn", type=int, default=50_000_000, metavar="ROWS", help="0 for none")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        folder, flights = Path(name), Path(name) / "flights.ffm"
        if arguments.data:
            speed(arguments.data, folder, arguments.vw, arguments.runs, arguments.vw_rows)
        if arguments.flights:
            opener = gzip.open if arguments.flights.suffix == ".gz" else open
            with opener(arguments.flights, "rb") as file:
                flights.write_bytes(file.read())
            progressive_loss(flights, folder, arguments.vw)
        if arguments.churn:
            churn(arguments.churn, folder)
        if arguments.flights:
            calibration(flights)
        if arguments.data:
            small_batches(arguments.data)


if __name__ == "__main__":
    main()
