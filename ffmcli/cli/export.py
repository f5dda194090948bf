"""ffm export"""

import os

import click

from ffmcli.cli.console import Console
from ffmcli.cli.flags import OUTPUT, argument, option, subcommand
from ffmcli.data.output_kinds import EXPORT, LIBFFM_MODEL
from ffmcli.data.paths import check_paths
from ffmcli.export import formats as exports
from ffmcli.model_io.model_file import load_model
from ffmcli.options.options import Options
from ffmcli.util.errors import OptionError

ONNX = "onnx"
FORMATS = (*exports.FORMATS, ONNX)


@subcommand(
    "export",
    (),
    "ffm export model model.onnx",
    "ffm export model weights.npz",
    "ffm export model - --to tsv | head",
)
@argument("model_path", "MODEL")
@argument("out", "OUT")
@option("--to", type=click.Choice(FORMATS), group=OUTPUT, help="Default: by OUT's suffix.")
def command(model_path: str, out: str, to: str | None) -> None:
    """Write a model for other programs.

    onnx is a graph from a row's ids or cells to its prediction. json and npz hold all that a
    prediction needs, tsv holds the vectors with their names, and libffm is that program's model
    file. A ranking model's npz also has a matrix of contexts and one of items, whose dot products
    are its scores.
    """
    to = to or os.path.splitext(out)[1][1:].lower()
    if to not in FORMATS:
        raise OptionError(f"name the format with --to: one of {', '.join(FORMATS)}")
    model = load_model(model_path)
    check_paths([model_path], [(out, LIBFFM_MODEL if to == "libffm" else EXPORT)])
    if to == ONNX:
        from ffmcli.export.onnx.writing import write_onnx

        console = Console()
        if weights := write_onnx(model, out, [model_path], console):
            console.note(f"the weights are in {weights}, which must stay beside {out}")
        return
    vectors = None
    if model.settings.item and to == "npz":  # with the vectors of its catalogue
        from ffmcli.ranking.vectors import ranking_vectors

        vectors = ranking_vectors(model, (None,) * 3, Options.of(), Console(quiet=True))
    exports.export(model, out, to, vectors)
