"""Training in 16 bits, with everything else."""

import pickle

import numpy as np
import pytest
from helpers import (
    ROOT,
    SAMPLES,
    Log,
    ffm,
    ffm_json,
    fit,
    learned_bytes,
    log_loss,
    numbers,
    read_rows,
    refusal,
    scores,
    write,
)
from safetensors.numpy import load_file

import ffmcli
from ffmcli.model.fixed_point import FixedPointVectors
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.model_io.model_file import load_model, save_model
from ffmcli.training import defaults
from ffmcli.util.memory import Ledger

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


def clicks(name, rows=3000, fields=16, value=1, present=1.0, seed=0, label=None):
    random = np.random.default_rng(seed)
    ids = random.zipf(1.3, (rows, fields)) % 50 + 50 * np.arange(fields)
    signal = np.sin(ids[:, 0] * 1.7) * np.sin(ids[:, 1] * 2.3) * 3 + np.sin(ids[:, 2])
    noise = random.logistic(size=rows)
    labels = label(signal + noise) if label else (signal + noise > 0).astype(int)
    kept = random.random(ids.shape) < present
    lines = (
        f"{y} " + " ".join(f"{f}:{id}:{value}" for f, id in enumerate(row) if keep[f])
        for y, row, keep in zip(labels, ids, kept, strict=True)
    )
    return write(name, "\n".join(lines) + "\n")


@pytest.mark.parametrize(
    ("shape", "options", "bits"),
    [
        ({}, {}, 16),
        ({}, {"model": "fm"}, 16),
        ({}, {"precision": 32}, 32),
        ({}, {"accumulators": "weight"}, 32),
        ({}, {"model": "linear"}, 32),
        ({}, {"solver": "sgd"}, 32),
        ({"value": 0.5}, {}, 16),
        ({"fields": 5}, {}, 32),
        ({"fields": 60, "present": 0.3}, {}, 32),
    ],
)
def test_large_models_get_16_bits_only_where_that_gains(monkeypatch, shape, options, bits):
    data, log = clicks("data", 300, **shape), Log()
    assert fit(data, epochs=1, **options).settings.precision == 32
    monkeypatch.setattr(defaults, "CACHE_BYTES", 0)
    monkeypatch.setattr(defaults, "kernel_name", lambda: "avx2")
    assert fit(data, log=log, epochs=1, **options).settings.precision == bits
    assert f"--precision {bits}" in log.notes[1]


def test_a_small_model_whose_rows_outgrow_the_cache_gets_16_bits(monkeypatch):
    monkeypatch.setattr(defaults, "kernel_name", lambda: "avx2")
    data = clicks("data", 300, fields=40)
    assert [fit(data, epochs=1, factors=k).settings.precision for k in (4, 16)] == [32, 16]


@pytest.mark.parametrize(
    "options",
    [
        {}, {"model": "fm", "factors": 16}, {"factors": 7}, {"l2": 1e-3}, {"average": True},
        {"norm": False}, {"solver": "sgd"}, {"min_count": 3}, {"threads": 8},
        {"max_memory": "96M"}, {"pos_weight": 20},
    ],
    ids=str,
)  # fmt: skip
def test_16_bits_learn_as_well_as_32(options):
    train, test = clicks("train", 6000), clicks("test", seed=1)
    if options.get("solver") != "sgd":
        options = {"accumulators": "feature"} | options
    wide, narrow = (
        log_loss(fit(train, precision=bits, epochs=6, **options), test) for bits in (32, 16)
    )
    assert narrow == pytest.approx(wide, rel=0.02 if "threads" in options else 0.005)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_regression_keeps_its_digits_at_any_scale(scale):
    train = clicks("train", label=lambda target: (target + 50) * scale)
    wide, narrow = (
        scores(fit(train, task="regression", precision=bits, accumulators="feature"), train)
        for bits in (32, 16)
    )
    assert np.std(wide - narrow) < 0.03 * np.std(wide)


def test_long_steps_on_many_threads_widen_the_range(monkeypatch):
    monkeypatch.setattr("ffmcli.scoring.meter.CLEAR_LOSS", np.inf)  # such steps make a bad model
    train = clicks("train", 20_000)
    options = {"precision": 16, "epochs": 2, "threads": 8, "l2": 0}
    plain, heavy = fit(train, **options), fit(train, learning_rate=6, **options)
    vectors = heavy.weights.vectors[:]
    assert heavy.settings.vector_unit > plain.settings.vector_unit
    assert 2**15 * plain.settings.vector_unit < np.abs(vectors).max()
    assert np.abs(vectors).max() < (2**15 - 1) * heavy.settings.vector_unit


