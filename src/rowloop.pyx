"""The row loop: scores packed rows (packed.pxd), and learns from them.

    score = bias + the row's base score + the sum of x[i] * linear[i] + the pairs of simd/kernel.h

For each row, `advance` finds its features' records, `forward` calls the kernel to score, the loss
gives `dloss`, its derivative by the score, and `step` calls the kernel to update.
"""
cimport cython
from libc.math cimport NAN, copysign, fabs, isfinite, isnan, sqrt
from libc.stdint cimport int16_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free

from hashing cimport mix
from kernel cimport (
    FFM_F16, FFM_F32, FFM_FIXED_LIMIT, FFM_I16, FFM_PER_FEATURE, FFM_PER_WEIGHT, FFM_SGD,
    ffm_config, ffm_entries, ffm_flush_denormals, ffm_kernel, ffm_kernel_at, ffm_prior,
    ffm_restore_denormals, ffm_row,
)
from lookahead cimport LINE, RING, Buffer, Lookahead, Table, advance, begin, release, reserve
from losses cimport Loss, loss_named
from packed cimport Row, base_score_of, feature_of, row_at, value_of

import numpy as np

cdef enum:
    CACHED_BYTES = 256 * 1024
    THRESHOLD_ROWS = 128  # between updates of the slope below which steps are sampled

cdef const ffm_kernel* kernels[4]
for position in range(4):
    kernels[position] = ffm_kernel_at(position)

# The kernels that this CPU runs, fastest first.
KERNELS = tuple([kernels[position].name.decode() for position in range(4) if kernels[position]])


@cython.final
cdef class Scratch:
    """What one call needs besides the model, so that threads can share a Scorer."""

    cdef Lookahead ahead
    cdef Buffer memory
    cdef ffm_row* row
    cdef size_t capacity  # of the row, in entries
    cdef bint learning

    def __cinit__(self, bint learning=False):
        self.learning = learning

    def __dealloc__(self):
        release(&self.ahead)
        free(self.memory.block)


