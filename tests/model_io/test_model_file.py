"""Our model file, read by others and damaged in many ways."""

import json
import zlib

import numpy as np
import pytest
import safetensors.numpy
from helpers import SAMPLES, ffm, ffm_json, read_rows, refusal, scores, write
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.model_io.model_file import parse_model
from ffmcli.util.errors import FfmError

TEST = SAMPLES / "te.ffm"
FEATURES = len({id for row in read_rows(SAMPLES / "tr.ffm")[1] for _, id, _ in row})


def test_the_safetensors_library_reads_it(click_model):
    tensors = safetensors.numpy.load_file(click_model)
    with safetensors.safe_open(click_model, "numpy") as file:
        description = json.loads(file.metadata()["ffmcli"])
    assert (description["format_version"], description["epochs"]) == (1, 5)
    assert tensors["vectors"].shape == tensors["vectors_accumulators"].shape == (FEATURES, 1, 7, 4)
    at = tensors["feature_ids"].tolist().index(80)
    assert (tensors["feature_counts"][at], tensors["feature_fields"][at]) == (5000, 5)
    assert tensors["crc32"].view("<u4")[0] == zlib.crc32(click_model.read_bytes()[:-4])


def test_info(click_model):
    facts = ffm_json("info", click_model)
    assert [facts[name] for name in ("model", "features", "fields", "epochs")] == [
        "ffm",
        FEATURES,
        7,
        5,
    ]
    assert "checksum: ok" in ffm("info", click_model).stdout


def test_info_finds_one_flipped_bit(click_model):
    content = bytearray(click_model.read_bytes())
    content[len(content) // 2] ^= 1
    assert "checksum does not match" in refusal("info", write("model", bytes(content)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model[:-100], "truncated"),
        (lambda model: model[:50], "truncated"),
        (lambda model: model + b"x", "extra bytes"),
        (lambda model: b"", "empty"),
        (lambda model: model.replace(b'version\\": 1', b'version\\": 9'), "newer release"),
        (lambda model: model.replace(b'factors\\": 4', b'factors\\": 9'), "damaged"),
        (lambda model: safetensors.numpy.save({"a": np.ones(3)}), "another program"),
        (lambda model: b"\x89PNG\r\n\x1a\n" + bytes(99), "not a model"),
    ],
)
def test_a_bad_model_is_named(click_model, change, cause):
    assert cause in refusal("predict", TEST, write("model", change(click_model.read_bytes())))


def test_missing_and_swapped_arguments(click_model):
    assert "does not exist" in refusal("predict", TEST, "nothing")
    assert "swapped" in refusal("predict", click_model, TEST)
    assert "swapped" in refusal("train", click_model, "new")


@given(st.lists(st.tuples(st.integers(0, 1600), st.sampled_from(b'0189-[],"ex\0')), min_size=1))
def test_a_changed_header_loads_rightly_or_is_refused(click_model, changes):
    content = bytearray(click_model.read_bytes())
    for position, byte in changes[:2]:
        content[position] = byte
    try:
        result = scores(parse_model(bytes(content)), TEST)
    except FfmError:
        return
    assert np.isfinite(result).all()
