"""The ways to fit weights. `training.solvers` has the code that runs each."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ffmcli.util.kinds import Kind, by_name


class SolverKind(Kind):
    is_adaptive: ClassVar[bool] = False  # it keeps accumulators of squared gradients
    keeps_draws: ClassVar[bool] = False  # its model is several samples of the weights
    ranks: ClassVar[bool] = False  # it is for the tasks that do, and only for those
    # The options that mean nothing to it, and the defaults that it has of its own.
    unused_options: ClassVar[tuple[str, ...]] = ("draws",)
    defaults: ClassVar[Mapping[str, Any]] = {}


class AdaGrad(SolverKind):
    name, is_adaptive = "adagrad", True


class Sgd(SolverKind):
    name, unused_options = "sgd", ("draws", "half_life")


class Mcmc(SolverKind):
    name, keeps_draws, format_version = "mcmc", True, 2
    unused_options = (
        "learning_rate", "l2", "linear_l2", "init_scale", "accumulators", "average", "auto_stop",
        "patience", "precision", "half_life", "max_features", "forget_after",
    )  # fmt: skip
    defaults: ClassVar[Mapping[str, Any]] = {"epochs": 200, "draws": 32, "norm": False}


class Als(SolverKind):
    name, ranks, format_version = "als", True, 3
    unused_options = (
        "learning_rate", "linear_l2", "init_scale", "accumulators", "average", "precision", "draws",
        "negative_rate", "unseen", "half_life", "max_features", "forget_after",
    )  # fmt: skip


ADAGRAD, SGD, MCMC, ALS = AdaGrad(), Sgd(), Mcmc(), Als()
SOLVER_KINDS = by_name(ADAGRAD, SGD, MCMC, ALS)
