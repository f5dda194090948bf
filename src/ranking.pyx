"""Scores pairs of a context and an item by a dot product, and keeps each context's best."""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint32_t

from packed cimport Row, feature_of, row_at, value_of

import numpy as np

ctypedef fused real:
    float
    double

cdef packed struct Rank:
    int64_t candidate
    double score

cdef enum:
    RUN = 32  # scores that are compared with the cutoff at once


cdef inline void add_multiple(
    float* to, float factor, const float* vector, size_t width
) noexcept nogil:
    cdef size_t at
    for at in range(width):
        to[at] += factor * vector[at]


def sum_vectors(
    const int64_t[::1] offsets, const uint32_t[::1] features, const float[::1] values,
    const float[:, ::1] table, float[:, ::1] sums,
):
    """Each row's sum of its features' vectors. `offsets` may be a part of those of all rows."""
    cdef Py_ssize_t row, width = table.shape[1]
    cdef int64_t entry
    bounds = np.asarray(offsets)
    if (
        np.shape(sums) != (len(bounds) - 1, width) or len(features) != len(values)
        or bounds.min() < 0 or bounds.max() > len(features)
        or np.asarray(features)[bounds.min():bounds.max()].max(initial=0) >= max(len(table), 1)
        or (len(features) and not len(table))
    ):
        raise ValueError("the rows do not fit the table")
    with nogil:
        sums[:, :] = 0
        for row in range(sums.shape[0]):
            for entry in range(offsets[row], offsets[row + 1]):
                add_multiple(&sums[row, 0], values[entry], &table[features[entry], 0], width)


@cython.final
cdef class CrossScorer:
    """An FM with only the pairs of a context's feature and an item's. It trusts its blocks."""

    cdef const float[:, ::1] table
    cdef const uint8_t[::1] is_item

    def __cinit__(self, table, is_item):
        if len(table) != len(is_item):
            raise ValueError("each feature needs a vector and a side")
        self.table, self.is_item = table, is_item

    def side_sums(self, const uint32_t[::1] words, const int64_t[::1] starts):
        """Return each row's summed vectors: of its context's features, and of its item's."""
        cdef size_t width = self.table.shape[1], entry
        result = np.zeros((2, starts.shape[0], width), np.float32)
        cdef float[:, :, ::1] sums = result
        cdef Py_ssize_t number
        cdef Row row
        with nogil:
            for number in range(starts.shape[0]):
                row = row_at(&words[starts[number]])
                for entry in range(row.count):
                    add_multiple(
                        &sums[self.is_item[feature_of(&row, entry)] != 0, number, 0],
                        value_of(&row, entry), &self.table[feature_of(&row, entry), 0], width,
                    )
        return result[0], result[1]

    def score(self, const uint32_t[::1] words, const int64_t[::1] starts):
        result = np.zeros((starts.shape[0], 1))
        cdef double[:, ::1] scores = result
        cdef size_t width = self.table.shape[1], entry, at
        cdef float[:, ::1] sums = np.empty((2, width), np.float32)
        cdef Py_ssize_t number
        cdef Row row
        with nogil:
            for number in range(starts.shape[0]):
                row = row_at(&words[starts[number]])
                sums[:, :] = 0
                for entry in range(row.count):
                    add_multiple(
                        &sums[self.is_item[feature_of(&row, entry)] != 0, 0], value_of(&row, entry),
                        &self.table[feature_of(&row, entry), 0], width,
                    )
                for at in range(width):
                    scores[number, 0] += <double>sums[0, at] * sums[1, at]
        return result


cdef inline bint is_worse(Rank one, Rank other) noexcept nogil:
    """The earlier candidate wins a tie."""
    return one.score < other.score or (one.score == other.score and one.candidate > other.candidate)


cdef inline void replace_worst(Rank* heap, size_t size, Rank rank) noexcept nogil:
    cdef size_t at = 0, child = 1
    while child < size:
        child += child + 1 < size and is_worse(heap[child + 1], heap[child])
        if not is_worse(heap[child], rank):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = rank


cdef inline bint contains(const uint32_t* ordered, size_t count, uint32_t key) noexcept nogil:
    cdef size_t half
    while count > 1:
        half = count // 2
        ordered += half if ordered[half] <= key else 0
        count -= half
    return count and ordered[0] == key


