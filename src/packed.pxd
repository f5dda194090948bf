# A row as training keeps it: one run of 32-bit words, so that a shuffled epoch finds it
# in a few cache lines and the spool needs no other format.
#
#   Header | features[count] | fields u16[count], if listed | values f32[count], if listed
#          | base score f64, if it has one
#
# A feature has 4 bytes, or 3 in a narrow row. Each part is padded to whole words.
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

cdef extern from "<stdint.h>":
    const uint32_t UNKNOWN "UINT32_MAX"

cdef enum:
    HEADER_WORDS = 6
    LISTS_FIELDS = 1  # without it the fields count up from `first_field`
    LISTS_VALUES = 2  # without it every value is 1
    IS_NARROW = 4
    HAS_BASE_SCORE = 8
    BASE_SCORE_WORDS = 2
    NARROW_LIMIT = 1 << 24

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
    const uint8_t* features  # read them with `feature_of`
    uint32_t feature_bytes, spare_bits
    const uint16_t* fields
    const float* values
    const uint32_t* end


cdef inline Row row_at(const uint32_t* words) noexcept nogil:
    cdef Row row
    row.header = <const Header*>words
    row.count, row.first_field = row.header.count, row.header.first_field
    cdef uint32_t spare_bytes = (row.header.flags & IS_NARROW) != 0
    row.features = <const uint8_t*>(words + HEADER_WORDS) - spare_bytes
    row.feature_bytes, row.spare_bits = 4 - spare_bytes, 8 * spare_bytes
    row.end = words + HEADER_WORDS + (row.count * row.feature_bytes + 3) // 4
    row.fields, row.values = NULL, NULL
    if row.header.flags & LISTS_FIELDS:
        row.fields = <const uint16_t*>row.end
        row.end += (row.count + 1) // 2
    if row.header.flags & LISTS_VALUES:
        row.values = <const float*>row.end
        row.end += row.count
    if row.header.flags & HAS_BASE_SCORE:
        row.end += BASE_SCORE_WORDS
    return row


cdef inline double base_score_of(const Row* row) noexcept nogil:
    """What --offset adds to the row's score."""
    cdef double score = 0
    if row.header.flags & HAS_BASE_SCORE:
        memcpy(&score, row.end - BASE_SCORE_WORDS, sizeof(score))
    return score


cdef inline uint32_t* put_base_score(uint32_t* words, uint32_t* end, double score) noexcept nogil:
    """Add it to a finished row that has none, and return the row's new end."""
    if score == 0:
        return end
    (<Header*>words).flags |= HAS_BASE_SCORE
    memcpy(end, &score, sizeof(score))
    return end + BASE_SCORE_WORDS


cdef inline uint32_t feature_of(const Row* row, size_t entry) noexcept nogil:
    """A narrow feature is read with the byte before it, which is then shifted out."""
    cdef uint32_t word
    memcpy(&word, row.features + entry * row.feature_bytes, sizeof(word))
    return word >> row.spare_bits


cdef inline size_t field_of(const Row* row, size_t entry) noexcept nogil:
    return row.fields[entry] if row.fields else row.first_field + entry


cdef inline float value_of(const Row* row, size_t entry) noexcept nogil:
    return row.values[entry] if row.values else 1


cdef inline uint32_t* put_features(
    uint32_t* words, const uint32_t* features, size_t count, bint narrow
) noexcept nogil:
    """Write a row's features, which may be in their place as words, and return their end."""
    cdef uint32_t* target = words + HEADER_WORDS
    cdef uint32_t* end = target + (count * (4 - narrow) + 3) // 4
    cdef uint32_t word
    cdef size_t entry
    (<Header*>words).flags = (<Header*>words).flags & ~IS_NARROW | (IS_NARROW if narrow else 0)
    for entry in range(count):  # each spare byte is 0, and the next feature is written over it
        word = features[entry]
        memcpy(<uint8_t*>target + entry * (4 - narrow), &word, sizeof(word))
    if narrow and count % 4:
        (end - 1)[0] &= 0xFFFFFFFFu >> 8 * (count % 4)
    return end


cdef inline uint32_t* finish_row(
    uint32_t* words, uint32_t count, const uint16_t* fields, const float* values
) noexcept nogil:
    """Complete a row whose features are in place as words, and return its end.

    `fields` is NULL for none.
    """
    cdef Header* header = <Header*>words
    cdef uint32_t* features = words + HEADER_WORDS
    cdef uint32_t all_bits = 0
    cdef uint16_t gaps = 0, first = fields[0] if fields and count else 0
    cdef int unusual = 0
    cdef uint32_t entry
    for entry in range(count):
        unusual |= values[entry] != 1
        all_bits |= features[entry]
    if fields:
        for entry in range(count):
            gaps |= fields[entry] ^ <uint16_t>(first + entry)
    header.count, header.first_field, header.flags = count, first, 0
    cdef uint32_t* end = put_features(words, features, count, all_bits < NARROW_LIMIT)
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
