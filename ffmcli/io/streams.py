"""Compressed files, read to their very end."""

import io
from collections.abc import Callable
from typing import Any

READ_BYTES = 1 << 16
LARGEST_WINDOW_LOG = 31  # as from zstd --long=31


class JoinedStreams(io.BufferedIOBase):
    """Reads bz2 and xz, whose own readers take a damaged or padded later stream for the end."""

    def __init__(self, file: io.BufferedReader, new_decompressor: Callable[[], Any]) -> None:
        self.file, self.new_decompressor = file, new_decompressor
        self.decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        while size:
            pending = b""
            if self.decompressor.eof:
                pending = self.decompressor.unused_data.lstrip(b"\0")
                while not pending:
                    if not (more := self.file.read1(READ_BYTES)):
                        return b""
                    pending = more.lstrip(b"\0")
                self.decompressor = self.new_decompressor()
            elif self.decompressor.needs_input:
                pending = self.file.read1(READ_BYTES)
                if not pending:
                    raise EOFError
            if data := self.decompressor.decompress(pending, size):
                return bytes(data)
        return b""

    def read(self, size: int | None = -1) -> bytes:
        pieces, left = [], -1 if size is None else size
        while data := self.read1(max(left, -1)):
            pieces.append(data)
            left -= len(data)
        return b"".join(pieces)


def decompressed(module: Any, file: io.BufferedReader) -> io.BufferedIOBase:
    """`module` is gzip, bz2, lzma or zstd."""
    for name in ("BZ2Decompressor", "LZMADecompressor"):
        if hasattr(module, name):
            return JoinedStreams(file, getattr(module, name))
    details = {}
    if hasattr(module, "DecompressionParameter"):
        details["options"] = {module.DecompressionParameter.window_log_max: LARGEST_WINDOW_LOG}
    stream: io.BufferedIOBase = module.open(file, **details)
    return stream
