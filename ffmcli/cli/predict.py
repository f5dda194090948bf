"""ffm predict"""

from ffmcli.cli.console import Console, spell_metric
from ffmcli.cli.flags import OUTPUT, SCORING, argument, option, quiet_option, subcommand
from ffmcli.cli.paths import check_paths
from ffmcli.core.options import Options
from ffmcli.formats.model_file import load_model
from ffmcli.formats.sources import Reader
from ffmcli.training.scoring import Scoring, write_predictions, write_table


@subcommand(
    "predict",
    SCORING,
    "ffm predict te.ffm model out",
    "ffm predict new.csv model scored.csv --keep id",
    "ffm predict te.ffm.zst model | paste ids - | sort -k2 -gr | head",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@argument("out", "[OUT]", default="-")
@option("--raw", is_flag=True, group=OUTPUT, help="Write the score, not the probability.")
@option(
    "--keep", multiple=True, metavar="COLUMNS", group=OUTPUT,
    help="Write a table with these columns beside the prediction: CSV, or by OUT's suffix.",
)  # fmt: skip
@option(
    "--escape-formulas", is_flag=True, group=OUTPUT,
    help="Put ' before a kept cell that a spreadsheet would run.",
)  # fmt: skip
@quiet_option
def command(
    data: str,
    model_path: str,
    out: str,
    raw: bool,
    keep: tuple[str, ...],
    escape_formulas: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Write one prediction a row, in input order.

    OUT defaults to standard output. If the rows have labels, the loss is printed too.
    """
    model = load_model(model_path)
    check_paths([data, model_path, *options.input_paths], [out])
    console = Console(quiet, [out])
    scoring = Scoring(model, options, console)
    source = Reader(options, console, model).open(data, eager=True)
    if keep or out.lower().endswith(".parquet"):
        write_table(scoring, source, out, raw, keep, escape_formulas)
    else:
        write_predictions(scoring, source, out, raw)
    if scoring.labelled:
        for name, value in scoring.meter.values().items():
            console.report(f"{name} = {spell_metric(value)}")
    console.clear()
