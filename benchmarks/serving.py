"""Times using a model: a row and candidates from Python, a coprocess, ONNX, and recommend."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from measure import FFM, hardware, in_turns, print_table, ratio, run, timed

import ffmcli

HERE = Path(__file__).resolve().parent
CONTEXTS, CANDIDATES, FIELDS_A_SIDE = 1000, 5000, 10
BATCHES, TABLE_ROWS, CANDIDATES_A_CALL, CONTEXT_FIELDS = 10, 50_000, 500, 30


def from_python(model_path: Path, lines: list[str], calls: int) -> None:
    model, process, rows = ffmcli.load(model_path), psutil.Process(), []
    for line in lines:  # maps the pages that these rows use
        model.predict_line(line)
    for batch in range(1, BATCHES + 1):
        started = time.perf_counter()
        for call in range(calls // BATCHES):
            model.predict_line(lines[call % len(lines)])
        seconds = (time.perf_counter() - started) / (calls // BATCHES)
        rows.append([
            f"{batch * calls // BATCHES:,}", f"{seconds * 1e6:.1f}",
            f"{process.memory_info().rss / 1e6:.1f}", process.num_threads(),
        ])  # fmt: skip
    print_table(["predict_line calls", "µs a call", "Resident MB", "Threads"], rows)


def latency(call: Callable[[Any], object], requests: Sequence[Any]) -> list[str]:
    """The median and the 99th percentile, in µs, after a few calls that build indices."""
    waits = []
    for request in [*requests[:3], *requests]:
        started = time.perf_counter()
        call(request)
        waits.append(1e6 * (time.perf_counter() - started))
    return [f"{wait:,.0f}" for wait in np.percentile(waits[3:], [50, 99])]


def as_coprocess(model_path: Path, lines: list[str], *flags: str) -> list[str]:
    command, pipe = [*FFM, "predict", "--quiet", "-", str(model_path), *flags], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        return latency(
            lambda line: (process.stdin.write(line), float(process.stdout.readline())), lines
        )


def mixed_table(count: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Rows of 20 columns, and a side table that adds 3: words, numbers, a list and a time."""
    random = np.random.default_rng(0)

    def skewed(values: int) -> list[int]:
        return (random.zipf(1.2, count) % values).tolist()

    minutes = random.integers(500_000, size=count).astype("m8[m]")
    columns = {
        **{f"word{n}": [f"w{value}" for value in skewed(4 ** (n % 8 + 1))] for n in range(11)},
        **{f"count{n}": skewed(1000) for n in range(3)},
        **{f"price{n}": random.lognormal(size=count).round(2).tolist() for n in range(3)},
        "tags": [[f"t{a}", f"t{b}"] for a, b in zip(skewed(20), skewed(50), strict=True)],
        "time": (np.datetime64("2024-01-01T00:00:00") + minutes).astype(str).tolist(),
        "user": [f"u{value}" for value in skewed(10_000)],
    }
    users = [
        {"user": f"u{n}", "age": n % 60 + 18, "town": f"c{n % 300}", "plan": f"p{n % 4}"}
        for n in range(10_000)
    ]
    return [
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ], users


def onnx_latency(folder: Path, rows: list[dict[str, Any]]) -> list[str]:
    import onnxruntime

    run([*FFM, "export", "table.model", "table.onnx"], folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "table.onnx", options)
    kinds = {"tensor(string)": object, "tensor(double)": float, "tensor(int64)": np.int64}

    def inputs(row: dict[str, Any]) -> dict[str, Any]:
        digits = int("".join(filter(str.isdigit, row["time"]))[:10])
        row = row | {"tags": "|".join(row["tags"]), "time": digits}
        return {i.name: np.array([row[i.name]], kinds[i.type]) for i in session.get_inputs()}

    return latency(partial(session.run, None), [*map(inputs, rows)])


