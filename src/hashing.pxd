# Model files hold ids that `hash_name` made, so none of these may ever change.
from libc.stdint cimport uint8_t, uint64_t


cdef inline uint64_t mix(uint64_t key) noexcept nogil:
    """Scramble 64 bits, one to one."""
    key = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL
    key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9ULL
    return key ^ (key >> 32)


cdef inline uint64_t scoped_id(uint64_t id, uint64_t field) noexcept nogil:
    return mix(id ^ mix(~field))


cdef inline uint64_t hash_name(const uint8_t* name, size_t length) noexcept nogil:
    cdef uint64_t state = mix(length), word = 0
    cdef size_t at
    for at in range(length):
        word = (word << 8) | name[at]
        if at % 8 == 7:
            state, word = mix(state ^ word), 0
    return mix(state ^ word)
