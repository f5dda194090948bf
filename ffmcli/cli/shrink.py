"""ffm shrink"""

from ffmcli.cli.flags import argument, subcommand
from ffmcli.core.workers import usable_cores
from ffmcli.data.paths import check_paths
from ffmcli.model_io.model_file import load_model, save_model, shrunk


@subcommand("shrink", (), "ffm shrink model small.model")
@argument("model_path", "MODEL")
@argument("out", "OUT")
def command(model_path: str, out: str) -> None:
    """Write a smaller model, for deployment.

    It has 16-bit vectors, and no optimiser state.
    """
    model = load_model(model_path, verify=True)
    check_paths([model_path], [], [out])
    save_model(shrunk(model), out, usable_cores())
