"""Which compiled kernel runs, and what it must know of a model."""

import os

from ffmcli.model.settings import Settings
from ffmcli.native.rowloop import KERNELS
from ffmcli.util.errors import OptionError


def kernel_name() -> str:
    """The fastest kernel that this CPU runs, unless FFM_KERNEL names another."""
    name = os.environ.get("FFM_KERNEL") or KERNELS[0]
    if name not in KERNELS:
        raise OptionError(f"FFM_KERNEL is {name!r}, but this CPU runs only {', '.join(KERNELS)}")
    return name


def row_loop_shape(settings: Settings) -> dict[str, object]:
    return {
        "kernel": kernel_name(),
        "field_aware": settings.model.is_field_aware,
        "factors": settings.factors,
        "width": settings.width,
        "normalise": settings.norm,
        "has_linear": settings.linear,
    }
