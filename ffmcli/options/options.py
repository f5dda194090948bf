"""Every option, with its default, range and help, for the command, Python and the tuner.

`Options` is all of them. Its base classes are the parts that a function may ask for instead.
"""

import difflib
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from ffmcli.model.kinds import FFM, MODEL_KINDS, ModelKind
from ffmcli.model.list_metrics import METRIC_NAMES, metrics_named
from ffmcli.model.metrics import Metric
from ffmcli.model.settings import MAX_DRAWS, MAX_FACTORS
from ffmcli.model.solvers import ADAGRAD, MCMC, SOLVER_KINDS, SolverKind
from ffmcli.model.tasks import BINARY, TASKS, Task
from ffmcli.options.joins import JoinRequest, join_requests
from ffmcli.options.spec import Spec, flag, option
from ffmcli.options.weight_array import WeightArray, path_or_weights
from ffmcli.util.amounts import Span, parse_count, parse_rows
from ffmcli.util.errors import OptionError
from ffmcli.util.kinds import Kind
from ffmcli.util.memory import Ledger, parse_limit
from ffmcli.util.workers import usable_cores

GROUPS = MODEL, LEARNING, VALIDATION, DRIFT, RANKING, INPUT, TABLES, RESOURCES, OUTPUT = (
    "Model", "Learning", "Validation", "Keeping up", "Ranking", "Input", "Tables", "Resources",
    "Output",
)  # fmt: skip
POSITIVE = {"low": 0, "exclusive": True}
TABLE_MIN_COUNT = 2


def column_list(help: str) -> Any:
    return option((), str, TABLES, help, repeated=True, metavar="COLUMNS")


# Only `Options` is ever built, so its bases get no generated methods: those slow every start-up.
@dataclass(frozen=True, init=False, repr=False, eq=False)
class Resources:
    threads: int | None = option(
        None, int, RESOURCES, "Default: the cores that the process may use.",
        short="-s", low=1, high=1024,
    )  # fmt: skip
    max_memory: str | None = option(
        None, str, RESOURCES,
        "Such as 1.5G. Rows beyond it go to disk. Default: 75% of the machine or container.",
        metavar="SIZE",
    )  # fmt: skip
    tmp_dir: str | None = option(
        None, str, RESOURCES, "Folder for temporary data. Default: the system's.", metavar="DIR"
    )

    @property
    def thread_count(self) -> int:
        return self.threads or usable_cores()

    @property
    def memory_limit(self) -> int:
        return parse_limit(self.max_memory)

    def new_ledger(self) -> Ledger:
        return Ledger(self.memory_limit)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class RowOptions(Resources):
    """How any data's rows are taken."""

    names: bool = option(False, bool, INPUT, "Fields and ids are words, as in user:alice:1.")
    per_field_ids: bool = option(
        False,
        bool,
        INPUT,
        "One id in two fields is two features. Default: if ids plainly restart in each field.",
        negatable=True,
    )
    no_labels: bool = option(False, bool, INPUT, "No row has a label; a blank line is a row.")
    on_error: str = option(
        "stop", str, INPUT, "What a bad row does. Skipped rows predict nan.",
        choices=("stop", "skip"),
    )  # fmt: skip
    weights: str | WeightArray | None = option(
        None, str, LEARNING, "Row weights, one a line.", metavar="FILE", parse=path_or_weights
    )
    group: str | None = option(
        None, str, VALIDATION,
        "A column, a field or qid. Rows with one value stay together, in validation, in "
        "group_auc and in the intervals of --against.",
        metavar="COLUMN",
    )  # fmt: skip
    item: tuple[str, ...] = option(
        (), str, RANKING,
        "The column, or the fields, to be chosen. What is joined to it describes the item, and "
        "the rest is the context.",
        repeated=True, metavar="COLUMNS",
    )  # fmt: skip
    key: tuple[str, ...] = option(
        (), str, RANKING, "The columns or fields that identify a seen pair, as in user,item.",
        repeated=True, metavar="COLUMNS",
    )  # fmt: skip
    time: str | None = option(
        None, str, RANKING,
        "The events' dates, Unix seconds or positions. Default: found by its type or name.",
        metavar="COLUMN",
    )  # fmt: skip
    repeats: bool | None = option(
        None, bool, RANKING,
        "Let lists hold items that the user has had. Default: if users often come back to items.",
        negatable=True,
    )  # fmt: skip
    clip: bool = option(
        False, bool, OUTPUT, "Keep a regression's predictions within the training labels' range."
    )


