"""An option that cannot apply is an error, and one that can is not."""

import shlex

import numpy as np
import pyarrow as pa
import pytest
from helpers import ffm_here, write
from pyarrow import parquet

import ffmcli
from ffmcli.cli.group import NAMES, Commands
from ffmcli.options import rules
from ffmcli.options.options import SPECS
from ffmcli.sklearn import FMClassifier

ROWS = [{"y": at % 2, "user": f"u{at % 6}", "item": f"i{at % 5}"} for at in range(120)]
LINES = [f"{at % 2} 0:{at % 6}:1 1:{10 + at % 5}:1" for at in range(120)]


def ffm(line):
    ffm_here(*shlex.split(line))


@pytest.fixture(autouse=True)
def files():
    write("t.ffm", "\n".join(LINES))
    write("t.csv", "y,user,item\n" + "".join("{y},{user},{item}\n".format(**row) for row in ROWS))
    parquet.write_table(pa.Table.from_pylist(ROWS), "t.parquet")
    ffmcli.train("t.ffm", "text", epochs=2)
    ffmcli.train("t.csv", "table", label="y", epochs=2)
    ffmcli.train("t.csv", "ranker", task="ranking", item="item", ignore="y", epochs=1)


# A command, the option that it must refuse, and words that let the option apply
CASES = [
    ("train t.ffm m", "--patience 3", "--auto-stop"),
    ("train t.ffm m --model linear", "-k 4", "--model fm"),
    ("train t.ffm m --model linear", "--init-scale 0.1", "--model fm"),
    ("train t.ffm m --model linear", "--precision 32", "--model fm"),
    ("train t.ffm m --model linear", "--accumulators feature", "--model fm"),
    ("train t.ffm m --model linear --linear-l2 0", "-l 0.001", "--model fm"),
    ("train t.ffm m --solver sgd", "--accumulators feature", "--solver adagrad"),
    ("train t.ffm m --no-linear", "--linear-l2 0.001", "--linear"),
    ("train t.ffm m", "--unseen mean", "--min-count 2"),
    ("train t.ffm m", "--unseen pool", "--solver mcmc -t 8"),
    ("train t.ffm m --init text", "--unseen mean", "--min-count 2"),
    ("train t.csv m --label y --min-count 1", "--unseen mean", "--min-count 2"),
    ("train t.parquet m --label y", "--delimiter ,", "-p t.csv"),
    ("train t.csv m --encoding-from table", "--categorical user", None),
    ("train t.csv m --encoding-from table", "--ignore user", None),
    ("convert t.csv out --encoding-from table", "--min-count 3", None),
    ("cv t.ffm -t 2 --folds 2", "--raw", "--predictions out"),
    ("cv t.ffm -t 2 --folds 2", "--refit", "--auto-stop"),
    ("cv t.ffm -t 2 --folds 2", "--valid-fraction 0.3", "--auto-stop"),
    ("tune t.ffm m --trials 1 -t 2", "--patience 2", "--auto-stop"),
    ("learn t.ffm m", "--raw", "--predictions out"),
    ("learn t.ffm m --model linear", "-k 8", "--model fm"),
    ("learn t.ffm /dev/null", "--save-every 10", None),
    ("predict t.ffm text out", "--delimiter ,", None),
    ("predict t.ffm table out", "--date-order dmy", None),
    ("predict t.ffm text out", "--names", None),
    ("predict t.csv table out", "--no-labels", None),
    ("predict t.parquet table out", "--no-header", None),
    ("predict t.csv table out", "--no-escape-formulas", "--keep user"),
    ("predict t.csv table out.parquet --keep user", "--escape-formulas", None),
    ("eval t.ffm text", "--weight w", None),
    ("eval t.csv table", "--exclude t.csv", None),
    ("eval t.csv ranker", "--by user", None),
    ("explain t.parquet table", "--quote none", None),
    ("recommend ranker", "--no-escape-formulas", "out.csv"),
    ("recommend ranker", "--delimiter ,", "--exclude t.csv"),
    ("similar text 0:1", "--charset cp1252", None),
]


@pytest.mark.parametrize(("command", "option", "cure"), CASES)
def test_an_option_is_refused_until_it_can_apply(command, option, cure):
    with pytest.raises(ffmcli.OptionError) as error:
        ffm(f"{command} {option}")
    assert str(error.value).startswith(option.split()[0])
    ffm(f"{command} {option} {cure}" if cure else command)


def test_every_rule_names_real_options():
    commands = [Commands().get_command(None, name) for name in NAMES]
    known = {
        *SPECS,
        "json",
        "from",
        *(each.name for command in commands for each in command.params),
    }
    tables = [value for name, value in vars(rules).items() if name.endswith("_RULES")]
    tables = [table for table in tables if isinstance(table, list)] + [
        *rules.COMMAND_RULES.values()
    ]
    assert {name for table in tables for rule in table for name in rule.names} <= known


def test_python_refuses_the_same():
    table, ranker = ffmcli.load("table"), ffmcli.load("ranker")
    calls = {
        "--patience": lambda: ffmcli.train(LINES, patience=2),
        "--factors": lambda: ffmcli.Learner(model="linear", factors=8),
        "classes=": lambda: ffmcli.Learner(classes=[0, 1]),
        "valid_labels=": lambda: ffmcli.train(LINES, valid_labels=[1]),
        "--refit": lambda: ffmcli.cv(LINES, refit=True),
        "--delimiter": lambda: table.predict(ROWS, delimiter=";"),
        "--decimal": lambda: ffmcli.load("text").evaluate(LINES, decimal=","),
        "clip": lambda: ranker.recommend(clip=True),
        "--header": lambda: ranker.recommend(header=True),
        "--no-escape-formulas": lambda: ffmcli.predict_parts(
            "t.csv", "table", "out", cluster="local:1", escape_formulas=False
        ),
    }
    for option, call in calls.items():
        with pytest.raises(ffmcli.OptionError, match=option):
            call()


def test_what_asks_for_nothing_or_repeats_the_old_model_is_taken():
    old = ffmcli.train(LINES, model="linear", auto_stop=False, names=False, clip=False)
    assert ffmcli.train(LINES, init=old, factors=4, epochs=1).info()["model"] == "linear"
    assert len(ffmcli.Learner(old, factors=4).learn(LINES)) == len(LINES)
    ffmcli.train(LINES, task="regression", pos_weight=1, negative_rate=1)


def test_what_tune_returns_can_be_trained():
    found = ffmcli.tune(LINES, trials=2, patience=1, unseen="mean")
    again = ffmcli.train(LINES, **found.options)
    np.testing.assert_allclose(again.predict(LINES), found.model.predict(LINES), atol=1e-6)


@pytest.mark.parametrize("given", [{"patience": 5}, {"validation_fraction": 0.3}])
def test_an_estimator_refuses_stopping_parameters_without_stopping(given):
    X, y = np.eye(2)[[0, 1] * 40], [0, 1] * 40
    with pytest.raises(ffmcli.OptionError, match="needs early_stopping"):
        FMClassifier(**given).fit(X, y)
    for estimator in (FMClassifier(**given, early_stopping=True), FMClassifier(linear=False)):
        assert len(estimator.fit(X, y).predict(X)) == len(y)
