# The row loop for 16-bit fixed-point weights: a part of rowloop.pyx. See simd/fixed.h.
from libc.math cimport NAN
from libc.string cimport memcpy, memset

from hashing cimport mix
from kernel cimport (
    FFM_FIXED_LIMIT, ffm_fixed_dense, ffm_fixed_kernel, ffm_fixed_model, ffm_fixed_row,
    ffm_fixed_scratch,
)

cdef enum:
    TAIL_BYTES = 8

FIXED_POINT_LIMIT = FFM_FIXED_LIMIT

# A feature of a row that goes the widened way.
cdef struct Widened:
    int16_t* record
    int16_t* before  # a copy of the record, as it was widened
    float* floats


cdef class FixedPointLearner(Learner):
    """A Learner whose `records` hold int16 vectors, in multiples of unit[0].

    `learn` stops before a row that might overflow, and `flush` before such a merge. They then set
    `overflow` to the size in units that did not fit. The caller must widen the range, of the
    copies too, and go on from `rows_done`.
    """

    cdef const ffm_fixed_kernel* fixed
    cdef const ffm_fixed_model* direct
    cdef const float[::1] unit
    cdef float least_accumulator
    cdef size_t fields
    cdef uint64_t seed, random
    cdef const uint16_t[::1] counting  # 0, 1, 2, ...: the fields of a row that lists none
    cdef public double overflow

    def __init__(
        self, records, bias, classes, copies, *, const float[::1] unit, float least_accumulator,
        uint64_t seed, size_t span, size_t linear_at, **settings,
    ):
        cdef size_t width = settings["width"]
        if (
            not span or span % width or not unit.shape[0] or settings["rule"] == "weight"
            or records.shape[1] % (16 if settings["field_aware"] else 8) or 2 * linear_at != span
        ):
            raise ValueError("these settings do not suit fixed-point weights")
        Learner.__init__(
            self, records, bias, classes, copies, span=linear_at, linear_at=linear_at,
            **settings | {"fp16": True},  # as far as sizes go
        )
        # The float kernel sees only widened records.
        self.fp16, self.config.accumulators, self.config.linear = False, span, span + 1
        self.fixed = <const ffm_fixed_kernel*>self.kernel.fixed
        self.direct = &self.fixed.ffm if self.field_aware else &self.fixed.fm
        self.fields = span // width if self.field_aware else 0
        self.counting = np.arange(self.fields + 1).astype(np.uint16)
        self.unit, self.least_accumulator, self.seed = unit, least_accumulator, mix(seed + 1)

    cdef int prefetch_records(
        self, Scratch scratch, const uint32_t* words, const int64_t* start, size_t remaining
    ) except -1 nogil:
        """Fetch the first line of each record for several rows at once, so that their TLB misses
        overlap. FFM's kernel fetches the other lines as it goes."""
        cdef size_t upcoming, entry, at, feature, batch = 4
        cdef size_t lines = 1 if self.field_aware else (self.fetched_bytes + LINE - 1) // LINE
        cdef const char* first
        cdef ffm_records table = self.table(0)
        cdef ffm_fixed_row* fixed = &scratch.spaces[0].fixed
        cdef Row row
        for upcoming in range(2, min(2 + batch, remaining) if remaining % batch == 0 else 0):
            row = row_at(words + start[upcoming])
            for at in range(lines):
                first = table.shared + at * LINE
                if table.copied:  # those are in the cache, and their shared lines are not wanted
                    for entry in range(row.count):
                        feature = max(<size_t>row.features[entry], table.copied)
                        ffm_prefetch(first + feature * table.stride)
                else:
                    for entry in range(row.count):
                        ffm_prefetch(first + row.features[entry] * table.stride)
        row = row_at(words + start[remaining > 1])
        fixed.upcoming, fixed.upcoming_count = row.features, row.count
        return 0

    cdef int forward(
        self, Workspace* space, const Row* row, size_t output, double* score, bint learning
    ) except -1 nogil:
        cdef ffm_fixed_row* fixed = &space.fixed
        cdef float terms = 0
        if not row.count or row.values or (
            self.field_aware and not ffm_fixed_dense(self.fields, row.count)
        ):
            return self.forward_widened(space, row, output, score)
        fixed.table, fixed.span, fixed.learning = self.table(output), self.span, learning
        fixed.unit, fixed.least_accumulator = self.unit[0], self.least_accumulator
        fixed.count, fixed.features = row.count, row.features
        fixed.value = row.header.inverse_length if self.normalise else 1
        if self.field_aware:
            if output or not fixed.upcoming_count:
                fixed.upcoming, fixed.upcoming_count = row.features, 1
            fixed.fields = row.fields if row.fields else &self.counting[row.first_field]
            fixed.consecutive = not row.fields
        fixed.scratch = <char*>reserve(
            &space.fixed_scratch, ffm_fixed_scratch(self.span, self.fields, row.count)
        )
        if not self.direct.score(&self.config, fixed, &terms):
            return self.forward_widened(space, row, output, score)
        space.is_widened, score[0] = False, self.bias[output] + terms
        return 0

    cdef int forward_widened(
        self, Workspace* space, const Row* row, size_t output, double* score
    ) except -1 nogil:
        """Score float copies of the records. A feature that is in the row twice gets one copy."""
        cdef size_t at, slot, slots = 4, count = row.count
        cdef size_t before_bytes = 2 * self.span + TAIL_BYTES
        cdef size_t floats_bytes = (4 * (self.span + 3) + LINE - 1) // LINE * LINE
        while slots < 2 * count:
            slots *= 2
        cdef char* floats = <char*>reserve(
            &space.widened,
            count * (floats_bytes + before_bytes + sizeof(Widened)) + slots * sizeof(Widened*),
        )
        cdef char* befores = floats + count * floats_bytes
        cdef Widened* widened = <Widened*>(befores + count * before_bytes)
        cdef Widened** by_hash = <Widened**>(widened + count)  # with linear probing
        cdef int16_t* record
        memset(by_hash, 0, slots * sizeof(Widened*))
        self.find_entries(space, row, output)
        space.is_widened, space.widened_list, space.widened_count = True, widened, 0
        for at in range(count):
            record = <int16_t*>space.row.entries[at].vectors
            slot = mix(row.features[at]) & (slots - 1)
            while by_hash[slot] and by_hash[slot].record != record:
                slot = (slot + 1) & (slots - 1)
            if not by_hash[slot]:
                widened[0] = Widened(record, <int16_t*>befores, <float*>floats)
                memcpy(widened.before, record, before_bytes)
                self.fixed.widen(widened.before, widened.floats, self.span, self.unit[0])
                by_hash[slot] = widened
                widened += 1
                befores += before_bytes
                floats += floats_bytes
                space.widened_count += 1
            space.row.entries[at].vectors = by_hash[slot].floats
        return self.score_entries(space, row, output, score)

    cdef int step(self, const Row* row, double weight, uint64_t position) except -1 nogil:
        """Plan every output's step, and write them only if all are in range."""
        cdef size_t output, at
        cdef Workspace* space
        cdef Widened* widened
        cdef float dloss, peak
        cdef double unused
        self.random = mix(self.seed + position)
        for output in range(self.outputs):
            space, dloss = &self.scratch.spaces[output], <float>(weight * self.dloss[output])
            if not space.is_widened:
                if self.direct.prepare(&self.config, &space.fixed, dloss, self.random):
                    continue
                self.forward_widened(space, row, output, &unused)
            self.step_entries(&space.row, dloss)
            widened = <Widened*>space.widened_list
            for at in range(space.widened_count):
                peak = self.fixed.peak(widened[at].floats, self.span) / self.unit[0]
                if not peak < FFM_FIXED_LIMIT:
                    self.overflow = max(self.overflow, peak) if isfinite(peak) else NAN
                    return False
        if self.overflow:  # in a merge
            return False
        for output in range(self.outputs):
            space = &self.scratch.spaces[output]
            self.step_bias(output, weight * self.dloss[output])
            if not space.is_widened:
                self.direct.update(&space.fixed, self.random)
                continue
            widened = <Widened*>space.widened_list
            for at in range(space.widened_count):
                self.fixed.narrow(
                    widened[at].record, widened[at].before, widened[at].floats, self.span,
                    self.unit[0], mix(self.random + at),
                )
        return True

    cdef void shrink_record(self, const ffm_prior* prior, char* record) noexcept nogil:
        self.fixed.shrink(&self.config, prior, <int16_t*>record, self.span)

    cdef bint merge_feature(self, size_t feature) noexcept nogil:
        cdef size_t record, at
        for record in range(feature * self.outputs, (feature + 1) * self.outputs):
            at = record * self.stride
            if not self.fixed.merge(
                <int16_t*>(self.vectors + at), <int16_t*>(self.copies + at),
                <int16_t*>(<char*>self.bases + at), self.span, mix(self.random + record),
            ):
                self.overflow = 1 << 15
                return False
        return True