def merge_ranks(
    const real[:, ::1] scores, const int64_t[::1] candidates, Rank[:, ::1] ranks,
    const uint32_t[::1] keys, const int64_t[::1] starts, const int64_t[::1] ends,
    const uint32_t[::1] seen,
):
    """Merge the scores of contexts by candidates into each context's heap, whose worst is first.

    A context passes over the candidates whose `keys` are among its sorted part of `seen`.
    Return whether all scores were finite.
    """
    cdef Py_ssize_t rows = scores.shape[0], count = scores.shape[1], row, run, at, end
    cdef const real* own
    cdef real cutoff, largest
    cdef int notable
    cdef bint is_finite = True
    cdef Rank rank
    if (
        not rows == ranks.shape[0] == starts.shape[0] == ends.shape[0] or not ranks.shape[1]
        or not count == candidates.shape[0] == keys.shape[0]
        or not all([0 <= starts[row] <= ends[row] <= seen.shape[0] for row in range(rows)])
    ):
        raise ValueError("the arrays do not fit each other")
    largest = np.finfo(np.asarray(scores).dtype).max
    with nogil:
        for row in range(rows):
            own = &scores[row, 0]
            for run in range((count + RUN - 1) // RUN):
                end, cutoff = min(count, (run + 1) * RUN), <real>ranks[row, 0].score
                if end - run * RUN == RUN:
                    notable = 0
                    for at in range(RUN):
                        notable |= not (
                            (own[run * RUN + at] < cutoff) & (own[run * RUN + at] >= -largest)
                        )
                    if not notable:
                        continue
                for at in range(run * RUN, end):
                    rank.candidate, rank.score = candidates[at], own[at]
                    is_finite &= -INFINITY < rank.score < INFINITY
                    if is_worse(ranks[row, 0], rank) and not contains(
                        &seen[starts[row]], ends[row] - starts[row], keys[at]
                    ):
                        replace_worst(&ranks[row, 0], ranks.shape[1], rank)
    return is_finite


cdef void sort_heap(Rank* heap, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size
    cdef Rank last
    for size in range(count - 1, 0, -1):
        last = heap[size]
        heap[size] = heap[0]
        replace_worst(heap, size, last)


def sort_ranks(Rank[:, ::1] ranks):
    """Turn each heap into a list with the best first."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(ranks.shape[0]):
            sort_heap(&ranks[row, 0], ranks.shape[1])


@cython.final
cdef class CappedRanker:
    """Lists that hold no more of a group's candidates than its limit. It is for one thread.

    Candidate c is in `groups[offsets[c]:offsets[c + 1]]`, each once. These arrays are trusted.
    """

    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] groups
    cdef int64_t[::1] room  # in each group, in the list that is being made
    cdef Rank[::1] heap

    def __cinit__(self, offsets, groups, limits):
        self.offsets, self.groups, self.room = offsets, groups, np.array(limits, np.int64)
        self.heap = np.empty(len(offsets) - 1, [("candidate", "i8"), ("score", "f8")])

    cdef inline bint fits(self, int64_t candidate) noexcept nogil:
        cdef int64_t at
        for at in range(self.offsets[candidate], self.offsets[candidate + 1]):
            if self.room[self.groups[at]] <= 0:
                return False
        return True

    cdef inline void change_room(self, int64_t candidate, int change) noexcept nogil:
        cdef int64_t at
        for at in range(self.offsets[candidate], self.offsets[candidate + 1]):
            self.room[self.groups[at]] += change

    cdef void fill(
        self, const real* scores, const uint32_t* keys, const uint32_t* seen, size_t seen_count,
        Rank* ranks, Py_ssize_t top,
    ) noexcept nogil:
        """Each pass sorts the next best candidates that still fit, twice as many as the last."""
        cdef Py_ssize_t count = self.heap.shape[0], size = 2 * top, filled = 0, at
        cdef Rank* heap = &self.heap[0]
        cdef Rank rank, last = Rank(-1, INFINITY)
        while filled < top and last.score > -INFINITY:
            size = min(2 * size, count)
            for at in range(size):
                heap[at] = Rank(0, -INFINITY)
            for at in range(count):
                if scores[at] > heap[0].score:
                    rank = Rank(at, scores[at])
                    if (
                        is_worse(rank, last) and self.fits(at)
                        and not contains(seen, seen_count, keys[at])
                    ):
                        replace_worst(heap, size, rank)
            sort_heap(heap, size)
            for at in range(size):
                last = heap[at]
                if filled < top and last.score > -INFINITY and self.fits(last.candidate):
                    self.change_room(last.candidate, -1)
                    ranks[filled] = last
                    filled += 1
        for at in range(filled):
            self.change_room(ranks[at].candidate, 1)

    def rank(
        self, const real[:, ::1] scores, Rank[:, ::1] ranks, const uint32_t[::1] keys,
        const int64_t[::1] starts, const int64_t[::1] ends, const uint32_t[::1] seen,
    ):
        """Write each context's list, best first, from its scores of all candidates.

        The rest of a short list stays as it is. For `keys` and `seen`, see `merge_ranks`.
        """
        cdef Py_ssize_t rows = scores.shape[0], row
        if (
            not rows == ranks.shape[0] == starts.shape[0] == ends.shape[0] or not ranks.shape[1]
            or not 0 < scores.shape[1] == keys.shape[0] == self.heap.shape[0]
            or not all([0 <= starts[row] <= ends[row] <= seen.shape[0] for row in range(rows)])
        ):
            raise ValueError("the arrays do not fit each other")
        with nogil:
            for row in range(rows):
                self.fill(
                    &scores[row, 0], &keys[0], &seen[starts[row]], ends[row] - starts[row],
                    &ranks[row, 0], ranks.shape[1],
                )
