"""ffm explain"""

import math
from dataclasses import asdict

import click

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    OUTPUT,
    argument,
    json_option,
    option,
    plot_option,
    quiet_option,
    subcommand,
    top_option,
)
from ffmcli.data.output_kinds import PLOT
from ffmcli.data.paths import check_paths
from ffmcli.explain import pictures
from ffmcli.explain.explaining import BASELINE, UNITS, Breakdown, Explainer, Finding
from ffmcli.model.tasks import Task
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import SCORING, Options
from ffmcli.options.rules import check_for_model
from ffmcli.scoring import plots
from ffmcli.util.errors import counted


def decimals(largest: float) -> int:
    """Enough for four digits of the largest figure, so that a column lines up."""
    return max(3 - math.floor(math.log10(largest)), 0) if largest else 0


def format_ranking(findings: list[Finding], by: str) -> str:
    """A field's mean is about 0 by construction, so its range carries the sign."""
    shown = ("lowest", "highest") if by.startswith("field") else ("mean",)
    places = decimals(findings[0].strength if findings else 0)
    rows = []
    for each in findings:
        signed = [f"{getattr(each, name):+.{places}f}" for name in shown]
        rows.append([each.title, f"{each.strength:.{places}f}", *signed, each.rows])
    return text.table([by.replace("-", " "), "strength", *shown, "rows"], rows, [0])


def format_parts(parts: list[tuple[str, float]], breakdown: Breakdown, task: Task) -> str:
    places = decimals(max(abs(value) for _, value in parts)) + 2
    rows = [[name, f"{value:+.{places}f}"] for name, value in parts]
    rows.append(["= score", f"{breakdown.score:+.{places}f}"])
    if breakdown.prediction != breakdown.score:
        title = "probability" if task.is_classification else "prediction"
        rows.append([title, f"{breakdown.prediction:.6g}"])
    return text.table(["part", "contribution"], rows, [0])


def summary(breakdown: Breakdown, top: int) -> list[tuple[str, float]]:
    parts = [(BASELINE, breakdown.baseline)]
    parts += [(part.title, part.contribution) for part in breakdown.parts[:top]]
    if rest := [part.contribution for part in breakdown.parts[top:]]:
        parts.append((f"({counted(len(rest), 'smaller part')})", sum(rest)))
    return parts


@subcommand(
    "explain",
    SCORING,
    "ffm explain te.ffm model --by field-pair --plot pairs.png",
    "ffm explain ratings.csv model --by feature-pair --top 20",
    "ffm explain ratings.csv model --row 17",
    common="--by --row --top --class --plot --json",
)
@argument("data", "DATA")
@argument("model_path", "MODEL")
@option(
    "--by",
    type=click.Choice(UNITS),
    default="feature",
    group=OUTPUT,
    help="What to rank. Default: feature.",
)
@top_option(20)
@option(
    "--row",
    type=click.IntRange(1),
    metavar="N",
    group=OUTPUT,
    help="Break the score of row N, from 1, into parts that add up to it.",
)
@option("--class", "class_name", metavar="NAME", group=OUTPUT, help="For a multiclass model.")
@option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    group=OUTPUT,
    help="Use at most N rows. Default: as many as have 20 million pairs.",
)
@plot_option("Draw bars, or a heat map of field pairs")
@json_option
@quiet_option
def command(
    data: str,
    model_path: str,
    by: str,
    top: int,
    row: int | None,
    class_name: str | None,
    sample: int | None,
    plot: str | None,
    as_json: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Show which fields, features and pairs matter.

    They are ranked by what they add to the scores of DATA's rows.
    Contributions are centred, so a pair shows only what its two members do not explain alone.
    Strength is the root mean square over all rows.
    """
    model = load_for_scoring(model_path, options.new_ledger())
    check_for_model(options, model)
    check_paths([data, model_path, *options.input_paths], [(plot, PLOT)])
    if plot:
        plots.check_path(plot)
    console = text.Console(quiet)
    explainer = Explainer(model, data, options, console, by, sample, row, class_name, bool(plot))
    if row:
        breakdown = explainer.breakdown()
        parts = summary(breakdown, top)
        result, report = asdict(breakdown), format_parts(parts, breakdown, model.settings.task)
    else:
        draws_heat_map = plot and by == "field-pair" and not explainer.effects.crosses
        findings = explainer.ranking(max(top, pictures.MOST_CELLS + 1) if draws_heat_map else top)
        result = {"by": by, "rows": len(explainer.rows), "top": [*map(asdict, findings[:top])]}
        report = format_ranking(findings[:top], by)
        if draws_heat_map and len(findings) > pictures.MOST_CELLS:
            findings = explainer.pairs_of_leading_fields(pictures.MOST_SHOWN)
    console.write(text.as_json(result) if as_json else report, console.reports)
    if plot and row:
        pictures.bars(
            parts[1:], f"row {row}: contribution, from a baseline of {parts[0][1]:.4g}", plot
        )
    elif plot:
        pictures.draw_ranking(findings, by, plot)