@dataclass(frozen=True, init=False, repr=False, eq=False)
class TableFormat(RowOptions):
    """How a table's rows and cells are read."""

    format: str | None = option(
        None, str, TABLES, "The data's format. Default: by its suffix.",
        choices=("ffm", "csv", "tsv", "parquet", "jsonl"),
    )  # fmt: skip
    encoding_from: str | None = option(
        None, str, TABLES, "Encode as this saved encoding or model does.", metavar="FILE"
    )
    delimiter: str | None = option(
        None, str, TABLES, "Such as ; or ::, or tab or space. Default: detected.", metavar="TEXT"
    )
    quote: str | None = option(
        None, str, TABLES, 'What encloses a cell, or none. Default: ".', metavar="CHAR"
    )
    escape: str | None = option(
        None, str, TABLES,
        "What makes the next quote or delimiter text, or none. Default: a doubled quote, or a "
        "backslash in a row that needs it.",
        metavar="CHAR",
    )  # fmt: skip
    decimal: str | None = option(
        None, str, TABLES, "Decimal mark. Default: as in training, or a point.", choices=(".", ",")
    )
    header: bool | None = option(
        None, bool, TABLES, "The first row names the columns. Default: detected.", negatable=True
    )
    column_names: tuple[str, ...] = option(
        (), str, TABLES, "Name the columns of a file without a header, as in user,item,rating.",
        repeated=True, metavar="NAMES",
    )  # fmt: skip
    charset: str | None = option(
        None, str, TABLES, "Such as cp1252 or utf-16. Default: UTF-8.", metavar="NAME"
    )
    date_order: str | None = option(
        None, str, TABLES, "For dates such as 01/02/2024.", choices=("dmy", "mdy")
    )
    join: tuple[JoinRequest, ...] = option(
        (), str, TABLES,
        "Add a side table's columns, by the column that it shares or by KEY. The model keeps "
        "them; later, this adds or updates rows. Repeatable.",
        repeated=True, metavar="FILE[=KEY]", parse=join_requests,
    )  # fmt: skip
    label: str | None = option(None, str, TABLES, "The column to predict.", metavar="COLUMN")
    weight: str | None = option(None, str, TABLES, "The column of row weights.", metavar="COLUMN")
    out_of: str | None = option(
        None, str, TABLES,
        "The label is a count out of this column: of trials such as impressions or, for --task "
        "poisson, of exposure.",
        metavar="COLUMN",
    )  # fmt: skip
    offset: str | None = option(
        None, str, TABLES,
        "Add this column to the score, in prediction too: another model's predict --raw.",
        metavar="COLUMN",
    )  # fmt: skip


