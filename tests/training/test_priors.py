"""Learned priors, against closed forms and planted truths."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, Log, ffm, ffm_json, fit, log_loss, scores, write, write_rows
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.model.fixed_point import table_type
from ffmcli.model.parameters import PriorTerms
from ffmcli.model_io.model_file import load_model
from ffmcli.native.rowloop import KERNELS
from ffmcli.training import priors

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


def noisy_ids(name, rows, seed, classes=2, weight=""):
    """Two small fields interact. A third has hundreds of ids that mean nothing."""
    random = np.random.default_rng(seed)
    a, b, noise = random.integers([6, 6, 1500], size=(rows, 3)).T
    signal = 2 * np.sin(a * 2.1) * np.sin(b * 1.3 + 1) + random.logistic(size=rows)
    labels = np.digitize(signal, np.linspace(-2, 2, classes + 1)[1:-1]) if classes else signal
    lines = (
        f"{y}{weight} 0:{i}:1 1:{10 + j}:1 2:{20 + n}:1\n"
        for y, i, j, n in zip(labels, a, b, noise, strict=True)
    )
    return write(name, "".join(lines))


@pytest.mark.parametrize(
    "options",
    [
        {}, {"model": "fm", "factors": 8}, {"precision": 16}, {"threads": 8}, {"norm": False},
        {"accumulators": "feature"}, {"solver": "sgd"}, {"average": True}, {"min_count": 3},
        {"task": "regression"}, {"task": "multiclass"},
    ],
    ids=str,
)  # fmt: skip
def test_more_epochs_do_not_overfit_as_a_fixed_penalty_does(options):
    classes = {"regression": 0, "multiclass": 3}.get(options.get("task"), 2)
    train, valid = noisy_ids("train", 6000, 0, classes), noisy_ids("valid", 6000, 1, classes)

    def losses(**more):
        log = Log()
        fit(train, valid, log, epochs=40, **options | more)
        return [next(iter(epoch.validation.values())) for epoch in log.epochs]

    learned, fixed = losses(), losses(l2=2e-4)
    assert fixed[-1] > 1.1 * min(fixed)
    assert learned[-1] < 1.05 * min(fixed)


def test_rows_from_disk_are_regularised_alike():
    train, valid, log = noisy_ids("train", 60_000, 0), noisy_ids("valid", 6000, 1), Log()
    spooled = fit(train, None, log, epochs=20, max_memory="3M")
    assert any("streaming them from disk" in note for note in log.notes)
    held, fixed = (log_loss(fit(train, epochs=20, l2=l2), valid) for l2 in (None, 2e-5))
    assert log_loss(spooled, valid) == pytest.approx(held, abs=0.003)
    assert held < fixed - 0.02


def test_rare_features_get_the_posterior_means_of_a_random_effects_model():
    random = np.random.default_rng(0)
    counts, spread = np.tile([1, 2, 5, 20], 250), 0.5
    effects, ids = random.normal(0, spread, len(counts)), np.repeat(range(len(counts)), counts)
    labels = effects[ids] + random.normal(0, 1, len(ids))
    data = write_rows("data", labels, [[(0, id, 1)] for id in ids])
    model = fit(data, model="linear", task="regression", epochs=150)
    found = model.weights.linear[np.argsort(model.vocabulary.ids), 0]
    exact = np.bincount(ids, labels - labels.mean()) / (counts + 1 / spread**2)
    for count in (1, 2, 5, 20):
        own = counts == count
        assert found[own] @ exact[own] / (exact[own] @ exact[own]) == pytest.approx(1, abs=0.25)
    assert np.corrcoef(found, exact)[0, 1] > 0.99


def test_a_field_of_noise_is_held_harder_than_a_field_of_signal():
    random = np.random.default_rng(0)
    ids = random.integers(300, size=(6000, 2))
    labels = random.normal(size=300)[ids[:, 0]] + random.normal(size=6000)
    data = write_rows("data", labels, [[(0, a, 1), (1, 300 + b, 1)] for a, b in ids])
    model = fit(data, model="linear", task="regression", epochs=40)
    signal, noise = (model.weights.linear[model.vocabulary.fields == at].std() for at in (0, 1))
    unshrunk_noise = 1 / np.sqrt(20)
    assert signal == pytest.approx(1, abs=0.15)
    assert noise < 0.5 * unshrunk_noise


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "options",
    [{}, {"accumulators": "feature"}, {"solver": "sgd"}, {"precision": 16, "factors": 5}],
    ids=str,
)
def test_the_kernels_take_the_implicit_step(monkeypatch, kernel, options):
    monkeypatch.setenv("FFM_KERNEL", kernel)
    model = fit(noisy_ids("data", 300, 0, 3), epochs=2, task="multiclass", **options)
    settings, vocabulary, random = model.settings, model.vocabulary, np.random.default_rng(0)
    table = table_type(settings)(settings, vocabulary)
    table.start(0, 1)
    table.inherit(model)
    precision, uncertainty, curvature = random.exponential(3, (3, 3, 4))
    masses, paces = random.exponential(1, (2, len(vocabulary))).astype(np.float32)
    paces[::7] = 0
    groups = vocabulary.fields
    table.shrink(PriorTerms(precision, uncertainty, curvature, groups, masses, paces), 3)

    penalty = precision[groups] + masses[:, None] * uncertainty[groups]
    stiffness = masses[:, None] * curvature[groups]
    for name, columns, share in (
        ("vectors", np.s_[:, None, :3, None], 1),
        ("linear", np.s_[:, 3:], settings.linear_rate_share),
    ):
        old = getattr(model.weights, name)[:].astype(float)
        sums = getattr(model.accumulators, name)[:] if model.accumulators else np.ones((1, 1))
        sums = sums.reshape(sums.shape + (1,) * (old.ndim - sums.ndim))
        rate = share * settings.learning_rate * paces.reshape(-1, *[1] * (old.ndim - 1)) / sums**0.5
        step = rate * penalty[columns] * old / (1 + rate * (penalty + stiffness)[columns])
        slack = 0.51 * (settings.vector_unit or 1e-6)
        np.testing.assert_allclose(getattr(table.weights, name)[:], old - step, 1e-5, slack)


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=5), st.integers(1, 300))
def test_a_sample_stands_for_each_group_exactly(sizes, size):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    sample, weights = priors.stratified_sample(groups.astype(np.uint16), len(sizes), size)
    assert len(set(sample)) == len(sample) == np.minimum(sizes, size).sum()
    assert np.bincount(groups[sample], weights, len(sizes)).tolist() == sizes


def test_a_given_penalty_turns_the_priors_off_and_the_choice_is_continued():
    def facts(*flags):
        ffm("train", "-t", 1, *flags, TRAIN, "model")
        info = ffm_json("info", "model")
        return [info[name] for name in ("prior", "linear_prior", "l2", "linear_l2")]

    assert facts("--linear-l2", 0.5) == facts("--init", "model") == [True, False, 0, 0.5]
    assert facts() == facts("--init", "model") == [True, True, 0, 0]
    assert facts("--init", "model", "-l", 0.1) == facts("--init", "model")
    assert facts("--init", "model") == [False, False, 0.1, 0.1]


def test_a_released_model_goes_on_with_its_own_penalty():
    old = load_model(str(Path(__file__).parents[1] / "released/0.1.0/files/format-1-ffm.model"))
    data = Path(__file__).parents[1] / "released/0.1.0/files/format-1-ffm.data"
    settings = fit(data, old=old, epochs=1).settings
    assert (settings.prior, settings.l2) == (False, old.settings.l2)


def test_features_that_a_new_day_lacks_keep_their_weights():
    first = fit(noisy_ids("monday", 3000, 0), epochs=5)
    second = fit(write("tuesday", "1 0:1:1 1:11:1\n0 0:2:1 1:11:1\n" * 50), old=first, epochs=30)
    absent = first.vocabulary.keys[first.vocabulary.fields == 2]
    before, after = (
        model.weights.vectors[model.vocabulary.feature_map.find(absent)[0]]
        for model in (first, second)
    )
    assert before.any()
    np.testing.assert_array_equal(after, before)


def test_rows_of_weight_zero_do_not_weaken_the_priors():
    train, valid = noisy_ids("train", 4000, 0), noisy_ids("valid", 4000, 1)
    padded = write(
        "padded", Path(train).read_text() + Path(noisy_ids("z", 4000, 0, 2, ":0")).read_text() * 9
    )
    plain, with_zeros = (fit(data, epochs=30) for data in (train, padded))
    assert log_loss(with_zeros, valid) == pytest.approx(log_loss(plain, valid), abs=0.004)


def test_many_fields_share_their_priors(monkeypatch):
    monkeypatch.setattr(priors, "MOST_PAIRS", 4)
    train, valid = noisy_ids("train", 6000, 0), noisy_ids("valid", 6000, 1)
    shared, fixed = (log_loss(fit(train, epochs=40, l2=l2), valid) for l2 in (None, 2e-4))
    assert shared < 0.92 * fixed


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize(
    "rows", ["1 0:1:1\n", "1\n0\n", "1 0:1:0 1:2:0\n0 0:1:0\n", "1 0:1:1e-30 1:2:1\n0 0:1:1e15\n"]
)
def test_degenerate_data_gives_finite_weights(task, rows):
    data = write("data", rows * 20 + "1 0:9:1\n")
    model = fit(data, task=task, epochs=30)
    assert replace(model.settings, prior=True) == model.settings
    assert np.isfinite(scores(model, data)).all()
