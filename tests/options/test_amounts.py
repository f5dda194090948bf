"""10m is never taken for minutes or for millions without a word."""

import pytest
from helpers import SAMPLES, ffm, refusal

import ffmcli
from ffmcli.options.options import Options
from ffmcli.util.amounts import Span


@pytest.mark.parametrize("name", ["max_features", "half_life", "forget_after"])
def test_a_small_m_is_refused_with_the_cure(name):
    with pytest.raises(ffmcli.OptionError, match=r"write 1\.5M for millions") as error:
        Options.of(**{name: "1.5m"})
    assert ("1.5min" in str(error.value)) == (name == "forget_after")


def test_the_cures_mean_what_they_say():
    assert Options.of(max_features="1.5M").max_features == 1_500_000
    assert Options.of(forget_after="1.5M").forget_after == Span(rows=1_500_000)
    assert Options.of(forget_after="1.5min").forget_after == Span(seconds=90)


def test_save_every_says_that_it_takes_minutes_and_shrink_refuses():
    result = ffm("learn", SAMPLES / "te.ffm", "model", "--save-every", "10m")
    assert "10m is in minutes; for millions of rows, write 10M" in result.stderr
    assert "write 1M" in refusal("shrink", "model", "small", "--max-features", "1m", status=2)


def test_a_pickled_learner_keeps_what_its_small_m_meant():
    learner = ffmcli.Learner()
    learner.learn(["1 0:1:1 1:2:1"])
    restored = ffmcli.Learner.__new__(ffmcli.Learner)
    restored.__setstate__((learner.model(), {"max_features": "2m", "forget_after": "2m"}))
    settings = restored.model()._model.settings
    assert (settings.max_features, settings.forget_after) == (2_000_000, Span(seconds=120))
