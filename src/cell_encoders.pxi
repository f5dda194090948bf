# From cells to entries. encoding/columns.py builds one encoder for each column.

cpdef enum Fault:
    REFUSED_WORD = 1
    AMBIGUOUS
    CONTRARY  # to a binding convention
    TOO_LARGE

cpdef enum Words:  # which words a column of numbers or times takes
    NO_WORDS
    PLAIN_WORDS  # those without a digit; the others are more likely misspelled numbers
    ANY_WORDS

cdef struct Entry:
    uint64_t id
    float value
    uint32_t row

ENTRY = np.dtype([("id", "u8"), ("value", "f4"), ("row", "u4")])
PARTS = ("year", "month", "weekday", "date", "hour")
cdef const char** PART_NAMES = ["year", "month", "weekday", "date", "hour"]

cdef struct Slot:
    uint64_t key, number  # the id plus one; 0 marks a free slot

cdef struct Job:
    Buffer entries, items, scratch
    uint32_t row
    int convention, shows
    size_t looked_up, unseen
    bint grows  # an unseen value's id is then its key, a hash of the column and the value
    PyObject* spellings  # if not NULL, a dict that gets the value of each such key


cdef void release(Job* job) noexcept nogil:
    free(job.entries.data)
    free(job.items.data)
    free(job.scratch.data)


cdef inline int emit(Job* job, uint64_t id, float value) except -1 nogil:
    (<Entry*>append(&job.entries, sizeof(Entry)))[0] = Entry(id, value, job.row)
    return 0


cdef int record(Job* job, uint64_t key, Cell spelling, double number) except -1 with gil:
    """The number stands for the value, unless it is NaN."""
    (<dict>job.spellings).setdefault(key, decoded(spelling) if isnan(number) else number)
    return 0


