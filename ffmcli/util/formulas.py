"""Text that a spreadsheet would run, and how we write it. The patterns also suit Arrow's RE2."""

import re

ESCAPE = "'"
SIGNS = "=@+-\uff1d\uff20\uff0b\uff0d"  # East Asian spreadsheets take the wide forms too
FORMULA = r"^\s*[" + SIGNS.replace("-", r"\-") + "]"
# Digits as people write a number, with one kind of mark between thousands, or as in 1,20,000.
WHOLE = r"(?:[0-9]+|[0-9]{1,3}(?:(?:\.[0-9]{3})+|(?:,[0-9]{2})*(?:,[0-9]{3})+))"
NUMBER = rf"(?:{WHOLE}(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
# Only after a minus: with a plus, spaced digits are a phone number.
SPACED = r"[0-9]{1,3}(?: [0-9]{3})+(?:[.,][0-9]+)?"
# A signed number, or a dash for no value.
HARMLESS = (
    rf"^\s*(?:-+|\+|[-+][iI]nf(?:inity)?|(?:[-+][$€£¥]?{NUMBER}|-[$€£¥]?{SPACED}) ?[%€]?)\s*$"
)


def is_formula(text: str) -> bool:
    return bool(re.match(FORMULA, text)) and not re.match(HARMLESS, text)
