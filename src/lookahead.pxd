# Finds the records of the rows to come, and starts to fetch them. Rows come in a random order and
# large models fit no cache, so the row loop would otherwise wait for memory most of the time.
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free, malloc

from kernel cimport ffm_lines, ffm_prefetch
from packed cimport Row, feature_of, field_of, row_at

cdef enum:
    LINE = 64
    RING = 8  # rows whose records may be known: the one at hand, and those after it
    RECORDS_AHEAD = 3  # rows
    LOCATED_AT_ONCE = 4
    WORDS_AHEAD = 16
    ROWS_AT_ONCE = 16
    MOST_LINES = 2048  # for a row; more would push the rows before it out of the cache

cdef struct Buffer:
    void* block
    char* start  # aligned to a cache line
    size_t size

# Where the weights are: the first `copied` features' in `copies`, and the others' in `shared`.
cdef struct Table:
    char* shared
    char* copies
    size_t copied
    size_t stride  # bytes of a feature, with all its outputs
    size_t outputs, output_stride
    size_t used_bytes  # of one output's record
    size_t vector_bytes  # of one vector, in FFM
    size_t accumulators_at  # bytes from a vector to its own accumulators, or 0
    bint spans_lines  # whether a feature's bytes may be in more than one cache line
    size_t cached  # features; the most frequent come first, and need no prefetch
    const char* linear  # the linear weights, if they are apart from the records
    size_t linear_stride  # bytes for each feature and output

cdef struct Lookahead:
    Row[RING] rows
    Buffer[RING] records
    Buffer lines
    ffm_lines upcoming


