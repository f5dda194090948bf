"""ffm shrink"""

from ffmcli.cli.console import Console
from ffmcli.cli.flags import OUTPUT, argument, min_count_option, option, subcommand
from ffmcli.data.output_kinds import SHRUNK_MODEL
from ffmcli.data.paths import check_paths
from ffmcli.model_io.model_file import load_model, save_model
from ffmcli.model_io.pruning import pruned, shrunk
from ffmcli.util.amounts import parse_count
from ffmcli.util.errors import counted
from ffmcli.util.workers import usable_cores


@subcommand(
    "shrink", (), "ffm shrink model small.model", "ffm shrink model small.model --max-features 1M"
)
@argument("model_path", "MODEL")
@argument("out", "OUT")
@min_count_option("features")
@option(
    "--max-features",
    metavar="N",
    group=OUTPUT,
    help="Keep at most so many, such as 1M: those that were most useful lately.",
)
def command(model_path: str, out: str, min_count: int, max_features: str | None) -> None:
    """Write a smaller model, for deployment.

    It has 16-bit vectors, and no optimiser state.
    """
    most = parse_count("--max-features", max_features or 0)
    model = load_model(model_path)
    check_paths([model_path], [(out, SHRUNK_MODEL)])
    if min_count or most:
        before, model = len(model.vocabulary), pruned(model, min_count, most)
        Console().note(f"kept {len(model.vocabulary):,} of {counted(before, 'feature')}")
    save_model(shrunk(model), out, usable_cores())
