"""Rows whose fields are numbered otherwise stop every job, and ids in several fields do not."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm_here, run, start, write

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
CLICKS = (SAMPLES / "tr.ffm").read_text().splitlines()[:1000]
MOVES = {
    "from 1": lambda field: field + 1,
    "one inserted": lambda field: field + (field > 0),
    "two swapped": lambda field: {0: 1, 1: 0}.get(field, field),
}


def renumbered(lines, move):
    return [re.sub(r" (\d+):", lambda found: f" {move(int(found[1]))}:", line) for line in lines]


def python_jobs(model, lines):
    return [
        lambda: model.predict(lines),
        lambda: model.evaluate(lines),
        lambda: ffmcli.train(lines, init=model),
        lambda: ffmcli.Learner(model).learn(lines),
    ]


@pytest.mark.parametrize("move", MOVES)
def test_moved_fields_stop_every_job(move):
    model, lines = ffmcli.train(CLICKS, "model", epochs=1), renumbered(CLICKS, MOVES[move])
    before, data = Path("model").read_bytes(), write("data", "\n".join(lines))
    for job in [
        *python_jobs(model, lines),
        lambda: ffm_here("predict", data, "model", "out"),
        lambda: ffm_here("learn", data, "model", "--init", "model", "--on-error", "skip"),
    ]:
        with pytest.raises(ffmcli.DataError, match=r"its field \d is the model's field \d"):
            job()
    assert Path("model").read_bytes() == before
    assert not Path("out").exists()
    run("ffm-predict", data, "model", "out")


@pytest.mark.parametrize("options", [{}, {"per_field_ids": True}])
def test_one_row_shows_a_count_from_1(options):
    model = ffmcli.train(CLICKS, epochs=1, **options)
    for job in python_jobs(model, renumbered(CLICKS[:1], MOVES["from 1"])):
        with pytest.raises(ffmcli.DataError, match="from 1 instead of 0"):
            job()


def test_a_pipes_first_rows_are_not_saved():
    ffmcli.train(CLICKS, "model", epochs=1)
    before = Path("model").read_bytes()
    flags = "--init", "model", "--on-error", "skip", "--predictions", "-"
    with start("learn", "-", "model", *flags) as process:
        for line in renumbered(CLICKS[:20], MOVES["from 1"]):
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            process.stdout.readline()
        assert b"other fields than the model" in process.communicate()[1]
    assert Path("model").read_bytes() == before


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fields", [(0, 1), (0, 1, 2), (1, 2)])
def test_ids_may_occur_in_several_fields(seed, fields):
    random = np.random.default_rng(seed)

    def games(count, fields):
        teams = (random.choice(60, len(fields), replace=False) for _ in range(count))
        rows = (" ".join(map("{}:{}:1".format, fields, each)) for each in teams)
        return [f"{at % 2} {row}" for at, row in enumerate(rows)]

    model = ffmcli.train(games(300, (0, 1, 2)), epochs=1, per_field_ids=False)
    for count in (1, 2, 10, 300):
        lines = games(count, fields)
        assert len(model.predict(lines)) == len(ffmcli.Learner(model).learn(lines)) == count
        assert ffmcli.train(lines, init=model, epochs=1).info()["epochs"] == 2


def test_models_that_do_not_know_or_use_their_fields_take_any():
    run("ffm-train", "-t", 1, write("data", "\n".join(CLICKS)), "libffm")
    continued = ffmcli.train(CLICKS, init="libffm", epochs=1)
    plain = ffmcli.train(CLICKS, model="fm", epochs=1)
    for model in ffmcli.load("libffm"), continued, plain:
        for lines in CLICKS, renumbered(CLICKS, MOVES["from 1"]):
            assert np.isfinite(model.predict(lines)).all()
