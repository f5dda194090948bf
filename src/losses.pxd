# The losses. Each returns one row's loss, and replaces each of its scores with dloss, the loss's
# derivative by that score. To add one, write its function and name it in `loss_named`.
from libc.math cimport exp, expf, fabs, fabsf, log, logf

ctypedef double (*LossFunction)(const Loss* loss, double label, double* scores) noexcept nogil

cdef struct Loss:
    LossFunction evaluate
    double positive_weight
    double target_scale
    size_t outputs
    const double* classes  # ascending


cdef inline LossFunction loss_named(str name) except NULL:
    if name == "logistic":
        return logistic
    if name == "squared":
        return squared
    if name == "softmax":
        return softmax
    if name == "poisson":
        return poisson
    raise ValueError(f"unknown loss {name!r}")


cdef inline double logistic(const Loss* loss, double label, double* scores) noexcept nogil:
    """-positive * log(p) - negative * log(1 - p), where p = sigmoid(score)."""
    cdef double positive = label * loss.positive_weight, negative = 1 - label, margin = scores[0]
    # Single precision is all that the weights have, and is much faster on short rows.
    cdef float tail = expf(-fabsf(<float>margin)), one = 1
    # The margin's sign cannot be predicted, so nothing may branch on it.
    cdef float[2] odds = [one, tail]
    cdef double below = 0.5 * (margin - fabs(margin))  # min(margin, 0)
    scores[0] = (positive + negative) * (odds[margin < 0] / (one + tail)) - positive
    return (positive + negative) * (logf(one + tail) - below) + negative * margin


cdef inline double squared(const Loss* loss, double label, double* scores) noexcept nogil:
    """(score - label)^2. Its dloss is that of half the loss, in units of the target's scale."""
    cdef double error = scores[0] - label
    scores[0] = error / loss.target_scale
    return error * error


cdef inline double poisson(const Loss* loss, double label, double* scores) noexcept nogil:
    """The deviance, for a rate of exp(score). Its dloss is that of half the loss."""
    cdef double score = scores[0], error = exp(score) - label
    scores[0] = error
    return 2 * (error + (label * (log(label) - score) if label > 0 else 0))


cdef inline double softmax(const Loss* loss, double label, double* scores) noexcept nogil:
    """Cross-entropy: -log of the probability that softmax gives the label's class."""
    cdef size_t output, actual = 0
    cdef double top = scores[0], total = 0, own
    for output in range(loss.outputs):
        top = max(top, scores[output])
        if loss.classes[output] == label:
            actual = output
    own = scores[actual] - top
    for output in range(loss.outputs):
        scores[output] = exp(scores[output] - top)
        total += scores[output]
    for output in range(loss.outputs):
        scores[output] = scores[output] / total - (output == actual)
    return log(total) - own
