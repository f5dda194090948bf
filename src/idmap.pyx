"""64-bit ids to dense indices."""
cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hashing cimport mix
from kernel cimport ffm_prefetch
from packed cimport UNKNOWN

import numpy as np

cdef enum:
    LOOKAHEAD = 32
    BATCH = 256
    EARLY_IDS = 32768
    CACHED_SLOTS = 4096

cdef packed struct Slot:
    uint64_t key  # 0 marks a free slot, so the id 0 is kept outside the table
    uint32_t number  # the index plus one; 0 minus one is UNKNOWN


@cython.final
cdef class Table:
    """Open addressing, at most half full."""

    cdef object storage
    cdef Slot* slots
    cdef uint64_t mask, shift

    def __cinit__(self, size_t entries):
        cdef size_t size = 1024
        self.shift = 54
        while size < 2 * entries:
            size, self.shift = size * 2, self.shift - 1
        cdef unsigned char[::1] storage = np.zeros(size * sizeof(Slot), np.uint8)
        self.storage, self.slots, self.mask = storage, <Slot*>&storage[0], size - 1

    cdef inline uint64_t home(self, uint64_t key) noexcept nogil:
        return (key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL >> self.shift

    cdef inline Slot* probe(self, uint64_t key) noexcept nogil:
        """Return the key's slot, or the free one where it belongs."""
        cdef uint64_t at = self.home(key)
        while self.slots[at].key != key and self.slots[at].key != 0:
            at = (at + 1) & self.mask
        return &self.slots[at]

    cdef inline uint32_t number_of(self, uint64_t key) noexcept nogil:
        """Return 0 for an absent key, even while another thread fills the slot."""
        cdef uint64_t at = self.home(key), held = self.slots[at].key
        while held != key:
            if held == 0:
                return 0
            at = (at + 1) & self.mask
            held = self.slots[at].key
        return self.slots[at].number


@cython.final
cdef class IdMap:
    """Numbers ids in the order they are added.

    Any number of threads may `find` while one thread is in `add`. They can miss an id
    that is being added, but never get a wrong index.
    """

    cdef Table table
    cdef uint32_t zero_number
    cdef size_t count

    def __cinit__(self, size_t expected=0):
        self.table = Table(expected)

    def __len__(self):
        return self.count

    def find(self, const uint64_t[::1] ids):
        """Return each id's index, or UNKNOWN, and how many were unknown."""
        cdef Table table = self.table  # stays alive here if `add` replaces it
        cdef size_t at, total = ids.shape[0], unknown = 0, misses, batch, miss
        cdef bint large = table.mask > CACHED_SLOTS, hit
        cdef size_t[BATCH + 1] missed
        cdef const Slot* slot
        cdef uint32_t number
        result = np.empty(total, np.uint32)
        cdef uint32_t[::1] indices = result
        with nogil:
            for batch in range((total + BATCH - 1) // BATCH):
                # Most ids sit in their home slot. Trying only that, without a branch,
                # lets the memory serve many lookups at once.
                misses = 0
                for at in range(batch * BATCH, min(total, (batch + 1) * BATCH)):
                    if large and at + LOOKAHEAD < total:
                        ffm_prefetch(&table.slots[table.home(ids[at + LOOKAHEAD])])
                    slot = &table.slots[table.home(ids[at])]
                    number = slot.number
                    hit = (slot.key == ids[at]) & (ids[at] != 0) & (number != 0)
                    indices[at], missed[misses] = number - 1, at
                    misses += not hit
                for miss in range(misses):
                    at = missed[miss]
                    number = table.number_of(ids[at]) if ids[at] else self.zero_number
                    unknown += number == 0
                    indices[at] = number - 1
        return result, unknown

    def add(self, const uint64_t[::1] ids, uint32_t[::1] indices, size_t unknown):
        """Fill in the `unknown` UNKNOWN indices; return the positions of the new ids."""
        if indices.shape[0] != ids.shape[0]:
            raise ValueError("ids and indices differ in length")
        if self.count + unknown >= UNKNOWN:
            raise OverflowError("too many ids")
        if 2 * (self.count + unknown) > self.table.mask + 1:
            self.grow(self.count + unknown)
        result = np.empty(unknown, np.int64)
        cdef int64_t[::1] positions = result
        cdef size_t at, added = 0
        cdef Slot zero = Slot(0, self.zero_number)
        cdef Slot* slot
        with nogil:
            for at in range(<size_t>ids.shape[0]):
                if indices[at] != UNKNOWN:
                    continue
                slot = self.table.probe(ids[at]) if ids[at] else &zero
                if slot.number == 0 and added < unknown:
                    positions[added] = at
                    added += 1
                    slot.key, slot.number = ids[at], <uint32_t>(self.count + added)
                indices[at] = slot.number - 1
        self.count += added
        self.zero_number = zero.number
        return result[:added]

    cdef grow(self, size_t entries):
        cdef Table larger = Table(entries), old = self.table
        cdef uint64_t at
        cdef int late
        with nogil:
            # Early ids are mostly the frequent ones, so they get their home slots first.
            for late in range(2):
                for at in range(old.mask + 1):
                    if old.slots[at].key and (old.slots[at].number > EARLY_IDS) == late:
                        larger.probe(old.slots[at].key)[0] = old.slots[at]
        self.table = larger


def scoped_ids(const uint64_t[::1] ids, const uint64_t[::1] fields):
    """Return one key for each pair of id and field."""
    if fields.shape[0] != ids.shape[0]:
        raise ValueError("ids and fields differ in length")
    result = np.empty(ids.shape[0], np.uint64)
    cdef uint64_t[::1] keys = result
    cdef Py_ssize_t at
    with nogil:
        for at in range(ids.shape[0]):
            keys[at] = mix(ids[at] ^ mix(~fields[at]))
    return result
