"""Real clusters of worker processes, on loopback."""

import gzip
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import distributed
import numpy as np
import psutil
import pytest
from helpers import SAMPLES, Log, ffm, ffm_json, fit, log_loss, refusal, scores, start, write

import ffmcli
from ffmcli.cluster import crew, mixing, shard
from ffmcli.cluster.training import train_on
from ffmcli.core.options import Options

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


def three_workers():
    return distributed.Client(
        n_workers=3, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
        set_as_default=False,
    )  # fmt: skip


@pytest.fixture(scope="module")
def client():
    with three_workers() as client:
        yield client


@pytest.fixture
def doomed_client():
    with three_workers() as client:
        yield client


def split(path, count, header=False):
    lines = Path(path).read_text().splitlines(True)
    top, lines = lines[:header], lines[header:]
    Path("parts").mkdir()
    for number in range(count):
        text = "".join(top + lines[number::count])
        write(f"parts/part-{number}{Path(path).suffix}.gz", gzip.compress(text.encode()))
    return "parts"


def train(client, data, valid=None, log=None, **options):
    return train_on(client, data, valid and str(valid), Options.of(**options), log or Log())


def counts(model):
    return dict(zip(model.vocabulary.ids.tolist(), model.vocabulary.counts.tolist(), strict=True))


def test_learns_as_one_machine_does(client):
    log, single = Log(), Log()
    alone = fit(TRAIN, TEST, single, epochs=16)
    model = train(client, split(TRAIN, 6), TEST, log, epochs=16)
    assert counts(model) == counts(alone)
    best, best_alone = (min(e.validation["logloss"] for e in each.epochs) for each in (log, single))
    assert best < best_alone + 0.002
    assert log.epochs[-1].validation["logloss"] == pytest.approx(log_loss(model, TEST))
    # Accumulators are sums over all the rows, as on one machine.
    np.testing.assert_allclose(model.accumulators.linear, alone.accumulators.linear, rtol=0.3)


def test_a_feature_of_one_part_keeps_all_that_it_learned(client):
    Path("parts").mkdir()
    for part in range(3):
        write(f"parts/{part}", f"{part % 2} 0:{part}:1\n" * 300)
    model = train(client, "parts", model="linear", epochs=3)
    assert np.sign(scores(model, write("test", "0:0:1\n0:1:1\n0:2:1\n"))).tolist() == [-1, 1, -1]


def test_auto_stop_checkpoint_and_init(client):
    log, parts = Log(), split(TRAIN, 3)
    model = train(
        client,
        parts,
        None,
        log,
        epochs=30,
        auto_stop=True,
        learning_rate=2,
        l2=0,
        patience=1,
        checkpoint="last",
    )
    best = min(log.epochs, key=lambda epoch: epoch.validation["logloss"])
    assert model.epochs == best.number == ffm_json("info", "last")["epochs"] - 1
    again = train(client, parts, epochs=model.epochs, valid_fraction=0.1, learning_rate=2, l2=0)
    np.testing.assert_array_equal(scores(model, TEST), scores(again, TEST))

    first = ffmcli.train(parts, epochs=1, cluster=client)
    both, at_once = (
        ffmcli.train(parts, epochs=epochs, init=old, cluster=client)
        for epochs, old in ((1, first), (2, None))
    )
    np.testing.assert_allclose(both.predict(TEST), at_once.predict(TEST), atol=1e-4)


def test_tables_get_one_encoding(client):
    options = {
        "label": "device",
        "task": "multiclass",
        "ignore": "id",
        "multi": "topics=|",
        "epochs": 1,
    }
    model = train(
        client, split(SAMPLES / "clicks.csv", 4, header=True), SAMPLES / "clicks.csv", **options
    )
    alone = fit(SAMPLES / "clicks.csv", **options)
    assert (model.encoding, counts(model)) == (alone.encoding, counts(alone))


