"""Knows other formats by their first bytes, so that a refusal can name them."""

import re

from ffmcli.util.errors import DataError

HEAD_BYTES = 1 << 16
MOST_JUNK_LINES = 32
PARQUET = b"PAR1"
START = rb"(?:\xef\xbb\xbf)?\s*"
# The line's end may lie beyond the bytes that are looked at.
JSON_LINE = START + rb'\{[ \t]*"[^\n]*(?:\}[ \t\r]*\n|\Z)'
IS_VW = "is in Vowpal Wabbit's format; write it as field:id:value, and train with --names"
AS_TABLE = "save it as CSV or Parquet"
WIDE_TEXT = {
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"(?:[\t\n\r -~]\x00){3}": "utf-16-le",
    rb"(?:\x00[\t\n\r -~]){3}": "utf-16-be",
}
NOT_READ = {
    rb'(?s).{4}\x00{4}\{"': "is a model, not data; are the arguments swapped?",
    rb"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": f"is an Excel workbook, or another Office file; {AS_TABLE}",
    rb"(?s).{257}ustar[\x00 ][0 ][0\x00]": "is a tar archive; unpack it first",
    rb"7z\xbc\xaf": "is a 7z archive; unpack it first",
    rb"Rar!\x1a": "is a RAR archive; unpack it first",
    rb"\x04\x22\x4d\x18": "is compressed with LZ4; unpack it first",
    rb"\xff\x06\x00\x00sNaPpY": "is compressed with Snappy; unpack it first",
    rb"\x1f\x9d": "is compressed with compress (.Z); unpack it first",
    rb"ARROW1\x00|FEA1\x00": f"is an Arrow (Feather) file; {AS_TABLE}",
    rb"ORC[\x00-\x08\x0b-\x1f]|ORC\n[\x00-\x1f]": f"is an ORC file; {AS_TABLE}",
    rb"Obj\x01": f"is an Avro file; {AS_TABLE}",
    rb"SQLite format 3\x00": f"is an SQLite database; {AS_TABLE}",
    rb"\x89HDF": f"is an HDF5 file; {AS_TABLE}",
    rb"MATLAB \d\.\d MAT": f"is a MATLAB file; {AS_TABLE}",
    rb"\x93NUMPY": "is a NumPy array; load it in Python, and pass it to ffmcli there",
    rb"\x80[\x02-\x05]": f"is a Python pickle; {AS_TABLE}",
    rb"%%MatrixMarket": "is a Matrix Market file; load it in Python, and pass it to ffmcli there",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; run git lfs pull",
    rb"(?i)" + START + rb"(?:%[^\n]*\n\s*)*@relation\s": f"is an ARFF file; {AS_TABLE}",
    rb"(?i)" + START + rb"<(?:\?xml|!doctype|html)": f"is XML or a web page; {AS_TABLE}",
    START + rb'(?:\[\s*(?:[{\[]\s*(?:"[^"\n]*"\s*:|\n)|\n)|\{[ \t\r]*\n)': (
        "is one JSON document; save it as JSON lines, with one object on each line"
    ),
    START + rb"\{u?'[^'\n]*':": "has Python's dicts, which are not JSON; save it as JSON lines",
    START
    + rb"-?[\d.]+ (?:[\d.]+ )?(?:'\S*)?\|\w* [^\s|]+ [^\s|]+[^\n]*\n-?[\d.]+ [^|\n]*\|\w": IS_VW,
    rb"(?s).{0,12}\x00": "is binary, not text; if it is a model, the arguments are swapped",
}
# A label, perhaps a weight and a tag, and then a bar. A table with bars may look the same.
VW_LINE = START + rb"(?:[-+]?[\d.]+(?:[ \t]+[\d.]+){0,2}[ \t]+[^\s|:]*[ \t]*)?\|[^\s|]*[ \t]+[^\s|]"
TABLES = {PARQUET: "a Parquet table", JSON_LINE: "a table of JSON lines"}


def first_match(causes: dict[bytes, str], head: bytes) -> str | None:
    return next((cause for pattern, cause in causes.items() if re.match(pattern, head)), None)


def is_json_lines(head: bytes) -> bool:
    """Whether the first line is a JSON object or, after some junk, all the next ones are."""
    if re.match(JSON_LINE, head):
        return True
    lines = [line for line in head[:HEAD_BYTES].split(b"\n", MOST_JUNK_LINES)[:-1] if line.strip()]
    objects = [bool(re.fullmatch(rb'\{[ \t]*".*\}\s*', line)) for line in lines]
    return True in objects and all(objects[objects.index(True) :])


def check_is_table(head: bytes, name: str) -> None:
    if charset := first_match(WIDE_TEXT, head):
        raise DataError(f"{name} is {charset[:6].upper()} text; add --charset {charset}")
    if cause := first_match(NOT_READ, head):
        raise DataError(f"{name} {cause}")


def check_is_text(head: bytes, name: str) -> None:
    """For libffm text and its kin."""
    head = head[:HEAD_BYTES]
    if charset := first_match(WIDE_TEXT, head):
        raise DataError(f"{name} is {charset[:6].upper()} text; save it as UTF-8")
    if table := first_match(TABLES, head):
        raise DataError(f"{name} is {table}; to train on it, name the label's column with --label")
    if re.match(VW_LINE, head):
        raise DataError(f"{name} {IS_VW}")
    check_is_table(head, name)
