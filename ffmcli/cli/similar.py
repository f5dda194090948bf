"""ffm similar"""

from dataclasses import asdict

import click

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    OUTPUT,
    PATH,
    argument,
    candidates_option,
    escape_option,
    json_option,
    min_count_option,
    option,
    quiet_option,
    subcommand,
    top_option,
)
from ffmcli.data.output_kinds import LISTS
from ffmcli.data.paths import check_paths
from ffmcli.model.tasks import RANKING
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import SCORING, Options
from ffmcli.options.rules import check_for_model
from ffmcli.ranking.list_tables import write_lists, writer_bytes
from ffmcli.ranking.neighbours import Neighbour
from ffmcli.ranking.similar_items import all_similar_items, similar_items
from ffmcli.util.errors import OptionError, import_extra, shortened


def shown_names(neighbour: Neighbour) -> dict[str, str]:
    cells = getattr(neighbour, "item", None)
    return cells if isinstance(cells, dict) else {"feature": neighbour.feature}


@subcommand(
    "similar",
    SCORING,
    "ffm similar model 'Toy Story'",
    "ffm similar model 'film=Silent Orbit' --from films.csv --min-count 20",
    "ffm similar model 1:205",
    "ffm similar model --all similar.csv",
    common="--all --top --from --min-count --json",
)
@argument("model_path", "MODEL")
@click.argument("feature", required=False)
@option(
    "--all",
    "out",
    type=PATH,
    metavar="OUT",
    group=OUTPUT,
    help="Write every item's neighbours as a table: CSV, or by its suffix.",
)
@candidates_option
@min_count_option("features")
@top_option(10)
@json_option
@escape_option
@quiet_option
def command(
    model_path: str,
    feature: str | None,
    out: str | None,
    candidates: str | None,
    min_count: int,
    top: int,
    as_json: bool,
    escape_formulas: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Find an item's neighbours, or a feature's in its field.

    They are ranked by the cosine of their vectors. A ranking model, or any model with --from,
    compares whole items, side features included, and discounts those with few events.
    FEATURE is field:id, column=value, or just the id or value.
    """
    if (feature is None) == (out is None):
        raise OptionError("give either a FEATURE, or --all OUT")
    model, console = load_for_scoring(model_path, options.new_ledger()), text.Console(quiet, [out])
    check_for_model(options, model)
    check_paths([model_path, candidates, *options.input_paths], [(out, LISTS)])
    if out is not None:
        import_extra("pyarrow", "tables")
        for_writer = writer_bytes(model, out)
        lists = all_similar_items(model, candidates, top, min_count, options, console, for_writer)
        console.clear()
        write_lists(lists, RANKING, True, out, escape_formulas)
        return
    assert feature is not None
    found = similar_items(model, feature, candidates, top, min_count, options, console)
    console.clear()
    if as_json:
        print(text.as_json([*map(asdict, found)]))
        return
    names = [*map(shown_names, found)]
    rows = [
        [*map(shortened, own.values()), f"{each.similarity:.4f}", each.count]
        for own, each in zip(names, found, strict=True)
    ]
    titles = [*names[0]] if names else ["feature"]
    print(text.table([*titles, "similarity", "count"], rows, names=range(len(titles))))
