"""Imports run one way, and the command starts without the optional libraries."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT

LAYERS = [
    "native", "core", "io", "tables", "model_io", "data", "scoring", "serving", "training",
    "insight", "cluster", "api", "sklearn", "cli",
]  # fmt: skip


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_no_import_points_upward(layer):
    files = [*(ROOT / "ffmcli" / layer).rglob("*.py")] or [ROOT / "ffmcli" / f"{layer}.py"]
    for file in files:
        imported = re.findall(r"(?m)^\s*(?:from|import) ffmcli\.(\w+)", file.read_text())
        assert set(imported) <= set(LAYERS[: LAYERS.index(layer) + 1]), file


def test_no_command_imports_an_extra_before_it_is_used():
    script = """
import sys, ffmcli
from ffmcli.cli.group import NAMES, ffm
assert "numpy" not in sys.modules
assert all(ffm.get_command(None, name) for name in NAMES) and ffmcli.load
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    extras = {b"pyarrow", b"matplotlib", b"optuna", b"sklearn", b"dask", b"scipy", b"onnx"}
    assert not extras & set(loaded.split())
