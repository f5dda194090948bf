"""64-bit ids to dense indices."""
cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hashing cimport scoped_id
from kernel cimport ffm_prefetch
from packed cimport UNKNOWN

import numpy as np

cdef enum:
    LOOKAHEAD = 32
    BATCH = 256
    EARLY_IDS = 32768
    CACHED_SLOTS = 4096
    SMALL_IDS = 1 << 21
    DIRECT_SPARSENESS = 6  # ids in the range for each one in use: as much memory as hashing takes
    HASH_BITS = 40  # an id with more is taken for a hash, as a pool's is
    IDS_PER_HASH = 8  # with fewer, all ids are hashed

cdef packed struct Slot:
    uint64_t key  # 0 marks a free slot, so the id 0 is kept outside the table
    uint32_t number  # the index plus one; 0 minus one is UNKNOWN


@cython.final
cdef class HashTable:
    """Small ids index an array, which stays in the cache. Others use open addressing."""

    cdef object slot_storage, direct_storage
    cdef Slot* slots  # at most half full
    cdef uint32_t* direct  # the number of each id below `beyond`, and then a 0 for all others
    cdef uint32_t zero_number
    cdef uint64_t mask, shift, beyond

    def __cinit__(self, size_t entries, size_t hashes, uint64_t largest):
        """`largest` is among the ids that are not `hashes`."""
        cdef uint32_t[::1] numbers
        if (
            largest < max(<uint64_t>SMALL_IDS, DIRECT_SPARSENESS * entries)
            and IDS_PER_HASH * hashes <= entries
        ):
            self.beyond = 1024
            while self.beyond <= largest:
                self.beyond *= 2
            self.direct_storage = numbers = np.zeros(self.beyond + 1, np.uint32)
            self.direct = &numbers[0]
        cdef size_t size = 1024
        self.shift = 54
        while size <= 2 * (hashes if self.direct else entries):
            size, self.shift = size * 2, self.shift - 1
        cdef unsigned char[::1] storage = np.zeros(size * sizeof(Slot), np.uint8)
        self.slot_storage, self.slots, self.mask = storage, <Slot*>&storage[0], size - 1

    cdef bint holds(self, size_t entries, size_t hashes, uint64_t largest) noexcept:
        if not self.direct:
            return 2 * entries <= self.mask
        has_few_hashes = 2 * hashes <= self.mask and IDS_PER_HASH * hashes <= 2 * entries
        return largest < self.beyond and has_few_hashes

    cdef inline uint32_t put(self, uint64_t key, uint32_t number) noexcept nogil:
        """Give the key this number, unless it has one; return the one that it has now."""
        cdef Slot* slot
        cdef uint32_t* own
        if key < self.beyond or key == 0:
            own = &self.direct[key] if self.direct else &self.zero_number
            if own[0] == 0:
                own[0] = number
            return own[0]
        slot = self.probe(key)
        if slot.number == 0:
            slot.key, slot.number = key, number
        return slot.number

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


cdef size_t find_direct(
    const uint32_t* numbers, uint64_t beyond, const uint64_t* ids, uint32_t* indices, size_t total,
    bint large,
) noexcept nogil:
    """Return how many ids are unknown. Each loop is so short that many lookups overlap."""
    cdef size_t at, ahead = total - LOOKAHEAD if large and total > LOOKAHEAD else 0
    cdef size_t unknown = 0
    for at in range(ahead):
        ffm_prefetch(numbers + (ids[at + LOOKAHEAD] & (beyond - 1)))
        indices[at] = numbers[min(ids[at], beyond)] - 1
    for at in range(ahead, total):
        indices[at] = numbers[min(ids[at], beyond)] - 1
    for at in range(total):
        unknown += indices[at] == UNKNOWN
    return unknown


