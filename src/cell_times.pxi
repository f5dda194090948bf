# Dates and times in their usual spellings. The text is in lower case, and ends in a zero.
# Each `take` moves `at` past what it has read.

cdef enum:
    NO_HOUR = 99
    FIRST_YEAR = 69  # a year of two digits is from 1969 to 2068

cdef struct Time:
    int year, month, day, hour  # the year is 0 without a date
    double seconds  # past the hour, less the zone's offset
    bint may_swap  # the day and the month


cdef inline bint take(Text* at, const char* choices) noexcept nogil:
    if not is_among(at[0][0], choices):
        return False
    at[0] += 1
    return True


cdef inline bint take_word(Text* at, const char* word) noexcept nogil:
    if strncmp(<const char*>at[0], word, strlen(word)):
        return False
    at[0] += strlen(word)
    return True


cdef inline int take_digits(Text* at, int most, int* number) noexcept nogil:
    """Return how many there were."""
    cdef int count = 0
    number[0] = 0
    while count < most and is_digit(at[0][0]):
        number[0] = 10 * number[0] + at[0][0] - c"0"
        at[0] += 1
        count += 1
    return count


cdef int take_name(Text* at, const char* names) noexcept nogil:
    """The position, from 1, of the three letters that the word starts with; or 0."""
    cdef int position
    for position in range(<int>strlen(names) // 3 if is_letter(at[0][0]) else 0):
        if strncmp(<const char*>at[0], names + 3 * position, 3) == 0:
            while is_letter(at[0][0]):
                at[0] += 1
            take(at, ".")
            return position + 1
    return 0


cdef inline bint take_month_name(Text* at, Time* time) noexcept nogil:
    time.month = take_name(at, "janfebmaraprmayjunjulaugsepoctnovdec")
    return time.month > 0


cdef inline bint take_day(Text* at, Time* time) noexcept nogil:
    if not take_digits(at, 2, &time.day):
        return False
    if is_letter(at[0][0]):
        return take(at, "snrt") and take(at, "tdh")  # as in 1st, 2nd, 3rd and 4th
    return True


cdef inline bint take_year(Text* at, Time* time, bint may_be_short) noexcept nogil:
    cdef int digits = take_digits(at, 4, &time.year)
    if time.year < 100:
        time.year += 2000 if time.year < FIRST_YEAR else 1900
    return digits == 4 or (digits == 2 and may_be_short)


cdef bint take_date(Text* at, Time* time) noexcept nogil:
    if take_name(at, "montuewedthufrisatsun"):
        take(at, ",")
        take(at, " ")
    cdef Text start = at[0]
    if take_year(at, time, False):
        return (
            take(at, "-/.") and take_digits(at, 2, &time.month)
            and take(at, "-/.") and take_digits(at, 2, &time.day)
        )
    at[0] = start
    if take_month_name(at, time):
        if not (take(at, " ") and take_day(at, time)):
            return False
        take(at, ",")
        return take(at, " ") and take_year(at, time, True)
    if not take_day(at, time):
        return False
    cdef bint has_dots = take(at, "."), has_dashes = take(at, "-/")
    take(at, " ")
    if take_month_name(at, time):
        while take(at, "-, "):
            pass
        return take_year(at, time, True)
    if has_dots == has_dashes or not take_digits(at, 2, &time.month):
        return False
    if has_dashes:
        time.may_swap = True
        return take(at, "-/") and take_year(at, time, True)
    if not take(at, "."):
        return False
    take(at, " ")
    return take_year(at, time, at[0] - start == 6)  # 1.2.10 is more likely a version


cdef bint take_clock(Text* at, Time* time) noexcept nogil:
    cdef int minute = 0, second = 0, fraction = 0, hours = 0, digits
    if not (take_digits(at, 2, &time.hour) and take(at, ":") and take_digits(at, 2, &minute) == 2):
        return False
    if take(at, ":") and take_digits(at, 2, &second) != 2:
        return False
    time.seconds = 60 * minute + second
    if take(at, ".,"):
        digits = take_digits(at, 9, &fraction)
        time.seconds += fraction / pow(10, digits)
        while is_digit(at[0][0]):
            at[0] += 1
    take(at, " ")
    if take_word(at, "am"):
        time.hour %= 12
    elif take_word(at, "pm"):
        time.hour = time.hour % 12 + 12
    if time.hour > 23 or minute > 59 or second > 69:
        return False
    take(at, " ")
    if take(at, "z") or take_word(at, "utc") or take_word(at, "gmt"):
        return True
    cdef int sign = -1 if at[0][0] == c"-" else 1
    if take(at, "+-"):
        if take_digits(at, 2, &hours) != 2:
            return False
        take(at, ":")
        take_digits(at, 2, &minute)
        time.seconds -= sign * (3600 * hours + 60 * minute)
    return True


cdef inline int64_t day_number(int64_t year, int64_t month, int64_t day) noexcept nogil:
    """The days since 1970. A year that starts in March has its leap day last."""
    if month < 3:
        year, month = year - 1, month + 12
    day += (153 * (month - 3) + 2) // 5
    return 365 * year + year // 4 - year // 100 + year // 400 + day - 719469


cdef inline bint is_real(int year, int month, int day) noexcept nogil:
    if not (1 <= month <= 12 and day >= 1):
        return False
    return day <= 28 or day_number(year, month, day) < day_number(year, month + 1, 1)


cdef bint read_time(Cell cell, int convention, Reading* out) noexcept nogil:
    """The convention decides only for a date such as 1/2/2024, which is real in both orders."""
    cdef Text at = cell.start
    cdef Time time = Time(0, 0, 0, NO_HOUR, 0, False)
    if not take_date(&at, &time):
        at, time = cell.start, Time(0, 0, 0, NO_HOUR, 0, False)
        if not take_clock(&at, &time):
            return False
    elif at < cell.end:
        take(&at, ",")
        if not (take(&at, "t ") and take_clock(&at, &time)):
            return False
    cdef bint day_first = is_real(time.year, time.month, time.day)
    cdef bint month_first = time.may_swap and is_real(time.year, time.day, time.month)
    if at != cell.end or (time.year and not (day_first or month_first)):
        return False
    out.form = NUMBER
    if time.may_swap and day_first != month_first:
        out.shows = USUAL if day_first else SWAPPED
    elif time.may_swap and time.day != time.month:
        out.shows, out.form = DEPENDS, NUMBER if convention else UNDECIDED
    if month_first and (convention == SWAPPED or not day_first):
        time.month, time.day = time.day, time.month
    out.stamp = ((<int64_t>time.year * 100 + time.month) * 100 + time.day) * 100 + time.hour
    out.number = 3600 * (time.hour % NO_HOUR) + time.seconds
    if time.year:
        out.number += 86400.0 * day_number(time.year, time.month, time.day)
    return True
