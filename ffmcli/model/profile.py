"""What each field looked like in training, so that a change in later rows can be named."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.util.arrays import F32, F64, U64, Array, Mask

EMPTY, UNSEEN, CONSTANT = range(3)  # the columns of `Profile.shares`
MEAN, LOW = range(2)  # and of `Profile.value_shares`
MOST_FIELDS = 512


@dataclass(frozen=True)
class Profile:
    """It comes from windows of consecutive rows, so it knows what varies from hour to hour."""

    field_ids: U64
    # For each field: the highest share of rows without a value in a window, the share of values
    # to expect to be unseen, and the highest share of rows with one value that is to be expected.
    shares: F32
    values: U64  # the field and the id of each common value, which every window had
    value_shares: F32  # of the rows that have each: in all windows, and in a window with few
    offset: F64  # the base scores' mean, their standard deviation, and their share between 0 and 1

    def with_ids(self, ids: U64, kept: Mask) -> "Profile":
        """With only some of the common values, which have these ids now."""
        values = np.column_stack([self.values[kept, 0], ids])
        return replace(self, values=values, value_shares=self.value_shares[kept])

    def with_more_unseen(self, field_ids: U64, shares: F64) -> "Profile":
        """After these shares of those fields' entries have lost their features."""
        more = dict(zip(field_ids.tolist(), shares.tolist(), strict=True))
        own = self.shares.copy()
        own[:, UNSEEN] += [more.get(id, 0) for id in self.field_ids.tolist()]
        return replace(self, shares=own.clip(0, 1))

    def tensors(self) -> dict[str, Array]:
        return {f"profile_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> "Profile":
        """Raises ValueError or LookupError if they are not what `tensors` gives."""
        profile = cls(*(tensors[f"profile_{name}"] for name in cls.__dataclass_fields__))
        fields, values = profile.field_ids.size, profile.values.size // 2
        forms = [(array.shape, array.dtype) for array in vars(profile).values()]
        shapes = (fields,), (fields, 3), (values, 2), (values, 2), (3,)
        if forms != [*zip(shapes, map(np.dtype, ["u8", "f4", "u8", "f4", "f8"]), strict=True)]:
            raise ValueError("profile")
        shares = np.append(profile.shares, profile.value_shares)
        if not 0 < len(set(profile.field_ids.tolist())) == fields <= MOST_FIELDS:
            raise ValueError("profile_field_ids")
        if not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError("profile_shares")
        if not (np.abs(profile.offset) < 1e100).all():
            raise ValueError("profile_offset")
        return profile
