"""The code that fits weights, for each solver."""

from ffmcli.model.solvers import ADAGRAD, MCMC, SGD, SolverKind
from ffmcli.training.solvers.base import LocalSolver
from ffmcli.training.solvers.gibbs import GibbsSolver
from ffmcli.training.solvers.gradient import GradientSolver

SOLVERS: dict[SolverKind, type[LocalSolver]] = {
    ADAGRAD: GradientSolver,
    SGD: GradientSolver,
    MCMC: GibbsSolver,
}
