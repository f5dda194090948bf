"""Every part and every compressed stream is read, on any system."""

import bz2
import ctypes
import gzip
import importlib
import lzma
import mmap
import os
import types
from pathlib import Path

import click
import pytest
from helpers import write

from ffmcli.cli.process import status_of
from ffmcli.io.inputs import ZSTD, find_parts, open_input
from ffmcli.model_io import model_bytes
from ffmcli.util import memory
from ffmcli.util.errors import DataError

zstd = importlib.import_module(ZSTD)
TEXTS = [b"".join(b"%d 0:%d:1\n" % (part, at * at) for at in range(9000)) for part in range(3)]


def unpacked(content, size=-1):
    with open_input(write("data", content)) as stream:
        return b"".join(iter(lambda: stream.read(size), b""))


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_a_later_stream_is_read_or_refused(module):
    first, second, third = map(module.compress, TEXTS)
    assert unpacked(first + second + third, 1000) == b"".join(TEXTS)
    if module is not zstd:
        assert unpacked(first + bytes(4) + second + bytes(1 << 17)) == TEXTS[0] + TEXTS[1]
    for rest in (b"?" + second[1:], second[:-9], second[:1], b"some text, added by mistake"):
        with pytest.raises(DataError, match=r"damaged|cut off"):
            unpacked(first + rest)


def test_zstd_with_a_long_window():
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    assert unpacked(compressor.compress(TEXTS[0]) + compressor.flush()) == TEXTS[0]


def test_parts_at_any_depth_and_behind_links_are_found_once():
    found = ["d/a/p.ffm", "d/b/x/p.ffm", "d/link/p.ffm", "d/top.ffm"]
    for path in [*found[:2], found[3], "else/p.ffm", "d/_temporary/p.ffm", "d/a/.p.ffm.crc"]:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write(path, "")
    os.symlink("../else", "d/link")
    os.symlink("b", "d/again")
    os.symlink("..", "d/a/up")
    for argument in ("d", "d/**", "d/**/*.ffm", "d/**/**/*.ffm", os.path.abspath("d/**/*.ffm")):
        assert [*map(os.path.relpath, find_parts(argument))] == found
    assert find_parts("d/**/x") == find_parts("**/x/p.*") == [found[1]]
    with pytest.raises(DataError, match="no file matches"):
        find_parts("d/**/*.csv")


def test_click_leaves_patterns_alone_on_windows(monkeypatch):
    write("part-1", "")
    got = []
    command = click.Command("c", params=[click.Argument(["p"])], callback=lambda p: got.append(p))
    monkeypatch.setattr(click.core, "os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr("sys.argv", ["c", "part-*"])
    assert (status_of(lambda: command, "c"), got) == (0, ["part-*"])


def test_windows_is_asked_for_its_memory(monkeypatch):
    def answer(status):
        assert bytes(status)[:4] == ctypes.sizeof(status).to_bytes(4, "little") == b"@\0\0\0"
        ctypes.memmove(ctypes.addressof(status) + 8, (3 << 33).to_bytes(8, "little"), 8)

    kernel = types.SimpleNamespace(kernel32=types.SimpleNamespace(GlobalMemoryStatusEx=answer))
    monkeypatch.setattr(ctypes, "windll", kernel, raising=False)
    monkeypatch.delattr(os, "sysconf")
    assert memory.machine_memory.__wrapped__() == 3 << 33


@pytest.mark.parametrize("can_map", [True, False])
def test_a_model_is_mapped_only_where_it_can_then_be_replaced(click_model, monkeypatch, can_map):
    monkeypatch.setattr(model_bytes, "CAN_MAP", can_map)
    with model_bytes.open_content(str(click_model), True) as (content, _):
        assert isinstance(content, mmap.mmap) == can_map
