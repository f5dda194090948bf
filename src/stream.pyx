"""Packs a stream's rows in order, and gives features their indices as they come.

Each decision depends only on the rows before it, never on how the stream was cut into blocks.
"""
cimport cython
from libc.float cimport FLT_MAX
from libc.math cimport NAN, fabs, isnan, sqrt
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from hashing cimport mix
from kernel cimport ffm_prefetch
from packed cimport HEADER_WORDS, UNKNOWN, Header, Row, feature_of, finish_row, row_at

import numpy as np

cdef enum:
    WAYS = 8

cdef packed struct Usage:
    int64_t count, last_seen

# What the rows so far add up to. The labels' are a `Moments`.
cdef packed struct Totals:
    int64_t rows
    double weight, mean, squares, lowest, highest
    double given_weight, weighted_rows, weight_squares
    double largest_norm  # of a row's values

USAGE = np.dtype([("count", "i8"), ("last_seen", "i8")])
TOTALS = np.dtype([("rows", "i8")] + [
    (name, "f8")
    for name in (
        "weight", "mean", "squares", "lowest", "highest", "given_weight", "weighted_rows",
        "weight_squares", "largest_norm",
    )
])


include "outliers.pxi"


cdef check(bint condition):
    if not condition:
        raise ValueError("the arrays do not fit each other")