@dataclass(frozen=True, init=False, repr=False, eq=False)
class TaskOptions:
    """What both a table's encoding and the model depend on."""

    task: Task = option(
        BINARY, str, MODEL,
        "Log loss, squared loss, softmax, Poisson deviance for counts, or top-K lists from events.",
        choices=TASKS,
    )  # fmt: skip
    min_count: int = option(
        1,
        int,
        MODEL,
        f"Pool features seen fewer times, one pool a field ({TABLE_MIN_COUNT} for tables; a large "
        "FFM pools those that tell nothing).",
        low=1,
    )
    given: tuple[str, ...] = ()  # the names of those that the user gave


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ColumnOptions(TableFormat, TaskOptions):
    """How an encoding is fitted to a table."""

    positive: str | None = option(
        None,
        str,
        TABLES,
        "The label that counts as 1. For ranking, the types of event, as in view=1,purchase=5.",
        metavar="WORD",
    )
    columns: tuple[str, ...] = column_list("Use only these: names, numbers or ranges, as in 2-14.")
    ignore: tuple[str, ...] = column_list("Leave these out. In libffm text, fields.")
    categorical: tuple[str, ...] = column_list("A feature for each value.")
    binned: tuple[str, ...] = column_list("A feature for each quantile.")
    numeric: tuple[str, ...] = column_list("One feature, with the standardised value.")
    raw_numeric: tuple[str, ...] = column_list("One feature, with the value as it is.")
    multi: tuple[str, ...] = option(
        (), str, TABLES, "Split each cell into several features. Repeatable.",
        repeated=True, metavar="COLUMN=SEPARATOR",
    )  # fmt: skip

    @property
    def table_min_count(self) -> int:
        """One row of counts may stand for a million, so its values are not rare."""
        return self.min_count if "min_count" in self.given or self.out_of else TABLE_MIN_COUNT


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ModelOptions(TaskOptions):
    """Those that become `Settings`. None follows the task and the data: see `training.defaults`."""

    model: ModelKind = option(
        FFM, str, MODEL, "Field-aware pairs, plain pairs, or no pairs.",
        choices=MODEL_KINDS,
    )  # fmt: skip
    factors: int = option(
        4, int, MODEL, "Length of each vector; for ranking, it follows the data.",
        short="-k", low=1, high=MAX_FACTORS,
    )  # fmt: skip
    linear: bool = option(True, bool, MODEL, "Use a bias and linear terms.", negatable=True)
    norm: bool | None = option(
        None, bool, MODEL,
        "Scale each row to unit length. Default: on, but off for regression and for raw counts.",
        negatable=True,
    )  # fmt: skip
    unseen: str | None = option(
        None, str, MODEL,
        "Where a field has a pool, predict an unseen value as its rare values, or as the field's "
        "mean. Default: pool.",
        choices=("mean", "pool"),
    )  # fmt: skip
    learning_rate: float | None = option(
        None, float, LEARNING, "Step size. Default: follows the task.", short="-r", **POSITIVE
    )
    l2: float | None = option(
        None, float, LEARNING, "A fixed L2 penalty. Default: priors learned from the data.",
        short="-l", low=0,
    )  # fmt: skip
    linear_l2: float | None = option(
        None, float, LEARNING, "L2 penalty on linear terms. Default: as for vectors.", low=0
    )
    init_scale: float | None = option(
        None, float, LEARNING, "Size of the starting vectors. Default: follows the model.",
        **POSITIVE,
    )  # fmt: skip
    solver: SolverKind = option(
        ADAGRAD, str, LEARNING,
        "Gradient steps, or Gibbs sampling, which needs no tuning and gives predict --std. "
        "Ranking uses softmax if events have times, and else als.",
        choices=SOLVER_KINDS,
    )  # fmt: skip
    draws: int | None = option(
        None, int, LEARNING,
        f"Samples that a --solver mcmc model keeps. Default: {MCMC.defaults['draws']}.",
        low=1, high=MAX_DRAWS,
    )  # fmt: skip
    accumulators: str | None = option(
        None, str, LEARNING,
        "One AdaGrad accumulator a weight (exact), or a feature (faster, half the memory). "
        "Default: feature for large models.",
        choices=("weight", "feature"),
    )  # fmt: skip
    precision: int | None = option(
        None, str, LEARNING,
        "Bits of a vector's weights in training. Default: 16 for large models, where it is faster.",
        choices={"16": 16, "32": 32},
    )  # fmt: skip
    average: bool = option(
        False, bool, LEARNING, "Keep the weights' mean over an epoch, not their last value.",
        negatable=True,
    )  # fmt: skip
    pos_weight: float = option(
        1.0, float, LEARNING,
        "Weight of positive rows in training; for ranking, it follows the data.", **POSITIVE,
    )  # fmt: skip
    negative_rate: float = option(
        1.0, float, LEARNING, "Share of negatives that sampling kept; corrects probabilities.",
        high=1, **POSITIVE,
    )  # fmt: skip
    half_life: int | None = option(
        None, str, DRIFT,
        "Halve AdaGrad's accumulators every so many rows, such as 1M; 0 for never.",
        metavar="ROWS", parse=partial(parse_rows, "--half-life"),
    )  # fmt: skip
    max_features: int | None = option(
        None, str, DRIFT,
        "Such as 10M. Past it, the least useful lately are evicted; 0 for no cap.",
        metavar="N", parse=partial(parse_count, "--max-features"),
    )  # fmt: skip
    forget_after: Span | None = option(
        None, str, DRIFT,
        "Drop features that have not been seen for so many rows, or for a time such as 7d.",
        metavar="SPAN", parse=partial(Span.parse, "--forget-after"),
    )  # fmt: skip
    seed: int = option(
        0, int, LEARNING, "For starting weights, shuffling and held-out rows.", low=0, high=2**63
    )


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Schedule(Resources):
    """How long training goes on."""

    epochs: int = option(
        15, int, LEARNING,
        f"Passes over the data ({MCMC.defaults['epochs']} for --solver mcmc, more for a few rows "
        "of large counts, and fewer with --init on new rows).",
        short="-t", low=1,
    )  # fmt: skip
    init: str | None = option(None, str, LEARNING, "Continue from this model.", metavar="OLD")
    checkpoint: str | None = option(
        None, str, LEARNING, "Save the model here after each epoch.", metavar="PATH"
    )
    valid_fraction: float | None = option(
        None, float, VALIDATION, "Hold out this share of the rows.", high=0.9, **POSITIVE
    )
    valid_last: float | None = option(
        None, float, VALIDATION, "Hold out the last rows: this share of them.", high=0.9, **POSITIVE
    )
    order_by: str | None = option(
        None, str, VALIDATION,
        "Validate on the rows that come last by this column of numbers or times.", metavar="COLUMN",
    )  # fmt: skip
    refit: bool = option(
        False, bool, VALIDATION, "After validating, train anew on all rows, for the epochs kept."
    )
    metric: tuple[Metric, ...] = option(
        (), str, VALIDATION, f"{', '.join(METRIC_NAMES)}. Repeatable; the first one decides.",
        parse=metrics_named, repeated=True, metavar="NAME",
    )  # fmt: skip
    auto_stop: bool = option(
        False, bool, VALIDATION, "Stop when validation no longer improves; keep the best epoch."
    )
    patience: int = option(
        3, int, VALIDATION, "Epochs without improvement before --auto-stop stops.", low=1
    )

    @property
    def in_order(self) -> bool:
        """Whether validation is on rows that follow the training rows."""
        return bool(self.valid_last or self.order_by)


