"""Packs one row without NumPy, whose calls would cost more than the work.

A row is a list of entries, each a tuple of id, field and value.
"""
cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.float cimport FLT_MAX
from libc.math cimport NAN, sqrt
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from hashing cimport scoped_id
from packed cimport BASE_SCORE_WORDS, HEADER_WORDS, UNKNOWN, Header, finish_row, put_base_score


@cython.final
cdef class RowPacker:
    """What `Vocabulary.pack` does, for one row."""

    cdef object feature_of
    cdef dict fields
    cdef const uint32_t[::1] pools
    cdef bint per_field_ids

    def __cinit__(self, feature_of, dict fields, pools, bint per_field_ids):
        """`fields` has the index of each field, or -1 if it is ignored."""
        if not len(pools) > max(fields.values(), default=0):
            raise ValueError("each field needs a pool")
        self.feature_of, self.fields, self.pools = feature_of, fields, pools
        self.per_field_ids = per_field_ids

    def pack(self, list entries, double base_score=0):
        """Return the row's words, as bytes, and its squared length. A field may be None."""
        cdef size_t size = len(entries)
        cdef size_t fixed_words = HEADER_WORDS + BASE_SCORE_WORDS + 2
        cdef bytes room = PyBytes_FromStringAndSize(NULL, 4 * (fixed_words + 5 * size))
        cdef uint32_t* words = <uint32_t*><char*>room
        cdef float* values = <float*>(words + HEADER_WORDS + 3 * size + 1)
        cdef uint16_t* fields = <uint16_t*>(values + size)
        cdef uint32_t count = 0, feature
        cdef int64_t field = 0
        cdef float value
        cdef double squares = 0
        cdef bint has_fields = False
        for id, field_id, value in entries[:size]:
            has_fields = field_id is not None and len(self.fields)
            field = self.fields.get(field_id, UNKNOWN) if has_fields else 0
            if field < 0 or value == 0:
                continue
            squares += <double>value * value
            if field == UNKNOWN:
                continue
            if has_fields and self.per_field_ids:
                id = scoped_id(<uint64_t>id, <uint64_t>field_id)
            feature = self.feature_of(id)
            feature = self.pools[field] if feature == UNKNOWN else feature
            if feature != UNKNOWN:
                words[HEADER_WORDS + count], fields[count], values[count] = feature, field, value
                count += 1
        cdef Header* header = <Header*>words
        header.label, header.weight = NAN, 1
        header.inverse_length = <float>min(1 / sqrt(squares), <double>FLT_MAX) if squares else 1
        cdef uint32_t* end = finish_row(words, count, fields if has_fields else NULL, values)
        size = put_base_score(words, end, base_score) - words
        return room[:4 * size], squares
