"""The Gibbs sampler against exact posteriors, and against data whose truth is known."""

import numpy as np
import pytest
import reference
from helpers import SAMPLES, Log, fit, scores, sigmoid, write, write_rows

import ffmcli
from ffmcli.native.gibbs import Sampler, draw_polya_gamma
from ffmcli.native.rowloop import KERNELS
from ffmcli.options.options import Options
from ffmcli.training.local import LocalData
from ffmcli.training.planner import make_plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.solvers import chain as chain_module
from ffmcli.training.solvers.likelihoods import PRECISION, PULL, SCORE
from ffmcli.util.listeners import Listener

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


@pytest.fixture(params=KERNELS)
def kernel(request, monkeypatch):
    monkeypatch.setenv("FFM_KERNEL", request.param)
    return request.param


def chain_of(data, **options):
    request = Request.of(Options.of(solver="mcmc", threads=1, min_count=1, **options), False)
    raw = RawDataset.read(data, None, request, Listener())
    local = LocalData(raw, request.options, None)
    plan = make_plan(request, local.stats, None, None)
    chain = chain_module.Chain(plan, local.prepare(plan).train.whole(), 1, lambda _: None)
    chain.rescore()
    return chain


def mixed_rows(rng, count):
    """A one-hot field of rare and frequent values, a real one, a multi-valued one that may be
    missing, and an id that is in two fields, sometimes of one row."""
    rows = []
    for _ in range(count):
        row = [(0, int(min(rng.geometric(0.2), 20)), 1), (1, 30, float(np.float32(rng.normal())))]
        row += [(2, 40 + int(id), 0.5) for id in rng.choice(6, rng.integers(4), replace=False)]
        rows.append(row + [(field, 50, 1) for field in (3, 4) if rng.random() < 0.4])
    return rows


def indexed(chain, rows):
    index = {int(id): at for at, id in enumerate(chain.plan.vocabulary.ids)}
    return [[(field, index[id], value) for field, id, value in row] for row in rows]


