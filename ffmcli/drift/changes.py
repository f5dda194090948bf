"""Compares rows with a model's profile, and words what has changed. docs/drift.md has the rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.drift.measuring import Figures, offset_figures
from ffmcli.drift.reference import Reference
from ffmcli.model.profile import CONSTANT, EMPTY, LOW, MEAN, UNSEEN
from ffmcli.rows.sample import Sample
from ffmcli.util.arrays import F64, Mask
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import quoted
from ffmcli.util.listeners import Listener

FEWEST_CELLS, FEWEST_ROWS = 10, 200  # to call a table's cells unseen; and for anything else
MOST, RISE = 0.5, 0.4  # a share of empty or unseen cells must pass the one, and rise by the other
NEARLY_ALL = 0.95  # of ids must be unseen, since new users are usual
ONE_VALUE, VARIED = 0.995, 0.75  # shares of the rows with the commonest value: now, and in training
FEWEST_EXPECTED, VANISHED = 12, 0.02  # rows with a common value; and the share of those that came
MANY_VALUES, MOST_SLICE_ROWS = 0.2, 5000  # see `Drift.is_slice`
FAR_SPREADS = 3  # standard deviations by which an offset's mean may move
MOST_WARNINGS, MOST_VALUES_NAMED = 8, 3
ColumnRecords = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Change:
    field: str
    kind: str  # empty, unseen, constant, vanished or shifted
    message: str
    values: frozenset[int] = frozenset()  # the ids that have vanished


@dataclass(frozen=True)
class Drift:
    reference: Reference
    figures: Figures
    rows: float  # that were measured; fewer if they have uneven weights
    all_rows: int
    offset: F64  # as in a profile

    @classmethod
    def of(
        cls,
        reference: Reference,
        sample: Sample,
        is_known: Mask,
        all_rows: int,
        weights: F64 | None = None,
    ) -> "Drift":
        rows = len(sample) if weights is None else weights.sum() ** 2 / (weights @ weights)
        figures = reference.meter.measure(sample, is_known, weights)
        return cls(reference, figures, rows, all_rows, offset_figures(sample))

    @cached_property
    def constant_fields(self) -> list[int]:
        usual = self.reference.profile.shares[:, CONSTANT]
        found = np.flatnonzero((self.figures.constant >= ONE_VALUE) & (usual < VARIED)).tolist()
        return [place for place in found if not self.reference.is_calendar(place)]

    @property
    def is_slice(self) -> bool:
        """Whether these are one user's candidates or the like, in which a context is constant."""
        usual = self.reference.profile.shares[self.constant_fields, CONSTANT]
        return len(usual) > 1 and usual.min() < MANY_VALUES and self.all_rows < MOST_SLICE_ROWS

    def is_unseen(self, place: int) -> bool:
        reference, share = self.reference, self.figures.unseen[place]
        usual = reference.profile.shares[place, UNSEEN]
        if share <= max(MOST, usual + RISE) or share * self.rows < FEWEST_CELLS:
            return False
        if not (reference.encoding or self.rows >= FEWEST_ROWS):
            return False
        common = reference.profile.value_shares[reference.common_values(place), MEAN]
        return bool(share > NEARLY_ALL or common.sum() > MOST or reference.is_estimate)

    def vanished(self, place: int) -> list[tuple[int, float]]:
        """The ids, with their shares in training."""
        profile, figures = self.reference.profile, self.figures
        own = np.flatnonzero(figures.places == place)
        found = dict(zip(figures.ids[own].tolist(), figures.shares[own].tolist(), strict=True))
        chosen = self.reference.common_values(place)
        each = zip(profile.values[chosen, 1].tolist(), profile.value_shares[chosen], strict=True)
        return [
            (id, float(shares[MEAN]))
            for id, shares in each
            if shares[LOW] * self.rows >= FEWEST_EXPECTED
            and found.get(id, 0) <= VANISHED * shares[LOW]
        ]

    def change(self, place: int) -> Change | None:
        reference, figures = self.reference, self.figures
        name, title = reference.names[place], reference.title(place)
        empty, usual = figures.empty[place], reference.profile.shares[place, EMPTY]
        has_many_rows = self.rows >= FEWEST_ROWS
        if empty > max(MOST, usual + RISE) or (empty >= ONE_VALUE and usual < VARIED):
            before = f"at most {usual:.0%}" if usual >= 0.005 else "hardly ever"
            message = f"{title} is empty in {empty:.0%} of the rows; in training, {before}"
            is_clear = has_many_rows or (reference.encoding and empty * self.rows >= FEWEST_CELLS)
            return Change(name, "empty", message) if is_clear and not self.is_slice else None
        if reference.is_calendar(place) or reference.was_constant(place) or self.is_slice:
            return None
        if self.is_unseen(place):
            message = f"{figures.unseen[place]:.0%} of {title} was unseen in training"
            return Change(name, "unseen", f"{message}; is it spelled as it was then?")
        if has_many_rows and place in self.constant_fields:
            own = np.flatnonzero(figures.places == place)
            value = reference.value_name(place, int(figures.ids[own[figures.shares[own].argmax()]]))
            message = f"{title} has one value in all rows, {value}, and varied in training"
            return Change(name, "constant", message)
        if has_many_rows and (gone := self.vanished(place)):
            named = [reference.value_name(place, id) for id, _ in gone[:MOST_VALUES_NAMED]]
            more = f" and {len(gone) - len(named)} more" if len(gone) > len(named) else ""
            message = (
                f"{title} no longer has {', '.join(named)}{more}, which "
                f"{min(sum(share for _, share in gone), 1):.0%} of the training rows had"
            )
            return Change(name, "vanished", message, frozenset(id for id, _ in gone))
        return None

    def offset_change(self) -> Change | None:
        encoding = self.reference.encoding
        (mean, spread, inside), usual = self.offset, self.reference.profile.offset
        usual_mean, usual_spread, usually_inside = usual
        if not (encoding and encoding.offset and usual_spread) or self.rows < FEWEST_ROWS:
            return None
        title = f"the offset, column {quoted(encoding.offset)},"
        if spread <= 1e-9 * usual_spread and not self.is_slice:
            message = f"{title} is {mean:.6g} in all rows, and varied in training"
            return Change(encoding.offset, "constant", message)
        if inside >= ONE_VALUE and usually_inside < MOST and not encoding.task.can_clip:
            message = f"{title} lies between 0 and 1, unlike in training; did predict lack --raw?"
            return Change(encoding.offset, "shifted", message)
        if abs(mean - usual_mean) > FAR_SPREADS * usual_spread:
            message = f"{title} has a mean of {mean:.3g}, and had {usual_mean:.3g} in training"
            return Change(encoding.offset, "shifted", message)
        return None

    @cached_property
    def changes(self) -> list[Change]:
        of_fields = map(self.change, range(len(self.reference.names)))
        return [*filter(None, [self.offset_change(), *of_fields])]

    def records(self) -> ColumnRecords:
        """For each field, by its name."""
        figures, usual = self.figures, self.reference.profile.shares.tolist()
        kinds = {change.field: change.kind for change in self.changes}
        return {
            name: {
                "change": kinds.get(name),
                "empty": round(figures.empty[place], 4),
                "unseen": round(figures.unseen[place], 4),
                "commonest": round(figures.constant[place], 4),
                "usual_empty": round(usual[place][EMPTY], 4),
                "usual_unseen": round(usual[place][UNSEEN], 4),
                "usual_commonest": round(usual[place][CONSTANT], 4),
            }
            for place, name in enumerate(self.reference.names)
        }


def warn_of(changes: list[Change], place: str, listener: Listener) -> None:
    for change in changes[:MOST_WARNINGS]:
        listener.warn(f"{place}: {change.message}")
    if others := changes[MOST_WARNINGS:]:
        listener.warn(f"{place}: {len(others)} more have changed; ffm eval --json lists them all")