@cython.final
cdef class RecentCounts:
    """Counts keys in fixed space. A key has one bucket, which forgets its least recent key."""

    cdef uint64_t[:, ::1] keys
    cdef uint32_t[:, ::1] counts  # 0 for a free place

    def __cinit__(self, size_t capacity):
        shape = max(capacity // WAYS, <size_t>1), WAYS
        self.keys, self.counts = np.zeros(shape, np.uint64), np.zeros(shape, np.uint32)

    cdef inline size_t bucket(self, uint64_t key) noexcept nogil:
        return (mix(key) >> 32) * self.keys.shape[0] >> 32

    cdef int64_t add(self, uint64_t key, uint32_t count, int64_t enough) noexcept nogil:
        """Return the key's total. It is forgotten once that is `enough`."""
        cdef uint64_t* keys = &self.keys[self.bucket(key), 0]
        cdef uint32_t* counts = &self.counts[self.bucket(key), 0]
        cdef size_t at = 0
        cdef int64_t total = count
        while at < WAYS and not (counts[at] and keys[at] == key):
            at += 1
        if at < WAYS:
            total += counts[at]
        if total >= enough:
            while at < WAYS:
                keys[at] = keys[at + 1] if at + 1 < WAYS else 0
                counts[at] = counts[at + 1] if at + 1 < WAYS else 0
                at += 1
            return total
        at = min(at, <size_t>WAYS - 1)
        while at:
            keys[at], counts[at] = keys[at - 1], counts[at - 1]
            at -= 1
        keys[0], counts[0] = key, <uint32_t>min(total, <int64_t>UNKNOWN)
        return total

    def restore(self, const uint64_t[::1] keys, const uint32_t[::1] counts):
        """From what `saved` gave."""
        check(keys.shape[0] == counts.shape[0])
        cdef Py_ssize_t at
        for at in range(keys.shape[0] - 1, -1, -1):
            if counts[at]:
                self.add(keys[at], counts[at], 1LL << 62)

    def saved(self):
        """Keys and counts, with each bucket's most recent first."""
        keys, counts = np.asarray(self.keys).T, np.asarray(self.counts).T
        return keys[counts > 0], counts[counts > 0]


@cython.final
cdef class StreamPacker:
    """Packs some rows, as far as there is room for their features. See `pack`."""

    cdef const int64_t[::1] offsets
    cdef const uint64_t[::1] keys
    cdef const uint32_t[::1] features, candidates, fields
    cdef const float[::1] values
    cdef uint32_t[::1] admitted  # by candidate
    cdef uint32_t[::1] pools
    cdef uint16_t[::1] row_fields
    cdef float[::1] row_values
    cdef Py_ssize_t period
    cdef bint is_one_hot  # each row has a value of 1 in each of a run of fields

    def __cinit__(self, offsets, keys, features, candidates, fields, values, pools):
        """`features` are UNKNOWN for the entries whose distinct keys `candidates` numbers, in
        turn. `fields` may be only the start of a pattern that repeats, or None."""
        lengths, count = np.diff(offsets), len(keys)
        check(offsets[0] == 0 and offsets[len(lengths)] == count and lengths.min(initial=0) >= 0)
        unknown = np.flatnonzero(features == UNKNOWN)
        check(len(features) == len(values) == count and len(unknown) == len(candidates))
        check(fields is None or (count % len(fields) == 0 if len(fields) else not count))
        check(len(pools) and (fields is None or (fields[fields != UNKNOWN] < len(pools)).all()))
        numbers = np.empty(count, np.uint32)
        numbers[unknown] = candidates
        self.offsets, self.keys, self.features, self.candidates = offsets, keys, features, numbers
        self.fields, self.values, self.pools = fields, values, pools
        self.period = 0 if fields is None else len(fields)
        self.is_one_hot = bool(
            self.period and (lengths == self.period).all() and (np.diff(fields) == 1).all()
            and UNKNOWN not in fields and values.min() == 1 == values.max()
        )
        self.admitted = np.full(int(candidates.max(initial=0)) + 1, UNKNOWN, np.uint32)
        self.row_fields = np.empty(lengths.max(initial=0) + 1, np.uint16)
        self.row_values = np.empty(lengths.max(initial=0) + 1, np.float32)

    cdef inline uint32_t field_of(self, int64_t entry) noexcept nogil:
        return self.fields[entry % self.period] if self.period else 0

    cdef inline uint32_t index_of(self, int64_t entry) noexcept nogil:
        cdef uint32_t feature = self.features[entry]
        return self.admitted[self.candidates[entry]] if feature == UNKNOWN else feature

    cdef inline bint write_one_hot(self, uint32_t* row, int64_t first) noexcept nogil:
        """If all of the row's features are known, in a loop that the compiler vectorises."""
        cdef const uint32_t* known = &self.features[first]
        cdef uint32_t* own = row + HEADER_WORDS
        cdef Py_ssize_t at, count = self.period
        cdef int lacks = 0
        for at in range(count):
            own[at] = known[at]
            lacks |= known[at] == UNKNOWN
        for at in range(count if lacks else 0):
            if own[at] == UNKNOWN:
                own[at] = self.admitted[self.candidates[first + at]]
                if own[at] == UNKNOWN:
                    return False
        (<Header*>row)[0] = Header(NAN, 1, <float>(1 / sqrt(count)), count, self.fields[0], 0)
        return True

    cdef inline uint32_t* write(
        self, uint32_t* row, int64_t first, int64_t end, size_t* unknown
    ) noexcept nogil:
        """The row as the model reads it now, without a label. Return its end."""
        cdef uint32_t count = 0, feature, field = 0
        cdef Py_ssize_t place
        cdef int64_t entry
        cdef double squares = 0
        cdef float value
        cdef uint16_t* fields = &self.row_fields[0]
        cdef float* values = &self.row_values[0]
        unknown[0] = 0
        if self.is_one_hot and self.write_one_hot(row, first):
            return row + HEADER_WORDS + self.period
        place = first % self.period if self.period else 0
        for entry in range(first, end):
            value, feature = self.values[entry], self.index_of(entry)
            if self.period:
                field = self.fields[place]
                place = place + 1 if place + 1 < self.period else 0
            squares += <double>value * value
            if value == 0 or field == UNKNOWN:
                continue
            if feature == UNKNOWN:
                unknown[0] += 1
                feature = self.pools[field]
                if feature == UNKNOWN:
                    continue
            row[HEADER_WORDS + count] = feature
            fields[count], values[count] = <uint16_t>field, value
            count += 1
        (<Header*>row).label, (<Header*>row).weight = NAN, 1
        (<Header*>row).inverse_length = <float>min(1 / sqrt(squares or 1), <double>FLT_MAX)
        return finish_row(row, count, fields if self.period else NULL, values)

    def pack(
        self, const double[::1] labels, const float[::1] weights, Usage[::1] usage,
        Totals[::1] totals, size_t size, size_t limit, int64_t min_count, RecentCounts rare,
        const uint64_t[::1] pool_keys, int64_t idle_before, Outliers outliers not None,
    ):
        """A row whose label is NaN is only scored, and changes nothing. One that brings features
        is written twice: to be scored without them, and to be learned from with them.

        `size` features exist. This stops before a row that might take them past `limit`, or that
        is wild, but for the first, which gets what room there is. Return the words, the packed
        rows' starts, the position among those of each row's score, the entries that brought
        features (a pool's as ~entry), and the features last seen before `idle_before` with those
        times.
        """
        cdef Py_ssize_t rows = self.offsets.shape[0] - 1, entries = self.keys.shape[0]
        check(labels.shape[0] == rows and (weights is None or weights.shape[0] == rows))
        check(totals.shape[0] == 1 and pool_keys.shape[0] == self.pools.shape[0])
        check(size <= <size_t>usage.shape[0] and (min_count == 1 or rare is not None))
        for indices in (np.asarray(self.features), np.asarray(self.pools)):
            check((indices + np.uint32(1)).max(initial=0) <= size)
        results = (
            np.empty(2 * (rows * (HEADER_WORDS + 1) + 5 * entries // 2) + 1, np.uint32),
            np.empty(2 * rows, np.int64), np.empty(rows, np.int64), np.empty(entries, np.int64),
            np.empty((entries if idle_before > 0 else 0, 2), np.int64),
        )
        cdef uint32_t[::1] words = results[0]
        cdef int64_t[::1] starts = results[1], scored = results[2], new = results[3]
        cdef int64_t[:, ::1] idle = results[4]
        cdef uint32_t* at = &words[0]
        cdef uint32_t* row
        cdef Py_ssize_t done = 0, packed = 0, idle_count = 0
        cdef size_t first_new = size, before, unknown, room = min(limit, <size_t>usage.shape[0])
        cdef int64_t entry, first, end, seen, count, now
        cdef const uint32_t* features = &self.features[0]
        cdef uint32_t field, feature
        cdef Usage* own
        cdef Row written
        cdef float weight
        cdef double norm
        with nogil:
            while done < rows:
                first, end, row = self.offsets[done], self.offsets[done + 1], at
                weight = 1 if weights is None else weights[done]
                at = self.write(row, first, end, &unknown)
                norm = 1.0 / (<Header*>row).inverse_length
                if done and not isnan(labels[done]) and weight > 0 and (
                    size + unknown > limit or outliers.judge(&totals[0], labels[done], weight, norm)
                ):
                    break
                starts[packed], scored[done] = row - &words[0], packed
                packed, done, before = packed + 1, done + 1, size
                if isnan(labels[done - 1]) or not weight > 0:
                    continue
                for entry in range(first, end if unknown else first):
                    if self.index_of(entry) != UNKNOWN:
                        continue
                    field = self.field_of(entry)
                    if self.values[entry] == 0 or field == UNKNOWN or size >= room:
                        continue
                    seen = 0
                    if self.keys[entry] != pool_keys[field]:
                        seen = rare.add(self.keys[entry], 1, min_count) if min_count > 1 else 1
                    if seen >= min_count:
                        self.admitted[self.candidates[entry]], new[size - first_new] = size, entry
                    elif self.pools[field] == UNKNOWN:
                        self.pools[field], new[size - first_new], seen = size, ~entry, 1
                    else:
                        continue
                    usage[size] = Usage(seen - 1, totals[0].rows)
                    size += 1
                if size > before:
                    row, starts[packed], packed = at, at - &words[0], packed + 1
                    at = self.write(row, first, end, &unknown)
                outliers.add_row(&totals[0], <Header*>row, labels[done - 1], weight, norm)
                written = row_at(row)
                count, now = written.count, totals[0].rows
                for entry in range(end, min(end + count, entries)):
                    ffm_prefetch(&usage[min(<size_t>features[entry], size)])
                for entry in range(count):
                    feature = feature_of(&written, entry)
                    own = &usage[feature]
                    if idle_before > 0 and own.last_seen < idle_before and feature < before:
                        idle[idle_count, 0], idle[idle_count, 1] = feature, own.last_seen
                        idle_count += 1
                    own.count, own.last_seen = own.count + 1, now
        return (
            results[0], results[1][:packed], results[2][:done], results[3][:size - first_new],
            results[4][:idle_count],
        )
