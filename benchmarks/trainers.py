"""One training job, as each tool spells it and logs it."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from measure import FFM, Figures, Run, run

NUMBER = r"(\d+\.\d+)"


@dataclass(frozen=True)
class Build:
    """This code or an earlier release, perhaps forced to one kernel."""

    tool: str = "ffm"
    interpreter: object = FFM[0]
    kernel: str | None = None

    def __str__(self) -> str:
        return f"{self.tool}, {self.kernel}" if self.kernel else self.tool

    @property
    def python(self) -> list[object]:
        return [*(("env", f"FFM_KERNEL={self.kernel}") if self.kernel else ()), self.interpreter]

    @property
    def ffm(self) -> list[object]:
        return [*self.python, *FFM[1:]]

    @property
    def model(self) -> str:
        return f"{self.tool}.model"


CURRENT = Build()


@dataclass(frozen=True)
class Job:
    data: Path
    folder: Path
    threads: int
    epochs: int = 15
    factors: int = 4
    model: str = "ffm"
    valid: Path | None = None
    table_flags: tuple[str, ...] = ()  # the peers read no tables

    def libffm_flags(self) -> list[object]:
        valid = ["-p", self.valid] if self.valid else []
        factors = [] if self.model == "linear" else ["-k", self.factors]
        return [*factors, "-t", self.epochs, "-s", self.threads, *valid]

    def figures(self, result: Run, model: str, cumulative: bool = False) -> Figures:
        """All three tools log an epoch as its number, its losses, and then seconds."""
        plain = re.sub(r"\x1b\[\d+m|\[[^\n]*%[^\n]*?\]", "", result.output)
        line = r"(?m)^\s*\d+" + rf"\s+{NUMBER}" * (3 if self.valid else 2) + r"\s*$"
        epochs = [tuple(map(float, match)) for match in re.findall(line, plain)]
        if len(epochs) != self.epochs:
            raise SystemExit(f"expected {self.epochs} epochs in:\n{result.output}")
        seconds = [epoch[-1] for epoch in epochs]
        ends = seconds if cumulative else list(itertools.accumulate(seconds))
        return {
            "seconds": result.seconds,
            "epoch": ends[-1] / len(ends),
            "peak_mb": result.peak_mb,
            "model_mb": (self.folder / model).stat().st_size / 1e6,
            "loss": min(epoch[-2] for epoch in epochs),
            **{f"loss {at}": epoch[-2] for at, epoch in enumerate(epochs)},
            # The whole command, less the epochs that came after this one.
            **{f"seconds {at}": result.seconds - ends[-1] + end for at, end in enumerate(ends)},
        }

    def run(self, command: list[object], model: str, cumulative: bool = False) -> Figures:
        (self.folder / model).unlink(missing_ok=True)  # we would sync before replacing it
        return self.figures(run(command, self.folder), model, cumulative)

    def ours(self, *flags: object, build: Build = CURRENT) -> Figures:
        model, command = build.model, [*build.ffm, "train", "--model", self.model]
        command += self.table_flags
        return self.run([*command, *self.libffm_flags(), *flags, self.data, model], model)

    def libffm(self, program: Path) -> Figures:
        command = [program, *self.libffm_flags(), self.data, "libffm.model"]
        return self.run(command, "libffm.model", cumulative=True)

    def xlearn(self, programs: Path) -> Figures:
        command = [
            programs / "xlearn_train", self.data, "-s", {"fm": 1, "ffm": 2}[self.model],
            "-k", self.factors, "-e", self.epochs, "-nthread", self.threads, "-m", "xlearn.model",
            "-l", self.folder / "xlearn.log", "--dis-es", "--no-bin",
            *(["-v", self.valid] if self.valid else []),
        ]  # fmt: skip
        return self.run(command, "xlearn.model")


def seconds_to_reach(loss: float, figures: Figures) -> str:
    """From text to a saved model, had the run stopped at its first epoch with this loss."""
    epochs = (name.split()[1] for name in figures if name.startswith("loss "))
    first = next((at for at in epochs if figures[f"loss {at}"] <= loss), None)
    return "never" if first is None else f"{figures[f'seconds {first}']:.1f}"
