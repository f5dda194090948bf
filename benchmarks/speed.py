"""Times ffm beside libffm, xLearn and an earlier release. Prints Markdown tables."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from measure import FFM, Figures, hardware, in_turns, print_table, ratio, run, timed
from trainers import CURRENT, Build, Job, seconds_to_reach

HERE = Path(__file__).resolve().parent
SECTIONS = (
    "ffm",
    "fm",
    "linear",
    "predict",
    "read",
    "serial",
    "shapes",
    "threads",
    "large",
    "drop-in",
)


class Benchmark:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.data = args.data or self.generate("clicks", args.rows)
        self.valid = args.valid or self.generate("clicks", args.rows // 5, "--seed", 1)
        self.timed = partial(timed, folder)
        self.builds = [CURRENT, *[Build("release", args.release)] * bool(args.release)]
        self.forced = [replace(build, kernel=args.kernel) for build in self.builds if args.kernel]
        self.bars: dict[str, dict[str, float]] = {}

    def generate(self, shape: str, rows: int, *flags: object) -> Path:
        path = self.folder / f"{shape}-{rows}-{len(flags)}.ffm"
        run([sys.executable, HERE / "synthetic.py", shape, rows, path, *flags], self.folder)
        return path

    def side_by_side(self, job: Job, builds: list[Build]) -> dict[str, Figures]:
        args = self.args
        jobs = {str(build): (partial(job.ours, build=build), args.rounds) for build in builds}
        if job.table_flags or job.model == "linear":
            return in_turns(jobs)
        if args.libffm and job.model == "ffm":
            jobs["libffm"] = partial(job.libffm, args.libffm / "ffm-train"), args.peer_rounds
        if args.xlearn:
            jobs["xLearn"] = partial(job.xlearn, args.xlearn), args.peer_rounds
        return in_turns(jobs)

    def ffm(self) -> None:
        self.train("ffm", 4)

    def fm(self) -> None:
        self.train("fm", 16)

    def linear(self) -> None:
        self.train("linear", 0)

    def train(self, model: str, factors: int) -> None:
        rows = []
        for threads in (1, 2):
            job = Job(self.data, self.folder, threads, 15, factors, model, self.valid)
            results = self.side_by_side(job, self.builds + self.forced)
            work = f"Linear, -s {threads}"
            if factors:
                work = f"{model.upper()}, k = {factors}, -s {threads}"
                tools = (tool for tool in ("ffm", "libffm", "xLearn") if tool in results)
                self.bars[work] = {tool: results[tool]["seconds"] for tool in tools}
            peer = results.get("libffm") or results.get("xLearn") or results["ffm"]
            rows += [
                [work, tool, f"{each['seconds']:.1f}", ratio(each, results["ffm"], "seconds"),
                 f"{each['epoch']:.3f}", f"{each['peak_mb']:,.0f}", f"{each['model_mb']:,.0f}",
                 f"{each['loss']:.4f}", seconds_to_reach(peer["loss"], each)]
                for tool, each in results.items()
            ]  # fmt: skip
        figures = ["Seconds", "Ratio", "An epoch", "Peak MB", "Model MB", "Best loss"]
        figures.append("Seconds to the peer's best loss")
        print_table(["Work", "Tool", *figures], rows)

    def predict(self) -> None:
        job, one_row = Job(self.data, self.folder, 2, epochs=1), self.folder / "one.ffm"
        with self.valid.open() as valid:
            one_row.write_text(valid.readline())
        jobs = {}
        for build in self.builds + self.forced:
            predict = partial(self.timed, *build.ffm, "predict", "-s", 2)
            jobs[f"{build}, -s 2"] = partial(predict, self.data, build.model, "out"), 9
            if not build.kernel:
                job.ours(build=build)
                jobs[f"{build}, one row"] = partial(predict, one_row, build.model, "out"), 9
        if self.args.libffm:
            job.libffm(self.args.libffm / "ffm-train")
            command = self.args.libffm / "ffm-predict", self.data, "libffm.model", "out"
            jobs["libffm's ffm-predict"] = partial(self.timed, *command), self.args.peer_rounds
        results = in_turns(jobs)
        print_table(
            ["Command", "Seconds", "Ratio", "Peak MB"],
            [
                [name, f"{each['seconds']:.2f}", ratio(each, results[next(iter(jobs))], "seconds"),
                 f"{each['peak_mb']:,.0f}"]
                for name, each in results.items()
            ],
        )  # fmt: skip

    def read(self) -> None:
        def rate(python: object, threads: int) -> Figures:
            result = run([python, HERE / "reading.py", self.data, threads], self.folder)
            return {"rate": self.data.stat().st_size / 1e6 / float(result.output)}

        pythons = {"ffm": sys.executable, "release": self.args.release}
        results = in_turns({
            f"{name}, -s {threads}": (partial(rate, python, threads), 9)
            for threads in (1, 2) for name, python in pythons.items() if python
        })  # fmt: skip
        print_table(
            ["Reading", "MB/s"], [[name, f"{r['rate']:.0f}"] for name, r in results.items()]
        )

    def serial(self) -> None:
        """The share is of the run on one thread, as Amdahl's law has it."""
        job = Job(self.data, self.folder, 2, valid=self.valid)

        def measure() -> Figures:
            (self.folder / "ffm.model").unlink(missing_ok=True)
            command = [sys.executable, HERE / "serial.py", "train", *job.libffm_flags()]
            output = run([*command, self.data, "ffm.model"], self.folder).output
            return {"seconds": float(output.split()[-1])}

        alone = self.bars.get("FFM, k = 4, -s 1", {}).get("ffm")
        alone = alone or replace(job, threads=1).ours()["seconds"]
        seconds = in_turns({"serial": (measure, self.args.rounds)})["serial"]["seconds"]
        print_table(
            ["Serial seconds", "Share of -s 1"], [[f"{seconds:.2f}", f"{seconds / alone:.1%}"]]
        )

    def shapes(self) -> None:
        def shaped(shape: str, rows: int, factors: int = 4) -> Job:
            data = self.generate(shape, rows, "--ids", 100_003)
            return Job(data, self.folder, 1, 3, factors)

        rows = self.args.rows // 20
        jobs = {
            "k = 16": shaped("clicks", rows, 16),
            "real-valued entries": shaped("real-valued", rows),
            "multi-valued fields": shaped("multi-valued", 2 * rows),
            "10 of 200 fields": shaped("few-of-many", 4 * rows),
        }
        jobs |= {str(path.parent.name): Job(path, self.folder, 1) for path in self.args.also}
        for path, label, task in self.args.table:
            data, flags = Path(path).resolve(), ("--label", label, "--task", task)
            jobs[data.parent.name] = Job(data, self.folder, 1, 3, table_flags=flags)
        table = []
        for name, job in jobs.items():
            results = self.side_by_side(job, self.builds + self.forced)
            table += [
                [name, tool, f"{each['epoch']:.3f}", ratio(each, results["ffm"], "epoch"),
                 f"{each['seconds']:.2f}", ratio(each, results["ffm"], "seconds")]
                for tool, each in results.items()
            ]  # fmt: skip
        print_table(["Shape, -s 1", "Tool", "An epoch", "Ratio", "The command", "Ratio"], table)

    def threads(self) -> None:
        table = []
        for data, valid, epochs in [
            (self.data, self.valid, 3),
            *((p, None, 30) for p in self.args.also),
        ]:
            for model in ("ffm", "fm", "linear"):
                counts = (1, 2, 16, 64) if valid else (1, 2)
                results = in_turns({
                    f"-s {count}": (
                        Job(data, self.folder, count, epochs, model=model, valid=valid).ours,
                        1 if count > 2 else self.args.rounds * (1 if valid else 3),
                    )
                    for count in counts
                })  # fmt: skip
                table.append([
                    f"{'clicks' if valid else data.parent.name}, {model}",
                    *(ratio(results["-s 1"], results["-s 2"], of) for of in ("epoch", "seconds")),
                    " / ".join(f"{each['loss']:.4f}" for each in results.values()) if valid else "",
                ])  # fmt: skip
        print_table(
            ["-s 2 against -s 1", "An epoch", "Whole run", "Loss, -s 1 / 2 / 16 / 64"], table
        )

    def large(self) -> None:
        large = self.args.large or self.generate("clicks", 10 * self.args.rows, "--seed", 2)
        table = []
        for data, flags in ((self.data, ()), (large, ()), (large, ("--max-memory", "1.5G"))):
            with data.open("rb") as file:
                rows = sum(chunk.count(b"\n") for chunk in iter(partial(file.read, 1 << 20), b""))
            trained = Job(data, self.folder, 2, epochs=2).ours(*flags)
            predicted = self.timed(*FFM, "predict", "-s", 2, data, "ffm.model", "out")
            table.append([
                f"{rows:,}", " ".join(flags), f"{trained['epoch'] / rows * 1e6:.2f}",
                f"{trained['seconds'] / rows * 1e6:.2f}", f"{trained['peak_mb']:,.0f}",
                f"{predicted['seconds'] / rows * 1e6:.2f}",
                f"{predicted['peak_mb'] - trained['model_mb']:,.0f}",
            ])  # fmt: skip
        header = ["Rows", "Flags", "Epoch, µs a row", "Whole run, µs a row", "Peak MB"]
        print_table([*header, "Predict, µs a row", "Predict MB beside the model"], table)

    def drop_in(self) -> None:
        job = Job(self.data, self.folder, 2, epochs=5, valid=self.valid)
        ours = Path(shutil.which("ffm-train", path=Path(sys.executable).parent) or "ffm-train")
        jobs = {"our ffm-train": (partial(job.libffm, ours), self.args.rounds)}
        if self.args.libffm:
            theirs = self.args.libffm / "ffm-train"
            jobs["libffm's"] = partial(job.libffm, theirs), self.args.peer_rounds
        results = in_turns(jobs)
        print_table(
            ["-t 5 -s 2", "Seconds", "Ratio", "An epoch", "Best loss"],
            [
                [name, f"{each['seconds']:.1f}", ratio(each, results["our ffm-train"], "seconds"),
                 f"{each['epoch']:.2f}", f"{each['loss']:.4f}"]
                for name, each in results.items()
            ],
        )  # fmt: skip