@pytest.mark.parametrize(
    ("method", "victims"),
    [("learn", 1), ("write_slice", 1), ("measure", 2), ("learn", 3), ("read", 1)],
)
def test_a_lost_worker_changes_nothing(doomed_client, monkeypatch, method, victims):
    """The workers die inside `method`, after its work. Each epoch has several rounds and waves."""
    monkeypatch.setattr(mixing, "MIXING_SHARE", 1e6)
    monkeypatch.setattr(mixing, "MOST_ROUNDS", 2)
    monkeypatch.setattr(mixing, "WAVE_BYTES", 9000)
    monkeypatch.setattr(crew, "RESTART_SECONDS", 0.5)  # so that a survivor has to take over
    client, parts, log, folder = doomed_client, split(TRAIN, 3), Log(), os.getcwd()
    expected = train(client, parts, TEST, epochs=2)
    original = getattr(shard.Shard, method)

    def dying(self, *sent, **details):
        result = original(self, *sent, **details)
        number = int(self.assignment.train.paths[0][-len("0.ffm.gz")])
        mark = Path(folder, f"died-{number}")
        if number < victims and not mark.exists() and (method == "read" or self.kept_round == 3):
            mark.touch()
            os._exit(1)
        return result

    replacement = SimpleNamespace(**{**vars(shard.Shard), method: dying})
    monkeypatch.setattr("ffmcli.cluster.mixing.Shard", replacement)
    monkeypatch.setattr("ffmcli.cluster.training.Shard", replacement)
    model = train(client, parts, TEST, log, epochs=2)
    assert len(list(Path().glob("died-*"))) == victims
    assert "lost a worker" in log.warnings[0]
    assert counts(model) == counts(expected)
    np.testing.assert_array_equal(model.weights.vectors, expected.weights.vectors)
    np.testing.assert_array_equal(model.weights.bias, expected.weights.bias)


def test_the_commands_on_a_running_cluster(client):
    address, parts = client.scheduler.address, split(TRAIN, 4)
    ffm("train", "--cluster", address, "-t", 2, "--history", "log", "parts/*.gz", "model")
    assert "mixing_seconds" in Path("log").read_text()
    report = ffm("predict", "--cluster", address, parts, "model", "scores/").stdout
    alone = ffm("predict", parts, "model")
    files = sorted(Path("scores").iterdir())
    assert [file.name for file in files] == [
        "_SUCCESS",
        *(f"part-{n}.ffm.gz.out" for n in range(4)),
    ]
    assert ("".join(file.read_text() for file in files), report) == (alone.stdout, alone.stderr)

    write("parts/part-9", "1 0:1:1\n0 0:2:x\n")
    assert "part-9:2: the value" in refusal("train", "--cluster", address, parts, "other")
    with pytest.raises(ffmcli.DataError, match="part-9:2"):
        ffmcli.predict_parts(parts, "model", "scores", cluster=client)
    assert sorted(Path("scores").iterdir()) == files
    with pytest.raises(ffmcli.FfmError, match="empty folder"):
        ffmcli.predict_parts(TEST, "model", "scores", cluster=client)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["local:2", "--average", TRAIN], "--average does not work on a cluster"),
        (["local:2", "--weights", TEST, TRAIN], "--weights does not work"),
        (["local:2", "-"], "pipe"),
        (["local:none", TRAIN], "local:N"),
    ],
)
def test_refusals(words, cause):
    assert cause in refusal("train", "--cluster", *words, "model", status=2)


def test_a_local_cluster_survives_a_kill_and_ends_on_ctrl_c():
    process = start(
        "train",
        "--cluster",
        "local:2",
        "-t",
        10**6,
        split(TRAIN, 2),
        "model",
        start_new_session=True,
    )
    try:
        process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        next(child for child in family if "spawn_main" in " ".join(child.cmdline())).kill()
        while b"lost a worker" not in (line := process.stderr.readline()):
            assert line
        for _ in range(20):  # more epochs than can have ended before the kill
            assert process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    finally:
        process.kill()
    assert (process.returncode, errors) == (130, b"")
    assert not Path("model").exists()
    assert not [child for child in psutil.wait_procs(family, 10)[1] if child.status() != "zombie"]
