"""An output replaces its own kind and nothing else, and keeps a private file private."""

import gzip
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import copy_samples, ffm_here, read_rows, run, write, write_rows
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.data.output_kinds import predictions_of
from ffmcli.io.outputs import open_output
from ffmcli.native.formatting import format_numbers

# The commands of a group may replace each other's output. OUT gets the group's suffix.
GROUPS = {
    "predictions.csv": [
        "predict te.ffm text OUT",
        "predict te.ffm text OUT --raw",
        "predict te.ffm sampled OUT --std",
        "predict ratings.csv classes OUT",
        "predict ratings.csv classes OUT --keep film,user",
        "predict ratings.csv stars OUT --keep film --raw --clip",
        "cv te.ffm -t 1 --folds 2 --predictions OUT",
        "learn te.ffm /dev/null --predictions OUT",
    ],
    "predictions.parquet": [
        "predict te.ffm text OUT --raw",
        "predict ratings.csv classes OUT --keep film",
    ],
    "predictions.tsv": ["predict ratings.csv stars OUT --keep film", "predict te.ffm text OUT"],
    "lists.csv": ["recommend ranker OUT", "recommend ranker OUT --top 1 --raw"],
    "lists.parquet": ["recommend ranker OUT"],
    "rows.ffm": [
        "convert clicks.csv OUT --label clicked --ignore id --multi topics=| --numeric bid",
        "convert clicks.csv OUT --label clicked --ignore id,topics",
    ],
    "stars.ffm": ["convert ratings.csv OUT --encoding-from stars"],
    "encoding.json": ["convert clicks.csv /dev/null --label clicked --save-encoding OUT"],
    "export.out": [f"export text OUT --to {to}" for to in ("json", "npz", "tsv", "onnx")],
    "libffm.out": ["export plain OUT --to libffm"],
    "shrunk.model": ["shrink text OUT", "shrink stars OUT"],
    "history.jsonl": [
        "train te.ffm /dev/null -t 1 --history OUT",
        "learn te.ffm /dev/null --history OUT",
    ],
    "plot.png": ["eval te.ffm text --plot OUT", "train te.ffm /dev/null -t 1 --plot OUT"],
    "plot.svg": ["explain te.ffm text --top 2 --plot OUT"],
}


