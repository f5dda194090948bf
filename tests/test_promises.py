"""This build against what each release did, as tests/released/pin.py recorded it.

A release's commands, flags, output formats and functions keep working, and its models, encodings
and pickles keep opening. Only public names are used here, so the rest is free to move.
"""

import json
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ffm, run
from released import observe

import ffmcli

RELEASED = Path(__file__).parent / "released"
RELEASES = sorted(path.parent for path in RELEASED.glob("*/commands.json"))
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)(?![\w.])")
RELATIVE, ABSOLUTE = 2e-5, 2e-6  # kernels add in different orders
CHANGED = [("epochs", "15", "None")]  # defaults, with their upgrade step in the changelog
RERANKED = ["ffm similar ranking-table.model First --top 2"]  # likewise; their titles stay

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def pinned(name):
    """Run the test on each entry of each release's file of this name."""
    entries = [
        pytest.param(release, key, value, id=f"{release.name} {key}")
        for release in RELEASES
        for key, value in json.loads((release / f"{name}.json").read_text()).items()
    ]
    assert entries
    return pytest.mark.parametrize(("release", "key", "old"), entries)


def pinned_files(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RELEASED)))


def copy_files(release):
    shutil.copytree(release / "files", ".", dirs_exist_ok=True)


def decimals(number):
    digits, _, exponent = number.partition("e")
    return len(digits.partition(".")[2]) - int(exponent or 0)


def significant_digits(number):
    return len(re.sub(r"e.*|\D", "", number).lstrip("0"))


def assert_same_text(new, old, exact):
    """Equal, but for the padding of columns and the numbers' last digits, or all if not `exact`."""
    new, old = (NUMBER.split(re.sub(r"(?m)^ +| +(?= )", "", text)) for text in (new, old))
    assert "#".join(new[::2]) == "#".join(old[::2])
    new, old = new[1::2], old[1::2]
    # A small figure is written with an exponent, so only pairs in one notation compare.
    alike = [pair for pair in zip(new, old, strict=True) if ("e" in pair[0]) == ("e" in pair[1])]
    assert any(
        len({max((precision(pair[side]) for pair in alike), default=0) for side in (0, 1)}) == 1
        for precision in (decimals, significant_digits)
    )
    for now, then in zip(new, old, strict=True) if exact else ():
        if places := max(decimals(now), decimals(then), 0):
            slack = ABSOLUTE + 1.01 * 10**-places
            assert float(now) == pytest.approx(float(then), rel=RELATIVE, abs=slack)
        else:
            assert now == then


def assert_same(new, old, exact=True):
    """Compare JSON values. An object may gain keys."""
    assert isinstance(new, type(old)), (new, old)
    if isinstance(old, dict):
        assert old.keys() <= new.keys()
        for key, value in old.items():
            assert_same(new[key], value, exact)
    elif isinstance(old, list):
        for now, then in zip(new, old, strict=True):
            assert_same(now, then, exact)
    elif isinstance(old, str):
        assert_same_text(new, old, exact)
    elif exact and isinstance(old, float):
        assert new == pytest.approx(old, rel=RELATIVE, abs=ABSOLUTE)
    elif exact:
        assert new == old


def figures(text):
    return "\n".join(re.findall(r"(?m)^\w+ = .*", text))


@pinned("commands")
def test_commands_give_the_released_output(release, key, old):
    copy_files(release)
    exact = old["exact"]
    for step in old["steps"]:
        words, before = shlex.split(step["line"]), {path.name for path in Path().iterdir()}
        result = run(*words, status=step["status"])
        if "--json" in words:
            assert_same(json.loads(result.stdout), json.loads(step["stdout"]), exact)
        elif words[1] == "info":  # may gain lines
            lines = step["stdout"].splitlines()
            assert [line for line in result.stdout.splitlines() if line in lines] == lines
        elif key in RERANKED:
            now, then = result.stdout.splitlines(), step["stdout"].splitlines()
            assert (now[0].split(), len(now)) == (then[0].split(), len(then))
        elif words[1] == "tune":  # prints a command, with the options that won
            assert result.stdout.startswith("ffm train ")
            run(*shlex.split(result.stdout))
        else:
            assert_same_text(result.stdout, step["stdout"], exact)
        # Notes and errors may be reworded.
        assert_same_text(figures(result.stderr), figures(step["stderr"]), exact)
        assert ("error: " in result.stderr.lower()) == bool(step["status"])
        assert {path.name for path in Path().iterdir()} - before == step["files"].keys()
        for name, content in step["files"].items():
            assert_same(observe.content(name), content, exact)


