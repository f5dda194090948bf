# The scratch memory of one row and output, and the arranging of its entries into slots
# (one for each field: see simd/kernel.h).
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport calloc, free, qsort

from kernel cimport ffm_row, ffm_term

cdef struct Buffer:
    void* block
    char* start  # aligned to a cache line
    size_t size

cdef struct Workspace:
    ffm_row row
    Buffer terms, scratch, sums, widened, slot_numbers


cdef inline void* reserve(Buffer* buffer, size_t size) except NULL nogil:
    """Return at least `size` bytes. Growing loses the content, and gives zeros."""
    if size >= buffer.size:
        free(buffer.block)
        buffer.size, buffer.block = 0, calloc(size + size // 2 + 128, 1)
        if not buffer.block:
            with gil:
                raise MemoryError()
        buffer.size = size + size // 2 + 1
        buffer.start = <char*>buffer.block + (-<size_t>buffer.block & 63)
    return buffer.start


cdef inline void release(Workspace* space) noexcept nogil:
    free(space.terms.block)
    free(space.scratch.block)
    free(space.sums.block)
    free(space.widened.block)
    free(space.slot_numbers.block)


cdef inline int by_field(const void* left, const void* right) noexcept nogil:
    return 1 if (<const ffm_term*>left).offset > (<const ffm_term*>right).offset else -1


cdef inline void sort_slots(ffm_term* slots, size_t count) noexcept nogil:
    cdef size_t at, to
    cdef ffm_term slot
    if count > 128:
        qsort(slots, count, sizeof(ffm_term), by_field)
        return
    for at in range(1, count):
        slot, to = slots[at], at
        while to and slots[to - 1].offset > slot.offset:
            slots[to] = slots[to - 1]
            to -= 1
        slots[to] = slot


cdef inline int group_by_field(Workspace* space, ffm_term* slots, size_t span) except -1 nogil:
    """Make one slot for each field, sorted by field. A feature's vectors have `span` floats."""
    cdef ffm_row* row = &space.row
    # Maps offset / 4 to the field's slot plus one, or 0. It is all zeros between rows.
    cdef uint32_t* numbers = <uint32_t*>reserve(&space.slot_numbers, span)
    cdef size_t at, count = 0, sums = 0
    cdef ffm_term* entry
    cdef ffm_term* slot
    for at in range(row.entry_count):
        entry = &row.entries[at]
        if numbers[entry.offset // 4] == 0:
            slot = &slots[count]
            count += 1
            slot[0], numbers[entry.offset // 4] = entry[0], <uint32_t>count
        else:
            slot = &slots[numbers[entry.offset // 4] - 1]
            sums += row.entries[slot.member].member < 0
            entry.member = slot.member
        slot.member = <int32_t>at
    cdef float* vectors = <float*>reserve(&space.sums, sums * span * sizeof(float))
    for at in range(count):
        slot = &slots[at]
        numbers[slot.offset // 4] = 0
        if row.entries[slot.member].member < 0:
            slot.member = -1
        else:
            slot.vectors, slot.value = vectors, 1
            vectors += span
    sort_slots(slots, count)
    row.slots, row.slot_count = slots, count
    return 0


cdef inline void tiles_first(ffm_row* row, ffm_term* arranged, size_t tile) noexcept nogil:
    """Move runs of `tile` consecutive fields to the front. Vectors have width 4 here."""
    cdef size_t at = 0, last = row.slot_count, _member
    cdef const ffm_term* slots = row.slots
    while at < row.slot_count:
        if (
            at + tile <= row.slot_count
            and slots[at + tile - 1].offset == slots[at].offset + 4 * (tile - 1)
        ):
            for _member in range(tile):
                arranged[row.tiled] = slots[at]
                row.tiled, at = row.tiled + 1, at + 1
        else:
            last -= 1
            arranged[last] = slots[at]
            at += 1
    row.slots = arranged


cdef inline int arrange(
    Workspace* space, size_t span, size_t tile, bint consecutive, bint equal_values
) except -1 nogil:
    """Turn the row's entries into slots. `terms` has room for three times the entries."""
    cdef ffm_row* row = &space.row
    cdef size_t at, count = row.entry_count
    cdef bint ascending = True
    row.slots, row.slot_count, row.tiled = row.entries, count, 0
    if not consecutive:
        for at in range(1, count):
            ascending &= row.entries[at].offset > row.entries[at - 1].offset
        if not ascending:
            group_by_field(space, row.entries + count, span)
    if tile > 1 and consecutive:
        row.tiled = count & ~(tile - 1)
    elif tile > 1:
        tiles_first(row, row.entries + 2 * count, tile)
    row.uniform = equal_values and row.slot_count == count
    return 0
