# Means of the weights by group. Built into rowloop.pyx, as one more module would slow start-up.

ctypedef fused Weight:
    float
    int16_t


def group_means(
    const Weight[:, ::1] table, const int64_t[::1] groups, const int64_t[::1] counts, size_t size
):
    """Return the mean of each group's rows, weighted by `counts`. Group -1 is left out."""
    if not table.shape[0] == groups.shape[0] == counts.shape[0]:
        raise ValueError("the arrays differ in length")
    result, weights = np.zeros((size, table.shape[1])), np.zeros(size)
    cdef double[:, ::1] sums = result
    cdef double[::1] totals = weights
    cdef Py_ssize_t row, column
    cdef const Weight* values
    cdef double* own
    cdef double count
    with nogil:
        for row in range(table.shape[0]):
            if <size_t>groups[row] < size:
                own, values, count = &sums[groups[row], 0], &table[row, 0], counts[row]
                totals[groups[row]] += count
                for column in range(table.shape[1]):
                    own[column] += count * values[column]
    result /= np.maximum(weights, 1)[:, None]
    return result