def command(line, out):
    ffm_here(*(out if word == "OUT" else word for word in shlex.split(line)))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    copy_samples(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        ffmcli.train("te.ffm", "text", epochs=1)
        ffmcli.train("te.ffm", "plain", epochs=1, linear=False)
        ffmcli.train("te.ffm", "sampled", epochs=8, solver="mcmc")
        ffmcli.train("ratings.csv", "stars", epochs=1, label="rating", task="regression")
        ffmcli.train("ratings.csv", "classes", epochs=1, label="genre", task="multiclass")
        ffmcli.train("plays.csv", "ranker", epochs=1, task="ranking", item="film")
        for name, lines in GROUPS.items():
            command(lines[0], name)
    return folder


def users_files():
    scores = pd.DataFrame({"user": range(20), "score": np.arange(20) % 5 + 0.5})
    scores.to_parquet("table")
    texts = [
        "notes\n",
        "0\n1\n" * 10,
        "3.5\n4\n1\n2.5\n",
        "1 101 200\n0 102 201\n",
        "".join(f"{n % 2} 0.{n}123457 0.{n}765431\n" for n in range(10)),
        "1 0:1:1 1:1:1\n",
        "1 user:a:1 item:b:1\n",
        "user,item,score\na,b,1\n",
        "name,rank,score\na,3,0.123456\nb,7,0.123457\n",
        "id,prediction_date\n1,2024-01-01\n",
        '{"epoch": 1700000000, "user": "a"}\n',
        scores.to_csv(index=False),
    ]
    random = np.random.default_rng(0)
    for values, digits in [
        (random.lognormal(size=(50, 1)), 6),
        (random.random((50, 1)), 8),
        (random.random((50, 5)), 6),
        (random.normal(size=(50, 2)), 6),
        (random.normal(size=(50, 2)), 10),
        (50 * random.normal(size=(50, 5)), 6),
        (random.normal(size=(50, 17)), 10),
    ]:
        texts.append(format_numbers(values, digits).decode())
    files = [Path(name).read_bytes() for name in ("table", "plays.csv", "classes", "tr.ffm")]
    packed = [gzip.compress(Path(name).read_bytes(), 1) for name in ("te.ffm", "stars")]
    return [*(text.encode() for text in texts), *files, *packed, b"PAR1 cut off"]


@pytest.mark.parametrize("name", GROUPS)
def test_a_command_replaces_only_its_own_kind(name, prepared):
    shutil.copytree(prepared, ".", dirs_exist_ok=True)
    lines, out = GROUPS[name], f"out{Path(name).suffix}"
    write(out, "")
    for line in [*lines, lines[0]]:
        os.utime(out, (0, 0))
        command(line, out)
        assert os.path.getmtime(out)
    others = [Path(each).read_bytes() for each in GROUPS if Path(each).stem != Path(name).stem]
    for content in [*others, *users_files()]:
        write(out, content)
        for line in lines[0], lines[-1]:
            with pytest.raises(ffmcli.FfmError, match="would be replaced"):
                command(line, out)
        assert Path(out).read_bytes() == content


def test_a_model_replaces_its_own_scores_of_many_classes(prepared):
    for flags in ["--raw"], ["--raw"], []:
        ffm_here("predict", prepared / "ratings.csv", prepared / "classes", "out", *flags)
    assert np.loadtxt("out").sum(axis=1) == pytest.approx(1, abs=1e-4)
    for _ in range(2):
        flags = "--init", prepared / "classes", "--predictions", "out", "--raw"
        ffm_here("learn", prepared / "ratings.csv", "/dev/null", *flags)


def test_convert_replaces_another_day_of_its_table_but_no_hashed_copy(samples):
    table = pd.read_csv("clicks.csv")
    words = "convert", "day.csv", "out", "--label", "clicked", "--ignore", "id"
    for day in table[:300], table[300:700]:
        day.to_csv("day.csv", index=False)
        ffm_here(*words)
        assert len(Path("out").read_text().splitlines()) == len(day)
    labels, rows = read_rows("out")
    write_rows("out", labels, [[(f, id * 7919 % 100_003, x) for f, id, x in row] for row in rows])
    with pytest.raises(ffmcli.FfmError, match="would be replaced"):
        ffm_here(*words)


def test_libffms_predict_leaves_data_alone(samples, click_model):
    assert "other data" in run("ffm-predict", "te.ffm", click_model, "tr.ffm", status=1).stderr


@given(st.integers(1, 30), st.integers(1, 30), st.integers(-30, 30), st.sampled_from([6, 10]))
def test_any_predictions_are_known_again(rows, columns, power, digits):
    values = np.random.default_rng(rows).random((rows, columns)) * 10.0**power
    if digits == 6:
        values /= 1 + values if columns == 1 else values.sum(axis=1, keepdims=True)
    values[1::4] = np.nan
    text = format_numbers(values, digits)
    assert predictions_of(columns).matches("out", text)
    assert predictions_of(columns).matches("out", text + b"0.1e")  # as a kill may leave it


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_file_is_private_while_it_is_rewritten(mode):
    os.chmod(write("file", "old"), mode)
    os.symlink("file", "link")
    with open_output("link") as file:
        assert os.fstat(file.fileno()).st_mode & 0o077 == 0
        file.write(b"new")
    assert (Path("file").read_text(), os.stat("file").st_mode & 0o777) == ("new", mode)


def test_a_group_that_cannot_be_kept_gives_no_other_group_access(monkeypatch):
    def stat(path, real=os.stat, **details):
        status = real(path, **details)
        return os.stat_result((*status[:5], 4242, *status[6:])) if path == "file" else status

    os.chmod(write("file", "old"), 0o640)
    monkeypatch.setattr(os, "stat", stat)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    with open_output("file") as file:
        file.write(b"new")
    assert os.stat("file").st_mode & 0o777 == 0o600


def test_a_clusters_folder_keeps_its_data_and_its_modes(samples, click_model):
    os.mkdir("scores")
    out = Path(shutil.copy("tr.ffm", "scores/te.ffm.out"))
    with pytest.raises(ffmcli.FfmError, match="would be replaced"):
        ffmcli.predict_parts("te.ffm", click_model, "scores", cluster="local:1")
    out.write_text("0.123456\n")
    out.chmod(0o600)
    ffmcli.predict_parts("te.ffm", click_model, "scores", cluster="local:1")
    assert (len(out.read_text().split()), out.stat().st_mode & 0o777) == (1000, 0o600)
