"""What a table's cell means. Files, pipes, frames, single rows and keys are all read here.

A column of cells is UTF-8 text and offsets, as Arrow lays them out.
"""
cimport cython
from cpython.object cimport PyObject
from libc.float cimport FLT_MAX
from libc.math cimport NAN, fabs, isnan, pow, rint
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memchr, memcmp, memcpy, memset, strchr, strlen, strncmp, strstr

from hashing cimport hash_name, mix, scoped_id
from kernel cimport ffm_prefetch
from numerals cimport Text, is_digit, read_decimal

from unicodedata import normalize

import numpy as np

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)

cpdef enum Reads:
    TEXT
    NUMBERS
    TIMES

cpdef enum Match:  # which cells are one value
    FOLDED  # text that looks the same in any letter case; numbers equal in single precision
    CASED  # the same, but letter case matters
    EXACT

cpdef enum CellType:
    NUMBER  # or a time, where times are read
    BLANK
    CODE  # digits that are no quantity: leading zeros, or too many for a double
    OTHER
    UNDECIDED  # it needs a convention

cpdef enum Convention:  # as a column's, 0 is none
    USUAL = 1  # a decimal point, or the day first
    SWAPPED = 2  # a decimal comma, or the month first
    DEPENDS = 4  # in what a cell shows: it can be read by either, with different results
    BINDING = 8  # added to a column's: a cell that shows the other one is bad

cdef struct Reading:
    uint64_t key  # equal for cells that are one value; 0 for an empty cell and for the number 0
    double number  # NaN if there is none; for a time, the seconds since 1970
    int64_t stamp  # a time's digits YYYYMMDDHH, with the hour as written
    uint8_t form  # a CellType
    uint8_t shows  # the only Convention that can read it, or DEPENDS, or 0

READING = np.dtype(
    [("key", "u8"), ("number", "f8"), ("stamp", "i8"), ("form", "u1"), ("shows", "u1")], align=True
)

include "cell_text.pxi"
include "cell_times.pxi"
include "cell_numbers.pxi"

# Empty cells among numbers, times and labels. In a column of text, NA may be Namibia.
cdef const char* MISSING_WORDS = " na n/a nan nat null none <na> \\n ? - "
cdef const char* SPREADSHEET_ERRORS = (
    " #n/a #div/0! #value! #ref! #name? #num! #null! #spill! #calc! #error! #nv #wert! #bezug! "
)


cdef bint is_listed(Cell cell, const char* words) noexcept nogil:
    """Whether it is among the words, in any letter case. Each has a space on both sides."""
    cdef char[16] wanted
    cdef size_t at, length = cell.end - cell.start
    if length > 12:
        return False
    for at in range(length):
        if cell.start[at] <= c" ":
            return False
        wanted[at + 1] = cell.start[at] | 32 if is_letter(cell.start[at]) else cell.start[at]
    wanted[0], wanted[length + 1], wanted[length + 2] = c" ", c" ", 0
    return strstr(words, wanted) != NULL


cdef inline bint is_spreadsheet_error(Cell cell) noexcept nogil:
    return cell.start < cell.end and cell.start[0] == c"#" and is_listed(cell, SPREADSHEET_ERRORS)


cdef inline uint64_t bits_of(double number) noexcept nogil:
    cdef uint64_t bits
    number += 0.0  # -0 becomes 0
    memcpy(&bits, &number, 8)
    return bits


cdef inline bytes utf8(str text):
    try:
        return text.encode()
    except UnicodeEncodeError:  # half an emoji, as json.loads may give
        return text.encode("utf-8", "replace")


cdef inline Cell whole(bytes text) noexcept:
    return trimmed(text, <Text>text + len(text))


cdef Cell span_of(const int64_t[::1] offsets, const uint8_t[::1] text) except *:
    """Check that each cell lies within the text, and return the text of all."""
    cdef Py_ssize_t at, count = offsets.shape[0] - 1
    cdef bint wrong = not 0 <= count < 1 << 32 or offsets[0] < 0 or offsets[count] > text.shape[0]
    for at in range(count):
        wrong |= offsets[at] > offsets[at + 1]
    if wrong:
        raise ValueError("the offsets do not fit the text")
    return Cell(&text[0] + offsets[0], &text[0] + offsets[count])


def hash_cells(const int64_t[::1] offsets, const uint8_t[::1] text):
    """A hash of each trimmed cell as it is spelled. A blank cell's is 0."""
    span_of(offsets, text)
    result = np.empty(offsets.shape[0] - 1, np.uint64)
    cdef uint64_t[::1] keys = result
    cdef Py_ssize_t at
    with nogil:
        for at in range(keys.shape[0]):
            keys[at] = hash_of(trimmed(&text[0] + offsets[at], &text[0] + offsets[at + 1]))
    return result


