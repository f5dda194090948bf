"""How a table's cells are spelled. Arrow's regular expressions and Python's both take these."""

LIST_SEPARATOR = "|"
SPACES = " \t\xa0"
MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "?", "-"]
TRUTH_SPELLINGS = (("true", "True", "TRUE"), ("false", "False", "FALSE"))
PLAIN_WORDS = {
    **dict.fromkeys(("no", "false", "n", "f"), 0.0), **dict.fromkeys(("yes", "true", "y", "t"), 1.0)
}  # fmt: skip

SIGNS, GAPS = r"[$€£¥₹%]", "' \xa0\u202f"
# Digits with something around or between them, as in 2,5 or $9.90 or 1 200.
FORMATTED_NUMBER = rf"^[-+(]?{SIGNS}? ?-?[0-9][0-9.,{GAPS}]*{SIGNS}?\)?$"


def thousands_patterns(decimal: str) -> tuple[str, str]:
    """What separates thousands, and a number that has such gaps."""
    gap = f"[{',' if decimal == '.' else '.'}{GAPS}]"
    return gap, rf"^[-+]?[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+(\{decimal}[0-9]*)?$"


def label_word(text: str, number: float, is_binary: bool) -> str:
    """Binary labels in any case are the same, and so are 2 and 2.0. `number` may be NaN."""
    return f"{number:.15g}" if number == number else text.casefold() if is_binary else text
