"""ffm train"""

import contextlib
import sys

from ffmcli.cli.console import Console
from ffmcli.cli.flags import (
    OUTPUT,
    PATH,
    argument,
    cluster_option,
    option,
    plot_option,
    quiet_option,
    subcommand,
    valid_option,
)
from ffmcli.cli.history import History
from ffmcli.data.output_kinds import HISTORY, PLOT
from ffmcli.data.paths import check_paths, default_model_path
from ffmcli.model_io.model_file import save_model
from ffmcli.options.options import TRAINING, Options
from ffmcli.scoring import plots
from ffmcli.trainers import train
from ffmcli.training.request import asks_to_validate, solver_of
from ffmcli.util.listeners import ListenerGroup


@subcommand(
    "train",
    TRAINING,
    "ffm train -k 4 -t 15 tr.ffm model",
    "ffm train -t 100 -p valid.ffm --auto-stop tr.ffm model",
    "ffm train bank.csv model --label y --ignore duration --auto-stop",
    "ffm train bank.csv model --label y --boost",
    "ffm train clicks.csv model --label clicked --order-by time --auto-stop",
    "ffm train ratings.csv model --label stars --task regression --solver mcmc",
    "ffm train plays.csv model --task ranking --item item --join items.csv",
    "zcat day*.gz | ffm train --init model - model",
    common="--label --ignore --task --item --join --model -k -t --boost --solver -p --auto-stop "
    "--order-by --metric --init -s",
)
@argument("data", "TRAIN")
@argument("model_path", "[MODEL]", required=False)
@valid_option
@cluster_option
@option("--history", type=PATH, metavar="FILE", group=OUTPUT, help="Write a JSON line an epoch.")
@plot_option("Draw learning curves")
@quiet_option
def command(
    data: str,
    model_path: str | None,
    valid: str | None,
    cluster: str | None,
    history: str | None,
    plot: str | None,
    quiet: bool,
    options: Options,
) -> None:
    """Train a model.

    TRAIN is a file, a folder or quoted pattern of parts, or - for standard input.
    MODEL defaults to TRAIN's base name plus .model.
    """
    model_path = default_model_path(data) if model_path is None else model_path
    checkpoint = None if options.checkpoint == model_path else options.checkpoint
    outputs = [model_path, checkpoint, history, plot]
    inputs, reports = [data, valid, *options.input_paths], [(history, HISTORY), (plot, PLOT)]
    check_paths(inputs, reports, [model_path, checkpoint], options.init)
    if plot:
        plots.check_path(plot)
    console = Console(quiet, outputs)
    validates = valid or asks_to_validate(options)
    if not validates and solver_of(options).takes_steps and sys.stderr.isatty():
        console.note("without validation, overfitting cannot be seen; add --auto-stop, or -p FILE")
    with contextlib.closing(History(history)) as record:
        listeners = ListenerGroup([console, record])
        if cluster is None:
            model = train(data, valid, options, listeners)
        else:
            from ffmcli.cluster.training import train_on

            model = train_on(cluster, data, valid, options, listeners)
    save_model(model, model_path, options.thread_count)
    if plot:
        plots.learning_curves(record.epochs, model.epochs, plot)
