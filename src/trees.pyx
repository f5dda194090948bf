"""The compiled parts of --boost: a row's columns, their statistics, and the trees.

ffmcli/model/trees/ explains the arrays. They may come from a file, so each class checks its own.
"""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "<stdint.h>":
    const uint32_t UNKNOWN "UINT32_MAX"

cdef enum:
    MEMBERS = 3  # the most columns in a cross
    LANES = 8  # trees that are walked together, so that their loads overlap
    KEY_WIDTH = 52

# Model files hold keys that these made, so none may ever change. No sum passes 63 bits.
CODE_BITS, KEY_BITS = 40, KEY_WIDTH
MULTIPLIERS, SALT = (1048583, 1695553, 2743463), 0x9E3779B97F4B
cdef uint64_t CODE_MASK = (1 << CODE_BITS) - 1, KEY_MASK = (1 << KEY_BITS) - 1, CROSS_SALT = SALT
cdef uint64_t[MEMBERS] FACTORS = MULTIPLIERS


cdef check_below(indices, size_t count, str name):
    """Each index is below `count`, or is UNKNOWN."""
    indices = np.asarray(indices)
    if ((indices >= count) & (indices != UNKNOWN)).any():
        raise ValueError(name)


@cython.final
cdef class ColumnReader:
    """From rows' entries to their columns' codes, and their numbers."""

    cdef const uint32_t[::1] field_columns, feature_columns, feature_inputs
    cdef const int64_t[::1] feature_codes
    cdef const float[::1] feature_numbers
    cdef size_t columns, numbers

    def __cinit__(
        self, const uint32_t[::1] field_columns not None,
        const uint32_t[::1] feature_columns not None, const int64_t[::1] feature_codes not None,
        const uint32_t[::1] feature_inputs not None, const float[::1] feature_numbers not None,
        size_t columns, size_t numbers,
    ):
        if not (
            len(feature_columns) == len(feature_codes) == len(feature_inputs)
            == len(feature_numbers)
        ):
            raise ValueError("the features' arrays differ in length")
        check_below(field_columns, columns, "field_columns")
        check_below(feature_columns, columns, "feature_columns")
        check_below(feature_inputs, numbers, "feature_inputs")
        self.field_columns, self.feature_columns = field_columns, feature_columns
        self.feature_codes, self.feature_inputs = feature_codes, feature_inputs
        self.feature_numbers, self.columns, self.numbers = feature_numbers, columns, numbers

    def read(
        self, const int64_t[::1] counts, const int64_t[::1] features, const int64_t[::1] fields,
        const double[::1] values,
    ):
        """Take what `packing.unpack` gives. Return rows by columns, and rows by numbers."""
        cdef size_t rows = counts.shape[0], total = features.shape[0], row, at = 0, feature, _
        if not features.shape[0] == fields.shape[0] == values.shape[0]:
            raise ValueError("the entries' arrays differ in length")
        all_codes = np.zeros((rows, self.columns), np.int64)
        all_numbers = np.zeros((rows, self.numbers), np.float32)
        cdef int64_t[:, ::1] codes = all_codes
        cdef float[:, ::1] numbers = all_numbers
        cdef size_t by_field = self.field_columns.shape[0], known = self.feature_codes.shape[0]
        cdef uint32_t column, number
        with nogil:
            for row in range(rows):
                for _ in range(<size_t>counts[row]):
                    if (
                        at >= total or <size_t>features[at] >= known
                        or (by_field and <size_t>fields[at] >= by_field)
                    ):
                        with gil:
                            raise IndexError("a row has an index from another numbering")
                    feature = features[at]
                    if by_field:
                        column = self.field_columns[fields[at]]
                    else:
                        column = self.feature_columns[feature]
                    if column != UNKNOWN:
                        codes[row, column] = CODE_MASK & (
                            <uint64_t>codes[row, column] + <uint64_t>self.feature_codes[feature]
                        )
                    number = self.feature_inputs[feature]
                    if number != UNKNOWN:
                        numbers[row, number] += self.feature_numbers[feature] * <float>values[at]
                    at += 1
        return all_codes, all_numbers


cdef inline uint64_t key_of(
    const int64_t* codes, Py_ssize_t stride, const uint32_t* members, const uint8_t* shifts,
    uint64_t cross,
) noexcept nogil:
    cdef uint64_t key = cross * CROSS_SALT, code
    cdef int at
    for at in range(MEMBERS):
        if members[at] != UNKNOWN:
            code = <uint64_t>codes[members[at] * stride] & CODE_MASK
            key += (code >> shifts[at]) * FACTORS[at]
    return key & KEY_MASK


cdef check_crosses(members, shifts, size_t columns):
    members, shifts = np.asarray(members), np.asarray(shifts)
    if members.shape != shifts.shape or members.shape[members.ndim - 1] != MEMBERS:
        raise ValueError("members")
    check_below(members, columns, "members")
    check_below(shifts.astype(np.uint32), CODE_BITS, "shifts")


