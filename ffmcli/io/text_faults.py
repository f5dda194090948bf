"""Says why the parser refused a token."""

import codecs
import re

from ffmcli.io.text_layout import RowFormat
from ffmcli.util.errors import quoted

NUMBER = rb"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
FORMS = {3: "field:id:value", 2: "id:value", 1: "a bare id"}
PART_NAMES = {3: ("field", "id", "value"), 2: ("id", "value"), 1: ("id",)}
TOKEN = re.compile(rb"[^ \t\r\n]*")
TABLE_HINT = "if this is a table, train with --label and the label's column"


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
        hint = " (if it is a word, train with --names)" if part.replace(b"-", b"").isalnum() else ""
        return f"the {role} has junk after its number{hint}"
    return f"the {role} is a word; to use words, train with --names"


def separator_fault(line: bytes) -> str:
    """A line with commas between its entries, as xLearn allows, is not a table's."""
    has_entries = re.search(rb"[,; ]\d+:[\d.]+(:[\d.]+)?[,; ]\d+:[\d.]", line)
    cause = "entries must be separated by spaces"
    return cause if has_entries else f"{cause}; {TABLE_HINT}"


def label_fault(token: bytes, line: bytes, layout: RowFormat) -> str:
    colons = 0 if re.search(rb"::|[,;|]", token) else token.count(b":")
    if colons >= max(layout.parts - 1, 1):
        hint = "; label:weight works only before field:id:value" if layout.parts < 3 else ""
        return f"this row has no label, but other rows do{hint}"
    label, _, weight = token.partition(b":")
    if b"::" in token or b"|" in token or re.search(rb"[,;].*[,;]|;|,\D|\D,", token):
        return separator_fault(line)
    if b"," in token and layout.parts == 1:
        return separator_fault(line)
    if re.match(rb'"?[A-Za-z_]', label) and "finite" not in str(number_fault(label, "label")):
        if layout.parts == 1:  # so the other rows have no colons either
            return f"the label is a word; {TABLE_HINT}"
        if not re.search(rb"\d:\d", line):
            return "the label is a word; if this is a header line, remove it"
        return "the label is a word, not a number"
    return number_fault(label, "label") or number_fault(weight, "weight") or "unreadable label"


def entry_fault(token: bytes, first: bool, layout: RowFormat, named: bool) -> str:
    parts = token.split(b":", 4)
    if parts[0] == b"qid" and len(parts) == 2 and not named:
        return "a query id is a whole number, and comes once, before the row's entries"
    if layout.parts == 1 and len(parts) == 1 and not token.isdigit():
        words = "" if re.fullmatch(NUMBER, token) else ", or with --names if ids are words"
        return f"a bare id is a whole number below 2^64; {TABLE_HINT}{words}"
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
    elif first and not layout.labelled and re.search(rb"::.*::|[,;|].*[,;|]", token):
        cause = separator_fault(text[start : text.find(b"\n", start)])
    elif first and layout.labelled:
        cause = label_fault(token[:1000], text[start : text.find(b"\n", start)], layout)
    else:
        cause = entry_fault(token, first, layout, named)
    return f"{cause}: {quoted(token)}"
