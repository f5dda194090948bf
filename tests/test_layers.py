"""Imports run one way, and the command starts without the optional libraries."""

import ast
import graphlib
import subprocess
import sys
from functools import cache

import pytest
from helpers import ROOT

LAYERS = """
native util rows model options encoding io tables model_io data drift scoring training
ranking boosting trainers explain export serving cluster api sklearn cli
""".split()  # noqa: SIM905


@cache
def imports():
    """Each module's, also those inside functions and those that are only for types."""
    paths = [path for path in (ROOT / "ffmcli").rglob("*.py") if path.parent.name != "ffmcli"]
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in [*paths, ROOT / "ffmcli" / "sklearn.py", ROOT / "ffmcli" / "trainers.py"]
    }
    found = {}
    for module, path in files.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
            elif isinstance(node, ast.Import):
                names |= {each.name for each in node.names}
        found[module] = names & files.keys()
    return found


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_no_import_points_upward(layer):
    own = {module: names for module, names in imports().items() if module.split(".")[1] == layer}
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert own
    assert not [(m, n) for m, names in own.items() for n in names if n.split(".")[1] not in allowed]


def test_every_folder_is_a_layer():
    assert {module.split(".")[1] for module in imports()} == set(LAYERS)


def test_no_imports_form_a_circle():
    assert len([*graphlib.TopologicalSorter(imports()).static_order()]) == len(imports())


def test_no_command_imports_an_extra_before_it_is_used():
    script = """
import sys, ffmcli
from ffmcli.cli.group import NAMES, ffm
assert "numpy" not in sys.modules
assert all(ffm.get_command(None, name) for name in NAMES) and ffmcli.load
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    extras = {b"pyarrow", b"matplotlib", b"optuna", b"sklearn", b"dask", b"scipy", b"onnx"}
    extras.add(b"lightgbm")
    assert not extras & set(loaded.split())
