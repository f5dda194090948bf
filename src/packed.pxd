# A row as training keeps it: one run of 32-bit words, so that a shuffled epoch finds it
# in a few cache lines and the spool needs no other format.
#
#   Header | features u32[count] | fields u16[count], if listed | values f32[count], if listed
from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy

cdef extern from "<stdint.h>":
    const uint32_t UNKNOWN "UINT32_MAX"

cdef enum:
    HEADER_WORDS = 6
    LISTS_FIELDS = 1  # without it the fields count up from `first_field`
    LISTS_VALUES = 2  # without it every value is 1

cdef packed struct Header:
    double label
    float weight
    float inverse_length
    uint32_t count
    uint16_t first_field
    uint16_t flags

cdef struct Row:
    const Header* header
    size_t count, first_field
    const uint32_t* features
    const uint16_t* fields
    const float* values
    const uint32_t* end


cdef inline Row row_at(const uint32_t* words) noexcept nogil:
    cdef Row row
    row.header = <const Header*>words
    row.count, row.first_field = row.header.count, row.header.first_field
    row.features = words + HEADER_WORDS
    row.end = row.features + row.count
    row.fields, row.values = NULL, NULL
    if row.header.flags & LISTS_FIELDS:
        row.fields = <const uint16_t*>row.end
        row.end += (row.count + 1) // 2
    if row.header.flags & LISTS_VALUES:
        row.values = <const float*>row.end
        row.end += row.count
    return row


cdef inline size_t field_of(const Row* row, size_t entry) noexcept nogil:
    return row.fields[entry] if row.fields else row.first_field + entry


cdef inline float value_of(const Row* row, size_t entry) noexcept nogil:
    return row.values[entry] if row.values else 1


cdef inline uint32_t* finish_row(
    uint32_t* words, uint32_t count, const uint16_t* fields, const float* values
) noexcept nogil:
    """Complete a row whose features are in place, and return its end. NULL is no fields."""
    cdef Header* header = <Header*>words
    cdef uint32_t* end = words + HEADER_WORDS + count
    cdef uint16_t gaps = 0, first = fields[0] if fields and count else 0
    cdef int unusual = 0
    cdef uint32_t entry
    for entry in range(count):
        unusual |= values[entry] != 1
    if fields:
        for entry in range(count):
            gaps |= fields[entry] ^ <uint16_t>(first + entry)
    header.count, header.first_field, header.flags = count, first, 0
    if gaps or (fields and first + count > 65536):
        header.flags |= LISTS_FIELDS
        end[(count - 1) // 2] = 0
        memcpy(end, fields, count * sizeof(uint16_t))
        end += (count + 1) // 2
    if unusual:
        header.flags |= LISTS_VALUES
        memcpy(end, values, count * sizeof(float))
        end += count
    return end