@pinned("calls")
def test_python_gives_the_released_answers(release, key, old, monkeypatch):
    monkeypatch.chdir(release / "files")
    assert_same(observe.answer(key), old)


@pinned("functions")
def test_released_calls_still_fit_the_signatures(release, key, old):
    new = observe.parameters(pkgutil.resolve_name(key))
    positional = [each for each in old if each[1].startswith("POSITIONAL")]
    assert [name for name, *_ in new[: len(positional)]] == [name for name, *_ in positional]
    now = {name: rest for name, *rest in new}
    for name, kind, default in old:
        new_kind, new_default = now.pop(name)
        assert new_kind in (kind, "POSITIONAL_OR_KEYWORD")
        assert default in ("required", new_default) or (name, default, new_default) in CHANGED
    assert all(default != "required" or "VAR" in kind for kind, default in now.values())


@pinned("exceptions")
def test_exceptions_keep_their_bases(release, key, old):
    assert_same(observe.bases(pkgutil.resolve_name(key)), old)


@pinned("models")
def test_released_models_are_saved_and_continued(release, key, old):
    copy_files(release)
    (train, test), model = old, ffmcli.load(key)
    expected = model.predict(test)
    model.save("saved")
    np.testing.assert_array_equal(ffmcli.load("saved").predict(test), expected)
    if model.info().get("draws"):  # a sample cannot be continued
        return
    if model.info()["task"] == "ranking":  # which has no steps
        assert (
            ffmcli.train(train, init=key, epochs=1).info()["epochs"] == model.info()["epochs"] + 1
        )
        return
    # With steps too small to count, what was learned must still be there.
    continued = ffmcli.train(train, init=key, epochs=1, learning_rate=1e-9, threads=1)
    np.testing.assert_allclose(continued.predict(train), model.predict(train), rtol=1e-4)


@pinned_files("files/F*.pickle")
def test_released_estimators_are_saved_and_continued(path):
    copy_files(path.parents[1])
    estimator, (name, form) = observe.unpickle(path), path.stem.split("-")
    X, y = observe.examples(name, form, "train")
    predict = getattr(estimator, "decision_function", estimator.predict)
    before = predict(X)
    estimator.save("saved")
    np.testing.assert_allclose(ffmcli.load("saved").predict(X, raw=True), before, atol=1e-6)
    after = getattr(estimator.partial_fit(X, y), predict.__name__)(X)
    assert 1e-4 < np.abs(after - before).mean() < 0.5 * before.std()
    estimator.save("saved")
    np.testing.assert_allclose(ffmcli.load("saved").predict(X, raw=True), after, atol=1e-6)
    assert estimator.set_params(epochs=2).fit(X, y).n_iter_ == 2


@pinned_files("numpy-reader.txt")
@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("binary-{}.ffm", {}),
        ("binary-{}.ffm", {"min_count": 4, "negative_rate": 0.5}),
        ("binary-{}.ffm", {"average": True}),
        ("binary-{}.ffm", {"average": True, "init": "first"}),
        ("binary-{}.ffm", {"init": "pools.model"}),
        ("per-field-{}.ffm", {"per_field_ids": True, "min_count": 4}),
        ("multiclass-{}.ffm", {"task": "multiclass", "model": "linear", "min_count": 4}),
        ("regression-{}.ffm", {"task": "regression", "model": "fm", "min_count": 4}),
        ("regression-{}.ffm", {"task": "regression", "min_count": 4, "init": "first"}),
        ("shop-{}.csv", {"task": "regression", "label": "stars", "columns": "user,item,time"}),
    ],
    ids=str,
)
def test_the_released_numpy_reader_reads_new_models(path, data, options):
    copy_files(path.parent)
    train, test = data.format("train"), data.format("test")
    if options.get("init") == "first":  # so that the second run brings new rows and features
        ffmcli.train(Path(train).read_text().splitlines()[:40], "first", **options | {"init": None})
    ffmcli.train(train, "new", **options)
    text = Path(test).read_text()
    if test.endswith(".csv"):
        text = ffm("convert", test, "--encoding-from", "new").stdout
    entries = ([word.split(":") for word in line.split()[1:]] for line in text.splitlines())
    rows = [[(int(field), int(id), float(x)) for field, id, x in row] for row in entries]
    expected = ffmcli.load("new").predict(test, raw=True).reshape(len(rows), -1)

    reader = {}
    exec(path.read_text(), reader)
    models = [reader["read_model"]("new")]
    if test.endswith(".csv"):
        ffm("export", "new", "new.json")
        ffm("export", "new", "new.npz")
        models += [json.loads(Path("new.json").read_text()), dict(np.load("new.npz"))]
    for model in models:
        scores = list(map(reader["scorer"](model), rows))
        np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-5)
