"""Real clusters of worker processes, on loopback."""

import asyncio
import gzip
import os
import signal
import socket
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import dask.config
import distributed
import numpy as np
import psutil
import pytest
import reference
from helpers import (
    SAMPLES,
    Log,
    ffm,
    ffm_json,
    fit,
    log_loss,
    refusal,
    scores,
    sigmoid,
    start,
    write,
)

import ffmcli
from ffmcli.cluster import connection, mixing, pool, shard, watching
from ffmcli.cluster.training import train_on
from ffmcli.model.solvers import SGD
from ffmcli.options.options import Options
from ffmcli.training.solvers import SOLVERS
from ffmcli.training.solvers.gradient import GradientSolver

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


@pytest.fixture(scope="module", autouse=True)
def cheap_workers():
    """Workers are forked with their modules loaded, and watch neither themselves nor the host."""
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        "distributed.worker.profile.enabled": False,
        "distributed.admin.system-monitor.interval": "1h",
        "distributed.admin.tick.interval": "1s",
    }
    with dask.config.set(settings):
        modules = ["distributed", "ffmcli.cluster.training", "pandas", "pytest"]
        distributed.utils.get_mp_context().set_forkserver_preload(modules)
        yield


def new_cluster(workers=3, **details):
    return distributed.Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        set_as_default=False,
        **details,
    )


@pytest.fixture(scope="module")
def shared_client():
    with new_cluster() as client:
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(3, timeout=60)  # a nanny restarts those that a test has killed
    return shared_client


@pytest.fixture
def inner_client(monkeypatch):
    """Its workers run in this process: they start at once, and a test can reach into them."""
    monkeypatch.setattr(pool, "RESTART_SECONDS", 0)
    with new_cluster(processes=False, protocol="tcp", memory_limit=0) as client:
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


def test_a_wild_value_stops_by_its_line(inner_client):
    lines = (f"{n % 5} 0:{n % 7}:1 1:9:{99999 if n == 6 else n % 4}\n" for n in range(600))
    parts = split(write("data.ffm", "".join(lines)), 3)
    with pytest.raises(ffmcli.DataError, match=r"part-0.ffm.gz:3: the value 99999"):
        train(inner_client, parts, task="regression")


def test_learns_as_one_machine_does(client):
    log, single = Log(), Log()
    alone = fit(TRAIN, TEST, single, epochs=10)
    model = train(client, split(TRAIN, 6), TEST, log, epochs=10)
    assert counts(model) == counts(alone)
    best, best_alone = (min(e.validation["logloss"] for e in each.epochs) for each in (log, single))
    assert best < best_alone + 0.002
    assert log.epochs[-1].validation["logloss"] == pytest.approx(log_loss(model, TEST))
    # Accumulators are sums over all the rows, as on one machine.
    np.testing.assert_allclose(model.accumulators.linear, alone.accumulators.linear, rtol=0.3)


def test_priors_keep_many_epochs_from_overfitting(client):
    parts, options = split(TRAIN, 2), {"epochs": 8, "learning_rate": 0.6}
    alone = log_loss(fit(TRAIN, **options), TEST)
    learned, fixed = (log_loss(train(client, parts, l2=l2, **options), TEST) for l2 in (None, 2e-5))
    assert learned < alone + 0.01 < fixed - 0.01


