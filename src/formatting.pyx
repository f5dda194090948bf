"""Arrays to lines of text."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod

import numpy as np

cdef enum:
    ROOM = 32  # for any one number and its separator


cdef inline char* format_number(char* at, double number, int digits) noexcept nogil:
    """As printf's %g does, which is slow, and so is left only what is not a plain probability."""
    cdef double scale = 1e6, scaled
    cdef int places = 6, place
    cdef uint64_t whole
    if digits == 6 and 1e-4 <= number < 1:
        while number * scale < 1e5:
            scale, places = scale * 10, places + 1
        scaled = number * scale + 0.5
        whole = <uint64_t>scaled
        if 1e-6 < scaled - whole < 1 - 1e-6 and whole < 1000000:  # else rounding is delicate
            while whole % 10 == 0:
                whole, places = whole // 10, places - 1
            at[0], at[1] = c"0", c"."
            for place in range(places + 1, 1, -1):
                at[place], whole = c"0" + whole % 10, whole // 10
            return at + 2 + places
    return at + snprintf(at, ROOM, "%.*g", digits, number)


def format_numbers(const double[:, ::1] numbers, int digits):
    """Return a line for each row of numbers, to `digits` significant digits."""
    cdef Py_ssize_t row, column, columns = numbers.shape[1]
    cdef unsigned char[::1] text = np.empty(numbers.shape[0] * columns * ROOM + 1, np.uint8)
    cdef char* start = <char*>&text[0]
    cdef char* at = start
    with nogil:
        for row in range(numbers.shape[0]):
            for column in range(columns):
                at = format_number(at, numbers[row, column], min(digits, 17))
                at[0] = c" " if column + 1 < columns else c"\n"
                at += 1
    return start[:at - start]


cdef inline char* format_whole(char* at, uint64_t number, char separator) noexcept nogil:
    cdef char* end = at + 1
    cdef uint64_t rest = number // 10
    while rest:
        rest, end = rest // 10, end + 1
    end[0] = separator
    cdef char* digit = end
    while digit > at:
        digit -= 1
        digit[0] = c"0" + number % 10
        number //= 10
    return end + 1


def format_rows(
    const int64_t[::1] offsets,
    const uint64_t[::1] ids,
    const uint64_t[::1] fields,
    const float[::1] values,
    const double[::1] labels,
    const float[::1] weights,
    const int64_t[::1] chosen,
):
    """Return rows as libffm text that parses to the same numbers.

    Weights may be None, and then the labels too.
    """
    cdef Py_ssize_t turn, rows = chosen.shape[0], count = offsets.shape[0] - 1, items = rows
    cdef int64_t row, entry
    if fields.shape[0] != ids.shape[0] or values.shape[0] != ids.shape[0]:
        raise ValueError("ids, fields and values differ in length")
    if labels is None and weights is not None:
        raise ValueError("weights need labels")
    if (labels is not None and labels.shape[0] != count) or (
        weights is not None and weights.shape[0] != count
    ):
        raise ValueError("labels and weights must be one a row")
    for turn in range(rows):
        row = chosen[turn]
        if not (0 <= row < count and 0 <= offsets[row] <= offsets[row + 1] <= ids.shape[0]):
            raise ValueError("a row lies outside the arrays")
        items += offsets[row + 1] - offsets[row]
    cdef unsigned char[::1] text = np.empty(items * 2 * ROOM + 1, np.uint8)
    cdef char* start = <char*>&text[0]
    cdef char* at = start
    with nogil:
        for turn in range(rows):
            row = chosen[turn]
            if labels is not None:
                at = format_label(at, labels[row])
            elif offsets[row] == offsets[row + 1]:
                at += 1  # the line end takes the place of a last space
            if weights is not None:
                at += snprintf(at - 1, ROOM, ":%.9g ", <double>weights[row]) - 1
            for entry in range(offsets[row], offsets[row + 1]):
                at = format_whole(format_whole(at, fields[entry], c":"), ids[entry], c":")
                at = format_value(at, values[entry])
            (at - 1)[0] = c"\n"
    return start[:at - start]


cdef inline char* format_label(char* at, double label) noexcept nogil:
    if label == 0 or label == 1:
        return format_whole(at, <uint64_t>label, c" ")
    cdef int length = snprintf(at, ROOM, "%.15g ", label)
    return at + (length if strtod(at, NULL) == label else snprintf(at, ROOM, "%.17g ", label))


cdef inline char* format_value(char* at, float value) noexcept nogil:
    if value == 1:
        return format_whole(at, 1, c" ")
    cdef double hundredths = <int>(value * 100 + 0.5) / 100.0 if 0 < value < 1 else 0
    if hundredths and <float>hundredths == value:  # as a number's bin has, in each row
        at = format_number(at, hundredths, 6)
        at[0] = c" "
        return at + 1
    cdef int length = snprintf(at, ROOM, "%.6g ", <double>value)
    if <float>strtod(at, NULL) != value:  # 9.9 stays 9.9; nine digits restore any float
        length = snprintf(at, ROOM, "%.9g ", <double>value)
    return at + length
