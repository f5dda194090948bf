"""Says why the parser refused a token."""

import codecs
import re

from ffmcli.core.errors import DataError, quoted
from ffmcli.io.text_layout import RowFormat

NUMBER = rb"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
FORMS = {3: "field:id:value", 2: "id:value", 1: "a bare id"}
PART_NAMES = {3: ("field", "id", "value"), 2: ("id", "value"), 1: ("id",)}
TOKEN = re.compile(rb"[^ \t\r\n]*")
TABLE_HINT = "for a table, add --format csv"
NOT_TEXT = {
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "is UTF-32 text; save it as UTF-8",
    rb"\xff\xfe|\xfe\xff|\x00?(?:[\t\n\r -~]\x00){3}": "is UTF-16 text; save it as UTF-8",
    rb'(?s).{8}\{"': "is a model, not data; are the arguments swapped?",
    rb"PAR1": "is a Parquet table; add --format parquet",
    rb"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as text",
    rb"(?s).{257}ustar": "is a tar archive; unpack it first",
    rb"(?s).{0,12}\x00": "is binary, not text; if it is a model, the arguments are swapped",
}


def check_is_text(head: bytes, name: str) -> None:
    for pattern, cause in NOT_TEXT.items():
        if re.match(pattern, head):
            raise DataError(f"{name} {cause}")


def token_at(text: bytes, position: int) -> bytes:
    match = TOKEN.match(text, position)
    return match[0] if match else b""


def number_fault(part: bytes, role: str) -> str | None:
    if re.fullmatch(NUMBER, part):
        if abs(float(part)) > (1.7e308 if role == "label" else 3.4028234e38):
            return f"the {role} overflows: it is too large"
        return "the weight is negative" if role == "weight" and float(part) < 0 else None
    if re.fullmatch(rb"(?i)[+-]?(nan|inf|infinity)", part):
        return f"the {role} is {part.decode().lower()}, not a finite number"
    if re.fullmatch(rb"[+-]?[\d.]*,\d+([eE][+-]?\d+)?", part):
        return f"the {role} has a comma; write a decimal point, and no thousands separator"
    if re.match(NUMBER, part):
        return f"the {role} has junk after its number"
    return f"the {role} is not a number" if part else f"the {role} is missing"


def key_fault(part: bytes, role: str, named: bool) -> str | None:
    if not part:
        return f"the {role} is missing"
    if named:
        return None
    if part.isdigit():
        fits = len(part.lstrip(b"0")) <= 20 and int(part[-20:]) < 2**64
        return None if fits else f"the {role} overflows: the largest is 2^64 - 1"
    if re.fullmatch(rb"-\d+", part):
        return f"the {role} is negative"
    if re.fullmatch(NUMBER, part):
        return f"the {role} must be a whole number, in digits only"
    if re.match(rb"\d", part):
        return f"the {role} has junk after its number (if it is a word, train with --names)"
    return f"the {role} is a word; to use words, train with --names"


def label_fault(token: bytes, line: bytes, layout: RowFormat) -> str:
    colons = token.count(b":")
    if colons >= max(layout.parts - 1, 1):
        hint = "; label:weight works only before field:id:value" if layout.parts < 3 else ""
        return f"this row has no label, but other rows do{hint}"
    label, _, weight = token.partition(b":")
    if re.search(rb"[,;].*[,;]|;|,\D", token):
        return f"entries must be separated by spaces; {TABLE_HINT}"
    if re.match(rb'"?[A-Za-z_]', label) and "finite" not in str(number_fault(label, "label")):
        if not re.search(rb"\d:\d", line):
            return f"the label is a word; if this is a header line, remove it, or {TABLE_HINT}"
        return "the label is a word, not a number"
    return number_fault(label, "label") or number_fault(weight, "weight") or "unreadable label"


def entry_fault(token: bytes, first: bool, layout: RowFormat, named: bool) -> str:
    parts = token.split(b":", 4)
    if len(parts) != layout.parts:
        if first and len(parts) == 1 and re.fullmatch(NUMBER, token):
            return "this row has a label, but other rows have none (or --no-labels says so)"
        cause = "a part is missing" if len(parts) < layout.parts else "too many parts"
        return f"{cause}: entries here are {FORMS[layout.parts]}, separated by spaces"
    faults = (
        number_fault(part, role) if role == "value" else key_fault(part, role, named)
        for part, role in zip(parts, PART_NAMES[layout.parts], strict=True)
    )
    return next(filter(None, faults), "unreadable entry")


def diagnose(text: bytes, position: int, layout: RowFormat, named: bool) -> str:
    if text[position : position + 1] == b"\r":
        return "a carriage return inside the line; lines must end in LF or CRLF"
    start = text.rfind(b"\n", 0, position) + 1
    first = not text[start:position].removeprefix(codecs.BOM_UTF8).strip()
    token = token_at(text, position)
    if re.search(rb"[\x00-\x1f]", token):
        cause = "a control character"
    elif re.search(rb"\xc2\xa0|\xe2\x80[\x80-\x8b\xaf]", token):
        cause = "a non-breaking or other Unicode space; use plain spaces"
    elif first and layout.labelled:
        cause = label_fault(token[:1000], text[start : text.find(b"\n", start)], layout)
    else:
        cause = entry_fault(token, first, layout, named)
    return f"{cause}: {quoted(token)}"
