"""`ffm` itself. A command's module is imported only when it is used."""

import gc
import importlib

import click

from ffmcli import __version__

# Listed here, so that `ffm --help` imports no command.
SUMMARIES = {
    "train": "Train a model.",
    "predict": "Write one prediction a row, in input order.",
    "eval": "Measure a model on labelled data.",
    "learn": "Learn from a stream, a row at a time.",
    "cv": "Cross-validate.",
    "tune": "Search for the best options.",
    "convert": "Write a table as libffm text.",
    "info": "Describe a model and its origin, and verify its checksum.",
    "explain": "Show which fields, features and pairs matter.",
    "recommend": "Rank candidates for each context.",
    "similar": "Find an item's neighbours, or a feature's in its field.",
    "export": "Write a model for other programs.",
    "shrink": "Write a smaller model, for deployment.",
}
NAMES = tuple(SUMMARIES)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(NAMES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in NAMES:
            return None
        # Imports leave no garbage, and collecting while they run takes a tenth of a short run.
        gc.disable()
        try:
            command: click.Command = importlib.import_module(f"ffmcli.cli.{cmd_name}").command
        finally:
            gc.freeze()
            gc.enable()
        return command


def show_version(context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from ffmcli.model.kernels import kernel_name

        click.echo(f"ffm {__version__} (kernel: {kernel_name()})")
        context.exit()


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExamples:\n  ffm train -k 4 -t 15 tr.ffm model\n  ffm predict te.ffm model out",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=show_version,
    help="Show the version and the vector kernel in use.",
)
def ffm() -> None:
    """Factorization machines for click prediction, ratings and other sparse data."""


COMMANDS = {"ffm": ffm}
