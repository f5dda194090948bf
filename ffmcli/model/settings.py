"""The values that a model was trained with. `model_io.schema` says how a file holds them."""

import math
from dataclasses import dataclass

from ffmcli.model.kinds import ModelKind
from ffmcli.model.solvers import SolverKind
from ffmcli.model.tasks import Task
from ffmcli.util.amounts import Span

MAX_FACTORS = 1024
MAX_DRAWS = 4096


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A member that is named like an option holds that option's value."""

    model: ModelKind
    task: Task
    solver: SolverKind
    factors: int
    linear: bool
    norm: bool
    min_count: int
    l2: float
    init_scale: float
    pos_weight: float
    seed: int
    # For gradient steps. Every model file has these keys; a solver without steps leaves them.
    learning_rate: float = 1.0
    linear_l2: float = 0.0
    accumulators: str = "feature"
    average: bool = False
    init_centred: bool = True  # starting weights are in [-scale, scale), else in [0, scale)
    accumulator_start: float = 1.0
    linear_rate_share: float = 1.0  # of the learning rate, for the bias and linear terms
    target_scale: float = 1.0  # regression steps as if the target had been divided by this

    negative_rate: float = 1.0
    classes: tuple[float, ...] = ()
    unseen: str = "pool"
    prior: bool = False  # learned priors regularise, in place of `l2`
    linear_prior: bool = False  # and of `linear_l2`
    precision: int = 32
    vector_unit: float | None = None  # with 16 bits, training's vectors are multiples of this
    ignored_fields: tuple[str, ...] = ()  # of libffm text, as the rows spell them
    draws: int | None = None  # the most samples that a sampler keeps
    has_offset: bool = False  # each row brings a base score
    # With --out-of, a row's label is a rate, and its weight the number of trials or the exposure.
    weights_are_counts: bool = False
    trials: float = 1.0  # else a row of mean weight counts as so many; see `Task.trials_behind`
    # 0, or an empty span, for none.
    half_life: int = 0
    max_features: int = 0
    forget_after: Span = Span()  # noqa: RUF009
    # For ranking. These are columns, or fields as the rows spell them.
    item: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    item_fields: tuple[str, ...] = ()  # with what is joined; a table's count its columns from 0
    repeats: bool | None = None  # whether lists may hold what a context has had
    time: str | None = None  # the column of the events' times, which is no feature

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    def allows_columns(self, count: int) -> bool:
        """Of the weights: one for each output, or for each draw. A short run keeps fewer draws."""
        return 0 < count <= self.draws if self.draws else count == self.outputs

    @property
    def width(self) -> int:
        """Floats in a stored vector: the factors, then zeros that fill a register."""
        return 4 if self.factors <= 4 else -(-self.factors // 8) * 8

    @property
    def rule(self) -> str:
        """The kernel's step rule."""
        return self.accumulators if self.solver.is_adaptive else "fixed"

    @property
    def score_shift(self) -> float:
        """Undoes the sampling of negatives."""
        return math.log(self.negative_rate)
