"""Tells an earlier conversion of a table from other libffm text, by their first lines."""

from collections import Counter
from itertools import pairwise

LEAST_SHARED = 0.1  # of the old lines' features
UNUSED_IDS = 2  # a column may have one for missing cells, and one for rare ones


class Sample:
    """What some lines of `field:id:value` entries look like."""

    def __init__(self, lines: list[str]) -> None:
        self.labels: list[str] = []
        self.features: Counter[tuple[int, int]] = Counter()  # by field and id
        self.traits: Counter[tuple[str, str]] = Counter()  # how many rows have each
        for line in lines:
            tokens = [token.split(":") for token in line.split()]
            entries = [token for token in tokens if len(token) == 3]
            self.labels += [token[0] for token in tokens if len(token) < 3]
            self.features.update((int(field), int(id)) for field, id, _ in entries)
            counts = Counter(field for field, _, _ in entries)
            self.traits.update((field, "present") for field in counts)
            self.traits.update((field, "list") for field in counts if counts[field] > 1)
            self.traits.update({(field, "number") for field, _, value in entries if value != "1"})
        self.usual_traits = {trait for trait, rows in self.traits.items() if rows > len(lines) / 2}

    @property
    def has_ids_in_field_order(self) -> bool:
        """As a new encoding gives them."""
        return all(first[1] < second[1] for first, second in pairwise(sorted(self.features)))

    @property
    def has_gaps(self) -> bool:
        """Whether most fields are followed by spare ids, which an encoding does not leave."""
        # A field with a value that occurs once is likely to have more in later lines.
        open_fields = {field for (field, _), count in self.features.items() if count == 1}
        gaps = [
            next_id - id - 1
            for (field, id), (next_field, next_id) in pairwise(sorted(self.features))
            if field != next_field and field not in open_fields
        ]
        return sum(gap > UNUSED_IDS for gap in gaps) > len(gaps) / 2


def may_be_same_table(old_lines: list[str], new_lines: list[str]) -> bool:
    """Other options keep a table's labels, and other rows keep the kinds of its fields."""
    old, new = Sample(old_lines), Sample(new_lines)
    shares_ids = len(old.features.keys() & new.features.keys()) >= LEAST_SHARED * len(old.features)
    if not (shares_ids or old.has_ids_in_field_order):
        return False
    count = min(len(old.labels), len(new.labels))
    labels = new.labels[:count]
    if old.labels[:count] == labels and len(set(labels)) > 1 and not old.has_gaps:
        return True
    return old.usual_traits <= new.traits.keys() and new.usual_traits <= old.traits.keys()