@cython.final
cdef class IdMap:
    """Numbers ids in the order they are added.

    Any number of threads may `find` while one thread is in `add`. They can miss an id
    that is being added, but never get a wrong index.
    """

    cdef HashTable table
    cdef size_t count, hashes
    cdef uint64_t largest

    def __init__(self):
        self.table = HashTable(0, 0, 0)

    def __len__(self):
        return self.count

    def index_of(self, uint64_t id):
        """`find` for one id."""
        cdef HashTable table = self.table
        if id < table.beyond:
            return <uint32_t>(table.direct[id] - 1)
        return <uint32_t>((table.number_of(id) if id else table.zero_number) - 1)

    def find(self, const uint64_t[::1] ids):
        """Return each id's index, or UNKNOWN, and how many were unknown."""
        cdef HashTable table = self.table  # stays alive here if `add` replaces it
        cdef size_t at, total = ids.shape[0], unknown = 0, misses, batch, miss
        cdef bint large = max(table.mask, table.beyond) > CACHED_SLOTS, hit
        cdef size_t[BATCH + 1] missed
        cdef const Slot* slot
        cdef uint32_t number
        result = np.empty(total, np.uint32)
        cdef uint32_t[::1] indices = result
        cdef const uint32_t* direct = table.direct
        cdef uint64_t beyond = table.beyond, all_bits = 0
        with nogil:
            if direct:
                unknown = find_direct(direct, beyond, &ids[0], &indices[0], total, large)
                for at in range(total if unknown and self.hashes else 0):
                    all_bits |= ids[at]
                for at in range(total if all_bits >> HASH_BITS else 0):
                    if ids[at] >> HASH_BITS:
                        number = table.number_of(ids[at])
                        indices[at], unknown = number - 1, unknown - (number != 0)
            for batch in range(0 if direct else (total + BATCH - 1) // BATCH):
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
                    number = table.number_of(ids[at]) if ids[at] else table.zero_number
                    unknown += number == 0
                    indices[at] = number - 1
        return result, unknown

    def add(self, const uint64_t[::1] ids, uint32_t[::1] indices, size_t unknown):
        """Fill in the `unknown` UNKNOWN indices; return the positions of the new ids."""
        if indices.shape[0] != ids.shape[0]:
            raise ValueError("ids and indices differ in length")
        if self.count + unknown >= UNKNOWN:
            raise OverflowError("too many ids")
        result = np.empty(unknown, np.int64)
        cdef int64_t[::1] positions = result
        cdef size_t at, turn, waiting = 0, added = 0, hashes = self.hashes
        cdef uint64_t largest = self.largest
        cdef uint32_t number
        with nogil:
            for at in range(<size_t>ids.shape[0]):
                if waiting < unknown:
                    positions[waiting] = at
                    waiting += indices[at] == UNKNOWN
            for turn in range(waiting):
                if ids[positions[turn]] >> HASH_BITS:
                    hashes += 1
                else:
                    largest = max(largest, ids[positions[turn]])
        self.largest = largest
        if not self.table.holds(self.count + waiting, hashes, largest):
            self.grow(self.count + waiting, hashes)
        with nogil:
            for turn in range(waiting):
                at = positions[turn]
                number = self.table.put(ids[at], <uint32_t>(self.count + added + 1))
                indices[at], positions[added] = number - 1, at
                if number == self.count + added + 1:
                    added += 1
                    self.hashes += ids[at] >> HASH_BITS != 0
        self.count += added
        return result[:added]

    cdef grow(self, size_t entries, size_t hashes):
        cdef HashTable larger = HashTable(entries + 1, hashes, self.largest), old = self.table
        cdef uint64_t at
        cdef uint32_t number
        cdef int late
        with nogil:
            larger.put(0, old.zero_number)
            # Early ids are mostly the frequent ones, so they get their home slots first.
            for late in range(2):
                for at in range(old.beyond):
                    number = old.direct[at]
                    if number and (number > EARLY_IDS) == late:
                        larger.put(at, number)
                for at in range(old.mask + 1):
                    number = old.slots[at].number
                    if number and (number > EARLY_IDS) == late:
                        larger.put(old.slots[at].key, number)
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
            keys[at] = scoped_id(ids[at], fields[at])
    return result