def cross_keys(
    const int64_t[:, ::1] codes, const uint32_t[::1] members, const uint8_t[::1] shifts,
    uint64_t cross,
):
    """Return each row's key in the cross with this number. `codes` is columns by rows."""
    check_crosses(members, shifts, codes.shape[0])
    result = np.empty(codes.shape[1], np.uint64)
    cdef uint64_t[::1] keys = result
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[1]):
            keys[row] = key_of(&codes[0, row], codes.shape[1], &members[0], &shifts[0], cross)
    return result


def smoothed_sums(
    const uint32_t[::1] groups, size_t count, const float[:, ::1] values,
    const int64_t[::1] bounds, Py_ssize_t lag, double prior,
):
    """Return statistics for each row, from the other folds, and for each group, from all.

    A row of `values` is a weight, and then weighted targets. A statistic is their sum, with the
    targets divided by the weight plus `prior`. `bounds` divide the rows into folds. With a `lag`,
    only the folds count that are at least so many earlier.

    Earlier and later folds are summed apart. Taking a fold from the total would leave rounding
    errors that depend on its own labels.
    """
    cdef Py_ssize_t rows = groups.shape[0], width = values.shape[1], folds = bounds.shape[0] - 1
    cdef Py_ssize_t fold, row, at, turn, backward
    if values.shape[0] != rows or width < 1 or folds < 1 or lag < 0:
        raise ValueError("each row needs a weight and a fold")
    if bounds[0] != 0 or bounds[folds] != rows or (np.diff(bounds) < 0).any():
        raise ValueError("the folds must divide the rows")
    if rows and np.asarray(groups).max() >= count:
        raise ValueError("groups")
    by_row, by_group = np.zeros((rows, width), np.float32), np.empty((count, width), np.float32)
    cdef float[:, ::1] own = by_row, whole = by_group
    cdef double[:, ::1] sums = np.empty((count, width))
    with nogil:
        for backward in range(1 if lag else 2):
            memset(&sums[0, 0], 0, count * width * sizeof(double))
            for turn in range(folds):
                fold = folds - 1 - turn if backward else turn
                for row in range(bounds[fold], bounds[fold + 1]):
                    for at in range(width):
                        sums[groups[row], at] += values[row, at]
                fold += -1 if backward else max(lag, 1)
                if 0 <= fold < folds:
                    for row in range(bounds[fold], bounds[fold + 1]):
                        for at in range(width):
                            own[row, at] += <float>sums[groups[row], at]
        for row in range(rows):
            for at in range(1, width):
                own[row, at] /= own[row, 0] + <float>prior
        for row in range(<Py_ssize_t>count):
            whole[row, 0] = <float>sums[row, 0]
            for at in range(1, width):
                whole[row, at] = <float>sums[row, at] / (whole[row, 0] + <float>prior)
    return by_row, by_group


