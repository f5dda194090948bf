"""The ways to fit weights. `training.solvers` has the code that runs each."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ffmcli.util.kinds import Kind, by_name


class SolverKind(Kind):
    takes_steps: ClassVar[bool] = False  # a gradient step for each row, so it can take a stream
    is_adaptive: ClassVar[bool] = False  # it keeps accumulators of squared gradients
    keeps_draws: ClassVar[bool] = False  # its model is several samples of the weights
    first_factor: ClassVar[int] = 0  # the coordinates before it say nothing of likeness
    unused_options: ClassVar[tuple[str, ...]]  # those that mean nothing to it
    shown_options: ClassVar[tuple[str, ...]]  # those that training reports
    defaults: ClassVar[Mapping[str, Any]] = {}

    def uses(self, option: str) -> bool:
        return option not in self.unused_options


class Sgd(SolverKind):
    name, takes_steps = "sgd", True
    unused_options: ClassVar[tuple[str, ...]] = ("draws", "half_life")
    shown_options = (
        "model", "task", "factors", "learning_rate", "l2", "linear_l2", "norm", "accumulators",
        "precision",
    )  # fmt: skip


class AdaGrad(Sgd):
    name, is_adaptive = "adagrad", True
    unused_options = ("draws",)


class Mcmc(SolverKind):
    name, keeps_draws, format_version = "mcmc", True, 2
    unused_options = (
        "learning_rate", "l2", "linear_l2", "init_scale", "accumulators", "average", "auto_stop",
        "patience", "precision", "half_life", "max_features", "forget_after", "boost",
    )  # fmt: skip
    shown_options = ("model", "task", "factors", "norm", "solver", "draws", "min_count")
    defaults: ClassVar[Mapping[str, Any]] = {"epochs": 200, "draws": 32, "norm": False}


class Als(SolverKind):
    name, format_version = "als", 3
    unused_options = (
        "learning_rate", "linear_l2", "init_scale", "accumulators", "average", "precision", "draws",
        "negative_rate", "unseen", "half_life", "max_features", "forget_after", "boost",
    )  # fmt: skip
    shown_options = ("task", "factors", "l2", "pos_weight")


class Softmax(SolverKind):
    name, format_version = "softmax", 4
    first_factor = 2  # after the bias and the trend
    unused_options = (*(n for n in Als.unused_options if n != "learning_rate"), "l2", "pos_weight")
    shown_options = ("task", "solver", "factors", "learning_rate")


ADAGRAD, SGD, MCMC, ALS, SOFTMAX = AdaGrad(), Sgd(), Mcmc(), Als(), Softmax()
SOLVER_KINDS = by_name(ADAGRAD, SGD, MCMC, ALS, SOFTMAX)