def test_mixing_follows_its_definition(client):
    """A part repeats one row, so the order of its steps does not matter."""
    parts = [(12, 1, [0, 1]), (5, 0, [0, 2]), (2, 0, [0, 1])]  # rows, label, features
    Path("parts").mkdir()
    for rows, label, (a, b) in parts:
        write(f"parts/{rows}", f"{label} 0:{a}:1 1:{b}:1\n" * rows)
    log = Log()
    model = train(client, "parts", None, log, model="linear", epochs=2, norm=False, l2=1e-3)
    settings = replace(model.settings, learning_rate=1.7 * model.settings.learning_rate)

    # Columns: the three features, and the bias.
    uses = np.array([[12, 12, 0, 12], [5, 0, 5, 5], [2, 2, 0, 2]])
    spreads = np.array([19**2 / (144 + 25 + 4), 14**2 / (144 + 4), 1, 3])
    start = fit("parts", model="linear", epochs=1, learning_rate=1e-12).weights.bias[0]
    state = np.array([[0, 0, 0, start], settings.accumulator_start / spreads])
    for epoch in log.epochs:
        copies, loss = np.array([state] * 3), 0
        for copy, (rows, label, features) in zip(copies, parts, strict=True):
            weights, sums = (
                reference.Parameters(own[3:], own[:3], np.ones((3, 1, 1))) for own in copy
            )
            row = [(field, feature, 1) for field, feature in enumerate(features)]
            for _ in range(rows):
                (score,) = reference.score(weights, row, "linear")
                loss += np.logaddexp(0, score) - label * score
                reference.step(weights, sums, row, sigmoid(score) - label, settings)
        state = (copies * uses[:, None]).sum(axis=0) / uses.sum(axis=0)
        assert epoch.loss == pytest.approx(loss / 19, rel=1e-4)
    order = np.argsort(model.vocabulary.ids)
    for found, expected in ((model.weights, state[0]), (model.accumulators, state[1] * spreads)):
        np.testing.assert_allclose([*found.linear[order, 0], *found.bias], expected, rtol=1e-4)


def test_one_worker_with_several_rounds_learns_each_row_once(client, monkeypatch):
    monkeypatch.setattr(mixing, "MIXING_SHARE", 1e6)
    rows = write("rows", "".join(f"{id % 2} 0:{id}:1\n" for id in range(64)))
    log = Log()
    model = train(client, rows, None, log, model="linear", epochs=1, learning_rate=1e-3)
    assert "1 worker, mixing 8 times an epoch" in log.notes
    gains = model.accumulators.linear - model.settings.accumulator_start
    np.testing.assert_allclose(gains, 0.5**2, rtol=0.05)  # the slope of one step, squared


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


@pytest.fixture(scope="module")
def undisturbed():
    """Keeps the model that no lost worker may change, so that it is trained once."""
    return {}


@pytest.mark.parametrize(
    ("method", "victims"),
    [("learn", 1), ("write_slice", 1), ("measure", 2), ("learn", 3), ("read", 1)],
)
def test_a_lost_worker_changes_nothing(client, undisturbed, monkeypatch, method, victims):
    """The workers die inside `method`, after its work. Each epoch has several rounds and waves."""
    monkeypatch.setattr(mixing, "MIXING_SHARE", 1e6)
    monkeypatch.setattr(mixing, "MOST_ROUNDS", 2)
    monkeypatch.setattr(mixing, "WAVE_BYTES", 9000)
    monkeypatch.setattr(pool, "RESTART_SECONDS", 0)  # so that a survivor has to take over
    parts, log, folder = split(TRAIN, 3), Log(), os.getcwd()
    if not undisturbed:
        undisturbed["model"] = train(client, parts, TEST, epochs=2)
    expected = undisturbed["model"]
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


async def take_away(how, worker, scheduler):
    if how == "pause":
        worker.status = distributed.Status.paused
    elif how == "silence":
        worker.periodic_callbacks["heartbeat"].stop()
        for name in ("compute-task", "acquire-replicas"):
            worker.stream_handlers[name] = lambda **_: None
        for name in ("get_data", "update_data", "run"):
            worker.handlers[name] = lambda **_: asyncio.sleep(60)
    elif how == "lifetime":
        await worker.close_gracefully()
    else:
        return await scheduler.retire_workers(
            [worker.address], close_workers=how == "close", remove=how != "drain"
        )


def disturb(client, monkeypatch, how, owner, name):
    """Take a worker away at the first call of `owner.name`. The list gets a future of that."""
    original, taken = getattr(owner, name), []
    if how in ("pause", "silence"):
        monkeypatch.setattr(watching, "silence_seconds", lambda: 3)

    def disturbed(*arguments, **details):
        if not taken:
            worker, scheduler = client.cluster.workers[0], client.cluster.scheduler
            work = take_away(how, worker, scheduler)
            taken.append(asyncio.run_coroutine_threadsafe(work, client.loop.asyncio_loop))
            client.nthreads()  # a round trip, so that it has begun
        return original(*arguments, **details)

    monkeypatch.setattr(owner, name, disturbed)
    return taken


