"""Where a model came from. It has no paths and no times, so that equal runs give equal bytes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """A member is empty where it is not known, or does not apply."""

    release: str = ""
    command: str = ""  # with names such as TRAIN in place of the files
    continues: str = ""  # the `Model.id` of the model that --init named
    validation: Mapping[str, float] = field(default_factory=dict)

    def validated(self, figures: Mapping[str, float]) -> "Provenance":
        """Rounded, since the last digits depend on how the rows were cut into blocks."""
        known = {name: value for name, value in figures.items() if math.isfinite(value)}
        return replace(self, validation={name: float(f"{x:.6g}") for name, x in known.items()})

    def to_header(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "Provenance":
        """Raises ValueError, TypeError or AttributeError for a damaged one."""
        words = [header.get(name, "") for name in ("release", "command", "continues")]
        if set(map(type, words)) != {str}:
            raise ValueError(words)
        return cls(*words).validated(header.get("validation", {}))
