"""The commands: options in, one call, text out."""

import importlib
import os


def launch(module: str, program: str) -> None:
    # Only `recommend` needs BLAS; its idle threads would slow start-up and spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ffmcli.cli.process import run

    run(lambda: importlib.import_module(f"ffmcli.cli.{module}").COMMANDS[program], program)


def main() -> None:
    launch("group", "ffm")


def libffm_train() -> None:
    launch("libffm", "ffm-train")


def libffm_predict() -> None:
    launch("libffm", "ffm-predict")
