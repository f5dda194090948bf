"""Encodes and packs one row without NumPy, whose calls would cost more than the work.

A row is a list of entries, each a tuple of id, field and value.
"""
cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.float cimport FLT_MAX
from libc.math cimport NAN, fabs, rint, sqrt
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from hashing cimport scoped_id
from packed cimport HEADER_WORDS, UNKNOWN, Header, finish_row

from ffmcli.native.cells import CellType, read_number

cdef object NUMBER = int(CellType.NUMBER), ONE = 1.0, EXACT = 100_000_000_000_000


@cython.final
cdef class Shortcut:
    """A column's entries for its usual cells. `general` gives those of any cell."""

    cdef object general, field, other, spaces, bin_share, own_share
    cdef dict ids
    cdef list bin_ids
    cdef const double[::1] edges

    def __cinit__(
        self, general, field=0, other=0, dict ids=None, str spaces=None, edges=None,
        list bin_ids=None, shares=(ONE, ONE),
    ):
        """Text is trimmed of `spaces`. Without them, a number has a bin, its own id, or both."""
        if bin_ids and len(bin_ids) != len(edges) + 1:
            raise ValueError("bins need an edge between each two")
        self.general, self.field, self.other, self.ids = general, field, other, ids
        self.spaces, self.edges, self.bin_ids = spaces, edges, bin_ids
        self.bin_share, self.own_share = shares

    cdef bint add(self, list entries, cell) except -1:
        cdef double number = NAN
        cdef Py_ssize_t low = 0, high, middle
        if self.spaces is not None:
            if type(cell) is not str:
                return False
            entries.append((self.ids.get(cell.strip(self.spaces), self.other), self.field, ONE))
            return True
        if self.ids is None and not self.bin_ids:
            return False
        if isinstance(cell, str):
            cell, form = read_number(cell)
            if form != NUMBER:
                return False
        elif type(cell) is int:
            if not -EXACT < cell < EXACT:
                return False
        elif type(cell) is not float:
            return False
        else:
            number = cell  # with up to 15 digits, its text would read as the same number
            if not (fabs(number) < 1e10 and rint(number * 1e5) / 1e5 == number):
                return False
        if self.bin_ids:
            number, high = cell, self.edges.shape[0]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if self.edges[middle] <= number else (low, middle)
            entries.append((self.bin_ids[low], self.field, self.bin_share))
        if self.ids is not None:
            entries.append((self.ids.get(cell, self.other), self.field, self.own_share))
        return True


@cython.boundscheck(True)
@cython.wraparound(True)
def encode_cells(list steps, list cells):
    """Each step is a Shortcut, and the position of its cell."""
    cdef list entries = []
    cdef Shortcut shortcut
    cdef Py_ssize_t at
    for shortcut, at in steps:
        if not shortcut.add(entries, cells[at]):
            entries += shortcut.general(cells[at])
    return entries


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

    def pack(self, list entries):
        """Return the row's words, as bytes, and its squared length. A field may be None."""
        cdef size_t size = len(entries)
        cdef bytes room = PyBytes_FromStringAndSize(NULL, 4 * (HEADER_WORDS + 5 * size + 2))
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
        size = finish_row(words, count, fields if has_fields else NULL, values) - words
        return room[:4 * size], squares
