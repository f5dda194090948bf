"""FFM, FM and linear models: which vectors a feature has, and which one meets a partner.

A feature has one vector for each of its slots. The term of entries a and b is
<v[a, slot for b's field], v[b, slot for a's field]> x[a] x[b].
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ffmcli.util.arrays import U64, Array
from ffmcli.util.kinds import Kind, by_name


class ModelKind(Kind, ABC):
    has_pairs: ClassVar[bool] = True
    is_field_aware: ClassVar[bool] = False
    large_bytes: ClassVar[float]  # from this size on, one accumulator a feature pays
    quick_accumulator_start: ClassVar[float] = 0.1  # for unit rows, under priors

    @abstractmethod
    def slot_ids(self, field_ids: U64) -> U64:
        """What identifies each slot, in any model with these fields."""

    def slot_count(self, fields: int) -> int:
        return len(self.slot_ids(np.broadcast_to(np.uint64(0), min(fields, 2**40))))

    def slots_for(self, partner_fields: Array) -> Array:
        return np.zeros_like(partner_fields)

    def slot_prefixes(self, field_names: Sequence[str]) -> list[str]:
        """For the titles of a vector's columns."""
        return [""] * self.slot_count(len(field_names))


class Ffm(ModelKind):
    name, is_field_aware = "ffm", True
    large_bytes = 64 << 20  # it outgrows the processor's caches, so smaller is faster

    def slot_ids(self, field_ids: U64) -> U64:
        return field_ids

    def slots_for(self, partner_fields: Array) -> Array:
        return partner_fields

    def slot_prefixes(self, field_names: Sequence[str]) -> list[str]:
        return [f"{name}_" for name in field_names]


class Fm(ModelKind):
    name = "fm"
    large_bytes = 1 << 30  # it gains no speed, only memory
    quick_accumulator_start = 1.0  # a partner is the sum of a whole row, so gradients are larger

    def slot_ids(self, field_ids: U64) -> U64:
        return np.zeros(1, np.uint64)


class Linear(ModelKind):
    name, has_pairs, large_bytes = "linear", False, math.inf

    def slot_ids(self, field_ids: U64) -> U64:
        return np.zeros(0, np.uint64)


FFM, FM, LINEAR = Ffm(), Fm(), Linear()
MODEL_KINDS = by_name(FFM, FM, LINEAR)
