"""ffm predict"""

import os

from ffmcli.cli.console import Console, format_metric
from ffmcli.cli.flags import (
    OUTPUT,
    argument,
    cluster_option,
    escape_option,
    option,
    quiet_option,
    raw_option,
    subcommand,
)
from ffmcli.core.options import RESOURCES, SCORING, Options
from ffmcli.data.paths import check_paths
from ffmcli.data.reader import Reader
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.scoring.predicting import Scoring
from ffmcli.scoring.writing import Output, write_output

SMALL_BYTES = 64 << 10


def is_small(data: str, options: Options) -> bool:
    """Small data is scored sooner than the model could be copied, so mapping it is as safe."""
    return not options.max_memory and os.path.isfile(data) and os.path.getsize(data) < SMALL_BYTES


@subcommand(
    "predict",
    (*SCORING, "clip"),
    "ffm predict te.ffm model out",
    "ffm predict new.csv model scored.csv --keep id",
    "ffm predict --std new.csv model",
    "ffm predict te.ffm.zst model | paste ids - | sort -k2 -gr | head",
    "ffm predict --cluster tcp://scheduler:8786 'clicks/part-*.ffm.gz' model scores/",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@argument("out", "[OUT]", default="-")
@cluster_option
@raw_option
@option(
    "--std", is_flag=True, group=OUTPUT,
    help="Add a column with each prediction's standard deviation, for a --solver mcmc model.",
)  # fmt: skip
@option(
    "--keep", multiple=True, metavar="COLUMNS", group=OUTPUT,
    help="Write a table with these columns beside the prediction: CSV, or by OUT's suffix.",
)  # fmt: skip
@escape_option
@option(
    "--mmap", is_flag=True, group=RESOURCES,
    help="Map the model, so that processes share it. Never write to its file meanwhile.",
)  # fmt: skip
@quiet_option
def command(
    data: str,
    model_path: str,
    out: str,
    cluster: str | None,
    raw: bool,
    std: bool,
    keep: tuple[str, ...],
    escape_formulas: bool,
    mmap: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Write one prediction a row, in input order.

    OUT defaults to standard output; on a cluster it is a folder, with a file for each part.
    If the rows have labels, the loss is printed too.
    """
    console = Console(quiet, [out])
    if cluster is None:
        mapped = mmap or is_small(data, options)
        model = load_for_scoring(model_path, options.budget, mapped, packed=True)
        check_paths([data, model_path, *options.input_paths], [out])
        scoring = Scoring(model, options, console)
        source = Reader(options, console, model).open(data, eager=True)
        write_output(scoring, source, out, Output(raw, keep, escape_formulas, std))
        scoring.totals.report_rows(console)
        losses = scoring.totals.values()
    else:
        from ffmcli.cluster.predicting import Job, predict_on

        job = Job(model_path, options, Output(raw, keep, escape_formulas, std))
        losses = predict_on(cluster, data, job, out, console)
    for name, value in losses.items():
        console.report(f"{name} = {format_metric(value)}")
    console.clear()