cdef class Scorer:
    """Scores rows. `vectors` holds the bytes of one feature and output in each row."""

    cdef object arrays
    cdef const ffm_kernel* kernel
    cdef ffm_config config
    cdef Table table
    cdef double* bias
    cdef bint normalise
    cdef const float* unit  # what a stored weight of 1 stands for, if that can change

    def __init__(
        self, const uint8_t[:, :] vectors, const float[:] linear, const double[::1] bias,
        *, str kernel, bint field_aware, size_t factors, size_t width, bint normalise,
        bint has_linear, str storage,
    ):
        self.config.storage = {"float32": FFM_F32, "float16": FFM_F16, "int16": FFM_I16}[storage]
        cdef size_t size = 4 if self.config.storage == FFM_F32 else 2
        if (
            not 0 < factors <= width or (width != 4 and width % 8)
            or vectors.shape[1] % (width * size)
            or (vectors.shape[1] > 1 and vectors.strides[1] != 1) or not bias.shape[0]
            or linear.shape[0] != vectors.shape[0] or linear.shape[0] % bias.shape[0]
        ):
            raise ValueError("the weights' shapes do not agree")
        self.arrays = [vectors, linear, bias]
        self.kernel = kernels[KERNELS.index(kernel)]
        self.bias, self.normalise = <double*>&bias[0], normalise
        self.config.factors, self.config.width, self.config.unit = factors, width, 1
        self.config.span = vectors.shape[1] // size
        self.config.fields = self.config.span // width if field_aware else 0
        self.table.outputs, self.table.used_bytes = bias.shape[0], vectors.shape[1]
        self.table.vector_bytes = width * size if self.config.fields else 0
        self.place(<char*>&vectors[0, 0], vectors.strides[0] if vectors.shape[1] else 0)
        if has_linear:
            self.table.linear, self.table.linear_stride = <char*>&linear[0], linear.strides[0]

    @cython.final
    cdef void place(self, char* records, size_t output_stride) noexcept:
        self.table.shared, self.table.output_stride = records, output_stride
        self.table.stride = output_stride * self.table.outputs
        self.table.spans_lines = self.table.stride and LINE % self.table.stride
        self.table.cached = CACHED_BYTES // max(self.table.stride, <size_t>1)

    def score(self, const uint32_t[::1] words, const int64_t[::1] starts):
        """Return an array of rows by outputs."""
        result = np.empty((starts.shape[0], self.table.outputs))
        cdef double[:, ::1] scores = result
        cdef Scratch scratch = Scratch()
        cdef size_t at, count = starts.shape[0]
        self.read_unit()
        with nogil:
            begin(&scratch.ahead, &self.table, &words[0], &starts[0], count)
            for at in range(count):
                self.forward(scratch, at % RING, &scores[at, 0], False)
                advance(&scratch.ahead, &self.table, &words[0], &starts[0], at, count)
        return result

    def score_row(self, bytes words):
        """Return one row's scores as a list, which is quicker to make than an array."""
        cdef Scratch scratch = Scratch()
        cdef int64_t start = 0
        self.read_unit()
        begin(&scratch.ahead, &self.table, <const uint32_t*><const char*>words, &start, 1)
        # Only the first place of the ring is in use.
        cdef double* scores = <double*>reserve(
            &scratch.ahead.records[1], self.table.outputs * sizeof(double)
        )
        self.forward(scratch, 0, scores, False)
        return [scores[output] for output in range(self.table.outputs)]

    @cython.final
    cdef inline void read_unit(self) noexcept nogil:
        if self.unit:
            self.config.unit = self.unit[0]

    @cython.final
    cdef int make_room(self, Scratch scratch, size_t count) except -1 nogil:
        cdef size_t capacity = max(count, scratch.capacity + scratch.capacity // 4)
        cdef size_t size = self.kernel.row_bytes(&self.config, capacity, scratch.learning)
        scratch.capacity = 0
        cdef char* memory = <char*>reserve(&scratch.memory, size)
        scratch.row = self.kernel.new_row(&self.config, capacity, scratch.learning, memory)
        scratch.capacity = capacity
        return 0

    @cython.final
    cdef inline int forward(
        self, Scratch scratch, size_t place, double* scores, bint learning
    ) except -1 nogil:
        """Score the row at this place of the ring, for each output."""
        cdef const Row* row = &scratch.ahead.rows[place]
        cdef size_t output
        cdef ffm_entries entries = ffm_entries(
            row.count, row.first_field, row.fields, row.values,
            row.header.inverse_length if self.normalise else 1,
            <char**>scratch.ahead.records[place].start, &scratch.ahead.upcoming,
        )
        if row.count > scratch.capacity:
            self.make_room(scratch, row.count)
        if row.count:
            self.kernel.take(&self.config, scratch.row, &entries)
        for output in range(self.table.outputs):
            scores[output] = self.bias[output] + base_score_of(row)
            if row.count:
                scores[output] += self.kernel.score(
                    &self.config, scratch.row, output * self.table.output_stride, learning
                )
            if self.table.linear:
                scores[output] += self.score_linear(row, output, entries.scale)
        return 0

    @cython.final
    cdef inline float score_linear(
        self, const Row* row, size_t output, float scale
    ) noexcept nogil:
        """For linear weights that are apart from the records, as in a model file."""
        cdef const char* first = self.table.linear + output * self.table.linear_stride
        cdef size_t at, stride = self.table.outputs * self.table.linear_stride
        cdef float linear = 0, other = 0, weight
        for at in range(row.count):  # two sums, taken in turn, halve the wait for each addition
            weight = (<const float*>(first + feature_of(row, at) * stride))[0]
            linear, other = other, linear + value_of(row, at) * scale * weight
        return linear + other


@cython.final
cdef class Copies:
    """One thread's copies of the bias and of the most frequent features: see `use_copies`."""

    cdef char* bases  # the features' copies as they were last merged
    cdef double* own_bias  # weights, then accumulators
    cdef double* base_bias
    cdef size_t capacity  # in features
    cdef size_t interval, rows_left, merges
    cdef const int64_t[::1] due


cdef class Learner(Scorer):
    """One thread's view of a model in training. Threads update shared records without locks.

    This is Hogwild. simd/kernel.h shows a record's layout. Frequent features would bounce between
    the cores' caches, so a thread can work on its own copies of the first few: see `use_copies`.

    With a `unit`, the vectors are int16 multiples of unit[0]. `learn` then stops before a row that
    might overflow, and `flush` before such a merge. They set `overflow` to the size in units that
    did not fit. The caller must widen the range, of the copies too, and go on from `rows_done`.
    """

    cdef Loss loss
    cdef double bias_rate, weight_unit
    cdef double* shared_bias  # weights, then accumulators
    cdef double* dloss
    cdef size_t features
    cdef size_t outputs_done  # of the row that overflowed
    cdef uint64_t seed
    cdef Scratch scratch
    cdef Copies copies
    cdef readonly Py_ssize_t rows_done  # by the last `learn`
    cdef public double overflow
    # A slope under this share of the usual one steps only at random: see `step`.
    cdef public double least_slope

    def __init__(
        self, float[:, ::1] records, double[:, ::1] bias, const double[::1] classes,
        float[:, :, ::1] copies, *, size_t span, size_t accumulators_at, size_t linear_at, str loss,
        str rule, float rate, float l2, float linear_rate, float linear_l2, double bias_rate,
        double positive_weight, double target_scale, double weight_unit, uint64_t seed,
        float least_accumulator, const float[::1] unit=None, **shape,
    ):
        cdef size_t outputs = bias.shape[1], size = 4 if unit is None else 2
        cdef size_t sums = {"fixed": 0, "feature": 1, "weight": span}[rule] if unit is None else 0
        if (
            bias.shape[0] != 2 or <size_t>classes.shape[0] != outputs or copies.shape[0] != 2
            or copies.shape[1] > records.shape[0] or copies.shape[2] != records.shape[1]
            or not span * size <= 4 * accumulators_at <= 4 * (linear_at - sums)
            or not sums <= linear_at <= <size_t>records.shape[1] - 2
        ):
            raise ValueError("the records' shapes do not agree")
        if unit is not None and (
            not span or not unit.shape[0] or rule == "weight" or 2 * linear_at != span
            or (shape["field_aware"] and records.shape[1] % 16)
        ):
            raise ValueError("these settings do not suit fixed-point weights")
        # This thread's bias and its accumulator, both as last merged, and dloss.
        cdef double[:, ::1] own = np.zeros((5, outputs))
        table = np.asarray(records)
        Scorer.__init__(
            self, table.view(np.uint8)[:, :size * span], table[:, linear_at], bias[0],
            storage="float32" if unit is None else "int16", **shape,
        )
        self.arrays += [records, bias, classes, copies, own, unit]
        self.place(<char*>&records[0, 0], records.shape[1] * sizeof(float))
        self.config.has_linear, self.table.linear = self.table.linear != NULL, NULL
        self.table.used_bytes = (linear_at + 2) * sizeof(float)
        self.table.accumulators_at = accumulators_at * sizeof(float) if rule == "weight" else 0
        self.config.rule = {
            "fixed": FFM_SGD, "feature": FFM_PER_FEATURE, "weight": FFM_PER_WEIGHT
        }[rule]
        self.config.accumulators, self.config.linear = accumulators_at, linear_at
        self.config.rate, self.config.l2 = rate, l2
        self.config.linear_rate, self.config.linear_l2 = linear_rate, linear_l2
        self.config.least_accumulator, self.bias_rate = least_accumulator, bias_rate
        if unit is not None:
            self.unit = &unit[0]
        self.loss.evaluate = loss_named(loss)
        self.loss.positive_weight, self.loss.target_scale = positive_weight, target_scale
        self.loss.outputs, self.loss.classes = outputs, &classes[0]
        self.shared_bias, self.dloss, self.copies = &bias[0, 0], &own[4, 0], Copies()
        self.table.copies, self.copies.bases = <char*>&copies[0, 0, 0], <char*>&copies[1, 0, 0]
        self.copies.own_bias, self.copies.base_bias = &own[0, 0], &own[2, 0]
        self.copies.capacity = copies.shape[1] // outputs
        self.features, self.seed = records.shape[0] // outputs, mix(seed + 1)
        self.weight_unit, self.scratch = weight_unit, Scratch(True)

    def use_copies(self, size_t interval, const int64_t[::1] due):
        """Until the next `flush`, work on copies of the bias and of the first features.

        The bias is merged with the shared one after each `interval` rows. At every 2^j-th of those
        merges, so are the first due[j] features.
        """
        counts = np.asarray(due)
        if (
            not interval or not counts.size or (np.diff(counts, prepend=0) < 0).any()
            or counts.max() > self.copies.capacity
        ):
            raise ValueError("more copies than there is room for, or no interval")
        self.flush()
        self.copies.due, self.table.copied = due, counts.max()
        self.bias, self.copies.interval = self.copies.own_bias, interval
        self.copies.rows_left = self.copies.merges = 0  # the first merge fills all copies

    def gradients(self, const uint32_t[::1] words, const int64_t[::1] starts):
        """Return the weighted loss's derivative by each score: rows by outputs."""
        result = self.score(words, starts)
        cdef double[:, ::1] scores = result
        cdef Row row
        for at in range(starts.shape[0]):
            row = row_at(&words[starts[at]])
            self.loss.evaluate(&self.loss, row.header.label, &scores[at, 0])
            for output in range(self.table.outputs):
                scores[at, output] *= self.weight_of(&row)
        return result

    @cython.final
    cdef inline double weight_of(self, const Row* row) noexcept nogil:
        if self.weight_unit == 1:  # the division shows on short rows
            return row.header.weight
        # Rounded, so that equal weights of any size are exactly 1.
        return <float>(row.header.weight / self.weight_unit)

    def learn(self, const uint32_t[::1] words, const int64_t[::1] starts, uint64_t position=0):
        """Take one step for each row; return the weighted loss and the weight, both summed.

        Rows are numbered from `position`, which seeds all that is random.
        """
        cdef double loss = 0, weight = 0, row_weight, row_loss, squares = 0, threshold = 0
        cdef size_t at, output, count = starts.shape[0], outputs = self.table.outputs
        cdef Scratch scratch = self.scratch
        cdef const Row* row
        cdef unsigned denormals = ffm_flush_denormals()
        self.rows_done = count
        self.read_unit()
        try:
            with nogil:
                begin(&scratch.ahead, &self.table, &words[0], &starts[0], count)
                for at in range(count):
                    row = &scratch.ahead.rows[at % RING]
                    if at % THRESHOLD_ROWS == THRESHOLD_ROWS - 1 and self.least_slope:
                        threshold = self.least_slope * sqrt(squares / (at * outputs))
                    row_weight = self.weight_of(row)
                    if row_weight == 0:
                        advance(&scratch.ahead, &self.table, &words[0], &starts[0], at, count)
                        continue
                    if self.copies.interval and not self.merge_if_due(position + at):
                        self.rows_done = at
                        break
                    self.forward(scratch, at % RING, self.dloss, True)
                    row_loss = self.loss.evaluate(&self.loss, row.header.label, self.dloss)
                    # The step must wait for the loss, and this work need not.
                    advance(&scratch.ahead, &self.table, &words[0], &starts[0], at, count)
                    for output in range(outputs):
                        self.dloss[output] *= row_weight
                        squares += self.dloss[output] * self.dloss[output]
                    if not self.step(row, threshold, position + at):
                        self.rows_done = at
                        break
                    loss += row_weight * row_loss
                    weight += row_weight
        finally:
            ffm_restore_denormals(denormals)
        return loss, weight

    def learn_in_order(
        self, const uint32_t[::1] words, const int64_t[::1] starts, double[:, ::1] scores,
        uint64_t position,
    ):
        """Write each row's scores, and then step on it if it has a label and they are finite.

        Only rows with a label count in `position`. Return how many there were.
        """
        cdef size_t at, output, count = starts.shape[0], outputs = self.table.outputs, labelled = 0
        cdef bint learns
        cdef Scratch scratch = self.scratch
        cdef const Row* row
        if <size_t>scores.shape[0] != count or <size_t>scores.shape[1] != outputs:
            raise ValueError("each row needs a score for each output")
        cdef unsigned denormals = ffm_flush_denormals()
        self.rows_done = count
        self.read_unit()
        try:
            with nogil:
                begin(&scratch.ahead, &self.table, &words[0], &starts[0], count)
                for at in range(count):
                    advance(&scratch.ahead, &self.table, &words[0], &starts[0], at, count)
                    row = &scratch.ahead.rows[at % RING]
                    learns = not isnan(row.header.label)
                    self.forward(scratch, at % RING, self.dloss, learns)
                    for output in range(outputs):
                        scores[at, output] = self.dloss[output]
                        learns &= isfinite(self.dloss[output]) != 0
                    if learns:
                        self.loss.evaluate(&self.loss, row.header.label, self.dloss)
                        for output in range(outputs):
                            self.dloss[output] *= row.header.weight
                        if not self.step(row, 0, position + labelled):
                            self.rows_done = at
                            break
                    labelled += not isnan(row.header.label)
        finally:
            ffm_restore_denormals(denormals)
        return labelled

    def shrink(
        self, size_t first, const float[:, :, ::1] terms, const uint16_t[::1] groups,
        const float[::1] masses, const float[::1] paces,
    ):
        """Take the priors' step (simd/prior.h) on the features from `first` on, from any thread.

        `terms` has each group's three arrays. The others have an element for each feature.
        """
        cdef size_t at, output, count = groups.shape[0]
        cdef ffm_prior prior
        cdef char* record
        if (
            terms.shape[1] != 3 or <size_t>terms.shape[2] < self.config.span + 16
            or not count == <size_t>masses.shape[0] == <size_t>paces.shape[0]
            or not first <= first + count <= self.features
            or (count and np.max(groups) >= terms.shape[0])
        ):
            raise ValueError("the priors' shapes do not agree")
        cdef unsigned denormals = ffm_flush_denormals()
        with nogil:
            for at in range(count):
                prior = ffm_prior(
                    &terms[groups[at], 0, 0], &terms[groups[at], 1, 0], &terms[groups[at], 2, 0],
                    masses[at], paces[at],
                )
                record = self.table.shared + (first + at) * self.table.stride
                for output in range(self.table.outputs if prior.pace > 0 else 0):
                    self.kernel.shrink(
                        &self.config, &prior, record + output * self.table.output_stride
                    )
        ffm_restore_denormals(denormals)

    def flush(self):
        """Merge all of this thread's copies, and go back to the shared weights."""
        cdef bint merged
        if not self.copies.interval:
            return
        with nogil:
            merged = self.merge(self.table.copied, self.copies.merges)
        if merged:
            self.bias, self.copies.interval, self.table.copied = self.shared_bias, 0, 0

    @cython.final
    cdef inline bint step(self, const Row* row, double threshold, uint64_t position) noexcept nogil:
        """Step on the row that was just scored. Return whether that was possible."""
        cdef size_t output
        cdef uint64_t random
        cdef float reach, slope
        cdef double size
        for output in range(self.outputs_done, self.table.outputs):
            random = mix(self.seed + position * self.table.outputs + output)
            size = fabs(self.dloss[output])
            # Importance sampling. A slope below the threshold steps as if it were the threshold,
            # or not at all, at the odds that keep its mean. Rows that fit well then cost little.
            if row.count and not size < threshold * uniform(random):
                slope = <float>copysign(max(threshold, size), self.dloss[output])
                reach = self.kernel.step(
                    &self.config, self.scratch.row, output * self.table.output_stride, slope, random
                )
                if reach != 0:
                    self.overflow, self.outputs_done = reach if isfinite(reach) else NAN, output
                    return False
            self.step_bias(output, self.dloss[output])
        self.outputs_done = 0
        return True

    @cython.final
    cdef inline void step_bias(self, size_t output, double dloss) noexcept nogil:
        cdef double step = self.bias_rate * dloss
        if self.config.has_linear:
            if self.config.rule != FFM_SGD:
                self.bias[self.table.outputs + output] += dloss * dloss
                step /= sqrt(self.bias[self.table.outputs + output])
            self.bias[output] -= step

    @cython.final
    cdef inline bint merge_if_due(self, uint64_t position) noexcept nogil:
        """Count a row. Return False if a merge would overflow."""
        cdef size_t level = 0, last = self.copies.due.shape[0] - 1
        if self.copies.rows_left:
            self.copies.rows_left -= 1
            return True
        while level < last and not self.copies.merges >> level & 1:
            level += 1
        if not self.merge(self.copies.due[level], position):
            return False
        self.copies.rows_left = self.copies.interval - 1
        self.copies.merges += 1
        return True

    @cython.final
    cdef bint merge(self, size_t features, uint64_t position) noexcept nogil:
        """Merge the bias and the first features. Return False if a weight would overflow."""
        cdef size_t at, start
        cdef double merged
        for at in range(2 * self.table.outputs):
            merged = self.shared_bias[at] + (self.bias[at] - self.copies.base_bias[at])
            self.shared_bias[at] = self.bias[at] = self.copies.base_bias[at] = merged
        cdef uint64_t stream = mix(self.seed + position)
        for at in range(features * self.table.outputs):
            start = at * self.table.output_stride
            if not self.kernel.merge(
                &self.config, self.table.shared + start, self.table.copies + start,
                self.copies.bases + start, mix(stream + at),
            ):
                self.overflow = 1 << 15
                return False
        return True


cdef inline double uniform(uint64_t random) noexcept nogil:
    """Mixes the bits once more, since the kernels round by the same ones."""
    return <int64_t>(random * 0x9E3779B97F4A7C15ULL >> 11) * (1.0 / (1LL << 53))


include "fixed_point.pxi"
include "group_means.pxi"
