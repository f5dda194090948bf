# A cell's text: trimming, the form in which look-alikes are equal, and splitting into items.

cdef struct Cell:
    Text start, end

cdef struct Buffer:
    uint8_t* data
    size_t size, capacity


cdef int reserve(Buffer* buffer, size_t capacity) except -1 nogil:
    cdef void* larger
    if capacity > buffer.capacity:
        larger = realloc(buffer.data, 2 * capacity)
        if not larger:
            with gil:
                raise MemoryError
        buffer.data, buffer.capacity = <uint8_t*>larger, 2 * capacity
    return 0


cdef inline void* append(Buffer* buffer, size_t size) except NULL nogil:
    """Return room for `size` more bytes."""
    if buffer.size + size > buffer.capacity:
        reserve(buffer, buffer.size + size)
    buffer.size += size
    return buffer.data + buffer.size - size


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    return byte == c" " or c"\t" <= byte <= c"\r"


cdef inline bint is_letter(uint8_t byte) noexcept nogil:
    return <uint8_t>((byte | 32) - c"a") < 26


cdef inline bint is_among(uint8_t byte, const char* choices) noexcept nogil:
    return byte != 0 and strchr(choices, byte) != NULL


cdef inline bint is_ascii(Cell cell) noexcept nogil:
    cdef uint8_t bits = 0
    cdef size_t at
    for at in range(<size_t>(cell.end - cell.start)):
        bits |= cell.start[at]
    return bits < 128


cdef inline bint has_digit(Cell cell) noexcept nogil:
    while cell.start < cell.end and not is_digit(cell.start[0]):
        cell.start += 1
    return cell.start < cell.end


cdef inline bint equals(Cell cell, const char* word) noexcept nogil:
    cdef size_t length = strlen(word)
    return <size_t>(cell.end - cell.start) == length and memcmp(cell.start, word, length) == 0


cdef inline uint64_t hash_of(Cell cell) noexcept nogil:
    return hash_name(cell.start, cell.end - cell.start)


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


cdef Cell unescaped(Cell cell) noexcept nogil:
    """Without the mark that our CSV puts before a formula; see util/formulas.py."""
    if cell.start == cell.end or cell.start[0] != c"'":
        return cell
    cdef Text at = cell.start + 1
    while at < cell.end and is_space(at[0]):
        at += 1
    if at < cell.end and is_among(at[0], "=@+-"):
        return trimmed(cell.start + 1, cell.end)
    if cell.end - at >= 3 and memcmp(at, b"\xef\xbc", 2) == 0:
        if is_among(at[2], b"\x9d\xa0\x8b\x8d"):  # the wide forms of those signs
            return trimmed(cell.start + 1, cell.end)
    return cell


# Invisible marks go, and typographic quotes, hyphens and the minus sign become the keyboard's.
cdef dict LOOK_ALIKES = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2212", "''\"\"---", "\xad\u200b\u200e\u200f\u2060\ufeff"
)


def normal_text(str text, bint folds_case):
    """Texts that look the same have the same normal text."""
    text = normalize("NFKC", text.translate(LOOK_ALIKES))
    if folds_case:
        text = normalize("NFKC", text.casefold())
    return " ".join(text.split())


cdef str decoded(Cell cell):
    return (<const char*>cell.start)[:cell.end - cell.start].decode("utf-8", "replace")


cdef int normalize_unicode(Cell* cell, bint folds_case, Buffer* scratch) except -1 with gil:
    cdef bytes text = normal_text(decoded(cell[0]), folds_case).encode()
    reserve(scratch, len(text) + 1)
    memcpy(scratch.data, <const char*>text, len(text) + 1)
    cell[0] = Cell(scratch.data, scratch.data + len(text))
    return 0


cdef int normalize_cell(Cell* cell, bint folds_case, Buffer* scratch) except -1 nogil:
    """Point the cell to its `normal_text`, which is in `scratch` and ends in a zero."""
    if not is_ascii(cell[0]):
        return normalize_unicode(cell, folds_case, scratch)
    reserve(scratch, cell.end - cell.start + 1)
    cdef uint8_t* out = scratch.data
    cdef Text at = cell.start
    while at < cell.end:
        if not is_space(at[0]):
            out[0] = at[0] | 32 if folds_case and is_letter(at[0]) else at[0]
            out += 1
        elif out > scratch.data and (out - 1)[0] != c" ":
            out[0] = c" "
            out += 1
        at += 1
    if out > scratch.data and (out - 1)[0] == c" ":
        out -= 1
    out[0] = 0
    cell[0] = Cell(scratch.data, out)
    return 0


cdef inline int add_item(Text start, Text end, Buffer* items) except -1 nogil:
    cdef Cell item = trimmed(start, end)
    if item.start < item.end:
        (<Cell*>append(items, sizeof(Cell)))[0] = item
    return 0


cdef int split_at(Cell cell, Cell separator, Buffer* items) except -1 nogil:
    cdef Text at = cell.start
    cdef Py_ssize_t length = separator.end - separator.start
    while cell.end - at >= length:
        if at[0] == separator.start[0] and memcmp(at, separator.start, length) == 0:
            add_item(cell.start, at, items)
            at += length
            cell.start = at
        else:
            at += 1
    return add_item(cell.start, cell.end, items)


cdef bint is_bracketed(Cell cell) noexcept nogil:
    """Whether one pair of brackets encloses all of it, unlike in `[a]|[b]`."""
    if cell.end - cell.start < 2 or not is_among(cell.start[0], "[{"):
        return False
    cdef uint8_t closing = c"]" if cell.start[0] == c"[" else c"}"
    if (cell.end - 1)[0] != closing:
        return False
    if is_among(cell.start[1], "'\""):
        return True
    return not memchr(cell.start, closing, cell.end - cell.start - 1)


cdef int split_bracketed(Cell cell, Cell separator, Buffer* items) except -1 nogil:
    """The items of a list as Python, NumPy, JSON or PostgreSQL writes it."""
    cdef Text at = cell.start + 1, end = cell.end - 1, start
    cdef Cell item
    while at < end:
        start = at
        at += 1
        if is_space(start[0]) or start[0] == c",":
            continue
        if is_among(start[0], "'\""):
            while at < end and at[0] != start[0]:
                at += 2 if at[0] == c"\\" and at + 1 < end else 1
            split_at(Cell(start + 1, at), separator, items)
            at += 1
        else:
            while at < end and at[0] != c",":
                at += 1
            item = trimmed(start, at)
            if not (equals(item, "NULL") or equals(item, "None") or equals(item, "null")):
                split_at(item, separator, items)
    return 0


cdef inline int word_break(Text at, Text end) noexcept nogil:
    """The length of the space or punctuation here, or 0 within a word."""
    if at[0] < 128:
        return 0 if is_letter(at[0]) or is_digit(at[0]) else 1
    if end - at >= 2 and at[0] == 0xC2 and is_among(at[1], b"\xa0\xa1\xab\xbb\xbf"):
        return 2
    if end - at >= 3 and at[1] == 0x80 and (at[0] == 0xE2 or (at[0] == 0xE3 and at[2] <= 0x82)):
        return 3
    return 0


cdef int split_words(Cell cell, Buffer* items) except -1 nogil:
    cdef Text at = cell.start
    cdef int length
    while at < cell.end:
        length = word_break(at, cell.end)
        if length:
            add_item(cell.start, at, items)
            cell.start = at + length
        at += max(length, 1)
    return add_item(cell.start, cell.end, items)
