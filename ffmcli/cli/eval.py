"""ffm eval"""

import math
from collections import deque

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    OUTPUT,
    PATH,
    SCORING,
    argument,
    json_option,
    option,
    quiet_option,
    subcommand,
)
from ffmcli.cli.paths import check_paths
from ffmcli.core.errors import OptionError
from ffmcli.core.options import Options
from ffmcli.formats.model_file import load_model
from ffmcli.formats.sources import Reader
from ffmcli.training import plots
from ffmcli.training.metrics import TASK_METRICS, chosen_metrics, why_undefined
from ffmcli.training.scoring import Scoring


@subcommand(
    "eval",
    ("metric", "weights", "weight", *(name for name in SCORING if name != "no_labels")),
    "ffm eval te.ffm model",
    "ffm eval --metric auc --json te.ffm model",
    "ffm eval --plot curves.png te.ffm model",
)
@argument("data", "TEST")
@argument("model_path", "MODEL")
@json_option
@option("--plot", type=PATH, metavar="FILE", group=OUTPUT, help="Draw ROC and calibration curves.")
@quiet_option
def command(
    data: str, model_path: str, as_json: bool, plot: str | None, quiet: bool, options: Options
) -> None:
    """Print a model's metrics on labelled data: all that suit its task, or each --metric."""
    model = load_model(model_path)
    check_paths([data, model_path, *options.input_paths], [plot])
    task = model.settings.task
    names = chosen_metrics(options.metric or TASK_METRICS[task], task)
    if plot:
        plots.check_path(plot)
        if task != "binary":
            raise OptionError("--plot draws ROC and calibration curves, which need a binary model")
    console = text.Console(quiet)
    scoring = Scoring(model, options, console, names + ("auc",) * bool(plot), needs_labels=True)
    deque(scoring.run(Reader(options, console, model).open(data)), maxlen=0)
    console.clear()
    values = {name: scoring.meter.value(name) for name in names}
    for name, value in values.items():
        if math.isnan(value):
            console.warn(why_undefined(name))
    lines = (f"{name} = {text.spell_metric(value)}" for name, value in values.items())
    print(text.as_json(values) if as_json else "\n".join(lines))
    if plot:
        plots.roc_and_calibration(scoring.meter, plot)
