"""The ledger of what a job holds, which keeps it within --max-memory."""

import contextlib
import ctypes
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache

from ffmcli.util.cgroups import memory_limits
from ffmcli.util.errors import FfmError, OptionError

UNITS = "KMGT"
SAFE_SHARE = 0.75
# Ids, counts, names and the hash tables, while they grow and are sorted.
BYTES_PER_FEATURE = 128
BYTES_PER_ID = 80  # in an id map and a few arrays beside it, while they grow
BYTES_PER_READER = 12 << 20
PROGRAM_BYTES = 96 << 20  # the interpreter, and text on its way through the threads
WORKING_BYTES = 16 << 20  # one block of rows, or one batch of pairs
MIB = 1 << 20
CLAIMS_NAMED = 3  # in a refusal

# The names of claims that several modules make.
PROGRAM, MODEL, READERS = "the program itself", "the model", "the threads that read"
WORKING_SPACE = "working space"


def parse_size(text: str) -> int:
    """Read `512M` or `1.5G`, in powers of 1,024."""
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) ?(?:([{UNITS}])I?)?B?", text.strip().upper())
    size = 0
    if match:
        power = UNITS.index(match[2]) + 1 if match[2] else 0
        size = int(float(match[1]) * 1024**power)
    if not size:
        raise OptionError(f"--max-memory takes a size such as 512M or 1.5G, not {text!r}")
    return size


def format_size(size: float) -> str:
    for unit in ("bytes", *(f"{unit}iB" for unit in UNITS)):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.{0 if unit == 'bytes' else 1}f} {unit}"


def return_freed_memory() -> None:
    """glibc keeps freed arrays for reuse, but a large one that comes next cannot use them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def windows_memory() -> int:
    # A MEMORYSTATUSEX: its length and the load in 32 bits each, then ullTotalPhys and six more.
    status = (ctypes.c_uint64 * 8)(64)
    ctypes.windll.kernel32.GlobalMemoryStatusEx(status)  # type: ignore[attr-defined,unused-ignore]
    return int(status[1])


@cache
def machine_memory() -> int:
    if not hasattr(os, "sysconf"):
        return windows_memory()
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *memory_limits()])


def parse_limit(max_memory: str | int | None) -> int:
    if max_memory is None:
        return int(machine_memory() * SAFE_SHARE)
    return parse_size(str(max_memory))


class Ledger:
    """The named claims of one job on its memory. A claim's name is what a refusal calls it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.reserve = max(min(PROGRAM_BYTES, limit // 2), limit // 32)
        self.claims = {PROGRAM: self.reserve}
        self.rules: dict[str, Callable[[Ledger], int]] = {}  # see `set_aside`

    @property
    def free(self) -> int:
        return self.limit - sum(self.claims.values())

    def size_of(self, name: str) -> int:
        return self.claims.get(name, 0)

    def check(
        self, name: str, size: int, advice: str = "", error: type[FfmError] = FfmError
    ) -> None:
        """Refuse unless the claim could have this size. `advice` is a cure beside more memory."""
        if size > self.free + self.size_of(name):
            raise error(self.refusal(name, size, advice))

    def claim(
        self, name: str, size: int, advice: str = "", error: type[FfmError] = FfmError
    ) -> None:
        """Make a claim or change its size, or refuse."""
        self.check(name, size, advice, error)
        self.record(name, size)

    def add(self, name: str, more: int, advice: str = "", error: type[FfmError] = FfmError) -> None:
        self.claim(name, self.size_of(name) + more, advice, error)

    def record(self, name: str, size: int) -> None:
        """Like `claim`, but never refuses: for memory that is in use already."""
        self.claims[name] = size

    def set_aside(self, name: str, rule: "Callable[[Ledger], int]") -> None:
        """Record a claim whose size follows from the limit, such as a share of what is free.

        The rule is kept, since a higher limit would raise this claim too.
        """
        self.release(name)
        self.record(name, max(rule(self), 0))
        self.rules[name] = rule

    def release(self, *names: str) -> None:
        for name in names:
            self.claims.pop(name, None)
            self.rules.pop(name, None)

    @contextlib.contextmanager
    def temporarily(self) -> Iterator[None]:
        """Afterwards, the claims are as they were before."""
        before = dict(self.claims), dict(self.rules)
        try:
            yield
        finally:
            self.claims, self.rules = before

    def readers(self, threads: int, spare: int = 0) -> int:
        """How many threads may each hold a block of rows, in the reserve and `spare` bytes."""
        return max(1, min(threads, (self.reserve + max(spare, 0)) // 2 // BYTES_PER_READER))

    def claim_readers(self, threads: int) -> int:
        """Like `readers`, with half of what is free, unless the job has given them a share."""

        def half(ledger: Ledger) -> int:
            return min(ledger.free // 2, 2 * BYTES_PER_READER * threads - ledger.reserve)

        if READERS not in self.claims:
            self.set_aside(READERS, half)
        return self.readers(threads, self.size_of(READERS))

    def claim_working_space(self) -> None:
        """For a job that keeps the rows that it reads, and so can spare little for threads."""
        self.claim(WORKING_SPACE, WORKING_BYTES)
        self.set_aside(READERS, lambda ledger: ledger.free // 16)

    def with_limit(self, limit: int) -> "Ledger":
        other = Ledger(limit)
        for name, size in list(self.claims.items()):
            if name in self.rules:
                other.set_aside(name, self.rules[name])
            elif name != PROGRAM:
                other.record(name, size)
        return other

    def limit_for(self, name: str, size: int) -> str:
        """A --max-memory under which the claim could have this size."""
        mebibytes = math.ceil(self.limit / MIB)
        while True:
            other = self.with_limit(mebibytes * MIB)
            missing = size - other.size_of(name) - other.free
            if missing <= 0:
                return f"{mebibytes}M"
            mebibytes += math.ceil(missing / MIB)

    def refusal(self, name: str, size: int, advice: str = "") -> str:
        others = {other: held for other, held in list(self.claims.items()) if other != name}
        largest = sorted(filter(others.get, others), key=others.__getitem__, reverse=True)
        beside = ", ".join(
            f"{each} ({format_size(others[each])})" for each in largest[:CLAIMS_NAMED]
        )
        message = (
            f"{name} would take {format_size(size)} beside {beside}, and the limit is "
            f"{format_size(self.limit)}; raise --max-memory to {self.limit_for(name, size)} or more"
        )
        return f"{message}, or {advice}" if advice else message