def draw_chart(bars: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, len(bars)), layout="constrained")
    for panel, (work, seconds) in zip(
        figure.subplots(len(bars) // 2, 2).flat, bars.items(), strict=True
    ):
        colours = ["C0" if tool == "ffm" else "silver" for tool in seconds]
        panel.bar_label(
            panel.barh(*zip(*seconds.items(), strict=True), color=colours), fmt=" %.0f s"
        )
        panel.set(title=work, xticks=[], xlim=(0, 1.15 * max(seconds.values())))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("From text to saved model, 15 epochs")
    figure.savefig(path, dpi=90)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libffm", type=path, help="folder with ffm-train and ffm-predict")
    parser.add_argument("--xlearn", type=path, help="folder with xlearn_train")
    parser.add_argument("--release", type=Path, help="python of an environment with a release")
    parser.add_argument("--kernel", help="also train and predict with this FFM_KERNEL")
    parser.add_argument("--data", type=path, help="training file (default: generated)")
    parser.add_argument("--valid", type=path, help="validation file (default: generated)")
    parser.add_argument("--large", type=path, help="file for `large` (default: generated)")
    parser.add_argument("--also", type=path, nargs="*", default=[], help="more files to time")
    parser.add_argument(
        "--table", nargs=3, action="append", default=[], metavar=("FILE", "LABEL", "TASK")
    )
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows to generate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--chart", type=path, help="draw the training times")
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(args, Path(folder))
        for section in args.only:
            getattr(benchmark, section.replace("-", "_"))()
    if args.chart and benchmark.bars:
        draw_chart(benchmark.bars, args.chart)


if __name__ == "__main__":
    main()
