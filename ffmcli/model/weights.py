"""The weights of FFM, FM and linear models, and the scales that are folded into them."""

from dataclasses import dataclass

import numpy as np

from ffmcli.util.arrays import F32, F64, U32, Array, pieces

FP16_SCALE = 256


@dataclass(frozen=True)
class Weights:
    """Weights, or the optimiser's accumulators for them. Draws take the place of outputs."""

    bias: F64  # outputs
    linear: F32  # features, outputs
    # Features, outputs, vectors, width. One accumulator a feature has the first two axes only.
    # Fresh from training in 16 bits, these and the accumulators are `PackedArray`s.
    vectors: Array

    def multiply(self, factors: F32) -> None:
        """Change each feature's weights in place."""
        for part in pieces(self.vectors if self.vectors.size else self.linear):
            own = part.start + np.flatnonzero(factors[part] != 1)
            self.linear[own] *= factors[own, None]
            self.vectors[own] *= factors[own, None, None, None]


def fold_into_16_bits(scales: F32 | None) -> bool:
    """Whether vectors that 16-bit floats hold well are still held well with these folded in."""
    if scales is None:
        return True
    return bool(((scales == 0) | ((scales >= 1 / FP16_SCALE) & (scales <= FP16_SCALE))).all())


def inverse_scales(scales: F32) -> F32:
    """A feature with a scale of 0 has weights of 0, which stay so."""
    return np.asarray(1 / np.where(scales > 0, scales, 1), np.float32)


@dataclass(frozen=True)
class ResumeWeights:
    """Training's own weights for the features where the model predicts with others: all of them
    with --average, and else the pools."""

    features: U32
    weights: Weights