@pytest.mark.parametrize(
    ("how", "stage"),
    [
        ("close", "run_round"),
        ("retire", "begin"),
        ("drain", "measure"),
        ("lifetime", "mix"),
        ("pause", "mix"),
        ("silence", "begin"),
    ],
)
def test_a_retired_or_stalled_worker_changes_nothing(inner_client, monkeypatch, how, stage):
    client, parts, log, expected_log = inner_client, split(TRAIN, 3), Log(), Log()
    expected = train(client, parts, parts, expected_log, epochs=1)
    taken = disturb(client, monkeypatch, how, mixing.ClusterSolver, stage)
    model = train(client, parts, parts, log, epochs=1)
    assert "lost a worker" in log.warnings[0]
    np.testing.assert_array_equal(model.weights.vectors, expected.weights.vectors)
    assert log.epochs[0].validation == expected_log.epochs[0].validation
    taken[0].result(30)  # Dask could finish retiring it


@pytest.mark.parametrize("how", ["drain", "pause", "silence"])
def test_prediction_outlives_a_worker(inner_client, monkeypatch, click_model, how):
    parts = split(TEST, 5)
    disturb(inner_client, monkeypatch, how, inner_client, "submit")
    with pytest.warns(ffmcli.FfmWarning, match="lost a worker"):
        ffmcli.predict_parts(parts, click_model, "scores", cluster=inner_client, raw=True)
    found = np.concatenate([np.loadtxt(path) for path in sorted(Path("scores").glob("*.out"))])
    np.testing.assert_allclose(found, ffmcli.load(click_model).predict(parts, raw=True), atol=1e-6)


def test_a_silent_scheduler_is_an_error(inner_client, monkeypatch):
    monkeypatch.setattr(watching, "silence_seconds", lambda: 0.5)
    handlers = inner_client.cluster.scheduler.handlers
    monkeypatch.setitem(handlers, "identity", lambda **_: asyncio.sleep(60))
    with pytest.raises(ffmcli.FfmError, match=r"scheduler has not answered for 0\.5 seconds"):
        train(inner_client, str(TRAIN))


def test_a_cluster_without_workers_is_an_error(monkeypatch):
    monkeypatch.setattr(watching, "WORKER_SECONDS", 0)
    with new_cluster(0) as client, pytest.raises(ffmcli.FfmError, match="no running worker"):
        train(client, str(TRAIN))


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_server_that_never_answers_is_an_error(monkeypatch, scheme):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        tls_settings(*certificate("own")),
        pytest.raises(ffmcli.FfmError, match=r"cannot join .* does not answer"),
    ):
        train(f"{scheme}://127.0.0.1:{server.getsockname()[1]}", str(TRAIN))


