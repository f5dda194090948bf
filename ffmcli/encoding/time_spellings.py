"""Dates and times in their usual spellings, and the parts that become features."""

MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
PARTS = ("year", "month", "weekday", "date", "hour")
PART_STEP = 10**8  # a part's code is its position times this, plus its value

NAMED_MONTH = rf"(?P<month>(?:{'|'.join(MONTHS)})[a-z]*)\.?"
DAY, YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
CLOCK = (
    r"(?P<hour>\d\d?):[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?"
    "[ \u202f]?"
    r"(?P<half>[ap]m)? ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
EITHER_ORDER = rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{YEAR}"
DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    EITHER_ORDER,
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # 1.2.10 is more likely a version
    rf"{WEEKDAY}{DAY}\.?[- ]{NAMED_MONTH}[-, ]+{YEAR}",
    rf"{WEEKDAY}{NAMED_MONTH} {DAY},? {YEAR}",
)
# Each pattern, and whether its day and month may be the other way round.
SPELLINGS = {rf"^{date}(?:(?:t|,? +){CLOCK})?$": date == EITHER_ORDER for date in DATES}
SPELLINGS[f"^{CLOCK}$"] = False

NO_HOUR = 99
FIRST_YEAR = 69  # a year of two digits is from 1969 to 2068
UNDECIDED_ORDER = (
    "is of a form that may have the day or the month first; "
    "add --date-order dmy or --date-order mdy"
)


def not_a_time(order: str | None) -> str:
    return "is not a date or time" + f" in the order {order}" * bool(order)


def format_code(code: int) -> str:
    return f"{PARTS[code // PART_STEP]} {code % PART_STEP}"


def code_of(spelled: str) -> int:
    part, value = spelled.split()
    return PARTS.index(part) * PART_STEP + int(value)
