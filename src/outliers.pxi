# Keeps one row of a stream from outweighing all the rows before it.
#
# AdaGrad never forgets a huge gradient, and a huge weight would make all later ones tiny beside the
# mean. So an outlier is capped, by limits that grow severalfold with each row that reaches them:
# heavy tails and real changes get through within a few rows. A wild row is refused instead.

cdef enum:
    USUAL_SPREADS = 10  # standard deviations of a label, or mean weights, that always pass
    MOST_SQUARES = 4  # a row's square may be so many times the sum of all earlier ones
    USUAL_NORM = 16
    NORM_GROWTH = 4
    FEWEST_ROWS = 100  # before a row can be called wild
    WILD_RANGES = 1_000
    # The labels' range is no guide until their squares add up to so many of its square, which
    # those with a heavy tail never do.
    FILLED_RANGE = 25
    WILD_WEIGHTS = 10_000  # times the root of the sum of squares
    WILD_NORMS = 1_000_000

cpdef enum Wild:
    NOTHING, LABEL, WEIGHT, VALUES


cpdef double capped_label(double label, double mean, double squares, double weight) noexcept nogil:
    """By the moments of the other labels. If those are all the same, their size is the spread."""
    cdef double limit = USUAL_SPREADS * (fabs(mean) or 1)
    if squares > 0:
        limit = max(USUAL_SPREADS * sqrt(squares / weight), sqrt(MOST_SQUARES * squares))
    return min(max(label, mean - limit), mean + limit)


cpdef double capped_weight(double weight, double mean, double squares) noexcept nogil:
    return min(weight, max(USUAL_SPREADS * mean, sqrt(MOST_SQUARES * squares)))


@cython.final
cdef class Outliers:
    """A classifier's labels are bounded, and so are values if rows are normalised.

    Weights that `are_counts` stand as they are. Else the mean one stands for so many `trials`.
    """

    cdef bint in_labels, in_values, are_counts
    cdef double trials

    def __cinit__(self, bint in_labels, bint in_values, bint are_counts, double trials):
        self.in_labels, self.in_values = in_labels, in_values
        self.are_counts, self.trials = are_counts, trials

    cdef inline double leeway(self, const Totals* totals, double weight) noexcept nogil:
        """One event in a short exposure is a rate far from the others, and does no harm."""
        if self.are_counts and totals.rows:
            return max(totals.weight / totals.rows / weight, 1.0)
        return 1

    def wild_part(self, Totals[::1] totals, double label, double weight, double norm):
        """`norm` is that of the row's values."""
        check(totals.shape[0] == 1)
        return self.judge(&totals[0], label, weight, norm)

    cdef inline Wild judge(
        self, const Totals* totals, double label, double weight, double norm
    ) noexcept nogil:
        cdef double span = totals.highest - totals.lowest
        if (
            self.in_labels and span > 0 and totals.squares >= FILLED_RANGE * span * span
            and fabs(label - totals.mean) > WILD_RANGES * span * self.leeway(totals, weight)
        ):
            return LABEL
        if totals.weighted_rows < FEWEST_ROWS:
            return NOTHING
        if not self.are_counts and (weight / WILD_WEIGHTS) ** 2 > totals.weight_squares:
            return WEIGHT
        if self.in_values and norm > WILD_NORMS * totals.largest_norm > 0:
            return VALUES
        return NOTHING

    cdef inline void add_row(
        self, Totals* totals, Header* row, double label, double given, double norm
    ) noexcept nogil:
        """Give the row its label, and its weight in the model's units."""
        cdef double limit, share
        if not self.are_counts and totals.weighted_rows and given * given > totals.weight_squares:
            given = capped_weight(
                given, totals.given_weight / totals.weighted_rows, totals.weight_squares
            )
        totals.given_weight += given
        totals.weighted_rows += 1
        totals.weight_squares += given * given
        cdef float weight = <float>given
        if not self.are_counts:
            weight = <float>(self.trials * given * totals.weighted_rows / totals.given_weight)

        totals.lowest, totals.highest = min(totals.lowest, label), max(totals.highest, label)
        if self.in_labels and totals.weight > 0:
            limit = capped_label(label, totals.mean, totals.squares, totals.weight)
            if limit < label:
                limit = min(limit * self.leeway(totals, weight), label)
            label = limit
        cdef double gap = label - totals.mean
        totals.rows += 1
        totals.weight += weight
        totals.mean += gap * weight / totals.weight
        totals.squares += max(weight * gap * (label - totals.mean), 0.0)

        if self.in_values:
            limit = max(<double>USUAL_NORM, NORM_GROWTH * totals.largest_norm)
            totals.largest_norm = max(totals.largest_norm, min(norm, limit))
            if norm > limit:  # a gradient grows with up to the fourth power of the values
                share = limit / norm
                weight *= <float>(share * share * share * share)
        row.label, row.weight = label, weight
