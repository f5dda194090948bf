"""Writes, renumbers and counts packed rows (see packed.pxd)."""
cimport cython
from libc.float cimport FLT_MAX
from libc.math cimport NAN, fabs, sqrt
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from kernel cimport ffm_prefetch
from packed cimport (
    BASE_SCORE_WORDS, HEADER_WORDS, NARROW_LIMIT, UNKNOWN, Header, Row, base_score_of, feature_of,
    field_of, finish_row, put_base_score, put_features, row_at, value_of,
)

import numpy as np

# In a renumbering: the entry is dropped, and unlike an unknown one does not count in the length.
cdef uint32_t ABSENT_INDEX = UNKNOWN - 1
ABSENT = ABSENT_INDEX

cdef enum:
    FEW = 4
FEW_ROWS = FEW


cdef inline int check_index(size_t index, size_t count) except -1 nogil:
    if index >= count:
        with gil:
            raise IndexError("a row has an index from another numbering")
    return 0


@cython.final
cdef class Writer:
    """Packs one block. An unknown feature joins its field's pool, or else is left out."""

    cdef object words, starts
    cdef uint32_t* first
    cdef uint32_t* row
    cdef int64_t* next_start
    cdef uint16_t* fields
    cdef float* values
    cdef const uint32_t* pools
    cdef const float* scales  # of each feature's values, or NULL
    cdef bint has_fields
    cdef size_t pool_count, unseen

    def __cinit__(self, size_t rows, size_t entries, size_t longest, bint has_fields):
        cdef size_t row_words = HEADER_WORDS + 1 + BASE_SCORE_WORDS
        self.words = np.empty(rows * row_words + 5 * entries // 2 + 1, np.uint32)
        self.starts = np.empty(rows, np.int64)
        cdef uint32_t[::1] words = self.words
        cdef int64_t[::1] starts = self.starts
        self.first = self.row = &words[0]
        self.next_start = &starts[0]
        self.has_fields = has_fields
        self.fields = <uint16_t*>malloc((longest + 1) * sizeof(uint16_t))
        self.values = <float*>malloc((longest + 1) * sizeof(float))
        if not self.fields or not self.values:
            raise MemoryError()

    def __dealloc__(self):
        free(self.fields)
        free(self.values)

    cdef use_pools(self, const uint32_t[::1] pools):
        if pools is not None:
            self.pools, self.pool_count = &pools[0], pools.shape[0]

    cdef inline uint32_t put(
        self, uint32_t count, uint32_t feature, uint32_t field, float value
    ) noexcept nogil:
        """Add an entry to a row that has `count`; return how many it has now."""
        if feature == UNKNOWN or field == UNKNOWN:
            self.unseen += 1
            if field >= self.pool_count or self.pools[field] == UNKNOWN:
                return count
            feature = self.pools[field]
        if self.scales:
            value *= self.scales[feature]
            if value == 0:
                return count
        self.row[HEADER_WORDS + count] = feature
        self.fields[count], self.values[count] = <uint16_t>field, value
        return count + 1

    cdef inline bint put_ones(
        self, size_t count, const uint32_t* features, const uint32_t* fields, const float* values
    ) noexcept nogil:
        """Fill a row whose entries are all known and 1, in loops that the compiler vectorises."""
        cdef uint32_t* own_features = self.row + HEADER_WORDS
        cdef uint16_t* own_fields = self.fields
        cdef float* own_values = self.values
        cdef int unusual = 0
        cdef size_t at
        for at in range(count):
            own_features[at], own_values[at] = features[at], 1
            unusual |= (features[at] == UNKNOWN) | (values[at] != 1)
        for at in range(count if fields else 0):
            own_fields[at] = <uint16_t>fields[at]
            unusual |= fields[at] == UNKNOWN
        return not unusual

    cdef inline bint put_renumbered(
        self, const Row* row, const uint32_t* new_features, size_t known
    ) noexcept nogil:
        """Write a row that changes only in its features, if all of them stay and are narrow."""
        cdef uint32_t* features = self.row + HEADER_WORDS
        cdef size_t entry, field, unseen = 0
        cdef uint32_t feature, all_bits = 0
        cdef Row own = row[0]  # a copy that no store can alias
        for entry in range(own.count):
            feature = feature_of(&own, entry)
            features[entry] = feature = new_features[feature] if feature < known else ABSENT_INDEX
            all_bits |= feature
        if all_bits >= NARROW_LIMIT:
            all_bits = 0
            for entry in range(own.count):
                if features[entry] == UNKNOWN:
                    field = field_of(&own, entry) if self.has_fields else 0
                    if field < self.pool_count:
                        features[entry], unseen = self.pools[field], unseen + 1
                all_bits |= features[entry]
            if all_bits >= NARROW_LIMIT:
                return False
        (<Header*>self.row)[0] = own.header[0]
        self.next_start[0] = self.row - self.first
        self.next_start += 1
        self.row = put_features(self.row, features, own.count, True)
        cdef const uint32_t* rest = <const uint32_t*>own.header + HEADER_WORDS
        rest += (own.count * own.feature_bytes + 3) // 4
        if rest < own.end:
            memcpy(self.row, rest, (own.end - rest) * sizeof(uint32_t))
            self.row += own.end - rest
        self.unseen += unseen
        return True

    cdef bint put_one_hot_rows(
        self, const uint32_t[::1] features, const uint32_t[::1] fields, const float[::1] values,
        const double[::1] labels, const float[::1] weights,
    ) except -1:
        """Write all rows, if each has one feature of value 1 in each of a run of fields, and the
        unknown ones all have pools."""
        cdef size_t count = fields.shape[0], total = features.shape[0], at, entry
        cdef const uint32_t* known = &features[0]
        cdef const float* ones = &values[0]
        cdef uint32_t[::1] pooled
        cdef uint32_t all_bits = 0, unknown = 0, feature, pool
        cdef int unusual = fields[0] + count > 65536
        cdef Header header = Header(NAN, 1, <float>(1 / sqrt(count)), count, fields[0], 0)
        with nogil:
            for at in range(count):
                unusual |= fields[at] != fields[0] + at
            for at in range(total):
                unusual |= ones[at] != 1
                unknown += known[at] == UNKNOWN
                all_bits |= known[at]
        if unusual or (unknown and fields[0] + count > self.pool_count):
            return False
        cdef const uint32_t* pools = self.pools + fields[0] if unknown else NULL
        cdef uint32_t* target
        if unknown:
            pooled, all_bits = np.empty(total, np.uint32), 0
            with nogil:
                for at in range(total // count):
                    target = &pooled[at * count]
                    for entry in range(count):
                        feature, pool = known[at * count + entry], pools[entry]
                        target[entry] = feature = pool if feature == UNKNOWN else feature
                        unusual |= feature == UNKNOWN
                        all_bits |= feature
            if unusual:
                return False
            known, self.unseen = &pooled[0], unknown
        with nogil:
            for at in range(total // count):
                header.label = NAN if labels is None else labels[at]
                header.weight = 1 if weights is None else weights[at]
                (<Header*>self.row)[0], self.next_start[at] = header, self.row - self.first
                if all_bits < NARROW_LIMIT:  # with a constant, the loop is quicker
                    self.row = put_features(self.row, known + at * count, count, True)
                else:
                    self.row = put_features(self.row, known + at * count, count, False)
        return True

    cdef inline void finish(
        self, uint32_t count, double label, float weight, float inverse_length, double base_score
    ) noexcept nogil:
        cdef Header* header = <Header*>self.row
        header.label, header.weight, header.inverse_length = label, weight, inverse_length
        self.next_start[0] = self.row - self.first
        self.next_start += 1
        cdef uint32_t* end = finish_row(
            self.row, count, self.fields if self.has_fields else NULL, self.values
        )
        self.row = put_base_score(self.row, end, base_score)

    cdef tuple result(self):
        return self.words[:self.row - self.first], self.starts, self.unseen


def pack(
    const int64_t[::1] offsets,
    const uint32_t[::1] features,
    const uint32_t[::1] fields,
    const float[::1] values,
    const double[::1] labels,
    const float[::1] weights,
    const uint32_t[::1] pools,
):
    """Return words, row starts and the number of unseen entries. Zeros are no entries.

    `fields` may be only the start of a pattern that repeats.
    """
    cdef Py_ssize_t rows = offsets.shape[0] - 1, row
    cdef int64_t entry, first, end, longest = 0
    cdef uint32_t count
    cdef double squares
    cdef bint has_fields = fields is not None
    cdef Py_ssize_t period = fields.shape[0] if has_fields else 0
    if (
        rows < 0 or offsets[0] < 0 or offsets[rows] > features.shape[0]
        or values.shape[0] != features.shape[0]
        or (has_fields and features.shape[0] % max(period, 1))
        or (has_fields and (period == 0) != (features.shape[0] == 0))
        or (labels is not None and labels.shape[0] != rows)
        or (weights is not None and weights.shape[0] != rows)
    ):
        raise ValueError("the rows' arrays differ in length")
    for row in range(rows):
        if offsets[row + 1] < offsets[row]:
            raise ValueError("the rows' offsets must not fall")
        longest = max(longest, offsets[row + 1] - offsets[row])
    cdef Writer writer = Writer(rows, features.shape[0], longest, has_fields)
    writer.use_pools(pools)
    if 0 < period < features.shape[0]:
        if longest == period and offsets[rows] - offsets[0] == rows * period == features.shape[0]:
            if writer.put_one_hot_rows(features, fields, values, labels, weights):
                return writer.result()
        fields = np.tile(fields, features.shape[0] // period)
    with nogil:
        for row in range(rows):
            first, end = offsets[row], offsets[row + 1]
            count, squares = 0, 0
            if writer.put_ones(
                end - first, &features[first], &fields[first] if has_fields else NULL,
                &values[first],
            ):
                count, squares, first = <uint32_t>(end - first), end - first, end
            for entry in range(first, end):
                if values[entry] != 0:
                    squares += <double>values[entry] * values[entry]
                    count = writer.put(
                        count, features[entry], fields[entry] if has_fields else 0, values[entry]
                    )
            writer.finish(
                count,
                NAN if labels is None else labels[row],
                1 if weights is None else weights[row],
                <float>min(1 / sqrt(squares), <double>FLT_MAX) if squares else 1,
                0,
            )
    return writer.result()


def renumber(
    const uint32_t[::1] words,
    const int64_t[::1] starts,
    const uint32_t[::1] new_features,
    const uint32_t[::1] new_fields,
    const uint32_t[::1] pools,
    const float[::1] scales=None,
):
    """Copy rows with other indices; return what `pack` does. `new_fields` may be None.

    `scales` multiply the values, by the new features. They leave a row's length as it was.
    """
    cdef Py_ssize_t at
    cdef size_t entry, entries = 0, longest = 0
    cdef size_t features = new_features.shape[0], field
    cdef uint32_t count, feature
    cdef double kept, dropped
    cdef float value, inverse_length
    cdef bint has_fields = new_fields is not None, keeps_fields
    cdef Row row
    for at in range(starts.shape[0]):
        row = row_at(&words[starts[at]])
        entries, longest = entries + row.count, max(longest, row.count)
    cdef Writer writer = Writer(starts.shape[0], entries, longest, has_fields)
    writer.use_pools(pools)
    if scales is not None:
        writer.scales = &scales[0]
        for entry in range(writer.pool_count):
            if pools[entry] != UNKNOWN:
                check_index(pools[entry], scales.shape[0])
    cdef bint same_fields = has_fields and np.array_equal(new_fields, np.arange(len(new_fields)))
    with nogil:
        for at in range(starts.shape[0]):
            row, count, dropped = row_at(&words[starts[at]]), 0, 0
            keeps_fields = same_fields if has_fields else not (row.fields or row.first_field)
            if keeps_fields and not writer.scales:
                if writer.put_renumbered(&row, &new_features[0], features):
                    continue
            for entry in range(row.count):
                field, value = field_of(&row, entry), value_of(&row, entry)
                check_index(feature_of(&row, entry), features)
                if has_fields:
                    check_index(field, new_fields.shape[0])
                feature = new_features[feature_of(&row, entry)]
                if feature == ABSENT_INDEX:
                    dropped += <double>value * value
                    continue
                if writer.scales and feature != UNKNOWN:
                    check_index(feature, scales.shape[0])
                count = writer.put(count, feature, new_fields[field] if has_fields else 0, value)
            inverse_length = row.header.inverse_length
            if dropped:
                kept = 1 / (<double>inverse_length * inverse_length) - dropped
                inverse_length = <float>(1 / sqrt(kept)) if kept > 0 else 1
            writer.finish(
                count, row.header.label, row.header.weight, inverse_length, base_score_of(&row)
            )
    return writer.result()


def unpack(const uint32_t[::1] words, const int64_t[::1] starts):
    """Return each row's number of entries, and all entries' features, fields and values."""
    cdef Py_ssize_t at, total = 0, filled = 0
    cdef int64_t[::1] counts = np.empty(starts.shape[0], np.int64)
    for at in range(starts.shape[0]):
        counts[at] = row_at(&words[starts[at]]).count
        total += counts[at]
    cdef int64_t[::1] features = np.empty(total, np.int64), fields = np.empty(total, np.int64)
    cdef double[::1] values = np.empty(total)
    cdef size_t entry
    cdef Row row
    with nogil:
        for at in range(starts.shape[0]):
            row = row_at(&words[starts[at]])
            for entry in range(row.count):
                features[filled], fields[filled] = feature_of(&row, entry), field_of(&row, entry)
                values[filled] = value_of(&row, entry)
                filled += 1
    return tuple(map(np.asarray, (counts, features, fields, values)))


def row_starts(const uint32_t[::1] words, size_t rows):
    """Return where each of the first `rows` rows starts."""
    result = np.empty(rows, np.int64)
    cdef int64_t[::1] starts = result
    cdef const uint32_t* position = &words[0]
    cdef size_t at, limit = words.shape[0] + 1
    with nogil:
        for at in range(rows):
            ffm_prefetch(position + 512)
            starts[at] = position - &words[0]
            check_index(starts[at] + HEADER_WORDS, limit)
            position = row_at(position).end
        check_index(position - &words[0], limit)
    return result


def targets(const uint32_t[::1] words, const int64_t[::1] starts):
    """Return the rows' labels and weights."""
    result = np.empty((2, starts.shape[0]))
    cdef double[:, ::1] columns = result
    cdef const Header* header
    cdef Py_ssize_t at
    with nogil:
        for at in range(starts.shape[0]):
            header = <const Header*>&words[starts[at]]
            columns[0, at], columns[1, at] = header.label, header.weight
    return result[0], result[1]


def with_base_scores(
    const uint32_t[::1] words, const int64_t[::1] starts, const double[::1] scores
):
    """Copy rows that have none, each with its base score. Return their words and starts."""
    cdef Py_ssize_t at, rows = starts.shape[0], size = 1
    if scores.shape[0] != rows:
        raise ValueError("each row needs a base score")
    for at in range(rows):
        size += row_at(&words[starts[at]]).end - &words[starts[at]] + BASE_SCORE_WORDS
    cdef uint32_t[::1] new_words = np.empty(size, np.uint32)
    cdef int64_t[::1] new_starts = np.empty(rows, np.int64)
    cdef uint32_t* row = &new_words[0]
    with nogil:
        for at in range(rows):
            size = row_at(&words[starts[at]]).end - &words[starts[at]]
            new_starts[at] = row - &new_words[0]
            memcpy(row, &words[starts[at]], size * sizeof(uint32_t))
            row = put_base_score(row, row + size, scores[at])
    return np.asarray(new_words)[:row - &new_words[0]], np.asarray(new_starts)


def base_scores(const uint32_t[::1] words, const int64_t[::1] starts):
    """Return each row's, or 0."""
    cdef double[::1] scores = np.empty(starts.shape[0])
    cdef Py_ssize_t at
    cdef Row row
    for at in range(starts.shape[0]):
        row = row_at(&words[starts[at]])
        scores[at] = base_score_of(&row)
    return np.asarray(scores)


def scale_weights(uint32_t[::1] words, const int64_t[::1] starts, const double[::1] factors):
    """Multiply each row's weight by its factor."""
    cdef Py_ssize_t at
    for at in range(min(starts.shape[0], factors.shape[0])):
        (<Header*>&words[starts[at]]).weight *= <float>factors[at]


def tally(
    const uint32_t[::1] words,
    const int64_t[::1] starts,
    uint64_t block,
    uint64_t[:, ::1] usage,
    uint64_t[::1] first_fields,
    double[::1] label_sums,
    double[:, ::1] excess,
    uint64_t[::1] first_uses,
    double[::1] weight_sums,
):
    """Count the rows' features. Blocks must come in the order of their numbers.

    usage[:, 0]   the feature's count
    usage[:, 1]   a bit for each of the first 64 fields that it occurs in
    first_fields  its first block's number, shifted by 16 bits, plus its field there
    label_sums    over its first FEW_ROWS rows
    excess        the sums of value - 1, value^2 - 1 and |value| - 1, which rows of ones leave
    first_uses    by field: its first block's number, shifted, plus its rank there. It starts
                  as all ones, and is None for rows without fields.
    weight_sums   of the rows that have the feature, unless this is None

    Return how many rows have only values of 1, and the sum of the rows' numbers of fields.
    """
    cdef size_t features = min(
        usage.shape[0], first_fields.shape[0], label_sums.shape[0], excess.shape[0]
    )
    if weight_sums is not None:
        features = min(features, <size_t>weight_sums.shape[0])
    if usage.shape[1] != 2 or excess.shape[1] != 3:
        raise ValueError("usage needs two columns, and excess three")
    cdef size_t fields = 0 if first_uses is None else first_uses.shape[0], entry, field
    cdef int64_t[::1] last_row = np.full(fields, -1, np.int64)  # by field
    cdef uint64_t next_use = block << 32, in_fields = fields > 0
    cdef size_t unit_rows = 0, used_fields = 0, run_start = 0, run_count = 0
    cdef Py_ssize_t at
    cdef uint64_t* counters = &usage[0, 0]
    cdef const double* sums = &label_sums[0]
    cdef uint64_t* counter
    cdef uint32_t feature
    cdef double value
    cdef Row row, upcoming
    with nogil:
        for at in range(starts.shape[0]):
            row = row_at(&words[starts[at]])
            upcoming = row_at(&words[starts[min(at + 2, starts.shape[0] - 1)]])
            for entry in range(upcoming.count):
                ffm_prefetch(counters + 2 * <size_t>feature_of(&upcoming, entry))
                ffm_prefetch(sums + feature_of(&upcoming, entry))
            if not row.fields and row.first_field == run_start and row.count == run_count:
                used_fields += row.count * in_fields  # an earlier row had the same
            elif fields:
                for entry in range(row.count):
                    field = field_of(&row, entry)
                    check_index(field, fields)
                    used_fields += last_row[field] != at
                    last_row[field] = at
                    if first_uses[field] > next_use:
                        first_uses[field] = next_use
                        next_use += 1
                if not row.fields:
                    run_start, run_count = row.first_field, row.count
            for entry in range(row.count):
                feature, field = feature_of(&row, entry), field_of(&row, entry) * in_fields
                check_index(feature, features)
                counter = counters + 2 * <size_t>feature
                if counter[0] < FEW:
                    label_sums[feature] += row.header.label
                    if counter[0] == 0:
                        first_fields[feature] = block << 16 | field
                counter[0] += 1
                counter[1] |= <uint64_t>(field < 64) << (field & 63)
            for entry in range(0 if weight_sums is None else row.count):
                weight_sums[feature_of(&row, entry)] += row.header.weight
            unit_rows += not row.values
            for entry in range(row.count if row.values else 0):
                feature, value = feature_of(&row, entry), row.values[entry]
                excess[feature, 0] += value - 1
                excess[feature, 1] += value * value - 1
                excess[feature, 2] += fabs(value) - 1
    return unit_rows, used_fields


def entry_arrays(list entries):
    """Return the ids, fields and values of (id, field, value) tuples."""
    keys, values = np.empty((2, len(entries)), np.uint64), np.empty(len(entries), np.float32)
    cdef uint64_t[:, ::1] key_view = keys
    cdef float[::1] value_view = values
    cdef Py_ssize_t at
    cdef object entry
    for at, entry in enumerate(entries[:value_view.shape[0]]):
        key_view[0, at], key_view[1, at], value_view[at] = entry
    return keys[0], keys[1], values
