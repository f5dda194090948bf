"""Every kernel that this CPU runs, against the float64 reference."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import reference
from helpers import ffm, refusal, sigmoid
from reference import Parameters

from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.model_io.libffm_model import libffm_settings
from ffmcli.native.rowloop import KERNELS
from ffmcli.options.options import SPECS
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import Vocabulary

FEATURES, FIELDS = 40, 23
RULES = [("adagrad", "weight"), ("adagrad", "feature"), ("sgd", "weight")]


@pytest.fixture(params=KERNELS)
def kernel(request, monkeypatch):
    monkeypatch.setenv("FFM_KERNEL", request.param)


def generated_rows(random):
    """Whole, partial, unordered and multi-valued rows, with ones and with real values."""
    everything = np.arange(FIELDS)
    shapes = [
        everything, everything[3:12], np.delete(everything, [4, 9]), random.permutation(FIELDS),
        random.integers(FIELDS, size=20), everything[2:], np.repeat(everything[1:], [1, 2] * 11),
        np.repeat(everything[2:11], [1, 3, 1, 1, 2, 1, 1, 1, 1]),
        np.full(4, 5), random.choice(FIELDS, 3, replace=False), everything[:1], everything[:0],
    ]  # fmt: skip
    for fields in shapes:
        for values in (np.ones(len(fields)), random.normal(size=len(fields)).astype(np.float32)):
            features = random.choice(FEATURES, len(fields), replace=False)
            yield list(zip(fields.tolist(), features.tolist(), values.tolist(), strict=True))


def random_records(random, factors, norm=True, fields=FIELDS, **changes):
    changes = {"l2": 0.05, "linear_l2": 0.02} | {
        name: SPECS[name].checked(name, v) if name in SPECS else v for name, v in changes.items()
    }
    settings = replace(
        libffm_settings(factors, norm), linear=True, init_centred=True, init_scale=0.5,
        linear_rate_share=0.25, **changes,
    )  # fmt: skip
    vocabulary = Vocabulary(
        np.arange(FEATURES, dtype=np.uint64), np.ones(FEATURES, np.int64),
        np.zeros(FEATURES, np.uint16), np.arange(fields, dtype=np.uint64),
    )  # fmt: skip
    records = ParameterTable(settings, vocabulary)
    records.start(0.1, 1)
    records.weights.linear[:] = random.normal(0, 0.3, (FEATURES, settings.outputs))
    return records


def packed(records, row, label=0.0, weight=1.0):
    fields, ids, values = np.array(row).reshape(-1, 3).T
    return records.vocabulary.pack(
        Rows(
            np.array([0, len(row)]), ids.astype(np.uint64), fields.astype(np.uint64),
            values.astype(np.float32), np.array([label]), np.array([weight], np.float32),
        )
    )  # fmt: skip


def assert_same_change(actual, expected, before):
    for name, start in vars(before).items():
        change = getattr(expected, name) - start
        # The kernels' reciprocal square root has 11 bits or more.
        tolerance = 1e-3 * np.abs(change).max(initial=0) + 2e-7 * np.abs(start).max(initial=0)
        error = np.abs(getattr(actual, name) - start - change).max(initial=0)
        assert error <= tolerance, name


def assert_learns_rightly(records, rows):
    settings, learner = records.settings, records.learner()
    factors, model = settings.factors, settings.model.name
    scorer = Model(settings, records.vocabulary, records.weights)
    for row in rows:
        weights = Parameters.of(records.weights, factors)
        sums = records.accumulators and Parameters.of(records.accumulators, factors)
        before = copy.deepcopy((weights, sums))
        unit = reference.scaled(row, settings.norm)
        score = reference.score(weights, unit, model)
        label = float(score < 0)  # the wrong side, where the slope is large
        block = packed(records, row, label, 0.5)
        assert scorer.scores(block)[0, 0] == pytest.approx(score, rel=1e-5, abs=2e-5)

        loss, weight = learner.learn(block.words, block.starts)
        assert loss / weight == pytest.approx(np.logaddexp(0, score) - label * score, rel=1e-4)
        reference.step(weights, sums, unit, 0.5 * (sigmoid(score) - label), settings)
        assert_same_change(Parameters.of(records.weights, factors), weights, before[0])
        if sums:
            assert_same_change(Parameters.of(records.accumulators, factors), sums, before[1])
    assert not records.weights.vectors[..., factors:].any()


@pytest.mark.parametrize("model", ["ffm", "fm", "linear"])
@pytest.mark.parametrize(("solver", "accumulators"), RULES)
def test_score_and_update_match_the_reference(kernel, model, solver, accumulators):
    random = np.random.default_rng(0)
    # Each rule meets each padded width and the full registers; together they meet each length.
    lengths = {*range(1 + RULES.index((solver, accumulators)), 34, len(RULES)), 4, 8, 16, 32}
    for factors in sorted(lengths) if model != "linear" else [4]:
        records = random_records(
            random, factors, factors % 3 > 0,
            model=model, solver=solver, accumulators=accumulators,
        )  # fmt: skip
        assert_learns_rightly(records, generated_rows(random))


@pytest.mark.parametrize("l2", [0.0, 0.05])
@pytest.mark.parametrize(("solver", "accumulators"), RULES)
def test_every_number_of_fields_steps_rightly(kernel, solver, accumulators, l2):
    """Short rows have a loop for each number of slots, whether they are dense or sparse."""
    random = np.random.default_rng(7)
    rule = {"solver": solver, "accumulators": accumulators, "l2": l2, "linear_l2": l2}
    for count in range(1, 15):
        for fields in (count, 3 * count):
            records = random_records(random, 4, fields=fields, **rule)
            chosen = np.sort(random.choice(fields, count, replace=False)).tolist()
            rows = [[(field, at, value) for at, field in enumerate(chosen)] for value in (1, -2)]
            assert_learns_rightly(records, rows)


@pytest.mark.parametrize("model", ["ffm", "fm", "linear"])
@pytest.mark.parametrize("norm", [False, True])
def test_a_row_owes_nothing_to_the_rows_before_it(kernel, model, norm):
    """A kernel keeps what follows from the fields and the values until those change."""
    random = np.random.default_rng(8)
    records = random_records(random, 4, norm, fields=6, model=model)
    patterns = [0, 1, 2, 3], [1, 2, 3, 4], [0, 1, 3, 3], [0, 1, 2, 5], [2, 3], [0, 1, 2, 3, 4, 5]
    values = [1] * 6, [2] * 6, [1, 2, 1, 1, 1, 1], [0.5] * 6
    rows = [
        list(zip(patterns[a], random.permutation(FEATURES), values[b], strict=False))
        for a, b in random.integers((len(patterns), len(values)), size=(400, 2))
    ]
    blocks = [packed(records, row) for row in rows]
    starts = np.cumsum([0, *(len(block.words) for block in blocks[:-1])])
    found = records.learner().score(np.concatenate([block.words for block in blocks]), starts)
    weights = Parameters.of(records.weights, 4)
    expected = [reference.score(weights, reference.scaled(row, norm), model) for row in rows]
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-5, atol=2e-5)


def test_small_slopes_step_seldom_but_rightly_on_average():
    records = random_records(np.random.default_rng(9), 4, False, model="linear", solver="sgd")
    records.settings = replace(records.settings, learning_rate=1e-6, linear_l2=0.0)
    records.weights.linear[:], records.weights.bias[:] = 0, -3
    count, learner = 60_000, records.learner()
    # Negatives have a slope of 0.047, and each of them one of 20 features. Positives have 0.95.
    blocks = [packed(records, [(0, feature, 1)], float(feature == 20)) for feature in range(21)]
    chosen = np.random.default_rng(10).integers(21, size=count)
    words = np.concatenate([block.words for block in blocks])
    learner.least_slope = 1
    learner.learn(words, chosen * len(blocks[0].words))
    exact = np.bincount(chosen) * (np.arange(21) // 20 - sigmoid(-3)) * 0.25e-6
    ratios = records.weights.linear[:21, 0] / exact
    assert ratios[20] == pytest.approx(1, abs=1e-3)
    assert ratios[:20].mean() == pytest.approx(1, abs=0.03)
    assert 0.015 < ratios[:20].std() < 0.06  # a fifth of them stepped


def test_softmax_update_matches_the_reference(kernel):
    random = np.random.default_rng(1)
    records = random_records(random, 5, task="multiclass", classes=(2.0, 5.0, 7.0))
    learner = records.learner()
    for row in generated_rows(random):
        unit = reference.scaled(row, True)
        weights = [Parameters.of(records.weights, 5, output) for output in range(3)]
        sums = [Parameters.of(records.accumulators, 5, output) for output in range(3)]
        odds = np.exp([reference.score(each, unit, "ffm") for each in weights])
        block = packed(records, row, 5.0)
        learner.learn(block.words, block.starts)
        for output, slope in enumerate(odds / odds.sum() - [0, 1, 0]):
            before = copy.deepcopy(weights[output])
            reference.step(weights[output], sums[output], unit, slope, records.settings)
            assert_same_change(Parameters.of(records.weights, 5, output), weights[output], before)


@pytest.mark.parametrize("model", ["ffm", "fm"])
@pytest.mark.parametrize("factors", [3, 8, 17])
def test_16_bit_weights_and_repeated_features_score_rightly(kernel, model, factors):
    random = np.random.default_rng(2)
    records = random_records(random, factors, model=model)
    records.weights.vectors[::3] *= 1e-4  # subnormal in 16 bits
    weights = replace(records.weights, vectors=records.weights.vectors.astype(np.float16))
    scorer = Model(records.settings, records.vocabulary, weights)
    for row in generated_rows(random):
        row += row[:2]
        unit = reference.scaled(row, True)
        expected = reference.score(Parameters.of(weights, factors), unit, model)
        assert scorer.scores(packed(records, row))[0, 0] == pytest.approx(expected, abs=1e-5)


def test_a_threads_copies_learn_what_shared_weights_do():
    plain, copied = (random_records(np.random.default_rng(3), 4) for _ in range(2))
    learners = plain.learner(), copied.learner(copied=10)
    learners[1].use_copies(3, np.array([4, 4, 10]))
    for row in generated_rows(np.random.default_rng(4)):
        block = packed(plain, row, 1.0)
        for learner in learners:
            learner.learn(block.words, block.starts)
    learners[1].flush()
    np.testing.assert_allclose(copied.read(slice(None)), plain.read(slice(None)), atol=1e-4)
    np.testing.assert_allclose(copied.read_bias(), plain.read_bias(), atol=1e-4)


@pytest.mark.parametrize("model", ["ffm", "fm"])
def test_the_references_gradient_matches_finite_differences(model):
    random = np.random.default_rng(5)
    weights = Parameters.of(random_records(random, 2, model=model).weights, 2)
    row = list(generated_rows(random))[11]
    slopes, _ = reference.gradient(weights, row, model)
    for name, array in vars(weights).items():
        for index in np.ndindex(array.shape):
            array[index] += 1e-5
            above = reference.score(weights, row, model)
            array[index] -= 2e-5
            below = reference.score(weights, row, model)
            array[index] += 1e-5
            assert getattr(slopes, name)[index] == pytest.approx((above - below) / 2e-5, abs=1e-7)


def test_fm_equals_half_the_square_of_the_sum_less_the_squares():
    random = np.random.default_rng(6)
    records = random_records(random, 6, False, model="fm")
    records.weights.linear[:] = records.weights.bias[:] = 0
    weights, row = Parameters.of(records.weights, 6), list(generated_rows(random))[9]
    terms = np.array([weights.vectors[feature, 0] * value for _, feature, value in row])
    fast = (terms.sum(axis=0) ** 2 - (terms**2).sum(axis=0)).sum() / 2
    model = Model(records.settings, records.vocabulary, records.weights)
    assert reference.score(weights, row, "fm") == pytest.approx(fast)
    assert model.scores(packed(records, row))[0, 0] == pytest.approx(fast, abs=1e-5)


def test_version_names_the_kernel(monkeypatch):
    monkeypatch.setenv("FFM_KERNEL", "portable")
    assert "portable" in ffm("--version").stdout
    monkeypatch.setenv("FFM_KERNEL", "mmx")
    assert "this CPU runs only" in refusal("--version", status=2)
