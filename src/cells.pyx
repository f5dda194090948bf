"""A table's cells of text, as Arrow lays them out, to hashes and numbers."""
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from hashing cimport hash_name
from numerals cimport Text, is_digit, read_decimal

import numpy as np

cdef enum:
    LONGEST_NUMBER = 63
    EXACT_DIGITS = 15

cpdef enum CellType:
    NUMBER
    BLANK
    CODE  # digits that are no quantity: leading zeros, or too many for a double
    OTHER

cdef struct Cell:
    Text start, end


cdef inline Cell trimmed(Text start, Text end) noexcept nogil:
    """Without surrounding spaces, tabs and non-breaking spaces."""
    while start < end:
        if start[0] == c" " or start[0] == c"\t":
            start += 1
        elif (end - 1)[0] == c" " or (end - 1)[0] == c"\t":
            end -= 1
        elif end - start >= 2 and start[0] == 0xC2 and start[1] == 0xA0:
            start += 2
        elif end - start >= 2 and (end - 2)[0] == 0xC2 and (end - 1)[0] == 0xA0:
            end -= 2
        else:
            break
    return Cell(start, end)


cdef Py_ssize_t count_cells(const int64_t[::1] offsets, Py_ssize_t length) except -1:
    """Check that each cell lies within the text."""
    cdef Py_ssize_t at, count = offsets.shape[0] - 1
    cdef bint wrong = count < 0 or offsets[0] < 0 or offsets[count] > length
    with nogil:
        for at in range(count):
            wrong |= offsets[at] > offsets[at + 1]
    if wrong:
        raise ValueError("the offsets do not fit the text")
    return count


def hash_cells(const int64_t[::1] offsets, const uint8_t[::1] text):
    """A key for each trimmed cell. A blank cell's is 0."""
    result = np.empty(count_cells(offsets, text.shape[0]), np.uint64)
    cdef uint64_t[::1] keys = result
    cdef Py_ssize_t at
    cdef Cell cell
    with nogil:
        for at in range(keys.shape[0]):
            cell = trimmed(&text[0] + offsets[at], &text[0] + offsets[at + 1])
            keys[at] = hash_name(cell.start, cell.end - cell.start)
    return result


cdef inline CellType read_cell(Cell cell, bint decimal_comma, double* number) noexcept nogil:
    cdef uint8_t[LONGEST_NUMBER + 1] copy
    cdef size_t at, length = cell.end - cell.start
    if not length:
        return BLANK
    if length > LONGEST_NUMBER:
        return OTHER
    memcpy(copy, cell.start, length)
    copy[length] = c"\n"
    if decimal_comma:
        for at in range(length):
            copy[at] = c"." if copy[at] == c"," else c"," if copy[at] == c"." else copy[at]
    if read_decimal(copy, number) != &copy[length]:
        return OTHER
    if copy[0] == c"0" and is_digit(copy[1]):
        return CODE
    at = copy[0] == c"-"
    while is_digit(copy[at]):
        at += 1
    return CODE if at == length and length > EXACT_DIGITS else NUMBER


def read_cells(const int64_t[::1] offsets, const uint8_t[::1] text, bint decimal_comma):
    """Each cell's number, or NaN, and its CellType."""
    count = count_cells(offsets, text.shape[0])
    result = np.empty(count), np.empty(count, np.uint8)
    cdef double[::1] numbers = result[0]
    cdef uint8_t[::1] forms = result[1]
    cdef Py_ssize_t at
    cdef Cell cell
    with nogil:
        for at in range(forms.shape[0]):
            cell = trimmed(&text[0] + offsets[at], &text[0] + offsets[at + 1])
            forms[at] = read_cell(cell, decimal_comma, &numbers[at])
            if forms[at] == BLANK or forms[at] == OTHER:
                numbers[at] = NAN
            numbers[at] += 0.0  # -0 becomes 0
    return result


def read_number(text):
    """`read_cells` for one cell with a decimal point: its number, and its CellType as an int."""
    cdef bytes utf8 = text.encode(errors="replace")
    cdef Text start = <Text><const char*>utf8
    cdef double number = NAN
    cdef CellType form = read_cell(trimmed(start, start + len(utf8)), False, &number)
    return NAN if form == BLANK or form == OTHER else number + 0.0, <int>form
