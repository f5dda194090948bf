"""ffm eval"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    OUTPUT,
    PATH,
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
from ffmcli.io.inputs import repeatable
from ffmcli.model.model import Model
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import SCORING, VALIDATION, Options
from ffmcli.options.rules import check_for_model
from ffmcli.ranking.list_comparing import compare_lists
from ffmcli.ranking.list_quality import asks_for_lists, evaluate_lists
from ffmcli.ranking.top_lists import longest_list
from ffmcli.scoring import plots
from ffmcli.scoring.comparing import (
    OLD,
    OTHER_MODEL,
    Comparison,
    check_comparable,
    compare_rows,
    errors_of,
)
from ffmcli.scoring.evaluating import Evaluation, evaluate
from ffmcli.scoring.jackknife import BETTER, UNCLEAR, WORSE
from ffmcli.scoring.meter import CONSTANT
from ffmcli.scoring.segments import Segment
from ffmcli.util.errors import counted, shortened

LONGEST_NAME = 60
WORSE_STATUS = 3
VERDICTS = {
    BETTER: "is clearly better than",
    WORSE: "is clearly worse than",
    UNCLEAR: "is not clearly better or worse than",
}


def format_values(values: Mapping[str, float]) -> str:
    return "\n".join(f"{name} = {text.format_metric(value)}" for name, value in values.items())


def format_cells(values: Mapping[str, Any]) -> list[str]:
    return [each if isinstance(each, str) else text.format_metric(each) for each in values.values()]


def format_amount(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 1000 else f"{amount:.4g}"


def describe_data(facts: Mapping[str, float]) -> str:
    if "events" in facts:
        events, contexts = int(facts["events"]), int(facts["contexts"])
        return f"{counted(events, 'event')} of {counted(contexts, 'context')}"
    line, weight = counted(int(facts["rows"]), "row"), facts["weight"]
    if weight != facts["rows"]:
        line += f" that weigh {format_amount(weight)}"
    if "positives" in facts and weight:
        share = 100 * facts["positives"] / weight
        line += f", {format_amount(facts['positives'])} positive ({share:.3g}%)"
    key = next(key for key in facts if key.startswith(CONSTANT))
    loss = text.format_metric(facts[key])
    return f"{line}; the best constant's {key.removeprefix(CONSTANT)} is {loss}"


def segment_table(
    by: str, segments: Sequence[Segment], rows: int, values: Mapping[str, Any]
) -> str:
    """`rows` and `values` are those of all the data."""
    lines = [(each.name or "(missing)", each.rows, each.values) for each in segments]
    lines.append(("(all)", rows, dict(values)))
    cells = [
        [shortened(name, LONGEST_NAME), count, *format_cells(own)] for name, count, own in lines
    ]
    return text.table([by, "rows", *values], cells, [0])


def report_evaluation(
    result: Evaluation, by: str | None, as_json: bool, plot: str | None, console: text.Console
) -> None:
    facts = result.meter.facts()
    console.note(describe_data(facts))
    if as_json:
        record: dict[str, Any] = {**result.values, **facts}
        if result.columns:
            record["columns"] = result.columns
        if by is not None:
            record["segments"] = [each.record() for each in result.segments]
        report = text.as_json(record)
    elif by is None:
        report = format_values(result.values)
    else:
        report = segment_table(by, result.segments, result.meter.rows, result.values)
    console.write(report, sys.stdout)
    if plot:
        plots.roc_and_calibration({"": result.meter}, plot)


def comparison_tables(result: Comparison, by: str | None) -> str:
    figures = result.differences[0].figures()
    cells = [[each.metric.name, *format_cells(each.figures())] for each in result.differences]
    tables = [text.table(["metric", *figures], cells, [0])]
    if by is not None:
        tables.append(segment_table(by, result.segments, result.meters[0].rows, figures))
    return "\n\n".join(tables)


def report_comparison(
    result: Comparison, by: str | None, as_json: bool, plot: str | None, console: text.Console
) -> None:
    """Exits if the new model is clearly worse."""
    console.note(describe_data(result.facts))
    report = text.as_json(result.record()) if as_json else comparison_tables(result, by)
    console.write(report, sys.stdout)
    if plot:
        plots.roc_and_calibration(dict(zip(("new", "old"), result.meters, strict=True)), plot)
    first = result.differences[0]
    message = f"the new model {VERDICTS[first.verdict]} the old one in {first.metric}"
    if first.verdict == WORSE:
        console.warn(message)
        sys.exit(WORSE_STATUS)
    console.note(message)


def load(path: str, options: Options, beside: Model | None = None) -> Model:
    memory = options.new_ledger()
    memory.record(OTHER_MODEL, beside.resident_bytes if beside else 0)
    return load_for_scoring(path, memory, packed=not longest_list(options.metric))


@subcommand(
    "eval",
    (
        "metric",
        "group",
        "weights",
        "weight",
        "out_of",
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
    "ffm eval test.csv new --against old --group user && mv new old",
    "ffm eval --plot curves.png te.ffm model",
    common="--metric --against --by --group --exclude --plot --json",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@option(
    "--against",
    type=PATH,
    metavar="OLD",
    group=VALIDATION,
    help="Compare with this model, and exit with 3 if MODEL is clearly worse in the first metric.",
)
@option(
    "--by",
    metavar="COLUMN",
    group=OUTPUT,
    help="Measure each value of this column, field or qid apart. Times and many numbers go by "
    "ranges; COLUMN=value, =day, =month or =20 chooses.",
)
@exclude_option
@candidates_option
@json_option
@plot_option("Draw ROC and calibration curves")
@quiet_option
def command(
    data: str,
    model_path: str,
    against: str | None,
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
    value for the most popular items. With --against, it prints both models' metrics, and their
    difference with a 95% interval.
    """
    model = load(model_path, options)
    check_for_model(options, model)
    inputs = [data, model_path, against, exclude, candidates, *options.input_paths]
    check_paths(inputs, [(plot, PLOT)])
    console = text.Console(quiet)
    arguments = {"exclude": exclude, "from": candidates, "by": by, "plot": plot}
    of_lists = asks_for_lists(model, options, arguments, is_comparing=against is not None)
    if plot:
        plots.check_path(plot)
    also = plots.CURVE_METRICS if plot else ()
    if against is not None:
        old = load(against, options, beside=model)
        check_comparable(model, old)
        with errors_of(OLD):
            check_for_model(options, old)
        test = repeatable(data, options.tmp_dir)
        if of_lists:
            files = test, *(repeatable(each, options.tmp_dir) for each in (candidates, exclude))
            result = compare_lists((model, old), (files, files), options, console)
        else:
            result = compare_rows((model, old), (test, test), options, console, also, by)
        report_comparison(result, by, as_json, plot, console)
    elif of_lists:
        values = evaluate_lists(model, data, candidates, exclude, options, console)
        console.write(text.as_json(values) if as_json else format_values(values), sys.stdout)
    else:
        reader = Reader(options, console, model)
        source = reader.open_to_score(data)
        evaluation = evaluate(model, source, options, console, also, by, reader.memory)
        report_evaluation(evaluation, by, as_json, plot, console)