def certificate(name):
    """Paths of a CA, a certificate and its key. The certificate is its own CA."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    files = f"-subj /CN={name} -out {name}.pem -keyout {name}.key"
    subprocess.run(f"{command} {files}".split(), check=True, capture_output=True)
    return f"{name}.pem", f"{name}.pem", f"{name}.key"


def tls_settings(ca, cert, key):
    own = {"cert": cert, "key": key}
    settings = {"ca-file": ca, "client": own, "worker": own, "scheduler": own}
    return dask.config.set({f"distributed.comm.tls.{name}": v for name, v in settings.items()})


def test_tls_works_and_its_faults_are_named(client):
    own, other = certificate("own"), certificate("other")
    with tls_settings(*own):
        secure = new_cluster(1, processes=False, protocol="tls", security=distributed.Security())
    with secure:
        address = secure.scheduler.address
        with tls_settings(*own):
            assert train(address, str(TRAIN), epochs=1).epochs == 1
        for target, files, cause in [
            (address, (None, None, None), "TLS needs certificates"),
            (address, (own[0], "absent.pem", own[2]), "cannot load .*absent.pem"),
            (address, (*own[:2], other[2]), "cannot load .*mismatch"),
            (address, other, r"TLS failed \(self.signed"),
            (address.replace("tls:", "tcp:"), own, "use a tls:// address"),
            (client.scheduler.address.replace("tcp:", "tls:"), own, "scheduler use TLS"),
        ]:
            with tls_settings(*files), pytest.raises(ffmcli.FfmError, match=cause):
                train(target, str(TRAIN))


@pytest.mark.parametrize(
    ("victim", "data", "model"),
    [
        ("scores/a.out", "a", "scores/a.out"),
        ("scores/_SUCCESS", "a", "scores/_SUCCESS"),
        ("scores/a.out", "a", "link"),
        ("scores/link.out", "link", None),
    ],
)
def test_predictions_never_replace_an_input(client, click_model, victim, data, model):
    Path("scores").mkdir()
    content = (click_model if model else TEST).read_bytes()
    write("a", TEST.read_bytes())
    Path("link").symlink_to(write(victim, content))
    with pytest.raises(ffmcli.FfmError, match="also an input"):
        ffmcli.predict_parts(data, model or click_model, "scores", cluster=client)
    assert Path(victim).read_bytes() == content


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
    assert "".join(file.read_text() for file in files) == alone.stdout
    assert f"scored 5,000 rows\n{report}" == alone.stderr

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


def test_a_solver_without_gradient_steps_is_refused(client, monkeypatch):
    class OtherSolver(GradientSolver):
        pass

    monkeypatch.setitem(SOLVERS, SGD, OtherSolver)
    with pytest.raises(ffmcli.OptionError, match="--solver sgd does not work on a cluster"):
        ffmcli.train(TRAIN, cluster=client, solver="sgd", epochs=1)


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
    assert (process.returncode, errors) == (-signal.SIGINT, b"")
    assert not Path("model").exists()
    assert not [child for child in psutil.wait_procs(family, 10)[1] if child.status() != "zombie"]


def test_workers_drop_ignored_fields_and_use_side_tables(inner_client, samples):
    split("tr.ffm", 3)
    model = ffmcli.train("parts", cluster=inner_client, ignore="1-6", epochs=1)
    assert (model.info()["fields"], model.info()["ignored_fields"]) == (1, [*"123456"])
    options = {"label": "rating", "task": "regression", "epochs": 1}
    model = ffmcli.train("events.csv", "model", join=["users.csv", "films.csv"], **options)
    update = write("update.csv", "user,age\nu016,senior\n")
    ffmcli.predict_parts("events.csv", "model", "out", cluster=inner_client, join=update)
    expected = model.predict("events.csv", join=update)
    np.testing.assert_allclose(np.loadtxt("out/events.csv.out"), expected, rtol=1e-8)
    assert expected[0] != model.predict("events.csv")[0]


def test_parts_that_are_sorted_by_label_train_as_on_one_machine(client):
    lines = sorted(TRAIN.read_text().splitlines(True))
    Path("parts").mkdir()
    for number in range(3):
        write(f"parts/{number}", "".join(lines[number * 1667 :][:1667]))
    log, options = Log(), Options.of(threads=1, valid_fraction=0.1)
    model = train_on(client, "parts", None, options, log)
    assert "each worker takes rows from all" in log.notes[0]
    assert model.labels.rows == 4500
    assert log_loss(model, TEST) < log_loss(fit(TRAIN, valid_fraction=0.1), TEST) + 0.01


def test_restarting_ids_and_raw_counts_on_a_cluster(client):
    random = np.random.default_rng(0)
    Path("parts").mkdir()
    for number in range(3):
        rows = random.integers(20, size=(1500, 3))
        lines = (f"{int(a > b)} 0:{a}:1 1:{b}:1 2:99:{1000 * (c + 1)}\n" for a, b, c in rows)
        write(f"parts/{number}", "".join(lines))
    model = train_on(client, "parts", None, Options.of(threads=1), Log())
    assert model.vocabulary.per_field_ids
    assert log_loss(model, "parts/0") < 0.3