cdef inline void* reserve(Buffer* buffer, size_t size) except NULL nogil:
    """Return at least `size` bytes. Growing loses the content."""
    if size >= buffer.size:
        free(buffer.block)
        buffer.size, buffer.block = 0, malloc(size + size // 4 + 2 * LINE)
        if not buffer.block:
            with gil:
                raise MemoryError()
        buffer.size = size + size // 4 + 1
        buffer.start = <char*>buffer.block + (-<size_t>buffer.block & (LINE - 1))
    return buffer.start


cdef inline void release(Lookahead* ahead) noexcept nogil:
    cdef size_t at
    for at in range(<size_t>RING):
        free(ahead.records[at].block)
    free(ahead.lines.block)


cdef inline void fetch_words(
    const uint32_t* words, const int64_t* starts, size_t remaining
) noexcept nogil:
    """Fetch a row's header, and some rows later the rest of it."""
    cdef Row row
    cdef const char* line
    cdef size_t at
    # A prefetch that misses the TLB stalls the core. Several at once overlap their misses.
    if remaining % ROWS_AT_ONCE == 0:
        for at in range(WORDS_AHEAD, min(<size_t>WORDS_AHEAD + ROWS_AT_ONCE, remaining)):
            ffm_prefetch(words + starts[at])
            ffm_prefetch(words + starts[at] + LINE // 4 - 1)
    if remaining > WORDS_AHEAD:
        row = row_at(words + starts[WORDS_AHEAD - 4])
        line = <const char*>row.header + 2 * LINE - 4
        while line < <const char*>row.end + LINE - 1:
            ffm_prefetch(line)
            line += LINE


cdef inline const char** list_record(
    const char** lines, const char* start, size_t size
) noexcept nogil:
    """All lines but the first. Like the next function, it returns the list's new end."""
    cdef const char* last = start + size - 1
    while start + LINE <= last:
        start += LINE
        lines[0] = start
        lines += 1
    lines[0] = last
    return lines + (<size_t>last // LINE != <size_t>start // LINE)


cdef inline const char** list_vectors(
    const char** lines, const char* start, const Table* table, const Row* row
) noexcept nogil:
    """A row with few of many fields touches only a part of each record."""
    cdef size_t entry, at = 0, size = table.vector_bytes, count = row.count
    lines[0] = start + table.used_bytes - 1
    lines += 1
    while at < size:
        for entry in range(count):
            lines[entry] = start + at + field_of(row, entry) * size
        for entry in range(count if table.accumulators_at else 0):
            lines[count + entry] = lines[entry] + table.accumulators_at
        lines += 2 * count if table.accumulators_at else count
        at += LINE
    return lines


cdef inline int list_cold_lines(
    Lookahead* ahead, const Table* table, const Row* row, char** records
) except -1 nogil:
    """List what the row needs of the records that are unlikely to be in a cache."""
    cdef size_t entry, output, count = 0, cached = max(table.cached, table.copied)
    cdef size_t size = table.stride - table.output_stride + table.used_bytes
    cdef size_t vector_lines = row.count * ((table.vector_bytes + LINE - 1) // LINE)
    cdef bint is_sparse = vector_lines and LINE * (vector_lines + 1) < table.used_bytes
    cdef size_t each = (2 * vector_lines + 1) * table.outputs if is_sparse else size // LINE + 1
    cdef Row own = row[0]  # a copy that no store can alias
    cdef const char** lines = ahead.upcoming.next
    while lines < ahead.upcoming.end:  # those of the last row that its kernel left
        ffm_prefetch(lines[0])
        lines += 1
    cdef char** cold = <char**>reserve(&ahead.lines, (own.count + MOST_LINES) * sizeof(char*))
    for entry in range(own.count):  # without a branch, which could not be predicted
        cold[count] = records[entry]
        count += feature_of(&own, entry) >= cached
    ahead.upcoming.next = lines = <const char**>cold + count
    for entry in range(count if count * each <= MOST_LINES else MOST_LINES // each):
        if not is_sparse:
            lines = list_record(lines, cold[entry], size)
            continue
        for output in range(table.outputs):
            lines = list_vectors(lines, cold[entry] + output * table.output_stride, table, &own)
    ahead.upcoming.end = lines
    return 0


cdef inline int locate(
    Lookahead* ahead, const Table* table, const uint32_t* words, size_t place
) except -1 nogil:
    """Put a row and its records at this place of the ring."""
    cdef Row row = row_at(words)
    cdef size_t entry, feature, copied = table.copied, stride = table.stride
    cdef char** records = <char**>reserve(&ahead.records[place], row.count * sizeof(char*))
    cdef char* shared = table.shared
    cdef char* copies = table.copies
    cdef char* record
    ahead.rows[place] = row
    if copied:
        for entry in range(row.count):
            feature = feature_of(&row, entry)
            records[entry] = record = (copies if feature < copied else shared) + feature * stride
            ffm_prefetch(record)
    else:
        for entry in range(row.count):
            records[entry] = record = shared + feature_of(&row, entry) * stride
            ffm_prefetch(record)
    if table.linear:
        stride = table.outputs * table.linear_stride
        for entry in range(row.count):
            ffm_prefetch(table.linear + feature_of(&row, entry) * stride)
    if table.spans_lines:
        list_cold_lines(ahead, table, &row, records)
    return 0


cdef inline int begin(
    Lookahead* ahead, const Table* table, const uint32_t* words, const int64_t* starts, size_t count
) except -1 nogil:
    """Before the first of `count` rows. Row `at` will be at its place of the ring, `at % RING`."""
    cdef size_t at
    for at in range(min(<size_t>RECORDS_AHEAD, count)):
        locate(ahead, table, words + starts[at], at)
    return 0


cdef inline int advance(
    Lookahead* ahead, const Table* table, const uint32_t* words, const int64_t* starts, size_t at,
    size_t count,
) except -1 nogil:
    """Once for each row, which keeps its place."""
    # Long records are fetched over the kernel's work on a row. Those of one line go in batches, so
    # that their misses overlap. Shorter ones are more often in the cache.
    cdef size_t upcoming, batch = LOCATED_AT_ONCE if table.stride == LINE else 1
    fetch_words(words, starts + at, count - at)
    if at & (batch - 1):
        return 0
    for upcoming in range(at + RECORDS_AHEAD, min(at + RECORDS_AHEAD + batch, count)):
        locate(ahead, table, words + starts[upcoming], upcoming % RING)
    return 0
