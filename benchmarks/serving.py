"""Times using a model: one line from Python, a coprocess, and recommend beside predict."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
from measure import FFM, hardware, in_turns, print_table, ratio, run, timed

import ffmcli

HERE = Path(__file__).resolve().parent
CONTEXTS, CANDIDATES, FIELDS_A_SIDE = 1000, 5000, 10
BATCHES = 10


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


def as_coprocess(model_path: Path, lines: list[str]) -> None:
    waits, pipe = [], subprocess.PIPE
    command = [*FFM, "predict", "--quiet", "-", str(model_path)]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        assert process.stdin and process.stdout
        for line in lines:
            started = time.perf_counter()
            process.stdin.write(line)
            process.stdout.readline()
            waits.append(1e3 * (time.perf_counter() - started))
    figures = statistics.median(waits), statistics.quantiles(waits, n=100)[-1]
    print_table(["Coprocess, median ms", "99th percentile"], [[f"{ms:.2f}" for ms in figures]])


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
    parser.add_argument("--data", type=Path, help="rows of 20 or more fields (default: generated)")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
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
        as_coprocess(folder / "model", lines[:5000])
        from_python(folder / "model", lines, args.calls)


if __name__ == "__main__":
    main()
