"""Which rows are held out."""

import numpy as np
import pytest
from helpers import (
    Log,
    ffm_json,
    fit,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.rows.splits import fold_of, holdout

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


@given(st.integers(1, 3000), st.floats(0.01, 0.9), st.integers(2, 9), st.integers(0, 2**63))
def test_splits_are_even(rows, fraction, folds, seed):
    held = holdout(fraction, seed)(np.arange(rows), np.arange(rows))
    assert abs(held.sum() - rows * fraction) <= 1.01
    assert np.ptp(np.bincount(fold_of(np.arange(rows), folds, seed), minlength=folds)) <= 1


FROZEN = {"epochs": 1, "learning_rate": 1e-12}


def labelled(labels, entries="0:1:1"):
    return write("data", "".join(f"{label} {entries}\n" for label in labels))


def test_held_out_rows_do_not_follow_a_period_in_the_file():
    data = labelled([0, 1] * 1000)
    # Calibration is the mean prediction over the mean label.
    fit(data, log=(log := Log()), valid_fraction=0.5, metric="calibration", **FROZEN)
    assert log.epochs[0].validation["calibration"] == pytest.approx(1, abs=0.2)


def test_folds_do_not_follow_a_period_in_the_file():
    folds = ffm_json("cv", "--folds", 2, "-t", 1, labelled([0, 1] * 1000))["logloss"]["folds"]
    assert folds == pytest.approx([np.log(2)] * 2, abs=0.02)
