"""--max-memory holds while tables are read and written."""

import sys
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import ffm, ffm_measured, refusal, write
from pyarrow import parquet

import ffmcli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's peak RSS")


def within(limit, *words, status=0):
    """Run a command, hold its peak to `limit` MiB, and return its last message."""
    result = ffm_measured(*words, "-s", 64, "--max-memory", f"{limit}M", status=status)
    assert result.peak <= limit << 20
    return result.stderr.splitlines()[-1] if status else ""


def table(name, cells):
    return write(name, "y,a\n" + "".join(f"{at % 2},{cell}\n" for at, cell in enumerate(cells)))


def test_long_cells_after_short_ones_are_kept_whole_and_in_order():
    cells = [f"v{at % 3}" for at in range(70_000)] + [f"{at % 7}x" * 10_000 for at in range(10_000)]
    ffm("train", table("short.csv", cells[:100]), "model", "--label", "y", "-t", 1)
    within(224, "predict", table("long.csv", cells), "model", "out.parquet", "--keep", "a")
    assert parquet.read_table("out.parquet")["a"].to_pylist() == cells


def test_a_long_value_that_recurs_in_parquet_is_not_decoded_all_at_once():
    cells = pa.DictionaryArray.from_arrays([0] * 3000, ["x" * 100_000])
    table = pa.table({"y": [0, 1] * 1500, "a": cells})
    parquet.write_table(table, "long.parquet", store_schema=False)
    within(200, "convert", "long.parquet", "out", "--label", "y")
    assert Path("out").read_text() == "0 0:0:1\n1 0:0:1\n" * 1500


def test_cells_with_many_parts():
    data = table("parts.csv", ["|".join("ab" * 1000)] * 4000)
    within(200, "convert", data, "out", "--label", "y", "--multi", "a=|")
    entries = " 0:0:1 0:1:1" * 1000
    assert Path("out").read_text() == f"0{entries}\n1{entries}\n" * 2000


def test_a_bad_row_in_a_later_piece_has_its_own_line():
    data = write("bad.csv", "y,a\n" + f"1,{'a|' * 500}\n" * 900 + "maybe,a\n")
    flags = "--label", "y", "--multi", "a=|", "--max-memory", "256M"
    assert "bad.csv:902:" in refusal("convert", data, "out", *flags)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [(70, "reading a table"), (256, "distinct values"), (256, "columns"), (256, "long cells")],
)
def test_what_cannot_fit_is_refused_within_the_limit(limit, cause):
    if cause == "columns":
        data = write("wide.csv", "y," + ",".join(f"c{at}" for at in range(3000)) + "\n")
        write(data, Path(data).read_text() + ("1" + ",a" * 3000 + "\n") * 2100)
    elif cause == "long cells":
        data, cells = "long.parquet", [f"{at}{'x' * 50_000}" for at in range(1000)]
        parquet.write_table(pa.table({"y": [0, 1] * 500, "a": cells}), data)
    else:
        data = table("values.csv", (f"{at // 2}{'x' * 4000}" for at in range(10_000)))
    message = within(limit, "convert", data, "out", "--label", "y", status=1)
    assert cause in message
    assert "--max-memory" in message


def test_a_limit_that_python_cannot_meet_still_runs():
    ffm("convert", table("t.csv", "aabb"), "out", "--label", "y", "--max-memory", "8M")
    assert Path("out").read_text() == "0 0:0:1\n1 0:0:1\n0 0:1:1\n1 0:1:1\n"
    ffm("train", "t.csv", "model", "--label", "y", "--max-memory", "8M")


@pytest.mark.parametrize("limit", ["8M", "100M", "300M"])
def test_a_frame_and_its_libraries_are_the_callers_memory(limit):
    frame = pa.table({"y": [0, 1] * 200, "a": ["p", "q"] * 200})
    side = pa.table({"a": ["p", "q"], "b": ["r", "s"]})
    for join in ([], [side]):
        model = ffmcli.train(frame, label="y", join=join, max_memory=limit)
        assert model.evaluate(frame, max_memory=limit)["accuracy"] == 1
