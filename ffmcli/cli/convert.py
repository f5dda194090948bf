"""ffm convert"""

from ffmcli.cli.console import Console
from ffmcli.cli.flags import OUTPUT, PATH, argument, option, quiet_option, subcommand
from ffmcli.data.converting import convert
from ffmcli.data.output_kinds import CONVERTED_ROWS, ENCODING
from ffmcli.data.paths import check_paths
from ffmcli.io.outputs import open_output
from ffmcli.options.options import RESOURCES, TABLES, Options, in_groups


@subcommand(
    "convert",
    (
        *(name for name in in_groups(TABLES) if name != "offset"),
        "task",
        "min_count",
        "on_error",
        *in_groups(RESOURCES),
    ),
    "ffm convert train.csv tr.ffm --label y --save-encoding enc.json",
    "ffm convert test.csv te.ffm --encoding-from enc.json",
    common="--label --task --ignore --min-count --save-encoding --encoding-from",
)
@argument("data", "TABLE")
@argument("out", "[OUT]", default="-")
@option("--save-encoding", type=PATH, metavar="FILE", group=OUTPUT, help="Write the encoding.")
@quiet_option
def command(data: str, out: str, save_encoding: str | None, quiet: bool, options: Options) -> None:
    """Write a table as libffm text. OUT defaults to standard output."""
    check_paths([data, *options.input_paths], [(out, CONVERTED_ROWS), (save_encoding, ENCODING)])
    console = Console(quiet, [out, save_encoding])
    encoding = convert(data, out, options, console)
    console.clear()
    if save_encoding:
        with open_output(save_encoding) as file:
            file.write(encoding)
