"""When each option can apply. One that is asked for and cannot is an error.

There is a table of rules for each thing that a job learns in turn: its command, its training, its
model and its data. A solver's and a task's own options are with their `Kind`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ffmcli.model.metrics import Auc
from ffmcli.model.model import Model
from ffmcli.model.solvers import SGD
from ffmcli.model.tasks import Task
from ffmcli.options.options import SPECS, TABLE_FORM, TABLES, Options, in_groups
from ffmcli.options.spec import flag
from ffmcli.util.errors import OptionError

Facts = TypeVar("Facts")
Asked = Mapping[str, Any]  # values by the options' names


class Rule(Generic[Facts]):
    """`names` are between spaces. `refusal` follows the flag, and may use the facts as {0}."""

    def __init__(self, names: str, applies: Callable[[Facts], object], refusal: str) -> None:
        self.names, self.applies, self.refusal = names.split(), applies, refusal


def asked_for(options: Options) -> dict[str, Any]:
    """The options that were given, but for those that ask for nothing, such as refit=False."""
    given = {name: getattr(options, name) for name in options.given}
    return {
        name: value
        for name, value in given.items()
        if not (value == getattr(Options, name) and (value is False or name in NEUTRAL_AT_DEFAULT))
    }


def as_typed(name: str, value: Any) -> str:
    if value is False:
        return flag(f"no_{name}")
    return SPECS[name].flags(name) if name in SPECS else flag(name)


def refusals(rules: Sequence[Rule[Facts]], asked: Asked, facts: Facts) -> dict[str, str]:
    """For each option that cannot apply, the first reason."""
    found: dict[str, str] = {}
    for rule in rules:
        for name in rule.names:
            if asked.get(name) is not None and name not in found and not rule.applies(facts):
                found[name] = f"{as_typed(name, asked[name])} {rule.refusal.format(facts)}"
    return found


def check(rules: Sequence[Rule[Facts]], asked: Asked, facts: Facts) -> None:
    for refusal in refusals(rules, asked, facts).values():
        raise OptionError(refusal)


def check_offered(options: Options, offered: Collection[str], job: str) -> None:
    """For Python, where any option can be passed to any function."""
    for name in options.given:
        if name not in offered:
            raise OptionError(f"{name} is not an option for {job}")


NEUTRAL_AT_DEFAULT = ("pos_weight", "negative_rate")
COLUMN_KINDS = "columns categorical binned numeric raw_numeric multi positive"
FOR_DELIMITED = "delimiter quote escape header"
FOR_TABLES = " ".join(
    name for name in in_groups(TABLES) if name not in ("format", "encoding_from", "ignore")
)


class Training(NamedTuple):
    options: Options  # with what a continued model, the task and the solver have filled in
    has_valid: bool
    old: Model | None = None
    is_tuning: bool = False

    @property
    def stops(self) -> bool:
        return self.options.auto_stop or (self.is_tuning and "epochs" not in self.options.given)

    @property
    def may_have_pools(self) -> bool:
        options = self.options
        if options.solver.keeps_draws or options.encoding_from:
            return True
        if self.old:
            return max(options.min_count, self.old.settings.min_count) > 1 or bool(
                self.old.encoding
            )
        if "min_count" in options.given:
            return options.min_count > 1
        return self.is_tuning or bool(options.label and options.table_min_count > 1)


TRAINING_RULES: list[Rule[Training]] = [
    Rule(
        "linear",
        lambda job: job.options.linear or job.options.model.has_pairs,
        "with --model {0.options.model} leaves nothing to train",
    ),
    Rule(
        "factors init_scale accumulators precision",
        lambda job: job.options.model.has_pairs,
        "is for vectors, and --model {0.options.model} has none",
    ),
    Rule(
        "linear_l2", lambda job: job.options.linear, "is for linear terms, which --no-linear drops"
    ),
    Rule(
        "l2",
        lambda job: job.options.model.has_pairs or job.old or job.options.linear_l2 is None,
        "is for vectors when --linear-l2 is given, and --model {0.options.model} has none",
    ),
    Rule(
        "accumulators",
        lambda job: job.options.solver.is_adaptive,
        "is for --solver adagrad, and --solver {0.options.solver} keeps none",
    ),
    Rule(
        "precision",
        lambda job: (
            not (
                job.options.precision == 16
                and job.options.accumulators == "weight"
                and job.options.solver.is_adaptive
            )
        ),
        "16 needs --accumulators feature, in a model that is continued too",
    ),
    Rule(
        "pos_weight negative_rate",
        lambda job: job.options.task.has_positive_class,
        "needs --task binary",
    ),
    Rule(
        "unseen",
        lambda job: job.may_have_pools,
        "is for fields with a pool of rare values; give a --min-count above 1, which is the "
        "default for a table with a --label",
    ),
    Rule(
        "boost",
        lambda job: not job.old,
        "cannot continue a model, since the trees must not see scores of rows that it has "
        "learned; leave out --init, and train on all the rows",
    ),
    Rule(
        "boost",
        lambda job: not job.is_tuning,
        "has nothing to tune; tune without it, and add it to the command that tuning prints",
    ),
    Rule(
        "half_life max_features forget_after",
        lambda job: not job.options.boost,
        "is for a model that goes on learning, which one with --boost cannot; to make it smaller, "
        "use ffm shrink",
    ),
    Rule(
        "solver",
        lambda job: job.options.solver != SGD or not job.options.out_of,
        "sgd would take steps as long as the counts of --out-of; use adagrad or mcmc",
    ),
    Rule("patience", lambda job: job.stops, "needs --auto-stop"),
    Rule(
        "no_labels",
        lambda job: not job.options.task.needs_labels,
        "is only for predicting, since training needs labels",
    ),
    Rule("clip", lambda job: False, "is only for predicting and measuring"),
    Rule(
        "valid_fraction",
        lambda job: not job.options.valid_last,
        "and --valid-last both hold rows out; give either, not both",
    ),
    Rule(
        "valid_fraction valid_last order_by",
        lambda job: not job.has_valid,
        "holds rows out in place of -p; give either, not both",
    ),
    Rule(
        "group",
        lambda job: (
            not job.has_valid
            or job.options.boost
            or any(each.needs_groups for each in job.options.metric)
        ),
        "needs --metric group_auc, since with -p no rows are held out",
    ),
    Rule(
        "refit",
        lambda job: not job.has_valid or job.options.negative_rate == 1,
        "would add the rows of -p, whose negatives --negative-rate takes to be complete; hold rows "
        "out instead",
    ),
]

CV_RULES: list[Rule[Options]] = [
    Rule(
        "valid_fraction refit",
        lambda options: options.auto_stop,
        "needs --auto-stop in cv, since without it a fold holds none of its training rows out",
    ),
]

NOT_ON_A_CLUSTER = "does not work on a cluster"
CLUSTER_RULES: list[Rule[Options]] = [
    Rule(
        "precision",
        lambda options: options.precision != 16,
        f"16 {NOT_ON_A_CLUSTER}, whose workers mix in 32 bits",
    ),
    Rule("boost", lambda _: False, f"{NOT_ON_A_CLUSTER}: the trees need all rows on one machine"),
    Rule(
        "weights",
        lambda _: False,
        f"{NOT_ON_A_CLUSTER}: write label:weight in the rows, or use a table's --weight",
    ),
    Rule(
        "average",
        lambda _: False,
        f"{NOT_ON_A_CLUSTER}: mixing the workers' models averages already",
    ),
    Rule(
        "valid_last order_by group",
        lambda _: False,
        f"{NOT_ON_A_CLUSTER}: each worker sees only its own parts; give -p",
    ),
    Rule(
        "refit",
        lambda _: False,
        f"{NOT_ON_A_CLUSTER}: train again on all parts, with the best epoch as -t",
    ),
]


class ModelUse(NamedTuple):
    options: Options
    model: Model


MODEL_RULES: list[Rule[ModelUse]] = [
    Rule(
        FOR_TABLES,
        lambda job: job.model.encoding or job.options.encoding_from,
        "is for tables, and the model's training data was not one; for a table, give the encoding "
        "that it was converted with, by --encoding-from",
    ),
    Rule(
        FOR_DELIMITED,
        lambda job: job.options.format in (None, "csv", "tsv"),
        "is for delimited text such as CSV, and not for --format {0.options.format}",
    ),
    Rule(
        "repeats",
        lambda job: job.model.settings.repeats is not None,
        "is for a ranking model that keeps its events; with this one, use --exclude",
    ),
    Rule(
        "names",
        lambda job: job.model.vocabulary.names is not None,
        "needs a model that was trained with it; this one knows its features by number",
    ),
    Rule(
        "clip",
        lambda job: job.model.settings.task.can_clip,
        "is for regression, and this model's task is {0.model.settings.task}",
    ),
    Rule(
        "negative_rate",
        lambda job: job.model.settings.task.has_positive_class,
        "is for a binary model",
    ),
]


def check_for_model(options: Options, model: Model) -> None:
    check(MODEL_RULES, asked_for(options), ModelUse(options, model))


class Measuring(NamedTuple):
    of_lists: bool
    task: Task


EVAL_RULES: list[Rule[Measuring]] = [
    Rule(
        "item key repeats exclude from", lambda job: job.of_lists, "is for a metric such as ndcg@10"
    ),
    Rule(
        "group clip weights negative_rate by plot",
        lambda job: not job.of_lists,
        "is for metrics of rows, not of lists",
    ),
    Rule(
        "plot",
        lambda job: Auc() in job.task.metrics,
        "draws ROC and calibration curves, which need a binary model",
    ),
]

TEXT, MATRIX, TABLE = "libffm text", "a matrix", "a table"


class Input(NamedTuple):
    name: str
    form: str  # TEXT, MATRIX or TABLE
    may_be_delimited: bool  # it is, or the job has further files that may be
    has_encoding: bool  # before any is fitted to it
    options: Options
    model: Model | None
    task: Task
    has_counts: bool  # by --out-of, now or when the encoding was fitted


INPUT_RULES: list[Rule[Input]] = [
    Rule(FOR_TABLES, lambda data: data.form == TABLE, "is for tables, and {0.name} is {0.form}"),
    Rule("out_of", lambda data: data.task.takes_counts, "needs --task binary or --task poisson"),
    Rule(
        "offset",
        lambda data: data.task.largest_offset,
        "needs one score a row, from --task binary, regression or poisson",
    ),
    Rule(
        "weight weights positive",
        lambda data: not data.has_counts,
        "cannot be used with --out-of, whose counts say what each row's label and weight are",
    ),
    Rule(
        "order_by",
        lambda data: data.form == TABLE,
        "is for tables, and {0.name} is not one; --valid-last takes its rows in their order",
    ),
    Rule("time", lambda data: data.form == TABLE, "is for tables, and {0.name} is {0.form}"),
    Rule(
        "names per_field_ids",
        lambda data: data.form != TABLE,
        "is for libffm text, and {0.name} is a table",
    ),
    Rule(
        "no_labels",
        lambda data: data.form == TEXT,
        "is for libffm text; {0.name} is {0.form}, which may lack its labels without that",
    ),
    Rule(
        "ignore group",
        lambda data: data.form != MATRIX,
        "is for tables and libffm text, not a matrix",
    ),
    Rule(
        FOR_DELIMITED,
        lambda data: data.may_be_delimited,
        "is for delimited text such as CSV, and {0.name} is not that",
    ),
    Rule(
        "ignore",
        lambda data: not (data.options.encoding_from if data.form == TABLE else data.has_encoding),
        "cannot change the encoding that {0.name} has",
    ),
    Rule(
        f"{COLUMN_KINDS} out_of offset",
        lambda data: not data.options.encoding_from,
        "cannot change the encoding of --encoding-from",
    ),
    Rule(
        "min_count",
        lambda data: data.form != TABLE or data.model or not data.options.encoding_from,
        "cannot change the encoding of --encoding-from, which has pooled the rare values",
    ),
]


def reads_a_file(*names: str) -> Rule[Asked]:
    """For a command that can also answer from the model alone."""
    return Rule(
        " ".join(name for name in (*TABLE_FORM, "no_labels") if name != "encoding_from"),
        lambda call: any(call.get(name) is not None for name in (*names, "join")),
        "says how to read data, and none is given",
    )


RAW_PREDICTIONS: Rule[Asked] = Rule(
    "raw", lambda call: call.get("predictions"), "needs --predictions"
)

PARQUET_IS_UNCHANGED: Rule[Asked] = Rule(
    "escape_formulas",
    lambda call: not (call["escape_formulas"] and call.get("out", "").lower().endswith(".parquet")),
    "is for CSV and TSV; Parquet keeps every cell unchanged",
)

# The facts are the call's own arguments. An argument that was left out is None.
COMMAND_RULES: dict[str, list[Rule[Asked]]] = {
    "cv": [RAW_PREDICTIONS],
    "learn": [RAW_PREDICTIONS],
    "predict": [
        Rule(
            "escape_formulas",
            lambda call: call.get("keep"),
            "is for the cells that --keep copies into a table",
        ),
        PARQUET_IS_UNCHANGED,
        Rule("reload", lambda call: call.get("cluster") is None, "cannot be used with --cluster"),
    ],
    "recommend": [
        Rule(
            "escape_formulas",
            lambda call: call.get("out") is not None,
            "is for the cells of a table, so name one as OUT",
        ),
        PARQUET_IS_UNCHANGED,
        Rule("json", lambda call: call.get("out") is None, "prints the lists, so leave out OUT"),
        reads_a_file("contexts", "candidates", "exclude", "events"),
        Rule("reload", lambda call: call.get("requests") is not None, "needs --requests"),
        Rule(
            "exclude events min_count key join json",
            lambda call: call.get("requests") is None,
            "cannot be used with --requests",
        ),
        Rule(
            "requests",
            lambda call: all(call.get(name) is None for name in ("out", "contexts", "candidates")),
            "prints lists of the model's own items, so leave out OUT, --for and --from",
        ),
    ],
    "similar": [
        Rule(
            "escape_formulas",
            lambda call: call.get("out") is not None,
            "is for the cells of the table that --all writes",
        ),
        PARQUET_IS_UNCHANGED,
        Rule("json", lambda call: call.get("out") is None, "cannot be used with --all"),
        reads_a_file("candidates"),
    ],
}


def check_command(command: str, call: Asked) -> None:
    check(COMMAND_RULES.get(command, []), call, call)
