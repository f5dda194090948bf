"""Delimited text to cells. Each row is read by itself, so its place in the file does not matter.

A row is tried in each of the caller's styles, and the first that gives the table's width wins.
"""
cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from numerals cimport Text

import numpy as np

cdef enum:
    MOST_STYLES = 8
    NO_CHARACTER = -1

cpdef enum RowState:
    GOOD
    QUOTES_JOINED  # good, but its first and last lines would also be rows by themselves
    QUOTES_IGNORED  # good, but its quotes could also join it to later lines
    RAGGED  # this and those below are bad, and have no cells
    BAD_QUOTE
    TOO_LONG
    NOT_UTF8

cdef struct Style:
    int quote, escape
    bint escapes_anywhere  # else only in a quoted cell that has an escaped quote
    bint padded  # any run of spaces and tabs is one delimiter
    bint lenient  # a quote that does not close at a cell's end, on the same line, is text

cdef struct Record:
    Text end  # after its line end; NULL if a quote is misplaced
    size_t cells, lines
    bint open  # a quote runs to the end of the text


cdef inline bint is_line_end(uint8_t byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef bint is_utf8(Text at, Text end) noexcept nogil:
    cdef uint64_t word
    cdef uint8_t first, low, high
    cdef Py_ssize_t length, each
    while at < end:
        if end - at >= 8:
            memcpy(&word, at, 8)
            if not word & 0x8080808080808080ULL:
                at += 8
                continue
        first = at[0]
        length = 1 if first < 0x80 else 2 if first < 0xE0 else 3 if first < 0xF0 else 4
        if length > 1:
            # These bounds rule out long forms, surrogates and what is past U+10FFFF.
            low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
            high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
            if not 0xC2 <= first <= 0xF4 or end - at < length or not low <= at[1] <= high:
                return False
            for each in range(2, length):
                if at[each] & 0xC0 != 0x80:
                    return False
        at += length
    return True


@cython.final
cdef class Splitter:
    """The text ends in a line end, which stops every loop. No cell is longer than its text."""

    cdef Text end, delimiter
    cdef Py_ssize_t delimiter_length, longest
    cdef size_t width, style_count
    cdef Style[MOST_STYLES] styles
    cdef Style by_line
    cdef bint final, doubts_quotes
    cdef uint8_t[256] stops
    cdef uint8_t* out
    cdef int64_t* offsets  # of the current row's cells

    cdef size_t count_stops(self, Text at) noexcept:
        cdef size_t count = 0
        cdef Text end = self.end
        with nogil:
            while at < end:
                count += self.stops[at[0]]
                at += 1
        return count

    cdef inline Text after_line_end(self, Text at) noexcept nogil:
        if at[0] == c"\r" and at + 1 < self.end and at[1] == c"\n":
            return at + 2
        return at + 1

    cdef inline Text next_line(self, Text at) noexcept nogil:
        while not is_line_end(at[0]):
            at += 1
        return self.after_line_end(at)

    cdef inline bint is_delimiter(self, Text at, Style* style) noexcept nogil:
        if style.padded:
            return at[0] == c" " or at[0] == c"\t"
        return at[0] == self.delimiter[0] and (
            self.delimiter_length == 1
            or (
                self.end - at > self.delimiter_length
                and not memcmp(at, self.delimiter, self.delimiter_length)
            )
        )

    cdef inline Text skip_spaces(self, Text at, Style* style) noexcept nogil:
        while at[0] == c" " and not self.is_delimiter(at, style):
            at += 1
        return at

    cdef inline bint is_escape(self, Text at, Style* style) noexcept nogil:
        """Before any other character it is text, as in a path or in \\N."""
        return at[0] == style.escape and self.end - at > 2 and (
            at[1] == style.quote
            or at[1] == style.escape
            or (style.escapes_anywhere and (at[1] == c"\n" or self.is_delimiter(at + 1, style)))
        )

    cdef inline bint ends_row(self, Text at, Style* style) noexcept nogil:
        """Of a cell's \\r\\n, MySQL escapes only the newline."""
        if at[0] == c"\r" and style.escapes_anywhere and self.end - at > 2:
            return not (at[1] == style.escape and at[2] == c"\n")
        return is_line_end(at[0])

    cdef inline Text read_plain(self, Text at, Style* style, Record* record) noexcept nogil:
        cdef uint8_t* out = self.out + self.offsets[record.cells]
        cdef uint8_t* stops = self.stops
        cdef uint8_t byte
        while True:
            byte = at[0]
            if stops[byte]:
                if byte == c"\r" and style.escapes_anywhere and self.end - at == 1:
                    record.open = not self.final  # an escaped newline may follow
                if self.ends_row(at, style) or self.is_delimiter(at, style):
                    break
                if style.escapes_anywhere and at[0] == style.escape:
                    if at[1] == c"\n" and self.end - at == 2 and not self.final:
                        record.open = True
                    if self.is_escape(at, style):
                        at += 1
                        byte = at[0]
                        if byte == c"\n":
                            record.lines += 1
            out[0] = byte
            out += 1
            at += 1
        self.offsets[record.cells + 1] = out - self.out
        return at

    cdef Text read_quoted(self, Text start, Style* style, Record* record) noexcept nogil:
        """Return the cell's end, or NULL unless its closing quote is there."""
        cdef uint8_t* first = self.out + self.offsets[record.cells]
        cdef uint8_t* out = first
        cdef Text at = start + 1
        cdef bint had_quote = False
        while True:
            if at == self.end or at - start > self.longest:
                record.open = at == self.end and not self.final
                return NULL
            if at[0] == style.quote:
                if at[1] != style.quote:
                    break
                at, had_quote = at + 1, True
            elif self.is_escape(at, style):
                at += 1
                had_quote |= at[0] == style.quote
            if is_line_end(at[0]):
                if style.lenient:
                    return NULL
                if self.after_line_end(at) == at + 1:
                    record.lines += 1
            out[0] = at[0]
            out += 1
            at += 1
        if style.escape != NO_CHARACTER and not (style.escapes_anywhere or had_quote):
            # So that the cell is the same in a row that did not need this style.
            memcpy(first, start + 1, at - start - 1)
            out = first + (at - start - 1)
        self.offsets[record.cells + 1] = out - self.out
        at = self.skip_spaces(at + 1, style)
        return at if is_line_end(at[0]) or self.is_delimiter(at, style) else NULL

    cdef Record read(self, Text start, Style* style) noexcept nogil:
        cdef Record record = Record(NULL, 0, 1, False)
        cdef Text at = start, opening, after
        while True:
            while style.padded and self.is_delimiter(at, style):
                at += 1
            if style.padded and is_line_end(at[0]):
                break
            opening, after = self.skip_spaces(at, style), NULL
            if opening[0] == style.quote:
                after = self.read_quoted(opening, style, &record)
                if not (after or style.lenient):
                    return record
            at = after if after else self.read_plain(at, style, &record)
            record.cells += 1
            if is_line_end(at[0]):
                break
            if record.lines > 1 and (
                at - start > self.longest or 0 < self.width < record.cells
            ):
                return record  # quotes that keep opening must not cost a pass for each line
            at += 1 if style.padded else self.delimiter_length
        if (
            self.width
            and record.cells == self.width + 1
            and self.offsets[self.width] == self.offsets[record.cells]
        ):
            record.cells -= 1  # a delimiter ends the line
        record.end = self.after_line_end(at)
        return record

    cdef inline bint is_blank(self, Record record) noexcept nogil:
        cdef int64_t at
        for at in range(self.offsets[0], self.offsets[record.cells]):
            if self.out[at] != c" " and self.out[at] != c"\t":
                return False
        return True

    cdef bint has_cells(self, Record record, Text wanted, Py_ssize_t length) noexcept nogil:
        """`wanted` has a newline after each cell."""
        cdef size_t cell
        cdef int64_t first, size
        if self.offsets[record.cells] - self.offsets[0] + <int64_t>record.cells != length:
            return False
        for cell in range(record.cells):
            first, size = self.offsets[cell], self.offsets[cell + 1] - self.offsets[cell]
            if memcmp(self.out + first, wanted, size) or wanted[size] != c"\n":
                return False
            wanted += size + 1
        return True

    cdef inline bint fits(self, Record record) noexcept nogil:
        return record.end and (record.cells == self.width or not self.width)

    cdef bint line_fits(self, Text at) noexcept nogil:
        return self.width > 1 and self.fits(self.read(at, &self.by_line))

    cdef bint later_line_fits(self, Text at, Record record, bint only_last) noexcept nogil:
        cdef size_t line
        for line in range(1, record.lines):
            at = self.next_line(at)
            if (line + 1 == record.lines or not only_last) and self.line_fits(at):
                return True
        return False

    cdef RowState read_row(self, Text at, Record* result) noexcept nogil:
        cdef RowState state = GOOD
        cdef Record record, first
        cdef size_t each
        for each in range(self.style_count):
            result[0] = record = self.read(at, &self.styles[each])
            if not each:
                first = record
            if record.open or (record.end and record.lines == 1 and self.is_blank(record)):
                return GOOD
            if not self.fits(record):
                continue
            if record.lines == 1 or not self.doubts_quotes:
                return state
            if self.line_fits(at) and self.later_line_fits(at, record, True):
                state = QUOTES_JOINED
                if self.styles[self.style_count - 1].lenient:
                    state = QUOTES_IGNORED
                    continue
            self.read(at, &self.styles[each])  # those checks wrote over its cells
            return state
        if first.end and not self.later_line_fits(at, first, False):
            result[0] = first
            return RAGGED
        # Only this line is bad, so that a stray quote takes no row with it.
        result[0] = Record(self.next_line(at), 0, 1, False)
        return BAD_QUOTE


def split_rows(
    bytes text, bint final, bytes delimiter, styles, size_t width, size_t most_rows,
    Py_ssize_t longest, bytes header, bint doubts_quotes, bytes names=b"",
):
    """Split up to `most_rows` rows of `width` cells, or of any width if that is 0.

    Unless the text is `final`, stop before a row that may go on. Blank rows and copies of the
    `header` line are passed over, and so are rows of its `names`, which each end in a newline.
    With `doubts_quotes`, a row is marked if its quotes may enclose whole rows.

    Returns the cells' offsets and text; for each row its first cell, number of cells, line from
    0, first byte and RowState; and the bytes, lines, empty rows and headers that were passed.
    """
    if not text.endswith((b"\n", b"\r")) or not 0 < len(styles) <= MOST_STYLES:
        raise ValueError("the text must end in a line end, and there must be 1 to 8 styles")
    if not delimiter or b"\n" in delimiter or b"\r" in delimiter:
        raise ValueError("the delimiter must be part of a line")
    cdef Splitter splitter = Splitter.__new__(Splitter)
    cdef Text start = <Text><const char*>text, at = start, header_text = <Text><const char*>header
    splitter.end, splitter.final, splitter.doubts_quotes = start + len(text), final, doubts_quotes
    splitter.delimiter, splitter.delimiter_length = <Text><const char*>delimiter, len(delimiter)
    splitter.width, splitter.longest, splitter.style_count = width, longest, len(styles)
    memset(splitter.stops, 0, sizeof(splitter.stops))
    for byte in b"\r\n" + delimiter[:1]:
        splitter.stops[byte] = True
    for number, (quote, escape, anywhere, padded, lenient) in enumerate(styles):
        if len(quote) > 1 or len(escape) > 1 or {quote, escape} & {b"\n", b"\r"}:
            raise ValueError("a quote or an escape is one byte of a line")
        splitter.styles[number] = Style(
            ord(quote) if quote else NO_CHARACTER, ord(escape) if escape else NO_CHARACTER,
            anywhere, padded, lenient,
        )
        for byte in escape + (b" \t" if padded else b""):
            splitter.stops[byte] = True
    splitter.by_line = splitter.styles[0]
    splitter.by_line.lenient, splitter.by_line.escapes_anywhere = True, False

    cdef size_t most_cells = splitter.count_stops(start)  # each cell ends at one
    offsets, out = np.empty(most_cells + 2, np.int64), np.empty(len(text), np.uint8)
    by_row = np.empty((min(most_rows, most_cells) + 1, 5), np.int64)
    cdef int64_t[::1] offset_view = offsets
    cdef uint8_t[::1] out_view = out
    cdef int64_t[:, ::1] row_view = by_row
    splitter.out = &out_view[0]

    cdef Py_ssize_t header_length = len(header), names_length = len(names)
    cdef Text names_text = <Text><const char*>names
    cdef size_t rows = 0, cells = 0, lines = 0, empty = 0, headers = 0
    cdef Record record
    cdef RowState state
    cdef bint is_cell
    offset_view[0] = 0
    with nogil:
        while at < splitter.end and rows < most_rows:
            # Joined files carry their byte order marks and headers with them.
            if at[0] == 0xEF and at[1] == 0xBB and at[2] == 0xBF:
                at += 3
            splitter.offsets = &offset_view[cells]
            state = splitter.read_row(at, &record)
            if record.open:
                break
            if record.end - at > longest:
                state = TOO_LONG
            elif not is_utf8(at, record.end):
                state = NOT_UTF8
            # In a table of one column, "" is how writers tell a row from a blank line.
            is_cell = width == 1 == record.cells and at[0] == splitter.styles[0].quote
            if state == GOOD and splitter.is_blank(record) and not is_cell:
                if record.cells > 1:
                    empty += 1
            elif (
                0 < header_length < record.end - at
                and is_line_end(at[header_length])
                and not memcmp(at, header_text, header_length)
            ) or (state == GOOD and splitter.has_cells(record, names_text, names_length)):
                headers += 1
            else:
                row_view[rows, 0], row_view[rows, 1] = cells, record.cells
                row_view[rows, 2], row_view[rows, 3], row_view[rows, 4] = lines, at - start, state
                rows += 1
                cells += record.cells if state < RAGGED else 0
            at, lines = record.end, lines + record.lines
    passed = at - start, lines, empty, headers
    return offsets[:cells + 1], out[:offset_view[cells]], by_row[:rows], passed
