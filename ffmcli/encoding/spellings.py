"""Words and patterns that several readers of tables share. src/cells.pyx reads the cells."""

LIST_SEPARATOR = "|"
RARE, EMPTY = "(rare)", "(missing)"  # as a feature's value, in reports
SPACES = " \t\xa0"
PLAIN_WORDS = {
    **dict.fromkeys(("no", "false", "n", "f"), 0.0),
    **dict.fromkeys(("yes", "true", "y", "t"), 1.0),
}
# Digits with something around or between them, as in 2,5 or $9.90 or 1 200.
FORMATTED_NUMBER = r"^[-+(]?[$€£¥₹%]? ?-?[0-9][0-9.,' " "\xa0\u202f" r"]*[$€£¥₹%]?\)?$"
