"""Joins the CRC-32s of consecutive pieces, so that threads can compute them.

A CRC is a remainder of polynomials over GF(2), with x^0 in its top bit. Appending n bytes
multiplies the earlier remainder by x^(8n).
"""

from functools import cache
from zlib import crc32 as crc32

POLYNOMIAL, ONE, X_TO_THE_8 = 0xEDB88320, 1 << 31, 1 << 23


def product(a: int, b: int) -> int:
    result = 0
    for bit in range(31, -1, -1):
        result ^= b * (a >> bit & 1)
        b = b >> 1 ^ POLYNOMIAL * (b & 1)
    return result


@cache
def shift_for(size: int) -> int:
    if size <= 1:
        return X_TO_THE_8 if size else ONE
    return product(shift_for(size // 2), shift_for(size - size // 2))


def crc32_combine(first: int, second: int, second_size: int) -> int:
    return product(first, shift_for(second_size)) ^ second
