"""The 16-bit kernels, against the float64 reference."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import reference
from helpers import sigmoid
from reference import Parameters
from test_kernels import FEATURES, FIELDS, generated_rows, kernel, packed, random_records

from ffmcli.model.fixed_point import FixedPointTable
from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.rows.vocabulary import Vocabulary

pytestmark = pytest.mark.usefixtures(kernel.__name__)


def fixed_table(random, factors, norm=True, fields=FIELDS, **changes):
    settings = random_records(random, factors, norm, accumulators="feature", **changes).settings
    vocabulary = Vocabulary(
        np.arange(FEATURES, dtype=np.uint64), np.ones(FEATURES, np.int64),
        np.zeros(FEATURES, np.uint16), np.arange(fields, dtype=np.uint64),
    )  # fmt: skip
    table = FixedPointTable(replace(settings, precision=16), vocabulary)
    table.start(0.1, 1)
    table.weights.linear[:] = random.normal(0, 0.3, (FEATURES, settings.outputs))
    return table


def state(table, output=0):
    """Float64 copies of the weights, and of the accumulators if there are any."""
    return [
        part
        and Parameters.of(
            replace(part, linear=part.linear[:], vectors=part.vectors[:]),
            table.settings.factors,
            output,
        )
        for part in (table.weights, table.accumulators)
    ]


def exact_step(table, row, label):
    """The score, and the weights and accumulators after one step."""
    weights, sums = state(table)
    unit = reference.scaled(row, table.settings.norm)
    score = reference.score(weights, unit, table.settings.model.name)
    reference.step(weights, sums, unit, sigmoid(score) - label, table.settings)
    return score, weights, sums


def one_hot(fields):
    return [(field, field, 1.0) for field in range(fields)]


@pytest.mark.parametrize("model", ["ffm", "fm"])
@pytest.mark.parametrize("solver", ["adagrad", "sgd"])
def test_score_and_step_match_the_reference_within_rounding(model, solver):
    random = np.random.default_rng(0)
    for factors in (1, 3, 4, 5, 8, 16, 17, 33):
        table = fixed_table(random, factors, factors != 3, model=model, solver=solver)
        learner = table.learner()
        for position, row in enumerate(generated_rows(random)):
            label, before = position % 2, state(table)[0]
            score, weights, sums = exact_step(table, row, label)
            block = packed(table, row, float(label))
            found = learner.score(block.words, block.starts)[0, 0]
            assert found == pytest.approx(score, rel=1e-5, abs=3e-5)

            learner.learn(block.words, block.starts, position)
            actual, actual_sums = state(table)
            step = np.abs(weights.vectors - before.vectors).max()
            slack = 1.6 * table.unit + 2e-3 * step
            np.testing.assert_allclose(actual.vectors, weights.vectors, atol=slack)
            # In learning, the sum of a field's entries is rounded, and the score with it.
            has_sums = model == "ffm" and len({field for field, *_ in row}) < len(row)
            slack = 5e-4 if has_sums else 1e-5
            np.testing.assert_allclose(actual.linear, weights.linear, atol=1e-4 + slack)
            assert actual.bias == pytest.approx(weights.bias, abs=slack)
            if sums:  # bfloat16 has 8 bits
                np.testing.assert_allclose(actual_sums.vectors, sums.vectors, rtol=1 / 100)
                np.testing.assert_allclose(actual_sums.linear, sums.linear, rtol=1 / 100)
        assert not table.weights.vectors[:][..., factors:].any()


@pytest.mark.parametrize("fields", [2, 4, 5, 6, 7, 8, 9, 13, 17, 25, 33, 39, 40])
def test_every_number_of_fields_steps_rightly(fields):
    """Tiles have up to 8 fields, and the update has a loop for each number of cache lines."""
    table = fixed_table(np.random.default_rng(fields), 4, fields=fields)
    table.settings = replace(table.settings, l2=0.0, accumulator_start=1e-2)
    table.start(0.1, 1)
    learner, row = table.learner(), one_hot(fields)
    for position in range(6):
        score, weights, _ = exact_step(table, row, position % 2)
        block = packed(table, row, float(position % 2))
        assert learner.score(block.words, block.starts)[0, 0] == pytest.approx(score, abs=1e-5)
        before = state(table)[0]
        learner.learn(block.words, block.starts, position)
        # Sampling the accumulator's growth changes the rate a little.
        slack = 1.6 * table.unit + 0.1 * np.abs(weights.vectors - before.vectors)
        assert (np.abs(state(table)[0].vectors - weights.vectors) <= slack).all()


@pytest.mark.parametrize("model", ["ffm", "fm"])
@pytest.mark.parametrize("factors", [4, 16])
@pytest.mark.parametrize("value", [1.0, 0.5])
def test_steps_below_one_unit_are_unbiased(model, factors, value):
    """Rounding to nearest would lose all of these steps, and of the penalty."""
    table = fixed_table(np.random.default_rng(1), factors, model=model, solver="sgd")
    rate = 4e-3 if model == "ffm" else 6e-4
    table.settings = replace(table.settings, learning_rate=rate, l2=0.02)
    row = [(field, feature, value) for field, feature, _ in one_hot(FIELDS)]
    block, learner, start = packed(table, row, 0.0), table.learner(), copy.deepcopy(table.memory)
    before, (_, expected, _) = state(table)[0], exact_step(table, row, 0)
    exact = (expected.vectors - before.vectors) / table.unit
    assert 0.05 < np.abs(exact).max() < 0.5

    total, trials = 0, 3000
    for position in range(trials):
        learner.learn(block.words, block.starts, position)
        total += table.weights.vectors[:][:, 0, :, :factors].astype(float) - before.vectors
        for part, saved in zip(table.memory, start, strict=True):
            part[:] = saved
    mean = total / trials / table.unit
    assert np.abs(mean - exact).max() < 0.06
    assert (mean * exact).sum() / (exact * exact).sum() == pytest.approx(1, abs=0.05)
    assert abs((mean - exact).sum()) / np.count_nonzero(exact) < 0.004


@pytest.mark.parametrize("model", ["ffm", "fm"])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_step_past_the_range_widens_it_and_is_not_clipped(model, repeats):
    table = fixed_table(np.random.default_rng(2), 4, False, model=model, solver="sgd")
    rate = 40.0 if repeats == 1 else {"ffm": 5.0, "fm": 0.5}[model]  # repeats add up
    table.settings = replace(table.settings, learning_rate=rate, l2=0.0)
    row, unit = one_hot(FIELDS) * repeats, table.unit
    label = float(exact_step(table, row, 0)[0] < 0)
    floats = ParameterTable(replace(table.settings, precision=32), table.vocabulary)
    floats.inherit(Model(table.settings, table.vocabulary, table.weights))
    block = packed(table, row, label)
    for each in (table, floats):
        each.learner().learn(block.words, block.starts)
    assert np.abs(floats.weights.vectors).max() > 2**15 * unit
    # Widening rounds the weights before the step, which multiplies that error.
    slack = max(rate, 1) * table.unit * (FIELDS if model == "fm" else 1) * repeats**3
    assert slack < 0.5 * np.abs(floats.weights.vectors).max()
    np.testing.assert_allclose(table.weights.vectors[:], floats.weights.vectors, 0.02, slack)


def test_small_steps_towards_the_end_of_the_range_widen_it():
    table = fixed_table(np.random.default_rng(3), 4, solver="sgd")
    table.settings = replace(table.settings, l2=0.0, learning_rate=0.05)
    unit, vectors = table.unit, np.zeros(table.weights.vectors.shape, np.float32)
    vectors[0, 0, 1, 0], vectors[1, 0, 0, 0] = 28_600 * unit, 2_000 * unit
    table.weights.vectors[:] = vectors
    block, learner = packed(table, one_hot(FIELDS), 1.0), table.learner()
    for position in range(4000):
        table.weights.bias[:] = -1000  # so that the gradient never fades
        learner.learn(block.words, block.starts, position)
        if table.weights.vectors[:].max() > 40_000 * unit:
            break
    assert table.weights.vectors[:].max() > 40_000 * unit


def test_merging_copies_past_the_range_widens_it():
    table = fixed_table(np.random.default_rng(4), 4, False, solver="sgd")
    table.settings = replace(table.settings, l2=0.0, learning_rate=1.0)
    unit, vectors = table.unit, np.zeros(table.weights.vectors.shape, np.float32)
    vectors[0, 0, 1, 0], vectors[1, 0, 0, 0] = 10_000 * unit, 10_000 * unit
    table.weights.vectors[:], table.weights.bias[:] = vectors, -1000
    block, learners = packed(table, one_hot(2), 1.0), [table.learner(2) for _ in range(4)]
    for learner in learners:
        learner.use_copies(100, np.array([2]))
        learner.learn(block.words, block.starts)
    for learner in learners:
        learner.flush()
    assert table.weights.vectors[:][0, 0, 1, 0] == pytest.approx(50_000 * unit, rel=1e-3)


def test_softmax_steps_match_the_reference():
    random = np.random.default_rng(5)
    table = fixed_table(random, 4, task="multiclass", classes=(2.0, 5.0, 7.0))
    learner = table.learner()
    for row in generated_rows(random):
        unit, states = reference.scaled(row, True), [state(table, output) for output in range(3)]
        odds = np.exp([reference.score(weights, unit, "ffm") for weights, _ in states])
        block = packed(table, row, 5.0)
        learner.learn(block.words, block.starts)
        for output, slope in enumerate(odds / odds.sum() - [0, 1, 0]):
            reference.step(*states[output], unit, slope, table.settings)
            found = state(table, output)[0].vectors
            np.testing.assert_allclose(found, states[output][0].vectors, atol=1.7 * table.unit)


def test_a_row_that_overflows_in_a_later_output_steps_each_output_once():
    random = np.random.default_rng(6)
    table = fixed_table(random, 4, False, task="multiclass", classes=(0.0, 1.0), solver="sgd")
    table.settings = replace(table.settings, l2=0.0, linear_l2=0.0, learning_rate=0.01)
    vectors = np.zeros(table.weights.vectors.shape, np.float32)
    vectors[0, 1, 1, 0] = 30_000 * table.unit
    table.weights.vectors[:], table.weights.linear[:], unit = vectors, 0, table.unit
    block = packed(table, one_hot(FIELDS), 0.0)
    table.learner().learn(block.words, block.starts)
    assert table.unit == 2 * unit
    step = 0.01 * 0.25 * 0.5  # the rate, the linear terms' share of it, and the slope
    np.testing.assert_allclose(table.weights.linear[0], [step, -step], rtol=0.05)
