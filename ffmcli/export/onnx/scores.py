"""From features to the graph's outputs: the sum of the model's terms, and its inverse link."""

from ffmcli.export.onnx.graph import ROWS, Graph
from ffmcli.model.model import Model
from ffmcli.model.terms.graph import Entries, Tensor

# By a task's `native_loss`: the operator of its inverse link.
INVERSE_LINKS = {
    "logistic": "Sigmoid",
    "squared": "Identity",
    "softmax": "Softmax",
    "poisson": "Exp",
}


def add_outputs(graph: Graph, model: Model, entries: Entries) -> None:
    settings = model.settings
    each, *others = (term.graph(graph, entries) for term in model.terms)
    for other in others:
        each = graph("Add", each, other)
    inverse_link, outputs = INVERSE_LINKS[settings.task.native_loss], model.columns
    predictions = graph(inverse_link, each)
    if settings.classes:
        graph.output("prediction", predictions, ROWS, outputs)
        graph.output("score", each, ROWS, outputs)
        return

    def mean(tensor: Tensor, count: int = outputs) -> Tensor:
        return graph("Div", graph.sum(tensor, 1), float(count))

    prediction, score = mean(predictions), mean(each)
    if outputs > 1 and settings.task.is_classification:  # the score of the mean probability
        rest = mean(graph(inverse_link, graph("Neg", each)))
        score = graph("Sub", graph("Log", prediction), graph("Log", rest))
    graph.output("prediction", prediction, ROWS)
    graph.output("score", score, ROWS)
    if outputs > 1:
        gaps = graph("Sub", predictions, graph.with_axes(prediction, 1))
        variance = mean(graph("Mul", gaps, gaps), outputs - 1)
        graph.output("prediction_std", graph("Sqrt", variance), ROWS)
