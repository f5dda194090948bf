"""The ways to fit weights. `training.solvers` has the code that runs each."""

from typing import ClassVar

from ffmcli.core.kinds import Kind, by_name


class Optimizer(Kind):
    is_adaptive: ClassVar[bool] = False  # it keeps accumulators of squared gradients


class AdaGrad(Optimizer):
    name, is_adaptive = "adagrad", True


class Sgd(Optimizer):
    name = "sgd"


ADAGRAD, SGD = AdaGrad(), Sgd()
OPTIMIZERS = by_name(ADAGRAD, SGD)
