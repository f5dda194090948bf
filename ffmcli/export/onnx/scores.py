"""From features to scores and predictions. src/simd/kernel.h has the formulas."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ffmcli.export.onnx.graph import ROWS, Entries, Graph, Tensor
from ffmcli.model.model import Model
from ffmcli.util.arrays import Array, pieces, release_pages

# By a task's `native_loss`: the operator of its inverse link.
INVERSE_LINKS = {"logistic": "Sigmoid", "squared": "Identity", "softmax": "Softmax"}


def with_zeros(weights: Array, cut: Callable[[Array], Array]) -> Iterator[Array]:
    """The features' weights, and then those of one that adds nothing."""
    for part in pieces(weights):
        yield cut(weights[part])
        release_pages(weights)
    yield cut(np.zeros((1, *weights.shape[1:])))


def pair_terms(graph: Graph, model: Model, entries: Entries) -> Tensor:
    """Rows by outputs."""
    vectors, factors, (features, fields, values) = (
        model.weights.vectors,
        model.settings.factors,
        entries,
    )
    count, outputs, slots, _ = vectors.shape
    table = graph.weights(
        ((count + 1) * outputs * slots, factors),
        partial(with_zeros, vectors, lambda part: part[..., :factors]),
    )
    # Rows by outputs by entries: each feature's first vector.
    first = graph("Mul", graph.with_axes(features, 1), outputs * slots)
    first = graph("Add", first, np.arange(outputs)[:, None] * slots)
    values = graph.with_axes(values, 1, 3)
    if model.settings.model.is_field_aware:
        # Rows by outputs by entries by partners by factors.
        places = graph("Add", graph.with_axes(first, 3), graph.with_axes(fields, 1, 2))
        own = graph("Gather", table, places)
        dots = graph.sum(graph("Mul", own, graph("Transpose", own, perm=[0, 1, 3, 2, 4])), 4)
        products = graph("Mul", values, graph("Transpose", values, perm=[0, 1, 3, 2]))
        terms = graph("Mul", graph.cast(dots, float), graph("Trilu", products, 1))
        return graph.sum(terms, 2, 3)
    scaled = graph("Mul", graph.cast(graph("Gather", table, first), float), values)
    total = graph.sum(scaled, 2)
    if model.ranking:
        is_item = graph.cast(graph("Gather", np.append(model.is_item, False), features), float)
        items = graph.sum(graph("Mul", scaled, graph.with_axes(is_item, 1, 3)), 2)
        return graph.sum(graph("Mul", items, graph("Sub", total, items)), 2)
    twice = graph("Sub", graph("Mul", total, total), graph.sum(graph("Mul", scaled, scaled), 2))
    return graph("Mul", graph.sum(twice, 2), 0.5)


def scores(graph: Graph, model: Model, entries: Entries) -> Tensor:
    """Rows by outputs, or by draws."""
    settings, weights, values = model.settings, model.weights, entries.values
    if settings.norm:
        squares = graph.sum(graph("Mul", values, values), 1, keep=True)
        values = graph("Div", values, graph("Sqrt", graph("Max", squares, 1e-300)))
    shape = len(weights.linear) + 1, len(weights.bias)
    table = graph.weights(shape, partial(with_zeros, weights.linear, np.asarray))
    linear = graph.cast(graph("Gather", table, entries.features), float)
    total = graph.sum(graph("Mul", linear, graph.with_axes(values, 2)), 1)
    if weights.vectors.shape[2]:
        total = graph("Add", total, pair_terms(graph, model, entries._replace(values=values)))
    return graph("Add", total, weights.bias + settings.score_shift)


def add_outputs(graph: Graph, model: Model, entries: Entries) -> None:
    settings, each = model.settings, scores(graph, model, entries)
    inverse_link, outputs = INVERSE_LINKS[settings.task.native_loss], len(model.weights.bias)
    predictions = graph(inverse_link, each)
    if settings.classes:
        graph.output("prediction", predictions, ROWS, outputs)
        graph.output("score", each, ROWS, outputs)
        return

    def mean(tensor: Tensor, count: int = outputs) -> Tensor:
        return graph("Div", graph.sum(tensor, 1), float(count))

    prediction, score = mean(predictions), mean(each)
    if settings.draws and settings.task.is_classification:  # the score of the mean probability
        rest = mean(graph(inverse_link, graph("Neg", each)))
        score = graph("Sub", graph("Log", prediction), graph("Log", rest))
    graph.output("prediction", prediction, ROWS)
    graph.output("score", score, ROWS)
    if outputs > 1:
        gaps = graph("Sub", predictions, graph.with_axes(prediction, 1))
        variance = mean(graph("Mul", gaps, gaps), outputs - 1)
        graph.output("prediction_std", graph("Sqrt", variance), ROWS)
