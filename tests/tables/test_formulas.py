"""What a spreadsheet would run is escaped, and still means the same when it comes back."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ffm_here
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.tables.cells import TEXT, are_formulas
from ffmcli.util.formulas import is_formula

RUN = ["=1+1", "@SUM(A1)", "-2+3", "+E1", "-1-1", "\t=1", "-cmd|x", "+1\n=2", "\uff1d1"]
RUN += ["+49 30 1234", "+1 555 123 456", "-1 2", "+49.30.1234", "-1,,2"]
KEPT = ["-3", "+1.5e-3", "-.5", "-1,200.50", "-5%", "-$4", "-", "--", "-inf", "a=b", "'a"]
KEPT += ["-1 200,50", "-1.200.000", "+1,20,000", "-5."]


@pytest.mark.parametrize(("out", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_kept_cells_and_names_are_escaped_and_read_back(out, delimiter):
    cells = (RUN + KEPT) * 3
    pd.DataFrame({"@id": cells, "y": np.arange(len(cells)) % 2}).to_csv("data.csv", index=False)
    model = ffmcli.train("data.csv", "model", label="y", categorical="@id", min_count=1)
    ffm_here("predict", "data.csv", "model", out, "--keep", "@id")
    written = pd.read_csv(out, sep=delimiter, dtype=str)
    assert written["'@id"].tolist() == ([f"'{cell}" for cell in RUN] + KEPT) * 3
    same = [not cell[0].isspace() for cell in cells]  # a cell's outer spaces do not count
    np.testing.assert_array_equal(model.predict(out)[same], model.predict("data.csv")[same])


def test_lists_can_be_excluded_from_the_next_ones():
    events = [{"user": f"@u{n % 7}", "film": f"=f{n % 11}"} for n in range(40)]
    model = ffmcli.train(events, "model", task="ranking", item="film")
    ffm_here("recommend", "model", "lists.csv", "--top", 3)
    assert pd.read_csv("lists.csv").film.str.startswith("'=").all()
    first, both, later = (
        {(each["user"], each["film"]) for each in model.recommend(**options)}
        for options in ({"top": 3}, {"top": 6}, {"top": 3, "exclude": "lists.csv"})
    )
    assert later == both - first


@given(st.text("=@+-1.e a\t\n%", max_size=5))
def test_arrow_and_python_agree(text):
    assert are_formulas(pa.array([text], TEXT))[0] == is_formula(text)


@given(st.floats(allow_nan=False) | st.integers())
def test_numbers_are_no_formulas(number):
    assert not is_formula(f"{number:+}")
