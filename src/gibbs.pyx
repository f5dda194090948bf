"""Arranges packed rows by feature for the Gibbs sampler, and calls its kernels.

gibbs/gibbs.h explains bundles, cells and sums. A *stage* is a run of bundles whose features have
one home field and share no row, so threads may draw them in any order with the same result.
"""
cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from gibbs_kernels cimport (
    LANES, MOMENTS, QUAD, gibbs_avx2, gibbs_avx512, gibbs_bundle, gibbs_cell, gibbs_design,
    gibbs_kernel, gibbs_portable, gibbs_repeat, gibbs_scratch_floats, gibbs_task,
)
from packed cimport Row, feature_of, field_of, row_at, value_of

import numpy as np

cdef enum:
    SOLO_ROWS = 192  # from here on, a feature fills the lanes well on its own

BUNDLE = np.dtype([
    ("start", "i8"), ("first_repeat", "i8"), ("members", "u4"), ("is_solo", "u4"),
    ("features", "u4", LANES),
])
REPEAT = np.dtype([("position", "i8"), ("value", "f4"), ("slot", "u4")])


cdef const gibbs_kernel* kernel_named(str name) noexcept:
    if name == "avx512":
        return &gibbs_avx512
    return &gibbs_avx2 if name == "avx2" else &gibbs_portable


cdef void* address(array):
    return <void*><size_t>array.ctypes.data


