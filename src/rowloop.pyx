"""The row loop: scores packed rows (packed.pxd), and learns from them.

    score = bias + the sum of x[i] * linear[i] + the pair terms of simd/kernel.h

For each row, `forward` finds its features' records and calls the kernel to score, the loss
gives `dloss`, its derivative by the score, and `step` calls the kernel to update. Large models
are bound by memory, so the records of the rows to come are prefetched meanwhile.
"""
cimport cython
from libc.math cimport isfinite, isnan, sqrt
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from kernel cimport (
    FFM_SGD, FFM_MAX_LANES, FFM_PER_FEATURE, FFM_PER_WEIGHT, ffm_config, ffm_flush_denormals,
    ffm_kernel, ffm_kernel_at, ffm_prefetch, ffm_prior, ffm_records, ffm_restore_denormals,
    ffm_row, ffm_term,
)
from losses cimport Loss, loss_named
from packed cimport Row, field_of, row_at, value_of
from workspace cimport Buffer, Workspace, arrange, release, reserve

import numpy as np

cdef enum:
    LINE = 64
    ROWS_AHEAD = 12
    ROWS_AT_ONCE = 16
    BATCH = 64
    DUMMIES = 8  # use counters for the features that have no copy
    CACHED_BYTES = 128 * 1024  # the most frequent features come first, and need no prefetch
    MAX_LINES_AHEAD = 4096  # more would push this row's weights out of the cache

cdef const ffm_kernel* kernels[4]
for position in range(4):
    kernels[position] = ffm_kernel_at(position)

# The kernels that this CPU runs, fastest first.
KERNELS = tuple([kernels[position].name.decode() for position in range(4) if kernels[position]])


# The table is passed by value, so that it stays in registers through a loop.
cdef inline char* record_of(ffm_records table, size_t feature) noexcept nogil:
    # A mask, because a branch on whether a feature is frequent cannot be predicted.
    cdef size_t to_copy = (table.copies - table.shared) & -<size_t>(feature < table.copied)
    return table.shared + feature * table.stride + <Py_ssize_t>to_copy


@cython.final
cdef class Scratch:
    """What one call needs besides the model, so that threads can share a Scorer."""

    cdef Workspace* spaces
    cdef size_t outputs
    cdef Buffer lines

    def __cinit__(self, size_t outputs):
        self.spaces = <Workspace*>calloc(outputs, sizeof(Workspace))
        if not self.spaces:
            raise MemoryError()
        self.outputs = outputs

    def __dealloc__(self):
        for output in range(self.outputs):
            release(&self.spaces[output])
        free(self.spaces)
        free(self.lines.block)


