"""ffm recommend"""

import json
from functools import cache

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    PATH,
    argument,
    json_option,
    min_count_option,
    option,
    quiet_option,
    raw_option,
    subcommand,
    top_option,
)
from ffmcli.core.model import predictions
from ffmcli.core.options import INPUT, SCORING, Options
from ffmcli.formats.model_file import load_model
from ffmcli.formats.paths import check_paths
from ffmcli.insight.recommending import recommend
from ffmcli.insight.sides import Description

SHOWN_CHARACTERS = 40


def brief(description: Description) -> str:
    line = description if isinstance(description, str) else ", ".join(description.values())
    return line if len(line) <= SHOWN_CHARACTERS else line[: SHOWN_CHARACTERS - 3] + "..."


@subcommand(
    "recommend",
    SCORING,
    "ffm recommend model --for viewers.csv --from films.csv --exclude ratings.csv",
    "ffm recommend model --for users.ffm --from items.ffm --top 5 --min-count 20 --json",
)
@argument("model_path", "MODEL")
@option(
    "--for", "contexts", type=PATH, metavar="CONTEXTS", required=True, group=INPUT,
    help="Rows to recommend for, such as users.",
)  # fmt: skip
@option(
    "--from", "candidates", type=PATH, metavar="CANDIDATES", required=True, group=INPUT,
    help="Rows to choose from, such as items.",
)  # fmt: skip
@option(
    "--exclude", type=PATH, metavar="SEEN", group=INPUT,
    help="Leave out pairs that occur in these rows, such as the training data.",
)  # fmt: skip
@min_count_option("candidates with a feature")
@top_option(10)
@raw_option
@json_option
@quiet_option
def command(
    model_path: str,
    contexts: str,
    candidates: str,
    exclude: str | None,
    min_count: int,
    top: int,
    raw: bool,
    as_json: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Rank candidates for each context.

    A candidate's rank follows from the prediction for its row joined to the context's.
    """
    model = load_model(model_path)
    check_paths([model_path, contexts, candidates, exclude, *options.input_paths], [])
    console = text.Console(quiet)
    result = recommend(model, (contexts, candidates), exclude, top, min_count, options, console)
    console.clear()
    title, task = ("score", "regression") if raw else ("prediction", model.settings.task)
    describe = cache(result.candidates.describe)
    lists = (
        (context, list(zip(best.tolist(), predictions(scores, task).tolist(), strict=True)))
        for context, best, scores in result.lists()
    )
    if not as_json:
        rows = [
            [context + 1, name, rank, row + 1, brief(describe(row)), f"{value:#.6g}"]
            for context, best in lists
            for name in [brief(result.contexts.describe(context))]
            for rank, (row, value) in enumerate(best, 1)
        ]
        print(text.table(["row", "context", "rank", "row", "candidate", title], rows, [1, 4]))
        return
    for at, (context, best) in enumerate(lists):  # a context a line
        ranked = [{"row": row + 1, "candidate": describe(row), title: value} for row, value in best]
        line = {"row": context + 1, "context": result.contexts.describe(context), "top": ranked}
        print("," if at else "[", json.dumps(line), sep="\n", end="")
    print("\n]")
