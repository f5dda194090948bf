"""ffm export"""

import os

import click

from ffmcli.cli.flags import OUTPUT, argument, option, subcommand
from ffmcli.core.errors import OptionError
from ffmcli.data.paths import check_paths
from ffmcli.model_io.exports import FORMATS, export
from ffmcli.model_io.model_file import load_model


@subcommand("export", (), "ffm export model weights.npz", "ffm export model - --to tsv | head")
@argument("model_path", "MODEL")
@argument("out", "OUT")
@option("--to", type=click.Choice(FORMATS), group=OUTPUT, help="Default: by OUT's suffix.")
def command(model_path: str, out: str, to: str | None) -> None:
    """Write a model for other programs.

    json and npz hold all that a prediction needs, tsv holds the vectors with their names, and
    libffm is that program's model file.
    """
    to = to or os.path.splitext(out)[1][1:].lower()
    if to not in FORMATS:
        raise OptionError(f"name the format with --to: one of {', '.join(FORMATS)}")
    model = load_model(model_path, verify=True)
    check_paths([model_path], [out])
    export(model, out, to)