cdef aligned_floats(size_t count):
    spare = np.empty(count + LANES, np.float32)
    return spare[-spare.ctypes.data // 4 % LANES:][:count]


def draw_polya_gamma(
    float[:, ::1] state, const float[::1] shapes, size_t first, uint64_t key, str kernel
):
    """Draw the rows' precisions, given their scores. `first` is the first row's number."""
    cdef const gibbs_kernel* chosen = kernel_named(kernel)
    if state.shape[0] != shapes.shape[0] or state.shape[1] != QUAD:
        raise ValueError("each row needs a state and a shape")
    with nogil:
        chosen.draw_polya_gamma(&state[0, 0], &shapes[0], first, shapes.shape[0], key)


@cython.final
cdef class Sampler:
    """The rows by feature, with the chain's weights and each row's state.

    `homes` has each feature's field, which decides its prior. `claim` is told the bytes that each
    large allocation is about to take, and may raise.
    """

    cdef gibbs_design design
    cdef const gibbs_kernel* kernel
    cdef const uint32_t[::1] words
    cdef const int64_t[::1] starts
    cdef const uint16_t[::1] homes
    cdef bint field_aware, normalise, has_values
    cdef size_t fields, sum_count
    cdef list arrays
    cdef uint8_t[::1] is_plain, uses_home_slot
    cdef object bundles
    cdef readonly object linear, records, state
    cdef readonly object bundle_sizes, bundle_stages, bundle_homes
    cdef readonly object squares  # for each home field, its values' squares, summed over all rows
    cdef readonly object is_shared  # for each field: some row has several entries in it
    cdef readonly size_t repeat_count
    cdef readonly double largest_value

    def __init__(
        self, const uint32_t[::1] words, const int64_t[::1] starts, const uint16_t[::1] homes,
        claim, *, size_t fields, size_t slots, str kernel, bint field_aware, size_t factors,
        size_t width, bint normalise, bint has_linear,
    ):
        cdef size_t features = homes.shape[0], rows = starts.shape[0]
        if (
            not 0 < factors <= width or width % QUAD or not features or not rows
            or np.max(homes) >= fields or (slots != fields if field_aware else slots > 1)
        ):
            raise ValueError("the shapes do not agree")
        self.words, self.starts, self.homes, self.fields = words, starts, homes, fields
        self.field_aware, self.normalise, self.kernel = field_aware, normalise, kernel_named(kernel)
        self.design.rows, self.design.features, self.design.slots = rows, features, slots
        self.design.width, self.design.factors, self.design.has_linear = width, factors, has_linear
        counts = self.count_entries()
        records = features + 1 + self.sum_count
        cells = gibbs_cell(&self.design, rows + 1, 0)
        claim(
            4 * (records * slots * width + (rows + 1) * QUAD + cells * (1 + self.has_values))
            + 2 * REPEAT.itemsize * self.repeat_count + 4 * int(counts.sum())
        )
        if max(records * slots * width // QUAD, cells // QUAD, records, rows + 1) >= 2 ** 32:
            raise OverflowError("the kernel's indices have 32 bits")
        places, strides = self.form_bundles(counts, self.find_stages(counts), claim)
        claim(10 * int(self.bundle_sizes.sum()) - 4 * int(counts.sum()))
        self.linear = np.zeros(features, np.float32)
        self.records = aligned_floats(records * slots * width).reshape(records, slots, width)
        self.records[:] = 0
        self.state = np.zeros((rows + 1, QUAD), np.float32)
        self.arrays = []
        self.place_entries(places, strides)
        self.fill_cells()
        self.design.linear = <float*>address(self.linear)
        self.design.records = <float*>address(self.records)
        self.design.state = <float*>address(self.state)
        self.design.bundles = <gibbs_bundle*>address(self.bundles)

    cdef inline Row row(self, size_t number) noexcept nogil:
        return row_at(&self.words[self.starts[number]])

    cdef inline float value(self, const Row* row, size_t entry) noexcept nogil:
        return value_of(row, entry) * (row.header.inverse_length if self.normalise else 1)

    cdef inline size_t slot(self, const Row* row, size_t entry) noexcept nogil:
        return field_of(row, entry) if self.field_aware else 0

    cdef void* kept(self, array):
        self.arrays.append(array)
        return address(array)

    cdef count_entries(self):
        """Check the indices, and return the number of rows that have each feature."""
        cdef int64_t[::1] counts = np.zeros(self.design.features, np.int64)
        cdef int64_t[::1] last_row = np.full(self.design.features, -1, np.int64)
        cdef int64_t[:, ::1] by_slot = np.full((self.fields, 2), -1, np.int64)  # once, and twice
        cdef int64_t[::1] by_home = np.full(self.fields, -1, np.int64)
        cdef double[::1] squares = np.zeros(self.fields)
        cdef uint8_t[::1] is_shared = np.zeros(self.fields, np.uint8)
        cdef int64_t number
        cdef size_t entry, feature, slot, home
        cdef float value
        cdef Row row
        self.is_plain = np.ones(self.fields, np.uint8)
        self.uses_home_slot = np.full(self.fields, not self.field_aware, np.uint8)
        for number in range(self.starts.shape[0]):
            row = self.row(number)
            for entry in range(row.count):
                feature, slot = feature_of(&row, entry), self.slot(&row, entry)
                if feature >= self.design.features or slot >= self.fields:
                    raise IndexError("a row has a feature or field that the model lacks")
                home, value = self.homes[feature], self.value(&row, entry)
                counts[feature] += last_row[feature] != number
                self.repeat_count += last_row[feature] == number
                squares[home] += <double>value * value
                is_shared[home] |= by_home[home] == number
                last_row[feature] = by_home[home] = number
                self.largest_value = max(self.largest_value, abs(value))
                if value != 1:
                    self.is_plain[home], self.has_values = False, True
                if slot != home:
                    self.is_plain[home], self.uses_home_slot[home] = False, True
                if by_slot[slot, 0] == number:
                    self.sum_count += by_slot[slot, 1] != number and self.design.slots > 0
                    by_slot[slot, 1], self.uses_home_slot[slot] = number, True
                by_slot[slot, 0] = number
        self.squares, self.is_shared = np.asarray(squares), np.asarray(is_shared).view(bool)
        return np.asarray(counts)

    cdef find_stages(self, const int64_t[::1] counts):
        """A feature's stage is the one after the last that touched any of its rows."""
        cdef int64_t[::1] ends = np.cumsum(counts) - counts
        cdef uint32_t[::1] rows = np.empty(np.sum(counts), np.uint32)
        cdef int64_t[::1] last_row = np.full(self.design.features, -1, np.int64)
        cdef int64_t[::1] order = np.lexsort((np.negative(counts), self.homes))
        cdef int64_t[::1] stages = np.empty(self.design.features, np.int64)
        cdef uint32_t[::1] next_stage = np.zeros(self.design.rows, np.uint32)
        cdef int64_t number, at, feature, stage, floor = 0, ceiling = 0
        cdef size_t entry
        cdef Row row
        with nogil:
            for number in range(self.starts.shape[0]):
                row = self.row(number)
                for entry in range(row.count):
                    feature = feature_of(&row, entry)
                    if last_row[feature] != number:
                        rows[ends[feature]], last_row[feature] = <uint32_t>number, number
                        ends[feature] += 1
            for number in range(order.shape[0]):
                feature = order[number]
                if number and self.homes[feature] != self.homes[order[number - 1]]:
                    floor = ceiling
                stage = floor
                for at in range(ends[feature] - counts[feature], ends[feature]):
                    stage = max(stage, next_stage[rows[at]])
                for at in range(ends[feature] - counts[feature], ends[feature]):
                    next_stage[rows[at]] = <uint32_t>(stage + 1)
                stages[feature], ceiling = stage, max(ceiling, stage + 1)
        return np.asarray(stages)

    cdef form_bundles(self, const int64_t[::1] counts, const int64_t[::1] stages, claim):
        """Return each feature's first position, and the distance to its next."""
        cdef int64_t[::1] order = np.lexsort((np.negative(counts), stages))
        cdef int64_t[::1] places = np.empty_like(order), strides = np.empty_like(order)
        cdef int64_t[::1] firsts = np.empty_like(order)  # of each bundle, in `order`
        cdef int64_t at = 0, count = 0, start = 0, members, longest, total, lane
        cdef bint is_solo
        while at < order.shape[0]:
            members, total, longest = 0, 0, counts[order[at]]
            while (
                members < LANES and at + members < order.shape[0]
                and stages[order[at + members]] == stages[order[at]]
            ):
                members, total = members + 1, total + counts[order[at + members]]
            is_solo = members == 1 or longest >= SOLO_ROWS or (longest > 4 and total < 4 * longest)
            members = 1 if is_solo else members
            for lane in range(members):
                places[order[at + lane]] = start + lane
                strides[order[at + lane]] = 1 if is_solo else LANES
            start += LANES * ((longest + LANES - 1) // LANES if is_solo else longest)
            firsts[count], count, at = at, count + 1, at + members
        claim(2 * BUNDLE.itemsize * count)
        in_order, first = np.asarray(order), np.asarray(firsts)[:count]
        leaders, sizes = in_order[first], np.diff(first, append=order.shape[0])
        self.bundles = bundles = np.zeros(count + 1, BUNDLE)
        bundles["start"] = np.append(np.take(places, leaders), start)
        bundles["members"][:count] = sizes
        bundles["is_solo"][:count] = np.take(strides, leaders) == 1
        for lane in range(LANES):
            bundles["features"][:count, lane] = in_order[first + lane * (lane < sizes)]
        self.bundle_sizes = np.diff(bundles["start"])
        self.bundle_stages = np.take(stages, leaders)
        self.bundle_homes = np.take(self.homes, leaders)
        return places, strides

    cdef place_entries(self, int64_t[::1] places, const int64_t[::1] strides):
        size = self.bundles["start"][len(self.bundles) - 1]
        cdef uint32_t* rows = <uint32_t*>self.kept(np.full(size, self.design.rows, np.uint32))
        cdef float* values = <float*>self.kept(np.zeros(size, np.float32))
        cdef uint16_t* slots = <uint16_t*>self.kept(np.zeros(size, np.uint16))
        cdef int64_t[::1] last_row = np.full(self.design.features, -1, np.int64)
        repeats = np.empty(self.repeat_count, REPEAT)
        cdef gibbs_repeat* repeat = <gibbs_repeat*>address(repeats)
        cdef int64_t number, at
        cdef size_t entry, feature
        cdef Row row
        with nogil:
            for number in range(self.starts.shape[0]):
                row = self.row(number)
                for entry in range(row.count):
                    feature = feature_of(&row, entry)
                    at = places[feature]
                    if last_row[feature] == number:
                        repeat.position = at - strides[feature]
                        repeat.value = self.value(&row, entry)
                        repeat.slot = <uint32_t>self.slot(&row, entry)
                        repeat += 1
                        continue
                    rows[at], values[at] = <uint32_t>number, self.value(&row, entry)
                    slots[at] = <uint16_t>self.slot(&row, entry)
                    places[feature], last_row[feature] = at + strides[feature], number
        repeats = repeats[np.argsort(repeats["position"], kind="stable")]
        self.bundles["first_repeat"] = np.searchsorted(repeats["position"], self.bundles["start"])
        self.design.repeats = <gibbs_repeat*>self.kept(repeats)
        self.design.entry_rows, self.design.entry_values = rows, values
        self.design.entry_slots = slots

    cdef fill_cells(self):
        cdef size_t slots = self.design.slots
        cdef size_t size = gibbs_cell(&self.design, self.design.rows + 1, 0)
        cdef uint32_t empty = <uint32_t>self.design.features, last_sum = empty
        cdef uint32_t* cells = <uint32_t*>self.kept(np.full(size, empty, np.uint32))
        cdef float[::1] values = np.ones(size * self.has_values, np.float32)
        cdef size_t number, entry, cell
        cdef bint has_values = False
        cdef Row row
        with nogil:
            for number in range(self.design.rows if slots else 0):
                row = self.row(number)
                for entry in range(row.count):
                    cell = gibbs_cell(&self.design, number, self.slot(&row, entry))
                    if cells[cell] == empty:
                        cells[cell] = feature_of(&row, entry)
                    elif cells[cell] < empty:
                        last_sum += 1
                        cells[cell] = last_sum
                    if self.has_values:
                        values[cell] = self.value(&row, entry) if cells[cell] < empty else 1
            for cell in range(<size_t>values.shape[0]):
                has_values |= values[cell] != 1
        self.design.cells = cells
        self.design.cell_values = <float*>self.kept(np.asarray(values)) if has_values else NULL

    def scratch_bytes(self, size_t positions):
        """What `draw` takes for a bundle of this size."""
        columns = 1 + self.design.slots * self.design.width
        return 4 * (positions * gibbs_scratch_floats(&self.design) + columns * MOMENTS * LANES)

    def add_up_sums(self, size_t first, size_t end):
        """Compute the sums of these rows afresh from `records`."""
        cdef size_t span = self.design.slots * self.design.width, number, entry, cell, at
        cdef const uint32_t* cells
        cdef float* total
        cdef const float* own
        cdef float value
        cdef Row row
        if end > self.design.rows:
            raise IndexError("there are fewer rows")
        with nogil:
            for number in range(first, end if self.sum_count else first):
                row = self.row(number)
                cells = self.design.cells + gibbs_cell(&self.design, number, 0)
                for at in range(self.design.slots):
                    if cells[at] > self.design.features:
                        memset(self.design.records + cells[at] * span, 0, span * sizeof(float))
                for entry in range(row.count):
                    cell, value = cells[self.slot(&row, entry)], self.value(&row, entry)
                    total = self.design.records + cell * span
                    own = self.design.records + feature_of(&row, entry) * span
                    for at in range(span if cell > self.design.features else 0):
                        total[at] += value * own[at]

    def draw(
        self, size_t first, size_t end, const float[:, :, ::1] priors, uint64_t key,
        float relaxation,
    ):
        """Draw some bundles of one home field in order. Return columns by moments.

        `priors` is fields by columns by (mean, precision).
        """
        cdef size_t columns = 1 + self.design.slots * self.design.width, at, size, longest = 0
        cdef const gibbs_bundle* bundles = self.design.bundles
        if not first < end <= <size_t>len(self.bundle_sizes):
            raise IndexError("there are no such bundles")
        if np.shape(priors) != (self.fields, columns, 2):
            raise ValueError("the priors' shapes do not agree")
        cdef size_t home = self.homes[bundles[first].features[0]]
        for at in range(first, end):
            size = bundles[at + 1].start - bundles[at].start
            longest = max(longest, size)
            if self.homes[bundles[at].features[0]] != home:
                raise ValueError("the bundles are of several fields")
        memory = aligned_floats(self.scratch_bytes(longest) // 4)
        moments = memory[:columns * MOMENTS * LANES].reshape(columns, MOMENTS, LANES)
        moments[:] = 0
        cdef gibbs_task task
        task.prior = &priors[home, 0, 0]
        task.home_slot = home if self.field_aware else 0
        task.uses_home_slot, task.is_plain = self.uses_home_slot[home], self.is_plain[home]
        task.key, task.relaxation = key, relaxation
        task.moments = <float*>address(memory)
        task.scratch = task.moments + columns * MOMENTS * LANES
        with nogil:
            self.kernel.draw_bundles(&self.design, &task, first, end)
        return np.einsum("ijk->ij", moments)

    @property
    def used_slots(self):
        """Fields by slots: which vectors are drawn. The others stay as they are."""
        used = np.ones((self.fields, self.design.slots), bool)
        if self.field_aware:
            np.fill_diagonal(used, np.asarray(self.uses_home_slot))
        return used
