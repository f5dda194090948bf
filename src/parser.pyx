"""Lines of text to arrays. It finds where a line goes wrong; Python says why."""
cimport cython
from libc.float cimport FLT_MAX
from libc.math cimport NAN, fabs
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr

from hashing cimport hash_name
from numerals cimport Text, read_decimal, read_short_whole, read_whole

import numpy as np

cdef extern from "simd/plain_entries.h" nogil:
    void ffm_prepare_plain_entries()
    size_t ffm_read_plain_entries(Text* position, Text end, uint64_t* fields, uint64_t* ids)

ffm_prepare_plain_entries()


def count_lines(const uint8_t[::1] text):
    cdef Text at = &text[0], end = at + text.shape[0]
    cdef size_t lines = 0
    with nogil:
        while at < end:
            at = <Text>memchr(at, c"\n", end - at)
            if not at:
                break
            at, lines = at + 1, lines + 1
    return lines


cdef inline bint is_blank(uint8_t byte) noexcept nogil:
    return byte == c" " or byte == c"\t"


cdef inline bint ends_token(uint8_t byte) noexcept nogil:
    return byte == c" " or byte == c"\n" or byte == c"\t" or byte == c"\r"


cdef inline bint ends_row(uint8_t byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r" or byte == c"#"


cdef inline Text skip_blanks(Text at) noexcept nogil:
    while is_blank(at[0]):
        at += 1
    return at


cdef inline Text skip_line_end(Text at) noexcept nogil:
    """Pass a comment and carriage returns. Stops short of the newline if text follows one."""
    cdef Text after
    while at[0] != c"\n" and at[0] != c"\r":
        at += 1
    after = at
    while after[0] == c"\r" or is_blank(after[0]):
        after += 1
    return after if after[0] == c"\n" else at


cdef inline Text read_key(Text start, bint named, uint64_t* key) noexcept nogil:
    if not named:
        return read_whole(start, key)
    cdef Text at = start
    while at[0] > c" " and at[0] != c":":
        at += 1
    key[0] = hash_name(start, at - start)
    return at if at > start else NULL


cdef inline Text read_float(Text at, float* result) noexcept nogil:
    cdef double number
    if at[0] == c"1" and at[1] <= c" ":
        result[0] = 1
        return at + 1
    at = read_decimal(at, &number)
    if not at or fabs(number) > FLT_MAX:
        return NULL
    result[0] = <float>number
    return at


@cython.final
cdef class Parser:
    """Parses `lines` whole lines, whose entries have `parts` parts: 3, 2 or 1."""

    cdef Text text, end, fault
    cdef int parts
    cdef bint labelled, mixed, named, weighted, has_queries
    cdef size_t entries
    cdef uint64_t* ids
    cdef uint64_t* fields
    cdef float* values
    cdef int64_t* positions

    cdef inline Text read_label(self, Text at, double* label, float* weight) noexcept nogil:
        at = read_decimal(at, label)
        if at and at[0] == c":" and self.parts == 3:
            at = read_float(at + 1, weight)
            self.weighted = True
            if weight[0] < 0:
                return NULL
        return at if at and ends_token(at[0]) else NULL

    cdef inline Text read_entries(self, Text at) noexcept nogil:
        """Return the end of the row's entries, or NULL with `fault` at the bad one."""
        cdef size_t entry = self.entries
        cdef int parts = self.parts
        cdef bint named = self.named
        cdef uint64_t* ids = self.ids
        cdef uint64_t* fields = self.fields
        cdef float* values = self.values
        cdef Text start = skip_blanks(at), end = self.end
        cdef size_t plain, each
        if parts == 3 and not named:
            plain = ffm_read_plain_entries(&start, end, fields + entry, ids + entry)
            for each in range(entry, entry + plain):
                values[each] = 1
            entry += plain
        start = skip_blanks(start)
        while not ends_row(start[0]):
            at = start
            if parts == 3:
                at = read_key(at, named, &fields[entry])
                at = at + 1 if at and at[0] == c":" else NULL
            if at and not named and end - at >= 8:
                at = read_short_whole(at, &ids[entry])
            elif at:
                at = read_key(at, named, &ids[entry])
            if parts == 1:
                values[entry] = 1
            elif at:
                at = read_float(at + 1, &values[entry]) if at[0] == c":" else NULL
            if not at or not ends_token(at[0]):
                self.fault = start
                return NULL
            if named:
                self.positions[entry] = start - self.text
            entry += 1
            start = skip_blanks(at + (at[0] == c" "))
        self.entries = entry
        return start

    cdef inline Text read_query(self, Text at, uint64_t* query) noexcept nogil:
        """SVMlight's qid:N. With names, it is a feature like any other."""
        if at[0] != c"q" or self.named or at[1] != c"i" or at[2] != c"d" or at[3] != c":":
            return at
        self.fault, self.has_queries = at, True
        at = read_whole(at + 4, query)
        return at if at and ends_token(at[0]) else NULL

    cdef inline bint is_entry(self, Text at) noexcept nogil:
        """Whether a row's first token has too many colons for a label."""
        cdef int colons = 0
        if at[0] == c"q" and at[1] == c"i" and at[2] == c"d" and at[3] == c":":
            return True
        while not ends_token(at[0]):
            colons, at = colons + (at[0] == c":"), at + 1
        return colons >= self.parts - 1 > 0

    cdef inline Text read_row(
        self, Text at, double* label, float* weight, uint64_t* query
    ) noexcept nogil:
        """Return the row's newline, or NULL with `fault` set."""
        if self.mixed and (ends_row(at[0]) or self.is_entry(at)):
            label[0] = NAN
        elif self.labelled and not ends_row(at[0]):
            self.fault = at
            at = self.read_label(at, label, weight)
            if not at:
                return NULL
        at = self.read_query(skip_blanks(at), query)
        at = self.read_entries(at) if at else NULL
        if not at:
            return NULL
        self.fault = at = skip_line_end(at)
        return at if at[0] == c"\n" else NULL


def parse(
    bytes text, size_t lines, int parts, bint labelled, bint named, bint blank_is_row,
    bint mixed=False,
):
    """Parse up to `lines` lines. A bad line becomes a row without entries.

    If `labelled` rows are `mixed` with others, those get a label of NaN.

    Returns offsets, ids, fields, values, labels, weights, each row's line, each row's fault
    (a position in the text, or -1; None if all are), each named entry's position, and each
    row's query id (0 where it has none; None if no row has one).
    """
    if not text.endswith(b"\n") or not 1 <= parts <= 3:
        raise ValueError("the text must end in a newline, and entries have 1 to 3 parts")
    cdef size_t room = len(text) // (2 * parts) + 2
    keys = np.empty((3 if named else 2, room), np.uint64)
    by_row = np.empty((3, lines + 1), np.int64)
    values, labels = np.empty(room, np.float32), np.empty(lines)
    weights, queries = np.empty(lines, np.float32), np.zeros(lines + 1, np.uint64)
    cdef uint64_t[::1] query_view = queries
    cdef uint64_t[:, ::1] key_view = keys
    cdef int64_t[:, ::1] row_view = by_row
    cdef float[::1] value_view = values, weight_view = weights
    cdef double[::1] label_view = labels
    cdef int64_t* offsets = &row_view[0, 0]
    cdef int64_t* line_numbers = &row_view[1, 0]
    cdef int64_t* faults = &row_view[2, 0]

    cdef Parser parser = Parser.__new__(Parser)
    parser.text = <Text><const char*>text
    parser.end = parser.text + len(text)
    parser.parts, parser.labelled, parser.named, parser.mixed = parts, labelled, named, mixed
    parser.ids, parser.fields, parser.values = &key_view[0, 0], &key_view[1, 0], &value_view[0]
    parser.positions = <int64_t*>&key_view[2, 0] if named else NULL

    cdef Text at = parser.text, end = parser.end, newline
    cdef size_t line, rows = 0
    cdef bint faulty = False, empty
    offsets[0] = 0
    with nogil:
        for line in range(lines):
            if at == end:
                break
            # Joined files carry their byte order marks with them.
            if at[0] == 0xEF and at[1] == 0xBB and at[2] == 0xBF:
                at += 3
            at = skip_blanks(at)
            empty = at[0] == c"#" or (ends_row(at[0]) and not blank_is_row)
            label_view[rows], weight_view[rows], faults[rows] = 0, 1, -1
            newline = parser.read_row(at, &label_view[rows], &weight_view[rows], &query_view[rows])
            if not newline:
                faulty, empty, faults[rows] = True, False, parser.fault - parser.text
                label_view[rows], weight_view[rows], parser.entries = NAN, 1, offsets[rows]
                newline = <Text>memchr(at, c"\n", end - at)
            if not empty:
                line_numbers[rows] = line
                rows += 1
                offsets[rows] = parser.entries
            at = newline + 1

    cdef size_t entries = parser.entries
    return (
        by_row[0, :rows + 1],
        keys[0, :entries],
        keys[1, :entries] if parts == 3 else None,
        values[:entries],
        labels[:rows] if labelled else None,
        weights[:rows] if parser.weighted else None,
        by_row[1, :rows],
        by_row[2, :rows] if faulty else None,
        keys[2, :entries] if named else None,
        queries[:rows] if parser.has_queries else None,
    )


def parse_entries(bytes text, int parts, bint labelled, bint named):
    """Return one line's label or None, and its (id, field, value) tuples. For a bad line or a
    comment, return None."""
    if not text.endswith(b"\n") or not 1 <= parts <= 3:
        raise ValueError("the text must end in a newline, and entries have 1 to 3 parts")
    cdef size_t room = len(text) // (2 * parts) + 2, entry
    cdef bytearray memory = bytearray(32 * room)
    cdef Parser parser = Parser.__new__(Parser)
    parser.text = <Text><const char*>text
    parser.end = parser.text + len(text)
    parser.parts, parser.labelled, parser.named = parts, labelled, named
    parser.ids = <uint64_t*><char*>memory
    parser.fields, parser.positions = parser.ids + room, <int64_t*>(parser.ids + 2 * room)
    parser.values = <float*>(parser.ids + 3 * room)
    cdef double label = 0
    cdef float weight
    cdef uint64_t query
    cdef bint has_mark = text.startswith(b"\xef\xbb\xbf")
    cdef Text at = skip_blanks(parser.text + 3 * has_mark)
    if at[0] == c"#" or not parser.read_row(at, &label, &weight, &query):
        return None
    return label if labelled else None, [
        (parser.ids[entry], parser.fields[entry] if parts == 3 else None, parser.values[entry])
        for entry in range(parser.entries)
    ]
