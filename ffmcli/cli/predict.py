"""ffm predict"""

from ffmcli.cli.console import Console, spell_metric
from ffmcli.cli.flags import OUTPUT, SCORING, argument, option, quiet_option, subcommand
from ffmcli.cli.paths import check_paths
from ffmcli.core.options import Options
from ffmcli.formats.model_file import load_model
from ffmcli.formats.sources import Reader
from ffmcli.training.scoring import Scoring, write_predictions


@subcommand(
    "predict",
    SCORING,
    "ffm predict te.ffm model out",
    "ffm predict te.ffm.zst model | paste ids - | sort -k2 -gr | head",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@argument("out", "[OUT]", default="-")
@option("--raw", is_flag=True, group=OUTPUT, help="Write the score, not the probability.")
@quiet_option
def command(data: str, model_path: str, out: str, raw: bool, quiet: bool, options: Options) -> None:
    """Write one prediction a row, in input order.

    OUT defaults to standard output. If the rows have labels, the loss is printed too.
    """
    model = load_model(model_path)
    check_paths([data, model_path], [out])
    console = Console(quiet, [out])
    scoring = Scoring(model, options, console)
    write_predictions(scoring, Reader(options, console, model).open(data, eager=True), out, raw)
    if scoring.labelled:
        for name, value in scoring.meter.values().items():
            console.report(f"{name} = {spell_metric(value)}")
    console.clear()
