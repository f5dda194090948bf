"""How much memory training may use."""

import os
import re
from dataclasses import dataclass
from functools import cache

from ffmcli.util.cgroups import memory_limits
from ffmcli.util.errors import FfmError, OptionError

UNITS = "KMGT"
SAFE_SHARE = 0.75
# Ids, counts, names and the hash tables, while they grow and are sorted.
BYTES_PER_FEATURE = 128
BYTES_PER_READER = 12 << 20
SMALLEST_KEPT_LIMIT = 96 << 20


def parse_size(text: str) -> int:
    """Read `512M` or `1.5G`, in powers of 1,024."""
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) ?(?:([{UNITS}])I?)?B?", text.strip().upper())
    size = match and int(float(match[1]) * 1024 ** (UNITS.index(match[2]) + 1 if match[2] else 0))
    if not size:
        raise OptionError(f"--max-memory takes a size such as 512M or 1.5G, not {text!r}")
    return size


def format_size(size: float) -> str:
    for unit in ("bytes", *(f"{unit}iB" for unit in UNITS)):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.{0 if unit == 'bytes' else 1}f} {unit}"


def windows_memory() -> int:
    import ctypes

    # A MEMORYSTATUSEX: its length and the load in 32 bits each, then ullTotalPhys and six more.
    status = (ctypes.c_uint64 * 8)(64)
    ctypes.windll.kernel32.GlobalMemoryStatusEx(status)  # type: ignore[attr-defined,unused-ignore]
    return int(status[1])


@cache
def machine_memory() -> int:
    if not hasattr(os, "sysconf"):
        return windows_memory()
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *memory_limits()])


@dataclass(frozen=True)
class Budget:
    limit: int

    @classmethod
    def of(cls, max_memory: str | int | None) -> "Budget":
        if max_memory is None:
            return cls(int(machine_memory() * SAFE_SHARE))
        return cls(parse_size(str(max_memory)))

    @property
    def reserve(self) -> int:
        """For the interpreter, and for text on its way through the threads."""
        return max(min(96 << 20, self.limit // 2), self.limit // 32)

    def readers(self, threads: int, spare: int = 0) -> int:
        """How many threads may each hold a block of rows, given room that nothing else needs."""
        return max(1, min(threads, (self.reserve + max(spare, 0)) // 2 // BYTES_PER_READER))

    def room(self, features: int) -> int:
        """What is left for weights and rows."""
        return self.limit - self.reserve - features * BYTES_PER_FEATURE

    def claim(
        self, needed: int, what: str, advice: str = "", error: type[FfmError] = FfmError
    ) -> int:
        """Return the room that is left beside `needed` bytes, or refuse in words."""
        if needed > self.room(0):
            advice = advice and f", or {advice}"
            raise error(
                f"{what} would take {format_size(needed + self.reserve)} with the program itself, "
                f"and the limit is {format_size(self.limit)}; raise --max-memory{advice}"
            )
        return self.room(0) - needed