def shift_right(int16_t[:, :] weights, int bits):
    """Divide by 2^bits in place. Ties round to even, so that no bias arises."""
    cdef Py_ssize_t record, at
    cdef int16_t* values
    if bits < 1 or (weights.shape[1] > 1 and weights.strides[1] != 2):
        raise ValueError("the weights must be side by side, and the shift positive")
    bits = min(bits, 17)
    cdef int nearly_half = (1 << (bits - 1)) - 1
    with nogil:
        for record in range(weights.shape[0] if weights.shape[1] else 0):
            values = &weights[record, 0]
            for at in range(weights.shape[1]):
                values[at] = (values[at] + nearly_half + ((values[at] >> bits) & 1)) >> bits


def to_fixed_point(const float[:, ::1] floats, int16_t[:, :] weights, float unit):
    """Store the floats as multiples of the unit. Return whether all are such, and in range."""
    cdef Py_ssize_t record, at, span = floats.shape[1]
    cdef const float* source
    cdef int16_t* target
    cdef float scale = 1 / unit, rounder = 3 << 22, rounded
    cdef uint32_t bits
    cdef int wrong = 0
    if weights.shape[0] != floats.shape[0] or weights.shape[1] != span or weights.strides[1] != 2:
        raise ValueError("the weights must be side by side, and shaped like the floats")
    with nogil:
        for record in range(floats.shape[0] if span else 0):
            source, target = &floats[record, 0], &weights[record, 0]
            for at in range(span):
                rounded = source[at] * scale + rounder  # its low bits are the nearest integer
                memcpy(&bits, &rounded, sizeof(bits))
                target[at] = <int16_t>bits
                wrong |= (<float>target[at] * unit != source[at]) | (<uint16_t>bits == 1 << 15)
    return not wrong


def count_plain_rows(const uint32_t[::1] words, const int64_t[::1] starts):
    """How many rows have only values of 1, and how many of those have no field twice."""
    cdef uint32_t[::1] last_row = np.zeros(1 << 16, np.uint32)  # by field, counted from 1
    cdef size_t at, entry, ones = 0, one_hot = 0
    cdef bint repeats
    cdef Row row
    with nogil:
        for at in range(<size_t>starts.shape[0]):
            row, repeats = row_at(&words[starts[at]]), False
            if row.values:
                continue
            for entry in range(row.count if row.fields else 0):
                repeats |= last_row[row.fields[entry]] == at + 1
                last_row[row.fields[entry]] = at + 1
            ones += 1
            one_hot += not repeats
    return ones, one_hot