def assert_sampled_from(draws, mean, covariance, tolerance):
    """Whitened, they should be standard normals."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (np.array(draws) - mean).T)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(white), np.eye(len(mean)), atol=1.5 * tolerance)


def test_linear_regression_has_the_exact_posterior(monkeypatch):
    rng = np.random.default_rng(0)
    rows = [row + row[:1] * (at % 7 == 0) for at, row in enumerate(mixed_rows(rng, 60))]
    labels, weights = rng.normal(size=60), rng.uniform(0.2, 3, 60)
    chain = chain_of(
        write_rows("data", labels, rows), model="linear", task="regression",
        weights=write("weights", "\n".join(map(str, weights))),
    )  # fmt: skip
    for owner, name in ((chain.priors, "draw"), (chain.likelihood, "prepare")):
        monkeypatch.setattr(owner, name, lambda *_: None)  # so the variances are known
    chain.priors.means[:] = 0.2
    fields = chain.plan.vocabulary.fields
    design = np.zeros((60, 1 + len(fields)))
    design[:, 0] = 1
    for at, row in enumerate(indexed(chain, rows)):
        for _, feature, value in row:
            design[at, 1 + feature] += value
    prior = 1 / np.append(chain_module.BIAS_VARIANCE, chain.priors.variances[fields, 0])
    weighted = design.T * weights / weights.mean()
    covariance = np.linalg.inv(weighted @ design + np.diag(prior))
    targets = (labels - chain.likelihood.offset) / chain.likelihood.scale
    mean = covariance @ (weighted @ targets + prior * np.append(0, np.full(len(fields), 0.2)))
    draws = []
    for number in range(4000):
        list(chain.sweep(number, fits_priors=False))
        draws.append(np.append(chain.weights.bias, chain.weights.linear))
    assert_sampled_from(draws[50:], mean, covariance, 0.12)


@pytest.mark.parametrize(("model", "factors"), [("ffm", 3), ("fm", 6)])
def test_a_fields_vectors_have_their_exact_conditional(kernel, model, factors):
    rng = np.random.default_rng(1)
    rows = mixed_rows(rng, 80)
    data = write_rows("data", rng.normal(size=80), rows)
    chain = chain_of(data, model=model, factors=factors, task="regression")
    for number in range(3):
        list(chain.sweep(number, fits_priors=False))
    vocabulary, weights = chain.plan.vocabulary, chain.weights
    now, rows = reference.Parameters.of(weights, factors), indexed(chain, rows)
    slopes = [reference.gradient(now, row, model)[0] for row in rows]
    residuals = chain.state[:, PULL] - chain.state[:, PRECISION] * chain.state[:, SCORE]
    used = chain.priors.used[0]
    watched = np.flatnonzero(vocabulary.fields == 0)[[0, 9]]  # a frequent and a rare feature

    def columns(linear, vectors, feature):
        padded = np.zeros(weights.vectors.shape[2:])
        padded[:, :factors] = vectors[feature][..., :factors]
        return np.append(linear[feature], padded)[used]

    def state(feature):
        return columns(weights.linear[:, 0], weights.vectors[:, 0], feature)

    exact, prior = [], 1 / chain.priors.variances[0, used]
    for feature in watched:
        design = np.array([columns(each.linear, each.vectors, feature) for each in slopes])
        covariance = np.linalg.inv(design.T * chain.state[:, PRECISION] @ design + np.diag(prior))
        gradient = design.T @ residuals - prior * (state(feature) - chain.priors.means[0, used])
        exact.append((state(feature) + covariance @ gradient, covariance))
    table, draws = chain.priors.table(), []
    for key in rng.integers(2**63, size=2000).tolist():
        chain.sampler.draw(*chain.stages[0].tasks[0], table, key, chain_module.RELAXATION)
        draws.append([*map(state, watched)])
    for at, (mean, covariance) in enumerate(exact):
        assert_sampled_from([each[at] for each in draws[20:]], mean, covariance, 0.15)


@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize(("model", "factors"), [("ffm", 4), ("ffm", 5), ("fm", 9), ("linear", 1)])
def test_running_scores_are_the_models(kernel, model, factors, norm):
    rng = np.random.default_rng(2)
    rows = mixed_rows(rng, 1500)
    if model == "fm":  # where an id that is twice in a row meets its own vector
        rows = [[entry for entry in row if entry[0] != 4] for row in rows]
    data = write_rows("data", rng.integers(2, size=1500), rows)
    chain = chain_of(data, model=model, factors=None if model == "linear" else factors, norm=norm)
    chain.rescore = lambda: None
    for number in range(4):
        list(chain.sweep(number, fits_priors=False))
    now = reference.Parameters.of(chain.weights, factors)
    rows = [reference.scaled(row, norm) for row in indexed(chain, rows[:100])]
    expected = [reference.score(now, row, model) for row in rows]
    np.testing.assert_allclose(chain.state[:100, SCORE], expected, atol=1e-4)
    assert not chain.weights.vectors[..., factors:].any()


@pytest.mark.parametrize("shape", [1, 0.3, 4.5])
@pytest.mark.parametrize("score", [0.1, -2, 9])
def test_polya_gamma_has_its_mean_and_variance(kernel, shape, score):
    state = np.zeros((50_001, 4), np.float32)
    state[:, SCORE] = score
    draw_polya_gamma(state, np.full(len(state), shape, np.float32), 0, 12345, kernel)
    drawn = state[:, PRECISION].astype(float)
    assert drawn.mean() == pytest.approx(shape * np.tanh(score / 2) / (2 * score), rel=0.02)
    variance = shape * (np.sinh(score) - score) / (4 * score**3 * np.cosh(score / 2) ** 2)
    assert drawn.var() == pytest.approx(variance, rel=0.07)


@pytest.mark.parametrize("model", ["ffm", "fm"])
@pytest.mark.parametrize("task", ["regression", "binary"])
def test_intervals_cover_scores_drawn_from_the_prior(model, task):
    rng, sizes, count = np.random.default_rng(3), np.array([300, 150, 12]), 9000
    ids = rng.integers(sizes, size=(count, 3)) + np.cumsum(sizes) - sizes
    linear, vectors = rng.normal(0, 0.5, sizes.sum()), rng.normal(0, 0.5, (sizes.sum(), 3, 2))
    truth = linear[ids].sum(axis=1)
    for f, g in ((0, 1), (0, 2), (1, 2)):
        slots = (g, f) if model == "ffm" else (0, 0)
        truth += (vectors[ids[:, f], slots[0]] * vectors[ids[:, g], slots[1]]).sum(axis=1)
    noisy = truth + rng.normal(0, 0.7, count)
    labels = noisy if task == "regression" else 1 * (rng.random(count) < sigmoid(truth))
    lines = [f"{y} 0:{a}:1 1:{b}:1 2:{c}:1" for y, (a, b, c) in zip(labels, ids, strict=True)]
    trained = ffmcli.train(
        lines[:6000], solver="mcmc", model=model, task=task, factors=2, threads=1
    )
    mean, std = trained.predict(lines[6000:], raw=True, return_std=True)
    assert 0.85 < np.mean(np.abs(truth[6000:] - mean) < 1.645 * std) < 0.94


@pytest.mark.parametrize("model", ["ffm", "fm"])
def test_a_seed_gives_one_model_on_any_threads(model, monkeypatch):
    monkeypatch.setattr(chain_module, "TASK_WORK", 3000)
    monkeypatch.setattr(chain_module, "ROWS_A_TASK", 500)
    rng = np.random.default_rng(4)
    data = write_rows("data", rng.integers(2, size=3000), mixed_rows(rng, 3000))
    assert max(len(stage.tasks) for stage in chain_of(data, model=model).stages) > 3
    one, three, other = (
        fit(data, solver="mcmc", model=model, epochs=8, **each).weights
        for each in ({}, {"threads": 3}, {"seed": 1})
    )
    for name, array in vars(one).items():
        np.testing.assert_array_equal(array, getattr(three, name))
        assert not np.array_equal(array, getattr(other, name))


def test_weights_count_as_rows_and_zero_as_none():
    rows = "1:3 0:1:1\n0:1 0:1:1\n0:0 0:1:1\n0:2 0:2:1\n1:2 0:2:1\n" * 200
    model = fit(write("data", rows), solver="mcmc", model="linear")
    predicted = sigmoid(scores(model, write("new", "0:1:1\n0:2:1\n")))
    np.testing.assert_allclose(predicted, [0.75, 0.5], atol=0.02)


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e12, 1e15), (3, -7)])
def test_regression_is_the_same_at_any_scale(factor, shift):
    rng = np.random.default_rng(5)
    rows = mixed_rows(rng, 300)
    labels = np.array([row[0][1] % 3 * row[1][2] for row in rows]) + rng.normal(0, 0.3, 300)
    plain, scaled = (
        scores(fit(write_rows("data", y, rows), solver="mcmc", task="regression", epochs=5), "data")
        for y in (labels, labels * factor + shift)
    )
    np.testing.assert_allclose((scaled - shift) / factor, plain, atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_weights_that_make_up_for_each_other_stay_as_drawn(seed):
    data = write("data", "5 0:1:1 1:9:1\n1 0:2:1 1:9:1\n5.2 0:1:1 1:8:1\n0.8 0:2:1 1:8:1\n" * 99)
    model = fit(data, solver="mcmc", task="regression", epochs=60, seed=seed)
    np.testing.assert_allclose(scores(model, data)[:4], [5, 1, 5.2, 0.8], atol=0.02)


def test_a_chain_goes_on_only_with_its_own_rows():
    lines = (SAMPLES / "ratings-tr.ffm").read_text().splitlines(True)
    first, second = write("first", "".join(lines[:2000])), write("second", "".join(lines[2000:]))
    model = fit(first, solver="mcmc", task="regression", epochs=8)
    assert fit(first, old=model, epochs=8).epochs == 16
    with pytest.raises(ffmcli.OptionError, match="only on the very rows"):
        fit(second, old=model)


def test_the_last_validation_is_the_saved_models():
    log = Log()
    model = fit(TRAIN, TEST, log, solver="mcmc", epochs=40)
    losses = [epoch.validation["logloss"] for epoch in log.epochs]
    assert losses[-1] == pytest.approx(ffmcli.Model(model).evaluate(TEST)["logloss"])
    assert losses[-2] == pytest.approx(losses[-1], abs=0.01)
    assert losses[-1] < ffmcli.Model(fit(TRAIN)).evaluate(TEST)["logloss"]


def test_the_sampler_checks_its_indices():
    chain = chain_of(str(TRAIN))
    homes, table = chain.plan.vocabulary.fields, chain.priors.table()
    shape = {"kernel": "portable", "factors": 4, "width": 4, "normalise": False, "has_linear": True}
    with pytest.raises(IndexError):
        Sampler(
            chain.rows.words, chain.rows.starts, homes[:5], print, fields=chain.fields, slots=1,
            field_aware=False, **shape,
        )  # fmt: skip
    with pytest.raises(IndexError):
        chain.sampler.draw(0, 10**6, table, 0, 0)
    with pytest.raises(ValueError, match="shapes"):
        chain.sampler.draw(0, 1, table[:1], 0, 0)
    with pytest.raises(IndexError):
        chain.sampler.add_up_sums(0, 10**6)
