"""Names cut to fit a table or a picture."""

# A table pads each line to its longest name. JSON has the names whole.
LONGEST_IN_TABLE = 200


def shortened(name: str, length: int = LONGEST_IN_TABLE) -> str:
    return name if len(name) <= length else name[: length - 3] + "..."
