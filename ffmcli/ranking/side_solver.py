"""Solves for one side's vectors: the contexts' or the items'. src/als/als.h has the loss.

A row's vector is the sum of its features'. A feature that only this row has, such as its id, is
its *own*, and is solved for row by row. The *shared* ones, such as genres, then take a Newton step
together, in which the own ones follow.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ffmcli.model.kernels import kernel_name
from ffmcli.native.als import RowSolver, SharedFeatures, grouped
from ffmcli.ranking.pairs import Pairs
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import F32, F64, UNKNOWN, Mask, spans
from ffmcli.util.workers import ordered_map, run_all

STEPS = 3  # of conjugate gradients, from the last sweep's vector
SHARED_PASSES = 2
ROUNDS_WITHOUT_IDS = 3
FLOATS_AT_ONCE = 1 << 17  # stay in the cache
EVENT_FLOATS_AT_ONCE = 1 << 21
FACTORS_A_JOB = 16  # a cache line


class SideSolver:
    def __init__(self, rows: SparseRows, is_key: Mask, shares: F32, threads: int) -> None:
        """`is_key` says which features may be a row's own."""
        self.rows, self.shares, self.threads = rows, shares, threads
        is_alone = np.bincount(rows.features, minlength=len(is_key)) == 1
        entries = np.flatnonzero((is_key & is_alone)[rows.features] & (rows.values == 1))
        row_of = rows.row_of()
        owners, firsts = np.unique(row_of[entries], return_index=True)
        self.owns = np.full(len(rows), UNKNOWN, np.uint32)
        self.owns[owners] = rows.features[entries[firsts]]
        is_shared = np.ones(len(rows.features), bool)
        is_shared[entries[firsts]] = False
        self.shared, numbers = np.unique(rows.features[is_shared], return_inverse=True)
        groups = numbers.astype(np.uint32), len(self.shared)
        self.shared_offsets, self.shared_rows = grouped(*groups, row_of[is_shared])
        bits = rows.values[is_shared].view(np.uint32)
        self.shared_values = grouped(*groups, bits)[1].view(np.float32)
        # With ids alone, the rows' vectors are the table's, and take no memory.
        self.is_plain = len(owners) == len(rows) and not len(self.shared)
        self.places = self.owns if self.is_plain else np.arange(len(rows), dtype=np.uint32)
        self.rounds = 1 if 2 * len(owners) > len(rows) else ROUNDS_WITHOUT_IDS

    def bytes_needed(self, width: int) -> int:
        """For `start`, and for a step of the shared features."""
        vectors = 0 if self.is_plain else 4 * len(self.rows) + 4 * len(self.shared)
        return 4 * width * vectors + 24 * len(self.rows) + 3 * self.rows.nbytes

    def start(self, table: F32, pairs: Pairs, confidence: float, penalties: F32) -> None:
        """The partners in `pairs` are the other side's `places`. Each feature has a penalty."""
        self.table, width = table, table.shape[1]
        self.own_penalties = penalties.take(self.owns, mode="clip")
        self.own_penalties[self.owns == UNKNOWN] = 1  # only so that dividing by it is safe
        self.vectors = table if self.is_plain else np.empty((len(self.rows), width), np.float32)
        self.row_solver = RowSolver(
            pairs.offsets,
            pairs.partners,
            pairs.weights,
            confidence,
            self.places,
            self.owns,
            self.shares,
            self.own_penalties,
            kernel_name(),
        )
        self.shared_penalties = penalties[self.shared]
        self.relaxer = SharedFeatures(
            self.shared_offsets, self.shared_rows, self.shared_values, self.shared_penalties
        )
        work = (pairs.offsets[:-1] + 8 * np.arange(len(self.rows))) * width // EVENT_FLOATS_AT_ONCE
        cuts = [0, *(np.flatnonzero(np.diff(work)) + 1).tolist(), len(self.rows)]
        self.jobs = [*map(slice, cuts, cuts[1:])]
        self.refresh()

    def stop(self) -> None:
        """Let go of the model's memory."""
        del self.table, self.vectors

    def parts(self) -> Iterator[slice]:
        return spans(len(self.rows), FLOATS_AT_ONCE // self.table.shape[1])

    def refresh(self) -> None:
        """Sum the rows' vectors again, after the table has changed."""
        if not self.is_plain:
            table, vectors = self.table, self.vectors
            run_all(lambda p: self.rows.sums(table, p, vectors[p]), self.parts(), self.threads)

    def gram(self) -> F64:
        def of(part: slice) -> F32:
            vectors = self.vectors[self.places[part]]
            vectors *= np.sqrt(self.shares[part, None])
            return np.asarray(vectors.T @ vectors)

        total = np.zeros((self.table.shape[1],) * 2)
        for each in ordered_map(of, self.parts(), self.threads):
            total += each
        return total

    def solve(self, others: F32, diagonal: F32, progress: Callable[[float], None]) -> float:
        """Improve this side, given the other's vectors and their Gram matrix, which is diagonal.
        Return the loss before that, without the penalties."""
        shape = (len(self.rows), self.table.shape[1])
        slopes = [np.empty(shape, np.float32) for _ in range(2)] if len(self.shared) else []
        rounds = self.rounds if slopes else 1

        def solve(job: slice) -> float:
            arrays = self.vectors, self.table, others, diagonal
            return self.row_solver.solve(job.start, job.stop, *arrays, STEPS, *slopes)

        losses = []
        for turn in range(rounds):
            losses.append(0.0)
            for done, loss in enumerate(ordered_map(solve, self.jobs, self.threads), 1):
                losses[-1] += loss
                progress((turn + done / len(self.jobs)) / rounds)
            if slopes:
                self.step_shared(others, diagonal, *slopes)
        return losses[0]

    def step_shared(self, others: F32, diagonal: F32, gradients: F32, curvatures: F32) -> None:
        """The step comes from diagonal curvatures, and its length from the exact one."""
        vectors, penalties = self.table[self.shared], self.shared_penalties[:, None]
        changes, row_changes = np.zeros_like(vectors), np.zeros_like(gradients)

        def relax(factors: slice) -> None:
            arrays = vectors, changes, gradients, curvatures, row_changes
            self.relaxer.relax(factors.start, factors.stop, *arrays)

        def along_step(job: slice) -> F64:
            change, own_changes = row_changes[job], curvatures[job]
            slope = np.sum(gradients[job] * change, dtype=np.float64)
            row_penalties = self.own_penalties[job, None]
            # An own feature undoes the part of the change that its row's events resist.
            own_changes *= change * (self.owns[job, None] != UNKNOWN) / -row_penalties
            bend = self.row_solver.curvature(
                job.start, job.stop, change + own_changes, others, diagonal
            )
            bend += np.sum(row_penalties * own_changes**2, dtype=np.float64)
            return np.array([slope, bend])

        for _ in range(SHARED_PASSES):
            run_all(relax, spans(vectors.shape[1], FACTORS_A_JOB), self.threads)
        slope, bend = np.sum([*ordered_map(along_step, self.jobs, self.threads)], axis=0)
        slope += np.sum(penalties * vectors * changes, dtype=np.float64)
        bend += np.sum(penalties * changes**2, dtype=np.float64)
        length = float(-slope / bend) if bend else 0.0
        self.table[self.shared] += length * changes
        for part in self.parts():
            has_own = self.owns[part] != UNKNOWN
            self.table[self.owns[part][has_own]] += length * curvatures[part][has_own]
        self.refresh()


def diagonalise(gram: F64, table: F32, factors: int, threads: int) -> F32:
    """Rotate the table so that `gram` becomes diagonal, which changes no score and no penalty.
    Return that diagonal."""
    values, axes = np.linalg.eigh(gram[:factors, :factors])
    rotation, diagonal = np.zeros_like(gram, np.float32), np.zeros(len(gram), np.float32)
    rotation[:factors, :factors], diagonal[:factors] = axes[:, ::-1], values[::-1].clip(0)

    def rotate(part: slice) -> None:
        table[part] = table[part] @ rotation

    run_all(rotate, spans(len(table), FLOATS_AT_ONCE // len(gram)), threads)
    return diagonal
