"""The code that fits weights, for each optimizer."""

from ffmcli.model.solvers import ADAGRAD, MCMC, SGD, Optimizer
from ffmcli.training.solvers.base import LocalSolver
from ffmcli.training.solvers.gibbs import GibbsSolver
from ffmcli.training.solvers.gradient import GradientSolver

SOLVERS: dict[Optimizer, type[LocalSolver]] = {
    ADAGRAD: GradientSolver,
    SGD: GradientSolver,
    MCMC: GibbsSolver,
}
