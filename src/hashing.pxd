# Model files hold ids that `hash_name` made, so none of these may ever change.
from libc.stdint cimport uint8_t, uint64_t


cdef inline uint64_t mix(uint64_t key) noexcept nogil:
    """Scramble 64 bits, one to one."""
    key = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL
    key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9ULL
    return key ^ (key >> 32)


cdef inline uint64_t scoped_id(uint64_t id, uint64_t field) noexcept nogil:
    return mix(id ^ mix(~field))


cdef inline uint64_t big_endian(const uint8_t* at) noexcept nogil:
    """Compilers make one load of this."""
    return (
        <uint64_t>at[0] << 56 | <uint64_t>at[1] << 48 | <uint64_t>at[2] << 40
        | <uint64_t>at[3] << 32 | <uint64_t>at[4] << 24 | <uint64_t>at[5] << 16
        | <uint64_t>at[6] << 8 | <uint64_t>at[7]
    )


cdef inline uint64_t hash_name(const uint8_t* name, size_t length) noexcept nogil:
    cdef uint64_t state = mix(length), word = 0
    cdef const uint8_t* end = name + length
    while end - name >= 8:
        state = mix(state ^ big_endian(name))
        name += 8
    while name < end:
        word = (word << 8) | name[0]
        name += 1
    return mix(state ^ word)