@dataclass(frozen=True)
class Options(ColumnOptions, Schedule, ModelOptions):
    """Build one with `of`, which checks the values and remembers which ones were given."""

    boost: bool = option(
        False,
        bool,
        MODEL,
        "Add trees, on numbers and on statistics of exact values, pairs and triples. Slower, "
        "and often more accurate on tables.",
    )

    @classmethod
    def of(cls, **values: Any) -> "Options":
        """None and empty values count as not given."""
        for name in values.keys() - SPECS.keys():
            close = difflib.get_close_matches(name, SPECS, 1)
            hint = f"; try {close[0]!r}" if close else ""
            raise OptionError(f"unknown option {name!r}{hint}")
        given = {
            name: SPECS[name].checked(name, value)
            for name, value in values.items()
            if value is not None and not (isinstance(value, list | tuple) and not value)
        }
        return cls(**given, given=tuple(given))

    def updated(self, **values: Any) -> "Options":
        return self.of(**{name: getattr(self, name) for name in self.given} | values)

    def metrics_for(self, task: Task, default: tuple[Metric, ...] = ()) -> tuple[Metric, ...]:
        metrics = task.chosen_metrics(self.metric or default)
        for metric in metrics:
            if metric.needs_groups and not self.group:
                raise OptionError(f"--metric {metric} needs --group: a column, a field or qid")
        return metrics

    def without(self, *names: str) -> "Options":
        return self.updated(**dict.fromkeys(names))

    @property
    def input_paths(self) -> list[str | None]:
        weights = self.weights if isinstance(self.weights, str) else None
        return [weights, self.encoding_from, *(each.path for each in self.join)]


# In the order of the help pages: by group, and there with the commonest first.
FIRST = ("model", "task", "factors", "epochs", "learning_rate", "l2", "format", "label")
SPECS: dict[str, Spec] = {
    each.name: each.metadata["spec"]
    for each in sorted(
        (each for each in fields(Options) if each.metadata),
        key=lambda each: (
            GROUPS.index(each.metadata["spec"].group),
            (*FIRST, each.name).index(each.name),
        ),
    )
}


def as_words(name: str, value: Any) -> list[str]:
    """An option as the words of a command line."""
    spec = SPECS[name]
    if spec.kind is bool:
        if value:
            return [flag(name)]
        return [flag(f"no_{name}")] if spec.negatable else []
    values = value if spec.repeated else [value]
    return [word for each in values for word in (spec.short or flag(name), str(each))]


def plain_value(value: Any) -> Any:
    """An option's value as a Python caller would give it."""
    if isinstance(value, tuple):
        return [*map(plain_value, value)]
    if isinstance(value, WeightArray):
        return value.values
    return str(value) if isinstance(value, Kind | Span) else value


def in_groups(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, spec in SPECS.items() if spec.group in groups)


TRAINING = tuple(name for name in SPECS if name not in ("no_labels", "clip"))
TABLE_FORM = (
    "format", "encoding_from", "delimiter", "decimal", "header", "column_names", "charset",
    "date_order", "quote", "escape",
)  # fmt: skip
SCORING = ("names", "no_labels", "on_error", *TABLE_FORM, "join", *in_groups(RESOURCES))
STREAMING = tuple(
    name
    for name in SPECS
    if name in (*SCORING, *in_groups(MODEL, LEARNING, DRIFT), "per_field_ids", "ignore", "weight")
    and name not in ("no_labels", "epochs", "checkpoint", "weights", "unseen", "draws", "average")
    and name != "boost"
)
