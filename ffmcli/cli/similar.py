"""ffm similar"""

from dataclasses import asdict

import click

from ffmcli.cli import console as text
from ffmcli.cli.flags import argument, json_option, min_count_option, subcommand, top_option
from ffmcli.core.errors import shortened
from ffmcli.insight.neighbours import similar
from ffmcli.model_io.model_file import load_model


@subcommand(
    "similar", (), "ffm similar model 1:205", "ffm similar model 'film=Silent Orbit' --min-count 20"
)
@argument("model_path", "MODEL")
@click.argument("feature")
@min_count_option("features")
@top_option(10)
@json_option
def command(model_path: str, feature: str, min_count: int, top: int, as_json: bool) -> None:
    """Find a feature's neighbours in its field.

    They are ranked by the cosine of their vectors.
    FEATURE is field:id, column=value, or just the id or value.
    """
    found = similar(load_model(model_path), feature, top, min_count)
    if as_json:
        print(text.as_json([*map(asdict, found)]))
        return
    rows = [[shortened(each.feature), f"{each.similarity:.4f}", each.count] for each in found]
    print(text.table(["feature", "similarity", "count"], rows, names=[0]))
