# A loss is a value handed to the one row loop.
from libc.math cimport exp, expf, fabsf, log, logf

cdef enum Task:
    BINARY
    REGRESSION
    MULTICLASS

cdef struct Loss:
    Task task
    double positive_weight
    double target_scale
    size_t outputs
    const double* classes  # ascending


cdef inline double loss_and_slopes(const Loss* loss, double label, double* scores) noexcept nogil:
    """Return the row's loss, and replace each score with the loss's slope there."""
    if loss.task == BINARY:
        return logistic(label * loss.positive_weight, 1 - label, scores)
    if loss.task == MULTICLASS:
        return softmax(loss, label, scores)
    cdef double error = scores[0] - label
    scores[0] = error / loss.target_scale
    return error * error


cdef inline double logistic(double positive, double negative, double* score) noexcept nogil:
    # Single precision is all that the weights have, and is much faster on short rows.
    cdef double margin = score[0]
    cdef float tail = expf(-fabsf(<float>margin)), one = 1
    cdef float probability = (one if margin >= 0 else tail) / (one + tail)
    score[0] = (positive + negative) * probability - positive
    return (positive + negative) * logf(one + tail) + negative * margin - (
        (positive + negative) * min(margin, 0.0)
    )


cdef inline double softmax(const Loss* loss, double label, double* scores) noexcept nogil:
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
