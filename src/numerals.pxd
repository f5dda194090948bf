# Numbers in text. Each reader returns where its number ends, or NULL if there is none.
# The text ends in a newline, which stops every loop.
from libc.math cimport isfinite
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memcpy

cdef extern from "simd/digits.h" nogil:
    const uint64_t ZEROS "FFM_ZEROS"
    unsigned trailing_zeros "ffm_trailing_zeros" (uint64_t word)
    uint64_t non_digits "ffm_non_digits" (uint64_t word)
    uint64_t eight_digits "ffm_eight_digits" (uint64_t word)

ctypedef const uint8_t* Text


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t>(byte - c"0") < 10


cdef inline Text read_whole(Text start, uint64_t* result) noexcept nogil:
    cdef Text at = start
    cdef uint64_t value = 0, digit
    while is_digit(at[0]):
        value = value * 10 + <uint8_t>(at[0] - c"0")
        at += 1
    if at == start:
        return NULL
    if at - start >= 20:  # only these can overflow
        at, value = start, 0
        while is_digit(at[0]):
            digit = at[0] - c"0"
            if value > (UINT64_MAX - digit) // 10:
                return NULL
            value = value * 10 + digit
            at += 1
    result[0] = value
    return at


cdef inline Text read_short_whole(Text start, uint64_t* result) noexcept nogil:
    """`read_whole` without a branch for each digit. Eight bytes must be readable."""
    cdef uint64_t word, others
    memcpy(&word, start, 8)
    word ^= ZEROS
    others = non_digits(word)
    if not others or others & 0x80:
        return read_whole(start, result)
    cdef uint64_t length = trailing_zeros(others) >> 3  # up to the first byte that is no digit
    result[0] = eight_digits(word << (64 - 8 * length))
    return start + length


cdef inline double times_power_of_ten(uint64_t digits, int64_t exponent) noexcept nogil:
    cdef double power = 1
    cdef char[48] spelled
    cdef int64_t _step
    if -22 <= exponent <= 22:  # these powers are exact
        for _step in range(exponent if exponent > 0 else -exponent):
            power *= 10
        return digits * power if exponent > 0 else digits / power
    # Spelled without a decimal point, the number means the same in every locale.
    snprintf(spelled, sizeof(spelled), "%llue%lld", <unsigned long long>digits, <long long>exponent)
    return strtod(spelled, NULL)


cdef inline Text read_decimal(Text at, double* result) noexcept nogil:
    """Read a finite number, to within a unit in the last place of a double."""
    cdef bint negative = at[0] == c"-", has_digit = False, in_fraction = False, downwards
    cdef uint64_t digits = 0, written
    cdef int64_t exponent = 0
    at += negative or at[0] == c"+"
    while True:
        if is_digit(at[0]):
            has_digit = True
            if digits < 1000000000000000000ULL:
                digits = digits * 10 + (at[0] - c"0")
                exponent -= in_fraction
            else:
                exponent += not in_fraction
        elif at[0] == c"." and not in_fraction:
            in_fraction = True
        else:
            break
        at += 1
    if not has_digit:
        return NULL
    if at[0] == c"e" or at[0] == c"E":
        downwards = at[1] == c"-"
        at = read_whole(at + 1 + (downwards or at[1] == c"+"), &written)
        if not at:
            return NULL
        written = min(written, <uint64_t>1 << 40)
        exponent += -<int64_t>written if downwards else <int64_t>written
    result[0] = times_power_of_ten(digits, exponent) * (-1 if negative else 1)
    return at if isfinite(result[0]) else NULL