cdef class ColumnEncoder:
    """Gives each value of a column of text its id. Threads may share one."""

    cdef readonly CellReader reader
    cdef Slot[::1] slots  # at most half full
    cdef uint64_t mask, scope, missing, other

    def __init__(self, str name, CellReader reader not None, list values, list ids, missing, other):
        """A value is a cell's text, or a number."""
        cdef Buffer scratch = Buffer(NULL, 0, 0)
        cdef Reading reading
        cdef bytes text = utf8(name)
        cdef Cell cell
        self.reader, self.scope = reader, hash_of(whole(text))
        self.missing, self.other = missing, other
        self.mask = (16 << (len(values) // 4).bit_length()) - 1
        self.slots = np.zeros(self.mask + 1, [("key", "u8"), ("number", "u8")])
        try:
            for value, id in zip(values, ids, strict=True):
                if isinstance(value, str):
                    text = utf8(value)
                    cell = whole(text)
                    reader.read(cell, USUAL, &scratch, &reading)
                    self.put(hash_of(cell), id)  # most cells are spelled so, and need no reading
                    self.put(reading.key, id)
                else:
                    self.put(reader.number_key(value), id)
        finally:
            free(scratch.data)

    @cython.final
    cdef inline Slot* slot_of(self, uint64_t key) noexcept nogil:
        cdef uint64_t at = mix(key) & self.mask
        while self.slots[at].number and self.slots[at].key != key:
            at = (at + 1) & self.mask
        return &self.slots[at]

    cdef void put(self, uint64_t key, uint64_t id) noexcept:
        cdef Slot* slot = self.slot_of(key)
        if not slot.number:
            slot[0] = Slot(key, id + 1)

    @cython.final
    cdef inline int add_value(
        self, Job* job, uint64_t key, float value, Cell spelling, double number
    ) except -1 nogil:
        cdef uint64_t found = self.slot_of(key).number
        job.looked_up += 1
        if found:
            return emit(job, found - 1, value)
        job.unseen += 1
        if not job.grows:
            return emit(job, self.other, value)
        if job.spellings:
            record(job, scoped_id(key, self.scope), spelling, number)
        return emit(job, scoped_id(key, self.scope), value)

    @cython.final
    cdef inline int add_text(self, Job* job, Cell cell) except -1 nogil:
        """Return whether it is more than an empty cell."""
        cdef Reading reading
        cdef uint64_t found = self.slot_of(hash_of(cell)).number
        if found:
            job.looked_up += 1
            emit(job, found - 1, 1)
            return True
        self.reader.read(cell, job.convention, &job.scratch, &reading)
        if reading.form != BLANK:
            self.add_value(job, reading.key, 1, unescaped(cell), NAN)
        return reading.form != BLANK

    cdef int add(self, Job* job, Text start, Text end) except -1 nogil:
        """Add a cell's entries, and return its `Fault`, or 0."""
        if not self.add_text(job, trimmed(start, end)):
            emit(job, self.missing, 1)
        return 0

    cdef int add_object(self, Job* job, cell, spell) except -1:
        if type(cell) is not str:
            job.convention = job.convention if self.reader.reads == TIMES else USUAL
            cell = <str?>spell(cell)
        cdef Text start = <Text>PyUnicode_DATA(cell)
        if PyUnicode_IS_ASCII(cell):
            return self.add(job, start, start + len(<str>cell))
        cdef bytes text = utf8(cell)
        return self.add(job, text, <Text>text + len(text))

    cdef int add_all(
        self, Job* job, const int64_t[::1] offsets, Text text, uint8_t[::1] faults
    ) except -1 nogil:
        cdef Py_ssize_t row, ahead
        cdef uint64_t key
        cdef bint is_large = self.mask >= 1 << 16 and self.reader.reads == TEXT
        reserve(&job.entries, sizeof(Entry) * faults.shape[0] // 2 + sizeof(Entry))
        for row in range(faults.shape[0]):
            ahead = row + 12
            if is_large and ahead < faults.shape[0]:
                key = hash_of(Cell(text + offsets[ahead], text + offsets[ahead + 1]))
                ffm_prefetch(&self.slots[mix(key) & self.mask])
            job.row = row
            faults[row] = self.add(job, text + offsets[row], text + offsets[row + 1])
        return 0

    def encode(
        self, const int64_t[::1] offsets, const uint8_t[::1] text, int convention,
        bint grows=False, dict spellings=None,
    ):
        """Return the entries, each row's `Fault`, the conventions that the cells show, and how many
        values were looked up and were unseen. See `Job` for the arguments."""
        cdef Job job
        cdef Cell span = span_of(offsets, text)
        faults = np.empty(offsets.shape[0] - 1, np.uint8)
        cdef uint8_t[::1] own_faults = faults
        memset(&job, 0, sizeof(job))
        job.convention, job.grows = convention, grows
        job.spellings = NULL if spellings is None else <PyObject*>spellings
        try:
            if spellings is None and is_ascii(span):
                with nogil:
                    self.add_all(&job, offsets, &text[0], own_faults)
            else:  # taking the lock anew for each such cell would be slower than keeping it
                self.add_all(&job, offsets, &text[0], own_faults)
            entries = np.frombuffer((<char*>job.entries.data)[:job.entries.size], ENTRY)
        finally:
            release(&job)
        return entries, faults, job.shows, job.looked_up, job.unseen


cdef class ListEncoder(ColumnEncoder):
    """A cell has several values: those between separators or, without one, its words."""

    cdef bytes separator_text
    cdef Cell separator

    def __init__(self, *common, str separator):
        super().__init__(*common)
        self.separator_text = utf8(separator)
        self.separator.start = self.separator_text
        self.separator.end = self.separator.start + len(self.separator_text)

    cdef int find_items(self, Text start, Text end, Buffer* items) except -1 nogil:
        cdef Cell cell = trimmed(start, end)
        if self.separator.start == self.separator.end:
            return 0 if is_spreadsheet_error(cell) else split_words(cell, items)
        if self.reader.match != EXACT and is_bracketed(cell):
            return split_bracketed(cell, self.separator, items)
        return split_at(Cell(start, end), self.separator, items)

    cdef int add(self, Job* job, Text start, Text end) except -1 nogil:
        cdef size_t at, before = job.entries.size
        job.items.size = 0
        self.find_items(start, end, &job.items)
        for at in range(job.items.size // sizeof(Cell)):
            self.add_text(job, (<Cell*>job.items.data)[at])
        return emit(job, self.missing, 1) if job.entries.size == before else 0

    def split(self, const int64_t[::1] offsets, const uint8_t[::1] text):
        """Return the items' offsets, text and rows. A cell without any has one that is empty."""
        cdef Buffer found = Buffer(NULL, 0, 0)
        cdef Cell span = span_of(offsets, text)
        cdef Cell* items
        cdef Py_ssize_t at, before
        cdef int64_t[::1] counts = np.empty(offsets.shape[0] - 1, np.int64), ends
        cdef uint8_t[::1] joined = np.empty(span.end - span.start + 1, np.uint8)
        try:
            for at in range(counts.shape[0]):
                before = found.size
                self.find_items(&text[0] + offsets[at], &text[0] + offsets[at + 1], &found)
                if <Py_ssize_t>found.size == before:
                    (<Cell*>append(&found, sizeof(Cell)))[0] = Cell(span.start, span.start)
                counts[at] = (found.size - before) // sizeof(Cell)
            items, ends = <Cell*>found.data, np.zeros(found.size // sizeof(Cell) + 1, np.int64)
            for at in range(ends.shape[0] - 1):
                ends[at + 1] = ends[at] + (items[at].end - items[at].start)
                memcpy(&joined[ends[at]], items[at].start, ends[at + 1] - ends[at])
        finally:
            free(found.data)
        return np.asarray(ends), np.asarray(joined), np.arange(len(counts)).repeat(counts)


cdef class QuantityEncoder(ColumnEncoder):
    """For numbers or times. A word among them is a value of its own."""

    cdef Words words
    cdef float own_share

    cdef int add_quantity(self, Job* job, Cell cell, const Reading* reading) except -1 nogil:
        return REFUSED_WORD

    cdef int add(self, Job* job, Text start, Text end) except -1 nogil:
        cdef Cell cell = trimmed(start, end)
        cdef Reading reading
        self.reader.read(cell, job.convention & ~BINDING, &job.scratch, &reading)
        job.shows |= reading.shows
        if job.convention & BINDING and reading.shows & (USUAL | SWAPPED) & ~job.convention:
            return CONTRARY
        if reading.form == BLANK:
            return emit(job, self.missing, 1)
        if reading.form == UNDECIDED:
            return AMBIGUOUS
        if reading.form != OTHER:
            return self.add_quantity(job, cell, &reading)
        if self.words == NO_WORDS:
            return REFUSED_WORD
        if self.words == PLAIN_WORDS and not job.grows and has_digit(cell):
            return REFUSED_WORD
        return self.add_value(job, reading.key, self.own_share, unescaped(cell), NAN)


cdef class NumberEncoder(QuantityEncoder):
    """A number has its bin, its own value, or both; or it is scaled, as one feature's value."""

    cdef const double[::1] edges
    cdef const uint64_t[::1] bin_ids
    cdef bint has_own_values, is_scaled
    cdef float bin_share
    cdef uint64_t number_id
    cdef double mean, scale

    def __init__(
        self, *common, Words words, bint has_own_values=False, edges=(), bin_ids=(), shares=(1, 1),
        number_id=None, double mean=0, double scale=1,
    ):
        super().__init__(*common)
        if bin_ids and len(bin_ids) != len(edges) + 1:
            raise ValueError("bins need an edge between each two")
        self.words, self.has_own_values = words, has_own_values
        self.edges = np.array([self.reader.comparable(edge) for edge in edges], np.float64)
        self.bin_ids = np.array(bin_ids, np.uint64)
        self.bin_share, self.own_share = shares
        self.is_scaled, self.number_id = number_id is not None, number_id or 0
        self.mean, self.scale = mean, scale

    cdef int add_quantity(self, Job* job, Cell cell, const Reading* reading) except -1 nogil:
        cdef double number = self.reader.comparable(reading.number), scaled
        cdef size_t low = 0, count = self.bin_ids.shape[0], half
        if self.is_scaled:
            scaled = (reading.number - self.mean) / self.scale
            return TOO_LARGE if fabs(scaled) > FLT_MAX else emit(job, self.number_id, scaled)
        if count:
            while count > 1:
                half = count // 2
                low += half if self.edges[low + half - 1] <= number else 0
                count -= half
            emit(job, self.bin_ids[low], self.bin_share)
        if not self.has_own_values:
            return 0
        if reading.form == CODE or (cell.start < cell.end and is_letter(cell.start[0])):
            number = NAN  # it keeps its spelling, as 007 and true do
        return self.add_value(job, reading.key, self.own_share, cell, number)

    cdef int add_object(self, Job* job, cell, spell) except -1:
        cdef Reading reading
        if type(cell) is int and -LARGEST_PLAIN < cell < LARGEST_PLAIN:
            reading.number = cell
        elif type(cell) is float and self.reader.reads_back(cell):
            reading.number = <double>cell + 0.0
        else:
            return ColumnEncoder.add_object(self, job, cell, spell)
        reading.form, reading.key = NUMBER, self.reader.number_key(reading.number)
        return self.add_quantity(job, Cell(NULL, NULL), &reading)


cdef object LARGEST_PLAIN = 100_000_000_000_000


cdef class TimeEncoder(QuantityEncoder):
    """A time has a value for each of its `parts`, such as `month 3`."""

    cdef bint[5] uses

    def __init__(self, *common, Words words, parts):
        super().__init__(*common)
        self.words, self.own_share = words, 1
        self.uses = [part in parts for part in PARTS]

    cdef int add_quantity(self, Job* job, Cell cell, const Reading* reading) except -1 nogil:
        cdef int64_t date = reading.stamp // 100, year = date // 10000, month = date // 100 % 100
        cdef int64_t weekday = (day_number(year, month, date % 100) + 7 * 200000 + 3) % 7 + 1
        cdef int64_t[5] values = [year, month, weekday, date, reading.stamp % 100]
        cdef uint8_t[32] text
        cdef size_t unseen = job.unseen
        cdef int part
        for part in range(5):
            if self.uses[part] and (values[4] != NO_HOUR if part == 4 else date > 0):
                cell = spell_part(PART_NAMES[part], values[part], &text[0] + sizeof(text))
                self.add_value(job, hash_of(cell), 1, cell, NAN)
        job.unseen = unseen  # new dates are expected
        return 0


cdef inline Cell spell_part(const char* name, int64_t value, uint8_t* end) noexcept nogil:
    cdef uint8_t* at = end
    while value or at == end:
        at -= 1
        at[0], value = c"0" + value % 10, value // 10
    at -= strlen(name) + 1
    memcpy(at, name, strlen(name))
    at[strlen(name)] = c" "
    return Cell(at, end)


class CellFault(Exception):
    """Its arguments are the field, the cell and its `Fault`."""


@cython.boundscheck(True)
@cython.wraparound(True)
def encode_row(list steps, list cells, list conventions):
    """A batch of one row, as a list of (id, field, value). Each step is a column's encoder, its
    field, the position of its cell, and the function that spells a cell which is not text."""
    cdef list entries = []
    cdef ColumnEncoder encoder
    cdef Job job
    cdef Entry* found
    cdef size_t at
    memset(&job, 0, sizeof(job))
    try:
        for encoder, field, position, spell in steps:
            job.entries.size = 0
            if encoder.reader.reads != TEXT:
                job.convention = conventions[field]
            if fault := encoder.add_object(&job, cells[position], spell):
                raise CellFault(field, cells[position], fault)
            found = <Entry*>job.entries.data
            for at in range(job.entries.size // sizeof(Entry)):
                entries.append((found[at].id, field, found[at].value))
    finally:
        release(&job)
    return entries


def interleave(list columns, const uint64_t[::1] fields, Py_ssize_t rows):
    """The columns' entries a row at a time: offsets, ids, fields and values."""
    if len(columns) != fields.shape[0]:
        raise ValueError("each column needs a field")
    total = sum(map(len, columns))
    result = np.zeros(rows + 1, "i8"), *[np.empty(total, kind) for kind in ("u8", "u8", "f4")]
    cdef int64_t[::1] offsets = result[0]
    cdef uint64_t[::1] ids = result[1], entry_fields = result[2]
    cdef float[::1] values = result[3]
    cdef size_t[:, ::1] cursors = np.empty((len(columns), 2), np.uintp)  # next entry, end
    cdef const Entry[::1] column
    cdef const Entry* entry
    cdef Py_ssize_t row, at, count = 0
    for at, column in enumerate(columns):
        cursors[at, 0] = <size_t>&column[0]
        cursors[at, 1] = <size_t>(&column[0] + column.shape[0])
    with nogil:
        for row in range(rows):
            for at in range(fields.shape[0]):
                entry = <const Entry*>cursors[at, 0]
                while <size_t>entry < cursors[at, 1] and entry.row == row:
                    ids[count], values[count] = entry.id, entry.value
                    entry_fields[count] = fields[at]
                    entry, count = entry + 1, count + 1
                cursors[at, 0] = <size_t>entry
            offsets[row + 1] = count
    if count != total:
        raise ValueError("the entries are not in the order of the rows")
    return result
