"""One training job, as each tool spells it and logs it."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from measure import FFM, Figures, Run, run

NUMBER = r"(\d+\.\d+)"


@dataclass(frozen=True)
class Job:
    data: Path
    folder: Path
    threads: int
    epochs: int = 15
    factors: int = 4
    model: str = "ffm"
    valid: Path | None = None

    def libffm_flags(self) -> list[object]:
        valid = ["-p", self.valid] if self.valid else []
        return ["-k", self.factors, "-t", self.epochs, "-s", self.threads, *valid]

    def figures(self, result: Run, model: str, cumulative: bool = False) -> Figures:
        """All three tools log an epoch as its number, its losses, and then seconds."""
        plain = re.sub(r"\x1b\[\d+m|\[[^\n]*%[^\n]*?\]", "", result.output)
        line = r"(?m)^\s*\d+" + rf"\s+{NUMBER}" * (3 if self.valid else 2) + r"\s*$"
        epochs = [tuple(map(float, match)) for match in re.findall(line, plain)]
        if len(epochs) != self.epochs:
            raise SystemExit(f"expected {self.epochs} epochs in:\n{result.output}")
        seconds = [epoch[-1] for epoch in epochs]
        return {
            "seconds": result.seconds,
            "epoch": seconds[-1] / len(seconds) if cumulative else statistics.fmean(seconds),
            "peak_mb": result.peak_mb,
            "model_mb": (self.folder / model).stat().st_size / 1e6,
            "loss": min(epoch[-2] for epoch in epochs),
        }

    def ours(self, *flags: object) -> Figures:
        command = [*FFM, "train", "--model", self.model, *self.libffm_flags(), *flags]
        return self.figures(run([*command, self.data, "ffm.model"], self.folder), "ffm.model")

    def libffm(self, program: Path) -> Figures:
        command = [program, *self.libffm_flags(), self.data, "libffm.model"]
        return self.figures(run(command, self.folder), "libffm.model", cumulative=True)

    def xlearn(self, programs: Path) -> Figures:
        command = [
            programs / "xlearn_train", self.data, "-s", {"fm": 1, "ffm": 2}[self.model],
            "-k", self.factors, "-e", self.epochs, "-nthread", self.threads, "-m", "xlearn.model",
            "-l", self.folder / "xlearn.log", "--dis-es", "--no-bin",
            *(["-v", self.valid] if self.valid else []),
        ]  # fmt: skip
        return self.figures(run(command, self.folder), "xlearn.model")
