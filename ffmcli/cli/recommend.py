"""ffm recommend"""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import chain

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
from ffmcli.core.errors import printable, shortened
from ffmcli.core.options import INPUT, SCORING, Options
from ffmcli.core.tasks import REGRESSION, Task
from ffmcli.data.paths import check_paths
from ffmcli.insight.recommending import Recommendations, recommend
from ffmcli.insight.sides import Description, Side
from ffmcli.model_io.for_scoring import load_for_scoring

SHOWN_CHARACTERS = 40
BYTES_PER_CACHED = 200  # for each cached description, beside its text


def brief(description: Description) -> str:
    line = description if isinstance(description, str) else ", ".join(description.values())
    return printable(shortened(line, SHOWN_CHARACTERS))


def briefs(side: Side) -> Callable[[int], str]:
    """Describes each row at most once. A list takes less memory than `functools.cache`."""
    known = [""] * int(side.block_ends[-1])

    def describe(row: int) -> str:
        if not known[row]:
            known[row] = brief(side.describe(row))
        return known[row]

    return describe


def ranked_lists(
    result: Recommendations, task: Task
) -> Iterator[tuple[int, list[int], list[float]]]:
    for context, best, scores in result.lists():
        yield context, best.tolist(), task.predictions(scores).tolist()


def table_lines(result: Recommendations, title: str, task: Task) -> Iterator[str]:
    """Laid out like `console.table`. A first pass finds the widths, so no line is kept."""
    contexts, candidates = briefs(result.contexts), briefs(result.candidates)
    header = ["row", "context", "rank", "row", "candidate", title]
    widths = [*map(len, header)]
    for context, best, values in ranked_lists(result, task):
        if best:
            widest = (
                len(f"{context + 1:,}"), len(contexts(context)), len(f"{len(best):,}"),
                len(f"{max(best) + 1:,}"), max(map(len, map(candidates, best))),
                max(map(len, map("{:#.6g}".format, values))),
            )  # fmt: skip
            widths = [*map(max, widths, widest)]
    yield "{:>{}}  {:<{}}  {:>{}}  {:>{}}  {:<{}}  {:>{}}\n".format(
        *chain(*zip(header, widths, strict=True))
    )
    line = "{{:>{},}}  {{:<{}}}  {{:>{},}}  {{:>{},}}  {{:<{}}}  {{:>#{}.6g}}\n".format(*widths)
    for context, best, values in ranked_lists(result, task):
        for rank, (row, value) in enumerate(zip(best, values, strict=True), 1):
            yield line.format(context + 1, contexts(context), rank, row + 1, candidates(row), value)


def json_pieces(result: Recommendations, title: str, task: Task) -> Iterator[str]:
    """A context a line, written a candidate at a time, since a candidate may be long."""
    cached: dict[int, str] = {}
    room = result.spare_bytes
    for at, (context, best, values) in enumerate(ranked_lists(result, task)):
        description = json.dumps(result.contexts.describe(context))
        yield f'{"," if at else "["}\n{{"row": {context + 1}, "context": {description}, "top": ['
        for rank, (row, value) in enumerate(zip(best, values, strict=True)):
            if (candidate := cached.get(row)) is None:
                candidate = json.dumps(result.candidates.describe(row))
                if (room := room - len(candidate) - BYTES_PER_CACHED) > 0:
                    cached[row] = candidate
            comma = ", " * bool(rank)
            yield f'{comma}{{"row": {row + 1}, "candidate": {candidate}, "{title}": {value!r}}}'
        yield "]}"
    yield "\n]\n"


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
    model = load_for_scoring(model_path, options.budget)
    check_paths([model_path, contexts, candidates, exclude, *options.input_paths], [])
    console = text.Console(quiet)
    result = recommend(model, (contexts, candidates), exclude, top, min_count, options, console)
    console.clear()
    # Regression's link is the identity, so it leaves scores as they are.
    title, task = ("score", REGRESSION) if raw else ("prediction", model.settings.task)
    sys.stdout.writelines((json_pieces if as_json else table_lines)(result, title, task))
