"""ffm tune"""

import shlex

import click

from ffmcli.cli.console import Console, format_metric
from ffmcli.cli.flags import argument, option, quiet_option, subcommand, valid_option
from ffmcli.cli.signals import Stopped
from ffmcli.data.paths import check_paths, default_model_path
from ffmcli.model.solvers import ADAGRAD, MCMC, SOLVER_KINDS
from ffmcli.model_io.model_file import save_model
from ffmcli.options.options import SPECS, TRAINING, Options, as_words
from ffmcli.trainers import trainer_for
from ffmcli.training.tuning.search import ANY, DEFAULT_SECONDS, Search
from ffmcli.util.errors import counted


def train_command(options: Options, valid: str | None, data: str, model_path: str) -> str:
    given = (name for name in SPECS if name in options.given)
    flags = [word for name in given for word in as_words(name, getattr(options, name))]
    return shlex.join(["ffm", "train", *flags, *(["-p", valid] if valid else []), data, model_path])


@subcommand(
    "tune",
    (name for name in TRAINING if name not in ("checkpoint", "init", "solver", "boost")),
    "ffm tune -p valid.ffm --budget 60 train.ffm model",
    "ffm tune --solver any -p valid.ffm train.ffm model",
    "ffm tune --trials 30 --model fm --metric auc train.ffm model",
    common="--budget --trials -p --label --ignore --task --metric --order-by --solver --refit -s",
)
@argument("data", "TRAIN")
@argument("model_path", "[MODEL]", required=False)
@valid_option
@option(
    "--solver",
    type=click.Choice([*SOLVER_KINDS, ANY]),
    group="Search",
    help=f"{ANY} tries both {ADAGRAD} and {MCMC}, and saves the better. Default: {ADAGRAD}.",
)
@option(
    "--budget",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    group="Search",
    help=f"Time to search, reading included. Default: {DEFAULT_SECONDS}, unless --trials is given.",
)
@option("--trials", type=click.IntRange(1), metavar="N", group="Search", help="Trials to run.")
@quiet_option
def command(
    data: str,
    model_path: str | None,
    valid: str | None,
    solver: str | None,
    budget: float | None,
    trials: int | None,
    quiet: bool,
    options: Options,
) -> None:
    """Search for the best options.

    Saves the best model, and prints the command that trains it.
    Options that you give stay fixed. Ctrl-C saves the best model so far.
    """
    model_path = default_model_path(data) if model_path is None else model_path
    check_paths([data, valid, *options.input_paths], [], [model_path])
    console = Console(quiet, [model_path])
    search = Search.of(trainer_for(options.task), options, solver, budget, trials, console)

    def keep_best() -> None:
        if best := search.winner:
            save_model(search.best_model(bool(valid)), model_path, options.thread_count)
            figure = f"{search.metric} = {format_metric(best.value)}"
            console.note(f"best of {counted(search.trials, 'trial')}: {figure}")
            chosen = search.best_options(bool(valid))
            console.write(train_command(chosen, valid, data, model_path), console.reports)

    try:
        search.run(data, valid, trials)
    except Stopped:
        keep_best()
        raise
    keep_best()