cdef class Scorer:
    """Scores rows. `vectors` holds the bytes of one feature and output in each row."""

    cdef object arrays
    cdef const ffm_kernel* kernel
    cdef ffm_config config
    cdef char* vectors
    cdef const char* linear
    cdef double* bias
    cdef size_t stride, linear_stride, outputs, span, tile, vector_bytes, fetched_bytes, cached
    cdef bint field_aware, normalise, fp16, separate_linear
    # Where the first `copied` features really are: a Learner may hold its own copies.
    cdef char* copies
    cdef size_t copied

    def __init__(
        self, const uint8_t[:, :] vectors, const float[:] linear, const double[::1] bias,
        *, str kernel, bint field_aware, size_t factors, size_t width, bint normalise,
        bint has_linear, bint fp16,
    ):
        cdef size_t vector = width * (2 if fp16 else 4)
        if (
            not 0 < factors <= width or (width != 4 and width % 8) or vectors.shape[1] % vector
            or (vectors.shape[1] > 1 and vectors.strides[1] != 1) or not bias.shape[0]
            or linear.shape[0] != vectors.shape[0] or linear.shape[0] % bias.shape[0]
        ):
            raise ValueError("the weights' shapes do not agree")
        self.arrays = [vectors, linear, bias]
        self.kernel = kernels[KERNELS.index(kernel)]
        self.config.factors, self.config.width, self.config.rule = factors, width, FFM_SGD
        self.vectors, self.stride = <char*>&vectors[0, 0], vectors.strides[0]
        self.copies = self.vectors
        self.linear, self.linear_stride = <const char*>&linear[0], linear.strides[0]
        self.bias, self.outputs = <double*>&bias[0], bias.shape[0]
        self.vector_bytes = self.fetched_bytes = vectors.shape[1]
        self.span = self.vector_bytes // (2 if fp16 else 4)
        self.tile = self.kernel.tile if width == 4 else 1
        self.cached = CACHED_BYTES // max(self.stride * self.outputs, <size_t>4)
        self.field_aware, self.normalise = field_aware and self.span > 0, normalise
        self.config.has_linear, self.separate_linear, self.fp16 = has_linear, has_linear, fp16

    def score(self, const uint32_t[::1] words, const int64_t[::1] starts):
        """Return an array of rows by outputs."""
        result = np.empty((starts.shape[0], self.outputs))
        cdef double[:, ::1] scores = result
        cdef Scratch scratch = Scratch(self.outputs)
        cdef Py_ssize_t at
        cdef size_t output
        cdef Row row
        with nogil:
            for at in range(starts.shape[0]):
                row = row_at(&words[starts[at]])
                self.look_ahead(scratch, &words[0], &starts[at], starts.shape[0] - at)
                for output in range(self.outputs):
                    self.forward(&scratch.spaces[output], &row, output, &scores[at, output], False)
                finish_prefetch(&scratch.spaces[0].row)
        return result

    def score_row(self, bytes words):
        """Return one row's scores as a list, which is quicker to make than an array."""
        cdef Scratch scratch = Scratch(1)
        cdef Row row = row_at(<const uint32_t*><const char*>words)
        cdef double score
        scores = []
        for output in range(self.outputs):
            self.forward(scratch.spaces, &row, output, &score, False)
            scores.append(score)
        return scores

    @cython.final
    cdef inline ffm_records table(self, size_t output) noexcept nogil:
        cdef size_t shift = output * self.stride
        return ffm_records(
            self.vectors + shift, self.copies + shift, self.copied, self.outputs * self.stride
        )

    @cython.final
    cdef inline int look_ahead(
        self, Scratch scratch, const uint32_t* words, const int64_t* start, size_t remaining
    ) except -1 nogil:
        """Prefetch for the rows after `start`: first a row's words, and later its records."""
        cdef Row upcoming
        cdef const char* line
        cdef size_t at
        # A prefetch that misses the TLB stalls the core. Several at once overlap their misses.
        if remaining % ROWS_AT_ONCE == 0:
            for at in range(ROWS_AHEAD, min(<size_t>ROWS_AHEAD + ROWS_AT_ONCE, remaining)):
                ffm_prefetch(words + start[at])
                ffm_prefetch(words + start[at] + LINE // 4 - 1)
        if remaining > ROWS_AHEAD:
            upcoming = row_at(words + start[ROWS_AHEAD // 2])
            line = <const char*>upcoming.features + LINE
            while line < <const char*>upcoming.end + LINE - 1:
                ffm_prefetch(line)
                line += LINE
        return self.prefetch_records(scratch, words, start, remaining)

    cdef int prefetch_records(
        self, Scratch scratch, const uint32_t* words, const int64_t* start, size_t remaining
    ) except -1 nogil:
        cdef Row upcoming
        if remaining > 1 and self.field_aware:
            upcoming = row_at(words + start[1])
            self.plan_prefetch(scratch, &upcoming)
        if remaining > 2 and (self.separate_linear or not self.field_aware):
            upcoming = row_at(words + start[2])
            self.prefetch_now(&upcoming)
        return 0

    @cython.final
    cdef inline void prefetch_now(self, const Row* row) noexcept nogil:
        """Records as small as FM's are fetched at once, not spread over the kernel's work."""
        cdef size_t batch, entry, at, count, size = self.fetched_bytes, cached = 2 * self.cached
        cdef uint32_t[BATCH] cold
        cdef const char* record
        cdef ffm_records table = self.table(0)
        for batch in range((row.count + BATCH - 1) // BATCH):
            count = 0
            for entry in range(batch * BATCH, min(row.count, (batch + 1) * BATCH)):
                cold[count] = row.features[entry]
                count += row.features[entry] >= cached
            for entry in range(count if self.separate_linear else 0):
                ffm_prefetch(self.linear + cold[entry] * self.outputs * self.linear_stride)
            for entry in range(count if size and not self.field_aware else 0):
                record = record_of(table, cold[entry])
                ffm_prefetch(record)
                ffm_prefetch(record + size - 1)
                if size > LINE + LINE // 2:  # records start on half lines
                    for at in range(1, (size + LINE - 1) // LINE):
                        ffm_prefetch(record + at * LINE)

    @cython.final
    cdef inline int plan_prefetch(self, Scratch scratch, const Row* row) except -1 nogil:
        """List the cache lines that a row needs, for the kernel to fetch while it computes."""
        cdef size_t size = self.fetched_bytes, vector = self.config.width * (4 >> self.fp16)
        cdef size_t whole = (size + LINE - 1) // LINE + (self.stride % LINE != 0)
        cdef size_t entry, other, at, cold = 0, limit = min(row.count, <size_t>MAX_LINES_AHEAD)
        # A row with few of many fields touches only a part of each feature's vectors.
        cdef size_t sparse = row.count * ((vector + LINE - 1) // LINE) + 1
        cdef bint dense = whole <= sparse or self.fp16
        cdef size_t each = whole if dense else 2 * sparse
        cdef const char** lines = <const char**>reserve(
            &scratch.lines, (limit + MAX_LINES_AHEAD + each) * sizeof(char*)
        )
        cdef const char** records = lines + MAX_LINES_AHEAD + each
        cdef const char** end = lines
        cdef const char* record
        cdef ffm_records table = self.table(0)
        for entry in range(limit):
            records[cold] = record_of(table, row.features[entry])
            cold += row.features[entry] >= self.cached
        for entry in range(cold):
            if end - lines > MAX_LINES_AHEAD:
                break
            record = records[entry]
            if dense:
                for at in range(whole):
                    end[at] = record + at * LINE
                end += whole
                continue
            end[0] = record + size - 1
            end += 1
            for other in range(row.count):
                for at in range((vector + LINE - 1) // LINE):
                    end[0] = record + field_of(row, other) * vector + at * LINE
                    end[1] = end[0] + self.vector_bytes
                    end += 1 + (self.config.rule == FFM_PER_WEIGHT)
        scratch.spaces[0].row.prefetch, scratch.spaces[0].row.prefetch_end = lines, end
        return 0

    cdef int forward(
        self, Workspace* space, const Row* row, size_t output, double* score, bint learning
    ) except -1 nogil:
        self.find_entries(space, row, output)
        return self.score_entries(space, row, output, score)

    @cython.final
    cdef inline int find_entries(
        self, Workspace* space, const Row* row, size_t output
    ) except -1 nogil:
        cdef size_t at, count = row.count, width = self.config.width
        cdef ffm_term* entries = <ffm_term*>reserve(&space.terms, 3 * count * sizeof(ffm_term))
        cdef float scale = row.header.inverse_length if self.normalise else 1
        cdef ffm_records table = self.table(output)
        cdef Row own = row[0]
        if table.copied or own.values:
            for at in range(count):
                entries[at].vectors = <float*>record_of(table, own.features[at])
                entries[at].value = value_of(&own, at) * scale
        else:  # the same, in half the instructions
            for at in range(count):
                entries[at].vectors = <float*>(table.shared + own.features[at] * table.stride)
                entries[at].value = scale
        for at in range(count if self.field_aware else 0):
            entries[at].offset, entries[at].member = <uint32_t>(field_of(&own, at) * width), -1
        space.row.entries, space.row.entry_count = entries, count
        return 0

    @cython.final
    cdef inline int score_entries(
        self, Workspace* space, const Row* row, size_t output, double* score
    ) except -1 nogil:
        cdef size_t at, count = row.count, width = self.config.width
        cdef const ffm_term* entries = space.row.entries
        cdef float linear = 0, other = 0
        # Two sums, taken in turn, halve the wait for each addition.
        if self.separate_linear:
            for at in range(count):
                linear, other = other, linear + entries[at].value * (<const float*>(
                    self.linear + (row.features[at] * self.outputs + output) * self.linear_stride
                ))[0]
        elif self.config.has_linear:
            for at in range(count):
                linear, other = other, (
                    linear + entries[at].value * entries[at].vectors[self.config.linear]
                )
        score[0] = self.bias[output] + (linear + other)
        if not self.span or not count:
            return 0
        if self.fp16:
            self.widen_fp16(space)
        space.row.scratch = <float*>reserve(
            &space.scratch, (count * FFM_MAX_LANES + width) * sizeof(float)
        )
        if not self.field_aware:
            score[0] += self.kernel.score_fm(&self.config, &space.row)
            return 0
        arrange(space, self.span, self.tile, not row.fields, not row.values)
        score[0] += self.kernel.score_ffm(&self.config, &space.row)
        return 0

    @cython.final
    cdef int widen_fp16(self, Workspace* space) except -1 nogil:
        """Point the entries at 32-bit copies of their 16-bit vectors."""
        cdef size_t at, count = space.row.entry_count
        cdef float* floats = <float*>reserve(&space.widened, count * self.span * sizeof(float))
        for at in range(count):
            fp16 = <const uint16_t*>space.row.entries[at].vectors
            self.kernel.widen_fp16(fp16, floats, self.span)
            space.row.entries[at].vectors = floats
            floats += self.span
        return 0


cdef inline size_t defer_prefetch(ffm_row* row) noexcept nogil:
    """Leave most lines for the update: all at once, they stall the scoring's own loads."""
    cdef size_t deferred = (row.prefetch_end - row.prefetch) * 2 // 3
    if deferred:  # the pointers may be NULL
        row.prefetch_end -= deferred
    return deferred


cdef inline void finish_prefetch(ffm_row* row) noexcept nogil:
    cdef const char** line = row.prefetch
    while line < row.prefetch_end:
        ffm_prefetch(line[0])
        line += 1
    row.prefetch = line


cdef class Learner(Scorer):
    """One thread's view of a model in training. Threads update shared records without locks.

    This is Hogwild. simd/kernel.h shows a record's layout. Frequent features would bounce between
    the cores' caches, so a thread can work on its own copies of the first few: see `use_copies`.
    """

    cdef Loss loss
    cdef double bias_rate, weight_unit
    cdef double* shared_bias  # weights, then accumulators
    cdef double* own_bias
    cdef double* base_bias
    cdef double* dloss
    cdef float* bases
    cdef int32_t* uses_left
    cdef const int32_t[::1] intervals
    cdef int32_t bias_interval, rows_left
    cdef size_t capacity, features
    cdef Scratch scratch
    cdef readonly Py_ssize_t rows_done  # by the last `learn`

    def __init__(
        self, float[:, ::1] records, double[:, ::1] bias, const double[::1] classes,
        float[:, :, ::1] copies, *, size_t span, size_t linear_at, str loss, str rule,
        float rate, float l2, float linear_rate, float linear_l2, double bias_rate,
        double positive_weight, double target_scale, double weight_unit, **shape,
    ):
        cdef size_t outputs = bias.shape[1]
        if (
            bias.shape[0] != 2 or <size_t>classes.shape[0] != outputs or copies.shape[0] != 2
            or copies.shape[1] > records.shape[0] or copies.shape[2] != records.shape[1]
            or not span <= linear_at <= <size_t>records.shape[1] - 2
        ):
            raise ValueError("the records' shapes do not agree")
        # This thread's bias and its accumulator, both as last merged, and dloss.
        cdef double[:, ::1] own = np.zeros((5, outputs))
        table = np.asarray(records)
        Scorer.__init__(
            self, table.view(np.uint8)[:, :4 * span], table[:, linear_at], own[0], **shape
        )
        cdef int32_t[::1] uses_left = np.zeros(copies.shape[1] // outputs + DUMMIES, np.int32)
        self.arrays += [records, bias, classes, copies, own, uses_left]
        self.vectors, self.stride = <char*>&records[0, 0], records.shape[1] * sizeof(float)
        self.fetched_bytes, self.separate_linear = (linear_at + 2) * sizeof(float), False
        self.config.rule = {
            "fixed": FFM_SGD, "feature": FFM_PER_FEATURE, "weight": FFM_PER_WEIGHT
        }[rule]
        self.config.accumulators, self.config.rate, self.config.l2 = span, rate, l2
        self.config.linear_rate, self.config.linear_l2 = linear_rate, linear_l2
        self.config.linear, self.bias_rate = linear_at, bias_rate
        self.loss.evaluate = loss_named(loss)
        self.loss.positive_weight, self.loss.target_scale = positive_weight, target_scale
        self.loss.outputs, self.loss.classes = outputs, &classes[0]
        self.shared_bias, self.base_bias, self.dloss = &bias[0, 0], &own[2, 0], &own[4, 0]
        self.copies, self.bases = <char*>&copies[0, 0, 0], &copies[1, 0, 0]
        self.capacity, self.uses_left = uses_left.shape[0] - DUMMIES, &uses_left[0]
        self.own_bias, self.bias = self.bias, self.shared_bias
        self.features = records.shape[0] // outputs
        self.weight_unit, self.scratch = weight_unit, Scratch(outputs)

    def use_copies(self, int32_t bias_interval, const int32_t[::1] intervals):
        """Until the next `flush`, work on copies of the bias and of the first features.

        Each copy is merged with the shared weights after its interval's number of uses.
        """
        if bias_interval < 1 or <size_t>intervals.shape[0] > self.capacity:
            raise ValueError("more copies than there is room for, or no interval")
        self.flush()
        self.intervals, self.copied = intervals, intervals.shape[0]
        self.bias, self.bias_interval, self.rows_left = self.own_bias, bias_interval, 0
        for feature in range(self.copied):
            self.uses_left[feature] = 0  # so that the first use merges, which fills the copy

    def gradients(self, const uint32_t[::1] words, const int64_t[::1] starts):
        """Return the weighted loss's derivative by each score: rows by outputs."""
        result = self.score(words, starts)
        cdef double[:, ::1] scores = result
        cdef Row row
        for at in range(starts.shape[0]):
            row = row_at(&words[starts[at]])
            self.loss.evaluate(&self.loss, row.header.label, &scores[at, 0])
            for output in range(self.outputs):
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

        Rows are numbered from `position`, which seeds any stochastic rounding.
        """
        cdef double loss = 0, weight = 0, row_weight, row_loss
        cdef Py_ssize_t at
        cdef size_t output, deferred
        cdef Row row
        cdef Workspace* spaces = self.scratch.spaces
        cdef unsigned denormals = ffm_flush_denormals()
        self.rows_done = starts.shape[0]
        try:
            with nogil:
                for at in range(starts.shape[0]):
                    row = row_at(&words[starts[at]])
                    self.look_ahead(self.scratch, &words[0], &starts[at], starts.shape[0] - at)
                    row_weight = self.weight_of(&row)
                    if row_weight == 0:
                        continue
                    if self.bias_interval:
                        self.merge_due(&row)
                    deferred = defer_prefetch(&spaces[0].row)
                    for output in range(self.outputs):
                        self.forward(&spaces[output], &row, output, &self.dloss[output], True)
                    if deferred:
                        spaces[0].row.prefetch_end += deferred
                    row_loss = self.loss.evaluate(&self.loss, row.header.label, self.dloss)
                    if not self.step(&row, row_weight, position + at):
                        self.rows_done = at
                        break
                    loss += row_weight * row_loss
                    weight += row_weight
                    finish_prefetch(&spaces[0].row)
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
        cdef Py_ssize_t at
        cdef size_t output, deferred, labelled = 0
        cdef bint learns
        cdef Row row
        cdef Workspace* spaces = self.scratch.spaces
        if scores.shape[0] != starts.shape[0] or <size_t>scores.shape[1] != self.outputs:
            raise ValueError("each row needs a score for each output")
        cdef unsigned denormals = ffm_flush_denormals()
        self.rows_done = starts.shape[0]
        try:
            with nogil:
                for at in range(starts.shape[0]):
                    row = row_at(&words[starts[at]])
                    self.look_ahead(self.scratch, &words[0], &starts[at], starts.shape[0] - at)
                    deferred, learns = defer_prefetch(&spaces[0].row), not isnan(row.header.label)
                    for output in range(self.outputs):
                        self.forward(&spaces[output], &row, output, &self.dloss[output], learns)
                        scores[at, output] = self.dloss[output]
                    if deferred:
                        spaces[0].row.prefetch_end += deferred
                    for output in range(self.outputs):
                        learns &= isfinite(self.dloss[output]) != 0
                    if learns:
                        self.loss.evaluate(&self.loss, row.header.label, self.dloss)
                        if not self.step(&row, row.header.weight, position + labelled):
                            self.rows_done = at
                            break
                    labelled += not isnan(row.header.label)
                    finish_prefetch(&spaces[0].row)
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
        cdef size_t at, output, count = groups.shape[0], stride = self.stride
        cdef ffm_prior prior
        cdef char* record
        if (
            terms.shape[1] != 3 or <size_t>terms.shape[2] < self.span + 16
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
                for output in range(self.outputs if prior.pace > 0 else 0):
                    record = self.vectors + ((first + at) * self.outputs + output) * stride
                    self.shrink_record(&prior, record)
        ffm_restore_denormals(denormals)

    cdef void shrink_record(self, const ffm_prior* prior, char* record) noexcept nogil:
        self.kernel.shrink(&self.config, prior, <float*>record, self.span)

    def flush(self):
        """Merge all of this thread's copies, and go back to the shared weights."""
        cdef size_t feature
        cdef bint merged = True
        if not self.bias_interval:
            return
        with nogil:
            self.merge_bias()
            for feature in range(self.copied):
                merged &= self.merge_feature(feature)
        if merged:
            self.bias, self.bias_interval, self.copied = self.shared_bias, 0, 0

    cdef int step(self, const Row* row, double weight, uint64_t position) except -1 nogil:
        """Step on the row that was just scored. Return whether that was possible."""
        cdef size_t output
        for output in range(self.outputs):
            # The bias goes first, so that its slow square root overlaps the vector work.
            self.step_bias(output, weight * self.dloss[output])
            self.step_entries(
                &self.scratch.spaces[output].row, <float>(weight * self.dloss[output])
            )
        return True

    @cython.final
    cdef inline void step_bias(self, size_t output, double dloss) noexcept nogil:
        cdef double step = self.bias_rate * dloss
        if self.config.has_linear:
            if self.config.rule != FFM_SGD:
                self.bias[self.outputs + output] += dloss * dloss
                step /= sqrt(self.bias[self.outputs + output])
            self.bias[output] -= step

    @cython.final
    cdef inline void step_entries(self, ffm_row* row, float dloss) noexcept nogil:
        if self.config.has_linear and (self.field_aware or not self.span):
            self.kernel.update_linear(&self.config, row, dloss)
        if self.span and row.entry_count:
            if self.field_aware:
                self.kernel.update_ffm(&self.config, row, dloss)
            else:
                self.kernel.update_fm(&self.config, row, dloss)

    @cython.final
    cdef inline void merge_due(self, const Row* row) noexcept nogil:
        cdef size_t at, feature, copied = self.copied
        cdef int32_t* uses_left = self.uses_left
        self.rows_left -= 1
        if self.rows_left < 0:
            self.merge_bias()
            self.rows_left = self.bias_interval - 1
        # To avoid a branch, features without a copy count down dummies. There are several, so
        # that one decrement does not wait for the one before.
        for at in range(<size_t>DUMMIES):
            uses_left[copied + at] = 0x7FFFFFFF
        for at in range(row.count):
            feature = min(<size_t>row.features[at], copied + at % DUMMIES)
            uses_left[feature] -= 1
            if uses_left[feature] < 0:
                self.merge_feature(feature)
                uses_left[feature] = self.intervals[feature] - 1

    cdef bint merge_feature(self, size_t feature) noexcept nogil:
        cdef size_t floats = self.outputs * self.stride // sizeof(float), at = feature * floats
        self.kernel.merge(
            <float*>self.vectors + at, <float*>self.copies + at, self.bases + at, floats
        )
        return True

    cdef void merge_bias(self) noexcept nogil:
        cdef size_t at
        cdef double merged
        for at in range(2 * self.outputs):
            merged = self.shared_bias[at] + (self.bias[at] - self.base_bias[at])
            self.shared_bias[at] = self.bias[at] = self.base_bias[at] = merged


include "fixed_point.pxi"
include "group_means.pxi"