@cython.final
cdef class StatisticsTable:
    """Finds a key by its high bits, since keys are spread evenly, and then by bisection."""

    cdef const uint32_t[:, ::1] crosses
    cdef const uint8_t[:, ::1] shifts
    cdef const uint64_t[::1] keys
    cdef const float[:, ::1] values
    cdef const int64_t[::1] starts
    cdef Py_ssize_t columns
    cdef int shift

    def __cinit__(
        self, const uint32_t[:, ::1] crosses not None, const uint8_t[:, ::1] shifts not None,
        const uint64_t[::1] keys not None, const float[:, ::1] values not None, size_t columns,
    ):
        ordered = np.asarray(keys)
        if values.shape[0] != keys.shape[0]:
            raise ValueError("the statistics' arrays differ in shape")
        if (ordered[1:] <= ordered[:len(keys) - 1]).any() or ordered.max(initial=0) > KEY_MASK:
            raise ValueError("keys")
        check_crosses(crosses, shifts, columns)
        self.crosses, self.shifts, self.columns = crosses, shifts, columns
        self.keys, self.values = keys, values
        bits = (len(ordered) // 8).bit_length()
        self.shift = KEY_WIDTH - bits
        firsts = np.arange(2**bits + 1, dtype=np.uint64) << np.uint64(self.shift)
        self.starts = np.searchsorted(ordered, firsts).astype(np.int64)

    def inputs(
        self, const float[:, ::1] scores, const float[:, ::1] numbers, const int64_t[:, ::1] codes
    ):
        """Return the trees' inputs: each row's scores, numbers, and statistics by cross."""
        cdef Py_ssize_t rows = scores.shape[0], width = self.values.shape[1], row, cross
        cdef Py_ssize_t first = scores.shape[1] + numbers.shape[1], count = self.crosses.shape[0]
        if numbers.shape[0] != rows or codes.shape[0] != rows or codes.shape[1] != self.columns:
            raise ValueError("the rows' arrays differ in shape")
        result = np.zeros((rows, first + count * width), np.float32)
        cdef float[:, ::1] out = result
        cdef uint64_t key
        cdef int64_t low, size, half
        with nogil:
            for row in range(rows):
                memcpy(&out[row, 0], &scores[row, 0], scores.shape[1] * sizeof(float))
                memcpy(
                    &out[row, scores.shape[1]], &numbers[row, 0], numbers.shape[1] * sizeof(float)
                )
                for cross in range(count):
                    key = key_of(
                        &codes[row, 0], 1, &self.crosses[cross, 0], &self.shifts[cross, 0], cross
                    )
                    low = self.starts[key >> self.shift]
                    size = self.starts[(key >> self.shift) + 1] - low
                    while size > 1:
                        half = size // 2
                        low += half if self.keys[low + half] <= key else 0
                        size -= half
                    if size and self.keys[low] == key:
                        memcpy(
                            &out[row, first + cross * width], &self.values[low, 0],
                            width * sizeof(float),
                        )
        return result


cdef struct Node:  # a leaf leads to itself
    float threshold
    uint32_t input, left, missing_goes_right

NODE = np.dtype(
    [("threshold", "f4"), ("input", "u4"), ("left", "u4"), ("missing_goes_right", "u4")]
)


cdef inline uint32_t child(const Node* node, const float* inputs) noexcept nogil:
    cdef float value = inputs[node.input]
    return node.left + ((value > node.threshold) | ((value != value) & node.missing_goes_right))


@cython.final
cdef class TreeWalker:
    """Tree t adds to output t modulo their number."""

    cdef Node[::1] nodes
    cdef const uint32_t[::1] roots
    cdef const float[::1] values
    cdef Py_ssize_t inputs, outputs

    def __cinit__(
        self, const uint32_t[::1] roots not None, node_inputs, thresholds, lefts,
        const uint8_t[::1] missing_goes_right not None, const float[::1] values not None,
        Py_ssize_t inputs, Py_ssize_t outputs,
    ):
        count, is_leaf = len(values), np.asarray(node_inputs) == UNKNOWN
        if not len(is_leaf) == len(thresholds) == len(lefts) == len(missing_goes_right) == count:
            raise ValueError("the nodes' arrays differ in length")
        bounds, own = np.append(np.asarray(roots, np.int64), count), np.arange(count)
        if inputs < 1 or outputs < 1 or bounds[0] != 0 or (np.diff(bounds) <= 0).any():
            raise ValueError("roots")
        check_below(node_inputs, inputs, "node_inputs")
        # Both children follow their parent within its tree, so every walk ends.
        ends = np.repeat(bounds[1:], np.diff(bounds))
        if not (is_leaf | ((lefts > own) & (lefts < ends - 1))).all():
            raise ValueError("lefts")
        nodes = np.empty(count, NODE)
        nodes["threshold"] = np.where(is_leaf, INFINITY, thresholds)
        nodes["input"] = np.where(is_leaf, 0, node_inputs)
        nodes["left"] = np.where(is_leaf, own, lefts)
        nodes["missing_goes_right"] = ~is_leaf & (np.asarray(missing_goes_right) != 0)
        self.nodes, self.roots, self.values = nodes, roots, values
        self.inputs, self.outputs = inputs, outputs

    cdef void add_row(self, const float* inputs, double* scores) noexcept nogil:
        cdef Py_ssize_t trees = self.roots.shape[0], first = 0, lane, output = 0
        cdef const Node* nodes = &self.nodes[0]
        cdef uint32_t[LANES] at
        cdef uint32_t moved, following
        while first < trees:
            for lane in range(LANES):
                at[lane] = self.roots[min(first + lane, trees - 1)]
            moved = 1
            while moved:
                moved = 0
                for lane in range(LANES):
                    following = child(nodes + at[lane], inputs)
                    moved |= following ^ at[lane]
                    at[lane] = following
            for lane in range(min(<Py_ssize_t>LANES, trees - first)):
                scores[output] += self.values[at[lane]]
                output = output + 1 if output + 1 < self.outputs else 0
            first += LANES

    def scores(self, const float[:, ::1] inputs):
        """Rows by outputs."""
        if inputs.shape[1] != self.inputs:
            raise ValueError("the trees take another number of inputs")
        result = np.zeros((inputs.shape[0], self.outputs))
        cdef double[:, ::1] scores = result
        cdef Py_ssize_t row
        with nogil:
            for row in range(inputs.shape[0]):
                self.add_row(&inputs[row, 0], &scores[row, 0])
        return result

    def attributions(self, const float[:, ::1] inputs, Py_ssize_t output):
        """Rows by inputs. Each step credits its input with the change in the node's value, so a
        row adds up to its score, less the roots' values."""
        if inputs.shape[1] != self.inputs or not 0 <= output < self.outputs:
            raise ValueError("the trees take other inputs, or lack that output")
        result = np.zeros((inputs.shape[0], self.inputs))
        cdef double[:, ::1] credits = result
        cdef Py_ssize_t row, tree
        cdef uint32_t at, following
        with nogil:
            for row in range(inputs.shape[0]):
                tree = output
                while tree < self.roots.shape[0]:
                    at = self.roots[tree]
                    while self.nodes[at].left != at:
                        following = child(&self.nodes[at], &inputs[row, 0])
                        credits[row, self.nodes[at].input] += (
                            <double>self.values[following] - self.values[at]
                        )
                        at = following
                    tree += self.outputs
        return result
