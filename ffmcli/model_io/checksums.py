"""Verifies a model's CRC-32. zlib-ng computes it faster than the bytes can be read."""

import io
import os
import threading

from zlib_ng.zlib_ng import crc32, crc32_combine

from ffmcli.util.arrays import spans
from ffmcli.util.errors import ModelError
from ffmcli.util.workers import run_all, usable_cores

RESIDUE = 0x2144DF1C  # the CRC of any bytes that end in the CRC of those before
CACHED_BYTES = 256 << 10  # still in the processor's cache when they are summed
JOB_BYTES, MOST_THREADS = 16 << 20, 8


def check_residue(checksum: int) -> None:
    if checksum != RESIDUE:
        raise ModelError("is damaged: its checksum does not match")


def verify_bytes(content: bytes | memoryview) -> None:
    check_residue(crc32(content))


def parts_between(skipped: list[range], size: int) -> list[slice]:
    """The bytes of a file outside the `skipped` ranges, as jobs for threads."""
    parts, start = [], 0
    for gap in [*sorted(skipped, key=lambda gap: gap.start), range(size, size)]:
        own = spans(min(gap.start, size) - start, JOB_BYTES)
        parts += [slice(start + part.start, start + part.stop) for part in own]
        start = max(start, gap.stop)
    return parts


def thread_count(parts: list[slice]) -> int:
    return min(usable_cores(), len(parts), MOST_THREADS)


class CheckedFile:
    """Sums the bytes that threads read, in any order. No byte may be read twice."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file, self.lock = file, threading.Lock()
        self.size = os.fstat(file.fileno()).st_size
        self.checksums: dict[range, int] = {}

    def read_at(self, buffer: memoryview, offset: int) -> None:
        checksum = 0
        for part in spans(len(buffer), CACHED_BYTES):
            self._fill(buffer[part], offset + part.start)
            checksum = crc32(buffer[part], checksum)
        self.checksums[range(offset, offset + len(buffer))] = checksum

    def verify(self) -> None:
        """Pass over the bytes that have not been read, without keeping them, and check the sum."""
        unread = parts_between(list(self.checksums), self.size)
        run_all(self._pass_over, unread, thread_count(unread))
        checksum = 0
        for place in sorted(self.checksums, key=lambda place: place.start):
            checksum = crc32_combine(checksum, self.checksums[place], len(place))
        check_residue(checksum)

    def _pass_over(self, part: slice) -> None:
        scratch = memoryview(bytearray(CACHED_BYTES))
        for offset in range(part.start, part.stop, CACHED_BYTES):
            self.read_at(scratch[: part.stop - offset], offset)

    def _fill(self, buffer: memoryview, offset: int) -> None:
        if hasattr(os, "preadv"):
            os.preadv(self.file.fileno(), [buffer], offset)
            return
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(buffer)
