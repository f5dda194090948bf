"""Text that a spreadsheet would run, and how we write it. The patterns also suit Arrow's RE2."""

import re

ESCAPE = "'"
SIGNS = "=@+-\uff1d\uff20\uff0b\uff0d"  # East Asian spreadsheets take the wide forms too
FORMULA = r"^\s*[" + SIGNS.replace("-", r"\-") + "]"
# A signed number as people write it, or a dash for no value.
HARMLESS = (
    r"^\s*(?:-+|[-+](?:[$€£¥]?(?:[0-9][0-9., ]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?[%€]?"
    r"|[iI]nf(?:inity)?)?)\s*$"
)


def is_formula(text: str) -> bool:
    return bool(re.match(FORMULA, text)) and not re.match(HARMLESS, text)
