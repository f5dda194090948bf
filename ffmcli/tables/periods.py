"""Spells pandas' periods as pandas does. The command does not load pandas itself."""

import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.util.errors import DataError, quoted

# NumPy's unit for each of pandas' frequencies, by their new and old names.
UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s"}
WEEK_ENDS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]


def stored_frequency(field: Any) -> str | None:
    """That of an Arrow field of periods, if its type is unknown to Arrow."""
    facts = field.metadata or {}
    if facts.get(b"ARROW:extension:name") != b"pandas.period" or field.type != pa.int64():
        return None
    try:
        return str(json.loads(facts[b"ARROW:extension:metadata"])["freq"])
    except (ValueError, LookupError, TypeError):
        return None


def spelled_periods(ordinals: Any, frequency: str) -> Any:
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    distinct = pc.dictionary_encode(ordinals)
    counts = distinct.dictionary.to_numpy()  # of periods since 1970
    if unit == "Q":
        texts = [f"{1970 + count // 4}Q{count % 4 + 1}" for count in counts.tolist()]
    elif unit == "W" and end in WEEK_ENDS:
        ends = (7 * counts + WEEK_ENDS.index(end) - 4).astype("M8[D]")
        texts = [f"{last - 6}/{last}" for last in ends]
    elif unit in UNITS:
        times = counts.astype(f"M8[{UNITS[unit]}]")
        times = times.astype("M8[m]") if UNITS[unit] == "h" else times
        texts = [str(time).replace("T", " ") for time in times]
    else:
        raise DataError(
            f"periods of the frequency {quoted(frequency)} are not read; make them text"
        )
    return pa.array(texts, pa.large_string()).take(distinct.indices)
