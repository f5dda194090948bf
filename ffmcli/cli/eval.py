"""ffm eval"""

import sys

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    OUTPUT,
    argument,
    candidates_option,
    exclude_option,
    json_option,
    option,
    plot_option,
    quiet_option,
    subcommand,
)
from ffmcli.data.output_kinds import PLOT
from ffmcli.data.paths import check_paths
from ffmcli.data.reader import Reader
from ffmcli.model.metrics import Auc
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import SCORING, Options
from ffmcli.options.rules import check_for_model
from ffmcli.ranking.list_quality import asks_for_lists, evaluate_lists
from ffmcli.ranking.top_lists import longest_list
from ffmcli.scoring import plots
from ffmcli.scoring.predicting import Evaluation, evaluate
from ffmcli.util.errors import shortened

LONGEST_NAME = 60


def format_values(values: dict[str, float], as_json: bool) -> str:
    lines = (f"{name} = {text.format_metric(value)}" for name, value in values.items())
    return text.as_json(values) if as_json else "\n".join(lines)


def segment_table(result: Evaluation, by: str) -> str:
    lines = [(each.name or "(missing)", each.rows, each.values) for each in result.segments]
    lines.append(("(all)", result.meter.rows, result.values))
    rows = [
        [shortened(name, LONGEST_NAME), count, *map(text.format_metric, values.values())]
        for name, count, values in lines
    ]
    return text.table([by, "rows", *result.values], rows, [0])


def segment_json(result: Evaluation) -> str:
    return text.as_json({**result.values, "segments": [each.record() for each in result.segments]})


@subcommand(
    "eval",
    (
        "metric",
        "group",
        "weights",
        "weight",
        "clip",
        "negative_rate",
        "item",
        "key",
        "repeats",
        *(name for name in SCORING if name != "no_labels"),
    ),
    "ffm eval te.ffm model",
    "ffm eval --metric auc --json te.ffm model",
    "ffm eval --by country --group user test.csv model",
    "ffm eval test.csv model --exclude plays.csv --metric ndcg@10",
    "ffm eval --plot curves.png te.ffm model",
    common="--metric --by --group --exclude --plot --json",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@option(
    "--by",
    metavar="COLUMN",
    group=OUTPUT,
    help="Measure each value of this column, field or qid apart.",
)
@exclude_option
@candidates_option
@json_option
@plot_option("Draw ROC and calibration curves")
@quiet_option
def command(
    data: str,
    model_path: str,
    by: str | None,
    exclude: str | None,
    candidates: str | None,
    as_json: bool,
    plot: str | None,
    quiet: bool,
    options: Options,
) -> None:
    """Measure a model on labelled data.

    Prints the task's usual metrics, or each --metric. A metric of top-K lists is followed by its
    value for the most popular items.
    """
    memory = options.new_ledger()
    model = load_for_scoring(model_path, memory, packed=not longest_list(options.metric))
    check_for_model(options, model)
    check_paths([data, model_path, exclude, candidates, *options.input_paths], [(plot, PLOT)])
    console = text.Console(quiet)
    arguments = {"exclude": exclude, "from": candidates, "by": by, "plot": plot}
    if asks_for_lists(model, options, arguments):
        values = evaluate_lists(model, data, candidates, exclude, options, console)
        console.write(format_values(values, as_json), sys.stdout)
        return
    if plot:
        plots.check_path(plot)
    source = Reader(options, console, model, memory=memory).open_to_score(data)
    result = evaluate(model, source, options, console, [Auc()] if plot else [], by, memory)
    console.clear()
    if by is None:
        print(format_values(result.values, as_json))
    else:
        print(segment_json(result) if as_json else segment_table(result, by))
    if plot:
        plots.roc_and_calibration(result.meter, plot)
