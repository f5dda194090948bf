"""Large models pool their rare features by default, where that costs nothing."""

import numpy as np
import pytest
from helpers import Log, fit, log_loss, write

from ffmcli.training import plan, pooling

FIELDS = 16


def clicks(name, user_effect=0.0, seed=0, users=4000, rows=12_000):
    """A user has about three rows. The other fields have ten values each."""
    random = np.random.default_rng(seed)
    ids = random.integers(10, size=(rows, FIELDS)) + 10 * np.arange(FIELDS)
    ids[:, 0] = 1000 + random.integers(users, size=rows)
    score = np.sin(ids[:, 1] * 1.7) + user_effect * np.sin(ids[:, 0] * 12.9898)
    labels = (score + random.logistic(size=rows) > 0).astype(int)
    lines = (
        f"{label} " + " ".join(f"{field}:{id}:1" for field, id in enumerate(row))
        for label, row in zip(labels, ids.tolist(), strict=True)
    )
    return write(name, "\n".join(lines) + "\n")


@pytest.fixture
def every_model_is_large(monkeypatch):
    monkeypatch.setattr(pooling, "LARGE_BYTES", 0)


@pytest.mark.usefixtures("every_model_is_large")
def test_rare_features_that_tell_nothing_are_pooled_at_no_cost():
    train, test, log = clicks("train"), clicks("test", seed=1), Log()
    pooled, whole = fit(train, log=log, epochs=3), fit(train, epochs=3, min_count=1)
    assert (pooled.settings.min_count, whole.settings.min_count) == (5, 1)
    assert len(pooled.vocabulary) < len(whole.vocabulary) / 3
    assert log_loss(pooled, test) < log_loss(whole, test) + 0.001
    assert any("--min-count 1 keeps them" in note for note in log.notes)


@pytest.mark.usefixtures("every_model_is_large")
@pytest.mark.parametrize("threads", [1, 3])
def test_rare_features_that_tell_the_label_are_kept(threads):
    train, test = clicks("train", 3), clicks("test", 3, seed=1)
    kept = fit(train, epochs=5, threads=threads)
    assert kept.settings.min_count == 1
    assert log_loss(kept, test) < log_loss(fit(train, epochs=5, min_count=5), test) - 0.01


@pytest.mark.usefixtures("every_model_is_large")
@pytest.mark.parametrize(
    "options", [{"model": "fm"}, {"linear": False}, {"task": "regression"}], ids=str
)
def test_only_a_binary_ffm_with_linear_terms_is_judged(options):
    assert fit(clicks("train"), epochs=1, **options).settings.min_count == 1


def test_a_small_model_and_a_continued_one_keep_their_features(monkeypatch):
    old = fit(clicks("train"), epochs=1)
    monkeypatch.setattr(pooling, "LARGE_BYTES", 0)
    continued = fit(clicks("more", seed=1), old=old, epochs=1)
    assert (old.settings.min_count, continued.settings.min_count) == (1, 1)


def test_sampling_the_steps_costs_little(monkeypatch):
    train, test = clicks("train", users=20), clicks("test", users=20, seed=1)
    every = log_loss(fit(train), test)
    monkeypatch.setattr(plan, "SAMPLED_NANOSECONDS", 0)
    sampled = log_loss(fit(train), test)
    assert sampled != every
    assert sampled == pytest.approx(every, abs=0.002)
