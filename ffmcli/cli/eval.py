"""ffm eval"""

from ffmcli.cli import console as text
from ffmcli.cli.flags import argument, json_option, plot_option, quiet_option, subcommand
from ffmcli.core.errors import OptionError
from ffmcli.core.metrics import Auc
from ffmcli.core.options import SCORING, Options
from ffmcli.data.paths import check_paths
from ffmcli.data.reader import Reader
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.scoring import plots
from ffmcli.scoring.predicting import evaluate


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
@plot_option("Draw ROC and calibration curves")
@quiet_option
def command(
    data: str, model_path: str, as_json: bool, plot: str | None, quiet: bool, options: Options
) -> None:
    """Measure a model on labelled data.

    Prints every metric that suits the task, or each --metric.
    """
    model = load_for_scoring(model_path, options.budget, packed=True)
    check_paths([data, model_path, *options.input_paths], [plot])
    if plot:
        plots.check_path(plot)
        if Auc() not in model.settings.task.metrics:
            raise OptionError("--plot draws ROC and calibration curves, which need a binary model")
    console = text.Console(quiet)
    source = Reader(options, console, model).open(data)
    values, meter = evaluate(model, source, options, console, [Auc()] * bool(plot))
    console.clear()
    lines = (f"{name} = {text.format_metric(value)}" for name, value in values.items())
    print(text.as_json(values) if as_json else "\n".join(lines))
    if plot:
        plots.roc_and_calibration(meter, plot)
