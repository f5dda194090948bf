"""ffm recommend"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    PATH,
    argument,
    candidates_option,
    contexts_option,
    escape_option,
    exclude_option,
    json_option,
    min_count_option,
    option,
    quiet_option,
    raw_option,
    subcommand,
    top_option,
)
from ffmcli.data.output_kinds import LISTS
from ffmcli.data.paths import check_paths
from ffmcli.model.tasks import REGRESSION, Task
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import RANKING, RESOURCES, SCORING, Options
from ffmcli.options.rules import check_for_model
from ffmcli.ranking.list_tables import write_lists, writer_bytes
from ffmcli.ranking.recommending import Recommendations, recommend
from ffmcli.ranking.sides import Description, Side
from ffmcli.util.errors import OptionError, import_extra, printable, quoted, shortened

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
                len(f"{context + 1:,}"),
                len(contexts(context)),
                len(f"{len(best):,}"),
                len(f"{max(best) + 1:,}"),
                max(map(len, map(candidates, best))),
                max(map(len, map("{:#.6g}".format, values))),
            )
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
            comma = ", " if rank else ""
            yield f'{comma}{{"row": {row + 1}, "candidate": {candidate}, "{title}": {value!r}}}'
        yield "]}"
    yield "\n]\n"


def parsed_caps(caps: Iterable[str]) -> dict[str, int]:
    limits: dict[str, int] = {}
    for cap in caps:
        match = re.fullmatch(r"(.+)=\s*0*([1-9][0-9]{0,17})\s*", cap)
        if not match:
            raise OptionError(f"--cap takes COLUMN=N, with N from 1, and not {quoted(cap)}")
        name = match[1].strip()
        if name in limits:
            raise OptionError(f"--cap names {quoted(name)} twice")
        limits[name] = int(match[2])
    return limits


def answer_requests(
    path: str,
    model_path: str,
    options: Options,
    console: text.Console,
    top: int,
    caps: dict[str, int],
    reload: bool,
) -> None:
    from ffmcli.serving.reloading import ModelWatcher
    from ffmcli.serving.request_lines import RequestServer

    check_paths([model_path, path], [])
    watcher = ModelWatcher(model_path, console) if reload else None
    RequestServer(model_path, options, console, top, caps).run(path, watcher)


@subcommand(
    "recommend",
    ("key", "repeats", *SCORING),
    "ffm recommend model lists.csv --cap genre=2",
    "ffm recommend model --for new.csv --events their-plays.csv",
    "ffm recommend model --for viewers.csv --from films.csv --exclude seen.csv",
    "ffm recommend model --for users.ffm --from items.ffm --top 5 --json",
    "ffm recommend model --requests - --reload",
    common="--requests --exclude --top --for --from --events --key --cap --min-count --json",
)
@argument("model_path", "MODEL")
@argument("out", "[OUT]", required=False)
@contexts_option
@candidates_option
@exclude_option
@option(
    "--events",
    type=PATH,
    metavar="FILE",
    group=RANKING,
    help="Fold these events into a ranking model's contexts, new or known, and exclude them.",
)
@option(
    "--cap",
    "caps",
    multiple=True,
    metavar="COLUMN=N",
    group=RANKING,
    help="List at most N candidates with one value in this column or field. May be repeated.",
)
@option(
    "--requests",
    type=PATH,
    metavar="FILE",
    group=RANKING,
    help='Answer each JSON line at once, such as {"user": "u1", "items": ["a", "b"]}.',
)
@option(
    "--reload",
    is_flag=True,
    group=RESOURCES,
    help="Between requests, take up a MODEL that was replaced, if it means the same.",
)
@min_count_option("candidates with a feature")
@top_option(10)
@raw_option
@json_option
@escape_option
@quiet_option
def command(
    model_path: str,
    out: str | None,
    contexts: str | None,
    candidates: str | None,
    exclude: str | None,
    events: str | None,
    caps: tuple[str, ...],
    requests: str | None,
    reload: bool,
    min_count: int,
    top: int,
    raw: bool,
    as_json: bool,
    escape_formulas: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Rank candidates for each context.

    A candidate's rank follows from the prediction for its row joined to the context's.
    OUT gets a table: CSV, or by its suffix. Without OUT, the lists are printed.
    """
    limits = parsed_caps(caps)
    if requests is not None:
        console = text.Console(quiet, ["-"])
        answer_requests(requests, model_path, options, console, top, limits, reload)
        return
    model = load_for_scoring(model_path, options.new_ledger())
    check_for_model(options, model)
    inputs = [model_path, contexts, candidates, exclude, events, *options.input_paths]
    check_paths(inputs, [(out, LISTS)])
    console, task = text.Console(quiet, [out]), model.settings.task
    if out is not None:
        import_extra("pyarrow", "tables")
    for_writer = 0 if out is None else writer_bytes(model, out)
    given = contexts, candidates
    result = recommend(
        model, given, exclude, top, min_count, options, console, events, for_writer, limits
    )
    console.clear()
    if out is not None:
        write_lists(result, task, raw, out, escape_formulas)
        return
    # Regression's link is the identity, so it leaves scores as they are.
    title, task = ("score", REGRESSION) if raw or task.ranks else ("prediction", task)
    sys.stdout.writelines((json_pieces if as_json else table_lines)(result, title, task))