@cython.final
cdef class CellReader:
    """Reads cells as text, as numbers or as times. Threads may share one."""

    cdef readonly Reads reads
    cdef readonly Match match

    def __cinit__(self, Reads reads, Match match):
        self.reads, self.match = reads, match

    cdef inline double comparable(self, double number) noexcept nogil:
        return number if self.match == EXACT else rounded(number)

    cdef inline uint64_t number_key(self, double number) noexcept nogil:
        return bits_of(self.comparable(number))

    cdef inline bint reads_back(self, double number) noexcept nogil:
        """Whether the number's text is sure to be the same value as the number."""
        if self.match != EXACT and 1e-30 < fabs(number) < 16777216:
            return True
        return fabs(number) < 1e10 and rint(number * 1e5) / 1e5 == number

    cdef int read_text(self, Cell cell, Buffer* scratch, Reading* out) except -1 nogil:
        cdef Cell normal = cell
        cdef Reading time
        if self.match != EXACT:
            if cell.end - cell.start >= 10 and cell.start[4] == c"-" and is_digit(cell.start[0]):
                normalize_cell(&normal, True, scratch)
                if read_time(normal, USUAL, &time):  # an ISO time is its instant, in any unit
                    out.key = mix(bits_of(time.number))
                    return 0
            normalize_cell(&cell, self.match == FOLDED, scratch)
            if cell.end - cell.start > 1 and cell.end[-1] == c"." and is_letter(cell.end[-2]):
                cell.end -= 1  # a full stop, as in Inc.
        if cell.start == cell.end or (self.match != EXACT and is_spreadsheet_error(cell)):
            out.form = BLANK
        else:
            out.key = hash_of(cell)
        return 0

    cdef inline bint read_number(self, Cell cell, int convention, Reading* out) noexcept nogil:
        if read_plain_number(cell, out) and out.shows != DEPENDS:
            return True
        if self.match != EXACT and (equals(cell, "true") or equals(cell, "false")):
            out.form, out.number = NUMBER, 1 if cell.start[0] == c"t" else 0
            return True
        return read_either_mark(cell, convention, out) or read_duration(cell, out)

    cdef int read(self, Cell cell, int convention, Buffer* scratch, Reading* out) except -1 nogil:
        """The cell is trimmed."""
        out[0] = Reading(0, NAN, 0, OTHER, 0)
        if cell.start == cell.end:
            out.form = BLANK
            return 0
        cdef bint is_read = self.reads == NUMBERS and read_plain_number(cell, out)
        cdef Cell normal = unescaped(cell)
        if self.reads == TEXT:
            return self.read_text(normal, scratch, out)
        if not is_read or (out.shows == DEPENDS and convention == SWAPPED):
            normalize_cell(&normal, True, scratch)
            if self.reads == TIMES:
                is_read = read_time(normal, convention, out)
            else:
                is_read = self.read_number(normal, convention, out)
        if is_read and out.form == NUMBER:
            out.number += 0.0
            out.key = self.number_key(out.number)
        elif is_read:
            out.key = hash_of(normal)
        else:
            out[0] = Reading(0, NAN, 0, OTHER, 0)
            if is_listed(normal, MISSING_WORDS) or is_spreadsheet_error(normal):
                out.form = BLANK
            self.read_text(unescaped(cell), scratch, out)
        return 0

    cdef int fill(
        self, const int64_t[::1] offsets, Text text, int convention, Buffer* scratch,
        Reading[::1] out,
    ) except -1 nogil:
        cdef Py_ssize_t at
        for at in range(out.shape[0]):
            cell = trimmed(text + offsets[at], text + offsets[at + 1])
            self.read(cell, convention, scratch, &out[at])
        return 0

    def read_all(self, const int64_t[::1] offsets, const uint8_t[::1] text, int convention):
        """Return an array of `READING`."""
        cdef Buffer scratch = Buffer(NULL, 0, 0)
        cdef Cell span = span_of(offsets, text)
        result = np.empty(offsets.shape[0] - 1, READING)
        cdef Reading[::1] readings = result
        try:
            if is_ascii(span):
                with nogil:
                    self.fill(offsets, &text[0], convention, &scratch, readings)
            else:  # taking the lock anew for each such cell would be slower than keeping it
                self.fill(offsets, &text[0], convention, &scratch, readings)
        finally:
            free(scratch.data)
        return result

    def read_one(self, text, int convention=0):
        """Return the members of a `READING`, as a tuple."""
        cdef Buffer scratch = Buffer(NULL, 0, 0)
        cdef Reading out
        cdef bytes cell = utf8(str(text))
        try:
            self.read(whole(cell), convention, &scratch, &out)
        finally:
            free(scratch.data)
        return out.key, out.number, out.stamp, out.form, out.shows


include "cell_encoders.pxi"
