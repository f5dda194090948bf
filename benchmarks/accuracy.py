"""Test loss on fixed splits: with the defaults, with --auto-stop, sampled, tuned, and of peers.

Each set is a folder with train.ffm, valid.ffm and test.ffm, which may be compressed.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import FFM, hardware, print_table, run

WORKERS = 4
PEERS = ("CatBoost", "LightGBM", "myFM")


class Split:
    def __init__(self, source: Path, task: str, folder: Path) -> None:
        self.name, self.task, self.folder = source.name, task, folder
        self.cpu_seconds = 0.0  # of the last fit
        self.metric = "rmse" if task == "regression" else "logloss"
        self.kind = ["--model", "fm"] if task == "regression" else []
        self.train, self.valid, self.test = (
            self.plain(next(source.glob(f"{name}.ffm*"))) for name in ("train", "valid", "test")
        )

    def plain(self, path: Path) -> Path:
        copy = self.folder / path.name.removesuffix(".gz")
        content = path.read_bytes()
        copy.write_bytes(gzip.decompress(content) if path.suffix == ".gz" else content)
        return copy

    def ffm(self, *words: object) -> str:
        return run([*FFM, *words], self.folder).output

    def loss(self, model: str = "model") -> float:
        report = self.ffm("eval", "--quiet", "--json", "--metric", self.metric, self.test, model)
        return float(json.loads(report)[self.metric])

    def trained(self, *flags: object, data: object = None) -> float:
        self.ffm(
            "train", "-s", 1, "--task", self.task, *self.kind, *flags, data or self.train, "model"
        )
        return self.loss()

    def stopped(self, *flags: object, data: object = None) -> float:
        return self.trained("-t", 100, "-p", self.valid, "--auto-stop", *flags, data=data)

    def epochs(self) -> float:
        return float(json.loads(self.ffm("info", "--json", "model"))["epochs"])

    def shrunk(self) -> float:
        self.ffm("shrink", "model", "small")
        return self.loss("small")

    def size_share(self) -> float:
        return (self.folder / "small").stat().st_size / (self.folder / "model").stat().st_size

    def tuned(self, budget: float, *flags: object) -> float:
        words = "--task", self.task, "-p", self.valid, "--budget", budget, *flags
        self.ffm("tune", *words, self.train, "model")
        return self.loss()

    def sampled(self) -> float:
        words = "train", "-s", 1, "--solver", "mcmc", "--task", self.task, self.train, "model"
        self.cpu_seconds = run([*FFM, *words], self.folder).cpu_seconds
        return self.loss()

    def of_peer(self, python: Path, name: str) -> float:
        script = Path(__file__).resolve().with_name("peer_models.py")
        words = [python, script, name, self.task, self.train, self.valid, self.test]
        report = json.loads(run(words, self.folder).output.splitlines()[-1])
        self.cpu_seconds = report["cpu_seconds"]
        return float(report["loss"])

    def on_cluster(self) -> float:
        lines = self.train.read_bytes().splitlines(True)
        size = -(-len(lines) // WORKERS)
        for part in range(WORKERS):
            (self.folder / f"part-{part}").write_bytes(b"".join(lines[part * size :][:size]))
        return self.stopped("--cluster", f"local:{WORKERS}", data="part-*")

    def as_libffm(self, programs: Path) -> float:
        if self.task == "regression":
            return float("nan")
        run([programs / "ffm-train", self.train, "model"], self.folder)
        return self.loss()


def columns(args: argparse.Namespace) -> dict[str, Callable[[Split], float]]:
    """In order: some read the model that the one before them left."""
    chosen: dict[str, Callable[[Split], float]] = {
        "-k 4 -t 15": lambda split: split.trained("-k", 4, "-t", 15),
        "--auto-stop": Split.stopped,
        "its epochs": Split.epochs,
        "shrunk": Split.shrunk,
        "its size": Split.size_share,
        "--solver mcmc": Split.sampled,
        "its CPU seconds": lambda split: split.cpu_seconds,
    }
    if args.budget:
        chosen[f"tune, {args.budget:g} s"] = lambda split: split.tuned(args.budget)
        chosen["with --solver any"] = lambda split: split.tuned(args.budget, "--solver", "any")
    for name in PEERS if args.peers else ():
        chosen[name] = partial(Split.of_peer, python=args.peers.absolute(), name=name)
        chosen[f"{name}'s CPU seconds"] = lambda split: split.cpu_seconds
    if args.cluster:
        chosen |= {f"{WORKERS} workers": Split.on_cluster, "their epochs": Split.epochs}
    if args.libffm:
        chosen["our ffm-train"] = lambda split: split.as_libffm(Path(sys.executable).parent)
        chosen["libffm's"] = lambda split: split.as_libffm(args.libffm.resolve())
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="binary sets")
    parser.add_argument("--regression", type=Path, nargs="*", default=[], help="sets for FM's RMSE")
    parser.add_argument("--budget", type=float, default=60, help="seconds to tune; 0 skips it")
    parser.add_argument("--cluster", action="store_true", help="also train on local workers")
    parser.add_argument("--libffm", type=Path, help="folder with libffm's ffm-train")
    parser.add_argument("--peers", type=Path, help="a Python that has catboost, lightgbm and myfm")
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    measures, rows = columns(args), []
    for task, sources in (("binary", args.sets), ("regression", args.regression)):
        results = {}
        for source in sources:
            with tempfile.TemporaryDirectory() as folder:
                split = Split(source, task, Path(folder))
                results[split.name] = [measure(split) for measure in measures.values()]
            print(f"  {split.name}: {results[split.name]}", file=sys.stderr, flush=True)
        if task == "binary":
            results["mean"] = [*map(statistics.fmean, zip(*results.values(), strict=True))]
        rows += [[name, *(f"{figure:.5g}" for figure in each)] for name, each in results.items()]
    print_table(["Set", *measures], rows)


if __name__ == "__main__":
    main()
