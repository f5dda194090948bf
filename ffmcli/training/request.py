"""A job's options, checked against each other and against the model to continue."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from ffmcli import __version__
from ffmcli.data.checks import RowValidator
from ffmcli.data.fields import field_words
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.model.provenance import Provenance
from ffmcli.model.solvers import SolverKind
from ffmcli.model.tasks import TASKS
from ffmcli.model_io.model_file import load_model
from ffmcli.options.command import recorded_command
from ffmcli.options.options import SPECS, ModelOptions, Options, as_words
from ffmcli.options.rules import TRAINING_RULES, Training, asked_for, check
from ffmcli.options.spec import flag
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.errors import OptionError

SETTING_OPTIONS = tuple(member.name for member in fields(ModelOptions) if member.name in SPECS)
# These shape the weights, or what they mean, so a continued model must keep them.
FIXED_BY_OLD = (
    "model", "task", "factors", "linear", "norm", "solver", "accumulators", "names",
    "per_field_ids",
)  # fmt: skip
TRAIN_COMMAND = "ffm train TRAIN MODEL"
VALIDATING = ("auto_stop", "metric", "valid_fraction", "valid_last", "order_by", "group", "refit")


def format_option(name: str, value: object) -> str:
    return " ".join(as_words(name, value)) or f"no {flag(name)}"


def provenance_of(start: str, options: Options, has_valid: bool, old: Model | None) -> Provenance:
    command = recorded_command(start, options, has_valid, bool(old))
    return Provenance(__version__, command, old.id if old else "")


def asks_to_validate(options: Options) -> bool:
    return any(getattr(options, name) for name in VALIDATING)


def solver_of(options: Options) -> SolverKind:
    return options.solver if "solver" in options.given else options.task.solvers[0]


def for_solver(options: Options, typed: tuple[str, ...]) -> Options:
    """Refuse the `typed` options that the solver cannot use, and fill in its own defaults."""
    solver, task = options.solver, options.task
    for name in solver.unused_options:
        if name in typed and getattr(options, name) != getattr(Options, name):
            other = next((each for each in task.solvers if each.uses(name)), None)
            if not other:
                raise OptionError(f"--task {task} has no use for {flag(name)}; leave that out")
            raise OptionError(
                f"--solver {solver} has no use for {flag(name)}; leave that out, or use "
                f"--solver {other}"
            )
    return options.updated(**{n: v for n, v in solver.defaults.items() if n not in options.given})


def for_task(options: Options) -> Options:
    """Fill in what the task always trains with, and refuse what it cannot use."""
    task, solver = options.task, solver_of(options)
    for name, value in task.fixed_options.items():
        if name in options.given and getattr(options, name) != value:
            raise OptionError(
                f"--task {task} trains with {format_option(name, value)}, so leave out "
                + format_option(name, getattr(options, name))
            )
    for other in TASKS.values():
        for name in other.own_options:
            if other != task and (value := getattr(options, name)):
                raise OptionError(f"{format_option(name, value)} needs --task {other}")
    if solver not in task.solvers:
        suited = " or ".join(each.name for each in TASKS.values() if solver in each.solvers)
        raise OptionError(
            f"--solver {solver} needs --task {suited}; for --task {task}, use --solver "
            f"{task.solvers[0]}"
        )
    return options.updated(**task.fixed_options, solver=solver)


def continuing(options: Options, old: Model) -> Options:
    """Take the defaults from `old`, and refuse options that conflict with it."""
    inherited = {name: getattr(old.settings, name) for name in SETTING_OPTIONS} | {
        "names": old.vocabulary.names is not None,
        "per_field_ids": old.vocabulary.per_field_ids,
    }
    inherited |= {name: getattr(old.settings, name) for name in old.settings.task.own_options}
    for name, is_learned in (("l2", old.settings.prior), ("linear_l2", old.settings.linear_prior)):
        if is_learned:
            del inherited[name]
    for name in FIXED_BY_OLD:
        if name in options.given and getattr(options, name) != inherited[name]:
            raise OptionError(
                f"{format_option(name, getattr(options, name))} conflicts with the model being "
                f"continued, which has {format_option(name, inherited[name])}"
            )
    return options.updated(**{n: value for n, value in inherited.items() if n not in options.given})


@dataclass(frozen=True)
class Request:
    options: Options
    old: Model | None
    holds_out: bool  # some rows, for validation
    weight_unit: float | None = None  # the mean row weight, if the data is one batch of many
    # Whether data of one class, and a model that is worse than a constant, stop the run. They do
    # not for one batch of many, nor in libffm's programs.
    is_strict: bool = True
    solver_is_open: bool = False  # nobody chose it, so the data may
    epochs_are_open: bool = False  # likewise
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def of(
        cls,
        options: Options,
        has_valid: bool,
        old: Model | None = None,
        is_tuning: bool = False,
        mapped: bool = False,
        command: str = TRAIN_COMMAND,
    ) -> "Request":
        typed, asked = options.given, asked_for(options)
        if options.init:
            old = load_model(options.init, mapped=mapped)
        provenance = provenance_of(command, options, has_valid, old)
        if old:
            if "repeats" not in old.settings.task.own_options:  # ranking makes that term anew
                old.check_is_only_factors("training")
            options = continuing(options, old)
            # To repeat what the model has already asks for nothing.
            asked = {
                n: value for n, value in asked.items() if value != getattr(old.settings, n, None)
            }
            if options.task.has_positive_class:
                old = old.at_negative_rate(options.negative_rate)
        options = for_solver(for_task(options), typed)
        check(TRAINING_RULES, asked, Training(options, has_valid, old, is_tuning))
        options.metrics_for(options.task)
        holds_out = (is_tuning or asks_to_validate(options)) and not has_valid
        is_open = not old and "solver" not in typed
        return cls(
            options,
            old,
            holds_out,
            solver_is_open=is_open,
            epochs_are_open="epochs" not in typed,
            provenance=provenance,
        )

    def updated(self, values: dict[str, Any]) -> "Request":
        return replace(self, options=self.options.updated(**values))

    @property
    def may_split_ids(self) -> bool:
        """Whether ids that restart in each field are kept apart unasked."""
        return not self.old and "per_field_ids" not in self.options.given

    @property
    def may_choose_fm(self) -> bool:
        """Whether rows without fields get an FM, since no model was asked for."""
        return "model" not in self.options.given

    def ignored_fields(self, is_table: bool) -> tuple[str, ...]:
        """Of libffm text. A table's encoding leaves out its columns itself."""
        options, kept = self.options, self.old.settings.ignored_fields if self.old else ()
        if is_table or not options.ignore:
            return kept
        given = field_words(options.ignore, options.names, "--ignore")
        if self.old and given != kept:
            raise OptionError(
                f"--ignore {','.join(given)} conflicts with the model being continued, which "
                f"ignores {','.join(kept) or 'no field'}"
            )
        return given

    def validator(self, encoding: Encoding | None, classes: tuple[float, ...] = ()) -> RowValidator:
        options, old = self.options, self.old
        is_ffm = options.model.is_field_aware and not self.may_choose_fm
        needs_fields = is_ffm or options.per_field_ids or bool(old and old.needs_fields)
        ignored = self.ignored_fields(bool(encoding))
        return RowValidator(
            options.task,
            True,
            needs_fields,
            old.settings.classes if old else classes,
            field_ids(ignored, options.names) if ignored else None,
            self.may_choose_fm,
            needs_base_scores=bool(encoding and encoding.offset),
            has_counts=bool(encoding and encoding.out_of),
        )
