"""ffm-train and ffm-predict, for scripts that were written for libffm."""

import os

import click

from ffmcli.cli.console import Console
from ffmcli.cli.flags import argument
from ffmcli.data.output_kinds import PREDICTIONS
from ffmcli.data.paths import check_paths
from ffmcli.model_io import libffm_model
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import Options
from ffmcli.scoring.predicting import Scoring
from ffmcli.scoring.writing import Output, write_output
from ffmcli.training.as_libffm import LibffmText, train_as_libffm
from ffmcli.util.errors import FfmError, OptionError
from ffmcli.util.listeners import Epoch

COLUMN = 13


class LibffmTable(Console):
    seconds = 0.0
    best = float("inf")

    def __init__(self, quiet: bool, model_path: str, auto_stop: bool) -> None:
        super().__init__(quiet, [model_path])
        self.auto_stop = auto_stop

    def note(self, message: str) -> None:
        pass

    def epoch(self, epoch: Epoch) -> None:
        valid = list(epoch.validation.values())
        if epoch.number == 1:
            titles = ["tr_logloss", "va_logloss", "tr_time"] if valid else ["tr_logloss", "tr_time"]
            self.report("iter" + "".join(f"{title:>{COLUMN}}" for title in titles))
        self.seconds += epoch.seconds
        line = f"{epoch.number:4}" + "".join(f"{loss:{COLUMN}.5f}" for loss in [epoch.loss, *valid])
        if not self.auto_stop or valid[0] < self.best:
            line += f"{self.seconds:{COLUMN}.1f}"
        self.best = min([self.best, *valid])
        self.report(line)

    def kept(self, best: Epoch, stopped_early: bool) -> None:
        if stopped_early:
            self.report(f"Auto-stop. Use model at {best.number}th iteration.")


class LibffmCommand(click.Command):
    """libffm exits with status 1 on every misuse."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(1)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            raise FfmError(str(error)) from error


@click.command(cls=LibffmCommand, no_args_is_help=True)
@click.option("-l", "l2", default=2e-5, show_default=True, help="L2 penalty.")
@click.option("-k", "factors", default=4, show_default=True, help="Length of each vector.")
@click.option("-t", "epochs", default=15, show_default=True, help="Passes over the data.")
@click.option("-r", "learning_rate", default=0.2, show_default=True, help="Step size.")
@click.option("-s", "threads", default=1, show_default=True, help="Threads.")
@click.option("-p", "valid", metavar="FILE", help="Validation data.")
@click.option("--quiet", is_flag=True, help="Print no table.")
@click.option("--no-norm", is_flag=True, help="Do not scale rows to unit length.")
@click.option("--auto-stop", is_flag=True, help="Stop when validation loss rises. Needs -p.")
@argument("data", "TRAIN")
@argument("model_path", "[MODEL]", required=False)
def train(
    data: str, model_path: str | None, valid: str | None, quiet: bool, no_norm: bool, **given: float
) -> None:
    """Train libffm's model, with libffm's flags, and write libffm's model file."""
    options = Options.of(**given, norm=not no_norm, patience=1 if given["auto_stop"] else None)
    if options.auto_stop and not valid:
        raise OptionError("--auto-stop needs a validation set: give -p")
    model_path = model_path or os.path.basename(os.path.abspath(data)) + ".model"
    check_paths([data, valid], [], [model_path])
    model = train_as_libffm(data, valid, options, LibffmTable(quiet, model_path, options.auto_stop))
    libffm_model.save_model(model, model_path, options.thread_count)


@click.command(cls=LibffmCommand, no_args_is_help=True)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@argument("out", "OUT")
def predict(data: str, model_path: str, out: str) -> None:
    """Write one probability a line, as libffm does, and print the log loss."""
    model = load_for_scoring(model_path, Options().new_ledger())
    check_paths([data, model_path], [(out, PREDICTIONS)])
    console = LibffmTable(False, out, False)
    scoring = Scoring(model, Options(), console, is_strict=False)
    write_output(scoring, LibffmText(data, console, model), out, Output())
    for name, value in scoring.totals.values().items():
        console.report(f"{name} = {value:.5f}")


COMMANDS = {"ffm-train": train, "ffm-predict": predict}
