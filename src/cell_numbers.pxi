# Numbers as people write them. Each reader takes text that ends in a zero.

cdef enum:
    LONGEST_NUMBER = 63
    EXACT_DIGITS = 15


cdef inline double rounded(double number) noexcept nogil:
    """To single precision, wherever that keeps whole numbers apart; see encoding/columns.py."""
    return <double><float>number if 1e-30 < fabs(number) < 16777216 else number


cdef bint read_plain_number(Cell cell, Reading* out) noexcept nogil:
    """A number as programs write it. This text need not end in a zero."""
    cdef uint8_t[LONGEST_NUMBER + 1] copy
    cdef size_t length = cell.end - cell.start
    if length > LONGEST_NUMBER:
        return False
    memcpy(copy, cell.start, length)
    copy[length] = 0
    if read_decimal(copy, &out.number) != &copy[length]:
        return False
    cdef size_t first = 0 if is_digit(copy[0]) or copy[0] == c"." else 1, at = first
    while is_digit(copy[at]):
        at += 1
    out.form = NUMBER
    if (copy[0] == c"0" and is_digit(copy[1])) or (at == length and length > EXACT_DIGITS):
        out.form = CODE
    if copy[at] == c".":
        out.shows = USUAL
        if length == at + 4 and 1 <= at - first <= 3 and copy[first] != c"0":
            out.shows = DEPENDS
    return True


cdef inline int unit_length(Text at) noexcept nogil:
    """The length of the currency or percent sign here, or 0."""
    if at[0] == c"$" or at[0] == c"%":
        return 1
    if at[0] == 0xC2 and 0xA2 <= at[1] <= 0xA5:
        return 2
    return 3 if at[0] == 0xE2 and at[1] == 0x82 and at[2] >= 0xA0 else 0


cdef inline Text skip_unit(Text at) noexcept nogil:
    cdef Text unit = at + 1 if at[0] == c" " else at
    if not unit_length(unit):
        return at
    unit += unit_length(unit)
    return unit + 1 if unit[0] == c" " else unit


cdef bint read_written_number(Cell cell, uint8_t decimal, double* number) noexcept nogil:
    """With this decimal mark, and perhaps a unit, groups of thousands, or brackets for a minus."""
    cdef uint8_t[LONGEST_NUMBER + 1] copy
    cdef Text at = cell.start
    cdef size_t size = 0, group = 0
    cdef uint8_t gap = 0
    if cell.end - cell.start > LONGEST_NUMBER:
        return False
    cdef bint in_brackets = at[0] == c"(" and (cell.end - 1)[0] == c")"
    cdef bint negative = in_brackets or at[0] == c"-"
    if negative or at[0] == c"+":
        at += 1
    at = skip_unit(at)
    if at[0] == c"-" and not negative:
        negative, at = True, at + 1
    while is_digit(at[0]) or (at[0] != decimal and is_among(at[0], ".,' ") and is_digit(at[1])):
        if is_digit(at[0]):
            copy[size] = at[0]
            size, group = size + 1, group + 1
        elif gap == 0 and 1 <= group <= 3 and copy[0] != c"0":
            gap, group = at[0], 0
        elif at[0] == gap and (group == 3 or (group == 2 and gap == c",")):  # India has 12,34,567
            group = 0
        else:
            return False
        at += 1
    if gap and group != 3:
        return False
    if at[0] == decimal and is_digit(at[1]):
        copy[size] = c"."
        size, at = size + 1, at + 1
        while is_digit(at[0]) or is_among(at[0], "e+-"):
            copy[size] = at[0]
            size, at = size + 1, at + 1
    copy[size] = 0
    if skip_unit(at) != (cell.end - 1 if in_brackets else cell.end):
        return False
    if read_decimal(copy, number) != &copy[size]:
        return False
    number[0] = -number[0] if negative else number[0]
    return True


cdef bint read_either_mark(Cell cell, int convention, Reading* out) noexcept nogil:
    """The convention decides only for a cell such as 1,234, which is a number by both."""
    cdef double by_point = 0, by_comma = 0
    cdef bint has_point = read_written_number(cell, c".", &by_point)
    cdef bint has_comma = read_written_number(cell, c",", &by_comma)
    if not (has_point or has_comma):
        return False
    out.form, out.number = NUMBER, by_point if has_point else by_comma
    if has_point != has_comma:
        out.shows = USUAL if has_point else SWAPPED
    elif by_point != by_comma:
        out.shows = DEPENDS
        if convention == SWAPPED:
            out.number = by_comma
        elif convention != USUAL and fabs(by_point) > fabs(by_comma):
            out.form = UNDECIDED
    return True


cdef bint read_duration(Cell cell, Reading* out) noexcept nogil:
    """In seconds, from `2 days 03:00:00` as pandas writes it or `3:00:00` as Python does."""
    cdef double days = 0
    cdef Time time = Time(0, 0, 0, 0, 0, False)
    cdef Text at = read_decimal(cell.start, &days)
    if at and take_word(&at, " day"):
        take(&at, "s")
        while take(&at, ", +"):
            pass
    else:
        at, days = cell.start, 0
    cdef Text colon = <Text>strchr(<const char*>at, c":")
    cdef bint has_seconds = colon != NULL and strchr(<const char*>colon + 1, c":") != NULL
    if at < cell.end and not (has_seconds and take_clock(&at, &time)):
        return False
    out.form, out.number = NUMBER, 86400 * days + 3600 * time.hour + time.seconds
    return at == cell.end and cell.start < cell.end
