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
from ffmcli.data.paths import check_paths
from ffmcli.data.reader import Reader
from ffmcli.drift.watching import Alerts
from ffmcli.io.inputs import STANDARD_STREAM
from ffmcli.io.outputs import is_stream
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import RESOURCES, SCORING, Options
from ffmcli.options.rules import check_for_model
from ffmcli.scoring.predicting import ScoreTotals, Scoring
from ffmcli.scoring.writing import Output, write_output

SMALL_BYTES = 64 << 10


def is_small(data: str, options: Options) -> bool:
    """Small data is scored sooner than the model could be copied, so mapping it is as safe."""
    return not options.max_memory and os.path.isfile(data) and os.path.getsize(data) < SMALL_BYTES


def predict(
    data: str,
    model_path: str,
    out: str,
    output: Output,
    options: Options,
    console: Console,
    mapped: bool,
    reload: bool,
) -> ScoreTotals:
    watcher = None
    if reload:
        from ffmcli.serving.reloading import ModelWatcher

        watcher = ModelWatcher(model_path, console)
    memory = options.new_ledger()
    model = load_for_scoring(model_path, memory, mapped, packed=True)
    check_for_model(options, model)
    check_paths([data, model_path, *options.input_paths], [(out, output.kind(model))])
    if reload or options.format == "jsonl":
        from ffmcli.serving.coprocess import Coprocess, open_feed

        if feed := open_feed(
            data, Reader(options, console, model, memory=memory), out, output, reload
        ):
            coprocess = Coprocess(feed, model, output, options, console, memory)
            del model  # so that it is freed when another takes its place
            return coprocess.run(out, watcher, mapped)
    is_pipe = data == STANDARD_STREAM or is_stream(data)
    scoring = Scoring(model, options, console, memory=memory, alerts=Alerts() if is_pipe else None)
    source = Reader(options, console, model, memory=memory).open_to_score(data, eager=True)
    write_output(scoring, source, out, output)
    return scoring.totals


@subcommand(
    "predict",
    (*SCORING, "clip"),
    "ffm predict te.ffm model out",
    "ffm predict new.csv model scored.csv --keep id",
    "ffm predict --std new.csv model",
    "ffm predict - model --format jsonl --reload",
    "ffm predict te.ffm.zst model | paste ids - | sort -k2 -gr | head",
    "ffm predict --cluster local:4 'clicks/part-*.ffm.gz' model scores/",
    common="--keep --raw --std --join --format --on-error --reload -s",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@argument("out", "[OUT]", default="-")
@cluster_option
@raw_option
@option(
    "--std",
    is_flag=True,
    group=OUTPUT,
    help="Add a column with each prediction's standard deviation, for a --solver mcmc model.",
)
@option(
    "--keep",
    multiple=True,
    metavar="COLUMNS",
    group=OUTPUT,
    help="Write a table with these columns beside the prediction: CSV, or by OUT's suffix.",
)
@escape_option
@option(
    "--mmap",
    is_flag=True,
    group=RESOURCES,
    help="Map the model, so that processes share it. Never write to its file meanwhile.",
)
@option(
    "--reload",
    is_flag=True,
    group=RESOURCES,
    help="Between the rows of a pipe, take up a MODEL that was replaced, if it means the same.",
)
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
    reload: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Write one prediction a row, in input order.

    OUT defaults to standard output; on a cluster it is a folder, with a file for each part.
    If the rows have labels, the loss is printed too.
    """
    console = Console(quiet, [out])
    output = Output(raw, keep, escape_formulas, std)
    if cluster is None:
        mapped = mmap or is_small(data, options)
        totals = predict(data, model_path, out, output, options, console, mapped, reload)
        totals.report_rows(console)
        losses = totals.values()
    else:
        from ffmcli.cluster import predicting

        job = predicting.PredictionJob(model_path, options, output)
        losses = predicting.predict_on(cluster, data, job, out, console)
    for name, value in losses.items():
        console.report(f"{name} = {format_metric(value)}")
    console.clear()
