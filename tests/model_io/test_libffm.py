"""libffm's model file and commands, against their definitions."""

import re
import struct
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm, ffm_json, numbers, read_rows, refusal, run, sigmoid, write

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


def read_model(path):
    content = Path(path).read_bytes()
    ids, fields, factors, norm = struct.unpack_from("<iii?", content)
    stored = np.frombuffer(content, "<f4", offset=13).reshape(ids, fields, -1, 2, 4)
    return stored[..., 0, :].reshape(ids, fields, -1), stored[..., 1, :], factors, norm


def libffm_predictions(path, data):
    vectors, _, _, norm = read_model(path)
    for row in read_rows(data)[1]:
        known = [entry for entry in row if entry[0] < vectors.shape[1] and entry[1] < len(vectors)]
        pairs = combinations(known, 2)
        score = sum(vectors[a, g] @ vectors[b, f] * x * y for (f, a, x), (g, b, y) in pairs)
        yield sigmoid(score / (sum(value**2 for _, _, value in row) if norm else 1))


@pytest.mark.parametrize(("factors", "norm"), [(4, True), (5, False), (9, True)])
def test_we_read_a_model_laid_out_as_libffms(factors, norm):
    weights = np.zeros((70, 6, -(-factors // 4) * 4), "<f4")  # some ids and a field are unseen
    weights[..., :factors] = np.random.default_rng(0).normal(0, 0.3, (70, 6, factors))
    quads = weights.reshape(70, 6, -1, 4)
    stored = np.stack([quads, np.ones_like(quads)], axis=3)
    write("model", struct.pack("<iii?", 70, 6, factors, norm) + stored.tobytes())
    expected = list(libffm_predictions("model", TEST))
    np.testing.assert_allclose(numbers(ffm("predict", TEST, "model").stdout), expected, atol=1e-5)
    assert ffm_json("info", "model")["format"] == "libffm"
    assert "truncated" in refusal("info", write("cut", Path("model").read_bytes()[:-1]))


def test_a_libffm_script_runs_unchanged():
    table = run("ffm-train", "-l", 0.0001, "-k", 5, "-t", 3, "-r", 0.1, "-s", 2, "-p", TEST, TRAIN)
    header, *lines = table.stdout.splitlines()
    assert header == "iter   tr_logloss   va_logloss      tr_time"
    assert all(re.fullmatch(r"   \d( {6}0\.\d{5}){2} +\d+\.\d", line) for line in lines)
    printed = run("ffm-predict", TEST, "tr.ffm.model", "out").stdout
    assert printed == f"logloss = {lines[2].split()[2]}\n"
    expected = list(libffm_predictions("tr.ffm.model", TEST))
    np.testing.assert_allclose(np.loadtxt("out"), expected, atol=1e-5)


def test_auto_stop_ends_at_the_first_rise():
    lines = run(
        "ffm-train", "--auto-stop", "-t", 99, "-p", TEST, TRAIN, "model"
    ).stdout.splitlines()
    losses = [line.split()[2] for line in lines[1:-1]]
    assert losses[:-1] == sorted(losses[:-1], reverse=True)
    assert len(lines[-2].split()) == 3
    assert lines[-1] == f"Auto-stop. Use model at {len(losses) - 1}th iteration."
    assert run("ffm-predict", TEST, "model", "out").stdout == f"logloss = {losses[-2]}\n"
    assert "-p" in run("ffm-train", "--auto-stop", TRAIN, status=1).stderr


def test_an_unseen_id_keeps_libffms_starting_weights():
    run("ffm-train", "-k", 9, write("data", "1 0:0:1 1:500:1\n"), "model")
    weights, accumulators, _, _ = read_model("model")
    unseen = weights[1:500, :, :9]
    assert 0 <= unseen.min() < 0.001
    assert 0.332 < unseen.max() < 1 / 3
    assert not weights[..., 9:].any()
    assert (accumulators[1:500] == 1).all()


def test_libffms_label_rule_and_blank_lines():
    run("ffm-train", "-t", 50, write("data", "5 0:0:1 1:1:1\n0.9 0:2:1 1:3:1\n" * 20), "model")
    run("ffm-predict", write("rows", "1 0:0:1 1:1:1\n\n0 0:2:1 1:3:1\n"), "model", "out")
    positive, blank, negative = np.loadtxt("out")
    assert (positive > 0.9, blank, negative < 0.1) == (True, 0.5, True)


def test_ids_that_libffm_cannot_hold_are_refused():
    result = run("ffm-train", write("data", f"1 0:{2**40}:1 1:1:1\n"), "model", status=1)
    assert "ffm train stores only" in result.stderr
