"""A damaged model is refused, wherever the damage is and however the model is loaded."""

import gzip
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, refusal, write

import ffmcli
from ffmcli.model_io import checksums
from ffmcli.model_io.container import read_header
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.util.memory import Ledger

TEST = SAMPLES / "te.ffm"
BUDGET = Ledger(1 << 32)
LOADERS = {
    "copied": ffmcli.load,
    "mapped": lambda path: ffmcli.load(path, mmap=True),
    "compressed": lambda path: ffmcli.load(write("gz", gzip.compress(Path(path).read_bytes(), 1))),
    "scoring": lambda path: load_for_scoring(path, BUDGET),
    "packed": lambda path: load_for_scoring(path, BUDGET, packed=True),
    "learner": ffmcli.Learner,
}


def damaged(content, tensor):
    header, start = read_header(content)
    copy = bytearray(content)
    copy[start + header[tensor]["data_offsets"][0]] ^= 1
    return bytes(copy)


@pytest.mark.parametrize("precision", [16, 32])
@pytest.mark.parametrize("loader", LOADERS)
def test_a_flipped_bit_is_found_in_every_tensor(loader, precision, monkeypatch):
    monkeypatch.setattr(checksums, "JOB_BYTES", 5000)
    monkeypatch.setattr(checksums, "CACHED_BYTES", 999)
    ffmcli.train(TEST, "model", epochs=1, precision=precision)
    content = Path("model").read_bytes()
    assert zlib.crc32(content[:-4]).to_bytes(4, "little") == content[-4:]
    assert LOADERS[loader]("model")
    for name, entry in read_header(content)[0].items():
        if name != "__metadata__" and np.prod(entry["shape"]):
            with pytest.raises(ffmcli.ModelError, match="is damaged"):
                LOADERS[loader](write("bad", damaged(content, name)))


def test_commands_refuse_a_damaged_model():
    table = SAMPLES / "clicks.csv"
    ffmcli.train(table, "model", label="clicked", columns="site,ad", epochs=1)
    write("bad", damaged(Path("model").read_bytes(), "vectors"))
    write("small.csv", "site,ad\na,b\n")
    assert "checksum" in refusal("predict", "small.csv", "bad", "out")
    assert "checksum" in refusal("eval", table, "bad")
    assert "checksum" in refusal("convert", table, "out", "--encoding-from", "bad")
    with pytest.raises(ffmcli.ModelError, match="checksum"):
        ffmcli.predict_parts(table, "bad", "out", cluster="local:1")
    assert not Path("out").exists()


def test_a_damaged_pickle_is_refused(click_model):
    model = ffmcli.load(click_model)
    content = model.__getstate__()[0]
    with pytest.raises(ffmcli.ModelError, match="the pickled model is damaged"):
        pickle.loads(pickle.dumps(model).replace(content, damaged(content, "vectors")))


def test_damage_to_a_mapped_file_gets_no_fresh_checksum(click_model):
    content = click_model.read_bytes()
    model = ffmcli.load(write("model", content), mmap=True)
    with open("model", "r+b") as file:
        file.write(damaged(content, "vectors"))
    for use in (lambda m: m.save("new"), pickle.dumps, lambda m: ffmcli.train(TEST, init=m)):
        with pytest.raises(ffmcli.ModelError, match="is damaged"):
            use(model)
    assert not Path("new").exists()