def one_row(folder: Path, lines: list[str]) -> dict[str, list[str]]:
    rows, users = mixed_table(TABLE_ROWS + len(lines))
    labels = np.random.default_rng(1).integers(2, size=TABLE_ROWS)
    path = folder / "table.model"
    model = ffmcli.train(rows[:TABLE_ROWS], path, labels=labels, join=users, epochs=1)
    rows, jsonl = rows[TABLE_ROWS:], ("--format", "jsonl")
    objects = [json.dumps(row) + "\n" for row in rows]
    return {
        "predict_line": latency(ffmcli.load(folder / "model").predict_line, lines),
        "predict_row, 23 columns": latency(model.predict_row, rows),
        "predict([row])": latency(lambda row: model.predict([row]), rows[:200]),
        "ONNX Runtime, that row": onnx_latency(folder, rows),
        "Coprocess, text": as_coprocess(folder / "model", lines),
        "Coprocess, JSON": as_coprocess(path, objects, *jsonl),
        "Coprocess, JSON, --reload": as_coprocess(path, objects, *jsonl, "--reload"),
    }


def many_candidates(folder: Path, lines: list[str], calls: int) -> dict[str, list[str]]:
    """The first fields of the rows are the context, and the rest the candidate."""
    entries = [line.split()[1:] for line in lines]
    records = [dict(entry.split(":")[:2] for entry in row) for row in entries]
    records = [{f"f{field}": f"v{id}" for field, id in row.items()} for row in records]
    labels = [int(float(line.split()[0]) > 0) for line in lines]
    forms = {
        "text": (ffmcli.load(folder / "model"), entries, " ".join),
        "table": (
            ffmcli.train(records, labels=labels, epochs=1),
            [[*r.items()] for r in records],
            dict,
        ),
    }
    results = {}
    for form, (model, rows, build) in forms.items():
        items = [row[CONTEXT_FIELDS:] for row in rows[-CANDIDATES_A_CALL:]]
        candidates = model.candidates([*map(build, items)])
        contexts = [build(row[:CONTEXT_FIELDS]) for row in rows[:calls]]
        joined = [[build(row[:CONTEXT_FIELDS] + item) for item in items] for row in rows[:30]]
        results[f"Top 10 of {len(items)} candidates, {form}"] = latency(candidates.top, contexts)
        results[f"predict on those rows joined, {form}"] = latency(model.predict, joined)
    return results


def recommending(folder: Path, lines: list[str], rounds: int) -> None:
    def side(first: int, count: int) -> list[str]:
        return [" ".join(line.split()[first : first + FIELDS_A_SIDE]) for line in lines[:count]]

    contexts, candidates = side(1, CONTEXTS), side(1 + FIELDS_A_SIDE, CANDIDATES)
    (folder / "for").write_text("\n".join(contexts))
    (folder / "from").write_text("\n".join(candidates))
    narrow = (" ".join(line.split()[: 1 + 2 * FIELDS_A_SIDE]) for line in lines)
    (folder / "narrow").write_text("\n".join(narrow))
    with (folder / "joined").open("w") as joined:
        for context in contexts:
            joined.writelines(f"{context} {candidate}\n" for candidate in candidates)
    run([*FFM, "train", "narrow", "narrow.model"], folder)
    commands = {
        "ffm recommend": ["recommend", "narrow.model", "--for", "for", "--from", "from"],
        "ffm predict, on the joined rows": ["predict", folder / "joined", "narrow.model", "out"],
    }
    results = in_turns({n: (partial(timed, folder, *FFM, *c), rounds) for n, c in commands.items()})
    print_table(
        [f"{CONTEXTS:,} contexts, {CANDIDATES:,} candidates", "Seconds", "Ratio"],
        [
            [name, f"{each['seconds']:.2f}", ratio(each, results["ffm recommend"], "seconds")]
            for name, each in results.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="rows of over 30 fields (default: generated)")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ffmcli.FfmWarning)  # of one context's unseen values
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = args.data.resolve() if args.data else folder / "data"
        if not args.data:
            run([sys.executable, HERE / "synthetic.py", "clicks", 200_000, data], folder)
        run([*FFM, "train", "-t", 1, data, "model"], folder)
        with data.open() as file:
            lines = file.readlines(20 << 20)
        recommending(folder, lines, args.rounds)
        waits = one_row(folder, lines[:5000]) | many_candidates(folder, lines, 5000)
        print_table(["Work", "Median µs", "99th percentile"], [[n, *w] for n, w in waits.items()])
        from_python(folder / "model", lines, args.calls)


if __name__ == "__main__":
    main()
