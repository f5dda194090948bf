"""The commands: options in, one call, text out."""

import importlib
import os
import sys


class WithoutUnusedLibraries:
    """Arrow imports pandas wherever it finds it, which takes 40 MB, and LightGBM imports
    scikit-learn, which takes a second or two. No command needs either."""

    def find_spec(self, name: str, _path: object, _target: object = None, /) -> None:
        if name in ("pandas", "sklearn"):
            raise ModuleNotFoundError(f"the command does not use {name}", name=name)


def launch(module: str, program: str) -> None:
    # Only `recommend` needs BLAS; its idle threads would slow start-up and spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps tens of MB that were freed, which --max-memory would count.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if not any(word.startswith("--cluster") for word in sys.argv):  # Dask compares its packages
        sys.meta_path.insert(0, WithoutUnusedLibraries())
    from ffmcli.cli.process import run

    run(lambda: importlib.import_module(f"ffmcli.cli.{module}").COMMANDS[program], program)


def main() -> None:
    launch("group", "ffm")


def libffm_train() -> None:
    launch("libffm", "ffm-train")


def libffm_predict() -> None:
    launch("libffm", "ffm-predict")