@pytest.mark.parametrize(
    "flags", [(), ("--average",), ("--model", "fm", "--min-count", 3), ("-r", 4, "-l", 0)], ids=str
)
def test_one_thread_gives_the_same_bytes_and_resumes_exactly(flags):
    common = "train", "-s", 1, "--precision", 16, *flags, clicks("data", 1000)
    ffm(*common, "four", "-t", 4)
    ffm(*common, "two", "-t", 2)
    ffm(*common, "resumed", "-t", 2, "--init", "two")
    assert learned_bytes("resumed") == learned_bytes("four")


def test_a_model_goes_on_in_either_precision():
    first = fit(TRAIN, precision=16, epochs=2)
    wide = fit(TRAIN, old=first, precision=32, epochs=2)
    narrow = fit(TRAIN, old=wide, precision=16, epochs=2)
    assert (wide.settings.vector_unit, narrow.settings.precision) == (None, 16)
    straight = fit(TRAIN, accumulators="feature", epochs=6)
    assert log_loss(narrow, TEST) == pytest.approx(log_loss(straight, TEST), abs=0.002)


def test_auto_stop_restores_the_best_epoch_from_before_a_widening():
    options = {"precision": 16, "learning_rate": 3, "l2": 0, "norm": True}
    log, train, valid = Log(), clicks("train", 500), clicks("valid", seed=1)
    stopped = fit(train, valid, log, auto_stop=True, epochs=40, patience=39, **options)
    direct = fit(train, epochs=stopped.epochs, **options)
    assert stopped.epochs < len(log.epochs)
    np.testing.assert_array_equal(stopped.weights.vectors[:], direct.weights.vectors[:])


def test_the_file_holds_plain_floats_that_the_released_reader_scores_rightly():
    ffm("train", "--precision", 16, "-t", 3, TRAIN, "model")
    assert load_file("model")["vectors"].dtype == np.float32
    facts = ffm_json("info", "model")
    assert (facts["precision"], facts["weight_bits"]) == (16, 32)
    names = {}
    reader = (ROOT / "tests/released/0.1.0/numpy-reader.txt").read_text()
    exec(reader, names)
    score = names["scorer"](names["read_model"]("model"))
    expected = [score(row) for row in read_rows(TEST)[1][:50]]
    found = numbers(ffm("predict", "--raw", TEST, "model").stdout)[:50]
    np.testing.assert_allclose(found, np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize("change", [None, "average", "edited", "beyond the range"])
def test_scoring_packs_the_vectors_only_if_that_is_exact(change):
    save_model(fit(TRAIN, precision=16, epochs=2, average=change == "average"), "model")
    if change in ("edited", "beyond the range"):
        model = load_model("model").copy()
        unit = model.settings.vector_unit
        model.weights.vectors[-1, 0, 0, 0] = 0.3 * unit if change == "edited" else 2**16 * unit
        save_model(model, "model")
    loaded, plain = load_for_scoring("model", Ledger(1 << 32), packed=True), load_model("model")
    assert isinstance(loaded.weights.vectors, FixedPointVectors) == (change is None)
    np.testing.assert_array_equal(loaded.weights.vectors[:], plain.weights.vectors)
    np.testing.assert_allclose(scores(loaded, TEST, threads=4), scores(plain, TEST), atol=1e-5)


def test_python_tables_and_tuning_work_in_16_bits():
    table = SAMPLES / "clicks.csv"
    model = ffmcli.train(table, label="clicked", precision=16, epochs=2, threads=1)
    expected = model.predict(table)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(table), expected, 1e-5)
    assert ffmcli.train(table, init=model, epochs=1).info()["precision"] == 16
    ffm("tune", "--precision", 16, "--trials", 3, "-t", 3, TRAIN, "tuned")
    assert ffm_json("info", "tuned")["precision"] == 16


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--model", "linear"), "has none"),
        (("--accumulators", "weight"), "needs --accumulators feature"),
        (("--cluster", "local:1"), "does not work on a cluster"),
    ],
)
def test_what_16_bits_cannot_do_is_refused(flags, cause):
    assert cause in refusal("train", "--precision", 16, *flags, TRAIN, "model", status=2)
