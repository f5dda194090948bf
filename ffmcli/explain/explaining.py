"""Ranks what contributes to a model's scores, or takes one score apart."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ffmcli.data.reader import Data, Reader
from ffmcli.explain.effects import Effects, Interactions
from ffmcli.explain.sampling import Sample
from ffmcli.model.model import Model
from ffmcli.model.trees.statistics import Cross
from ffmcli.model_io.naming import Naming, class_names, trees_of
from ffmcli.options.options import Options
from ffmcli.rows.rows import Source
from ffmcli.rows.unpacked import Unpacked
from ffmcli.scoring.predicting import Scoring
from ffmcli.util.arrays import F64, I64, Array, Mask, run_starts
from ffmcli.util.errors import DataError, ModelError, OptionError, shortened
from ffmcli.util.listeners import Listener

Names = tuple[str, ...]

# A finding before it is named. `entries` are one example: a pair, or one entry twice.
SUMMARY = np.dtype(
    [
        ("entries", "i8", 2),
        ("strength", "f8"),
        ("mean", "f8"),
        ("lowest", "f8"),
        ("highest", "f8"),
        ("rows", "i8"),
    ]
)
# What a line of the report takes on its way to being printed.
BYTES_PER_LINE, BYTES_PER_CHARACTER = 3000, 32
PLOT_BYTES = 56 << 20
CLASSES_SHOWN = 20
UNCERTAINTY, BASELINE, TREES = "(uncertainty)", "(baseline)", "(trees on the score)"
UNITS = "field", "field-pair", "feature", "feature-pair"


@dataclass(frozen=True)
class Named:
    suffix: ClassVar[str] = ""

    names: Names  # of a field or feature, or of a pair or triple

    @property
    def title(self) -> str:
        return " with ".join(map(shortened, self.names)) + self.suffix

    def record(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name != "names"}
        return {"name": " with ".join(self.names) + self.suffix, **figures}


@dataclass(frozen=True)
class Finding(Named):
    strength: float  # the root mean square over all rows, with 0 for those that lack it
    mean: float  # this and the rest are over the rows that have it
    lowest: float
    highest: float
    rows: int


@dataclass(frozen=True)
class Contribution(Named):
    contribution: float


@dataclass(frozen=True)
class ExactFinding(Finding):
    """From the statistics of a pair or triple, and not from vectors."""

    suffix = " (exact)"
    exact: bool = True


@dataclass(frozen=True)
class ExactContribution(Contribution):
    suffix = ExactFinding.suffix
    exact: bool = True


@dataclass(frozen=True)
class Breakdown:
    baseline: float
    parts: list[Contribution]  # the largest first
    score: float
    prediction: float


def output_of(model: Model, class_name: str | None) -> int:
    names = class_names(model)
    if class_name is not None and not names:
        raise OptionError("--class is for models with --task multiclass")
    if names and class_name not in names:
        shown = ", ".join(map(shortened, names[:CLASSES_SHOWN]))
        if len(names) > CLASSES_SHOWN:
            shown += f" and {len(names) - CLASSES_SHOWN:,} more"
        raise OptionError(f"each class has its own score; give --class one of {shown}")
    return names.index(class_name) if class_name in names else 0


class Explainer:
    """Call `ranking` or `breakdown`, once. `row` counts from 1."""

    def __init__(
        self,
        model: Model,
        data: Data,
        options: Options,
        listener: Listener,
        by: str,
        sample_size: int | None = None,
        row: int | None = None,
        class_name: str | None = None,
        plots: bool = False,
    ) -> None:
        self.model, self.listener, self.naming = model, listener, Naming(model)
        self.by_field, self.by_pair = by.startswith("field"), by.endswith("pair")
        has_fields, has_pairs = model.vocabulary.has_fields, model.settings.model.has_pairs
        if self.by_field and not has_fields:
            raise ModelError(f"--by {by} needs fields, and this model's data had none")
        if self.by_pair and not (has_pairs or trees_of(model)):
            raise ModelError(f"--by {by} needs pairs, and a linear model has none")
        output, self.row = output_of(model, class_name), None if row is None else row - 1
        reader = Reader(options, listener, model)
        self.memory = reader.memory
        self.memory.claim_working_space()
        if plots:
            self.memory.claim("drawing a picture", PLOT_BYTES, "leave out --plot")
        reader.check_options(source := reader.locate(data))
        if not isinstance(source, Source):
            source = reader.encoded(source)

        def blocks() -> Iterator[Unpacked]:
            first = 0
            scoring = Scoring(model, options, listener, reads_labels=False, memory=self.memory)
            for scored in scoring.run(source):
                if self.row is not None and 0 <= self.row - first < len(scored.rows):
                    self.row_scores = scored.scores[[self.row - first]]
                yield Unpacked.of(scored.rows, scored.block, model.vocabulary, first)
                first += len(scored.rows)

        sample = Sample(model, sample_size, self.row, self.memory)
        self.rows = sample.draw(blocks(), source.name)
        if not len(self.rows.features):
            raise DataError(f"{source.name} has no feature that the model knows")
        share = f"using {len(self.rows):,} of {sample.seen:,} rows"
        if sample.cut_by_memory:
            listener.warn(f"{share}; a higher --max-memory takes more")
        elif len(self.rows) < sample.seen:
            listener.note(f"{share}; --sample takes more")
        self.memory.claim("the sample", int(sample.row_bytes(self.rows).sum()))
        self.effects = Effects(model, output, self.rows)
        if not self.effects.is_centred:
            listener.note("too few different rows to centre on, so these are the model's own terms")
        self.units = self.effects.groups if self.by_field else self.effects.levels
        if not has_fields:  # a feature may be at several positions
            self.units = self.rows.features
        self.field_squares = np.zeros(len(self.effects.group_counts))  # summed squared strengths

    def name(self, entry: int) -> str:
        field = int(self.rows.fields[entry])
        if self.by_field:
            return self.naming.fields[field]
        return self.naming.feature(int(self.rows.features[entry]), field)

    def cross_names(self, cross: Cross, row: int) -> Names:
        """A column with several features in the row has them all in its name."""
        assert self.effects.crosses
        names = [self.naming.tree_columns[column] for column in cross]
        for at, column in enumerate(() if self.by_field else cross):
            entries = self.effects.crosses.entries_in(column, row)
            names[at] = " + ".join(map(self.name, entries)) or f"no {names[at]}"
        return self.hold_line(tuple(names))

    def check_report(self, lines: int) -> None:
        self.memory.check(f"a report of {lines:,} lines", BYTES_PER_LINE * lines, "lower --top")

    def hold_line(self, names: Names) -> Names:
        size = BYTES_PER_LINE + BYTES_PER_CHARACTER * sum(map(len, names))
        advice = "lower --top" if self.row is None else "choose a --by with fewer parts"
        self.memory.add("the report", size, advice)
        return names

    def interactions(self) -> Iterator[Interactions]:
        groups = self.effects.groups
        for each in self.effects.interactions():
            done = 1 - (1 - groups[each.left[-1]] / len(self.effects.group_counts)) ** 2
            self.listener.progress("explaining", int(done * len(self.rows)), len(self.rows))
            yield each

    def summaries(
        self, found: Interactions, top: int, floor: float = -1, fields: Mask | None = None
    ) -> Array:
        """The `top` fields, features or pairs that are stronger than `floor`, within `fields`."""
        left, right = (self.units[side].astype(np.uint64) for side in (found.left, found.right))
        keys = np.minimum(left, right) << np.uint64(32) | np.maximum(left, right)
        del left, right
        order = np.argsort(keys, kind="stable")  # and so by segment, then by row
        is_first = np.zeros(len(order), bool)
        is_first[run_starts(keys[order])] = is_first[run_starts(found.segments[order])] = True
        starts_row = is_first.copy()
        starts_row[run_starts(self.rows.row_of[found.left[order]])] = True
        by_row = np.add.reduceat(found.values[order], np.flatnonzero(starts_row))
        starts, examples = np.flatnonzero(is_first[starts_row]), order[is_first]
        strengths = np.sqrt(np.add.reduceat(by_row**2, starts) / len(self.rows))
        if self.by_field and self.by_pair:
            one, other = self.units[found.left[examples]], self.units[found.right[examples]]
            np.add.at(self.field_squares, one, strengths**2)
            np.add.at(self.field_squares, other, strengths**2 * (one != other))
        best = np.flatnonzero(strengths > floor)
        if fields is not None:
            for side in (found.left, found.right):
                best = best[fields[self.rows.fields[side[examples[best]]]]]
        best = best[np.lexsort((found.segments[examples[best]], -strengths[best]))[:top]]
        self.check_report(len(best))
        result = np.empty(len(best), SUMMARY)
        if len(best):
            result["entries"] = np.c_[found.left[examples[best]], found.right[examples[best]]]
            result["strength"] = strengths[best]
            result["rows"] = np.diff(starts, append=len(by_row))[best]
            result["mean"] = np.add.reduceat(by_row, starts)[best] / result["rows"]
            result["lowest"] = np.minimum.reduceat(by_row, starts)[best]
            result["highest"] = np.maximum.reduceat(by_row, starts)[best]
        return result

    def strongest_pairs(self, top: int, fields: Mask | None = None) -> Array:
        """Of all pairs, or of those within `fields`."""

        def merged() -> Array:
            joined = np.concatenate(held)
            return joined[np.argsort(-joined["strength"], kind="stable")[:top]]

        held, count, floor = [np.empty(0, SUMMARY)], 0, -1.0
        for each in self.interactions():
            found = self.summaries(each, top, floor, fields)
            held.append(found)
            count += len(found)
            self.check_report(min(count, top))
            if count >= 2 * top:
                held, count = [merged()], top
                floor = held[0]["strength"][-1]
        return merged()

    def findings(self, summaries: Array) -> list[Finding]:
        findings = []
        for entries, *figures in summaries.tolist():
            names = tuple(map(self.name, entries if self.by_pair else entries[:1]))
            findings.append(Finding(self.hold_line(names), *figures))
        return findings

    def exact_findings(self, top: int) -> Iterator[Finding]:
        if crosses := self.effects.crosses:
            found = crosses.strongest(top, self.by_field)
            for cross, row, figures in heapq.nlargest(top, found, key=lambda each: each[2][0]):
                yield ExactFinding(self.cross_names(cross, row), *figures)

    def tree_parts(self, row: int) -> Iterator[Contribution]:
        """Those that belong to no entry."""
        if not (crosses := self.effects.crosses):
            return
        lacking = 0 if self.by_pair else self.effects.lacking[row]
        yield Contribution((TREES,), float(crosses.rest[row] + lacking))
        for cross, effects in crosses.effects.items() if self.by_pair else ():
            yield ExactContribution(self.cross_names(cross, row), float(effects[row]))

    def ranking(self, top: int) -> list[Finding]:
        if self.by_pair:
            found = [*self.findings(self.strongest_pairs(top)), *self.exact_findings(top)]
            return sorted(found, key=lambda finding: -finding.strength)[:top]
        deque(self.interactions(), maxlen=0)
        shares = self.effects.centred_main()[0] + self.effects.shared
        entries, segments = np.arange(len(shares)), np.broadcast_to(0, len(shares))
        return self.findings(self.summaries(Interactions(entries, entries, segments, shares), top))

    def pairs_of_leading_fields(self, count: int) -> list[Finding]:
        """After a ranking of field pairs: all pairs of the `count` fields that interact most."""
        fields = np.zeros(len(self.field_squares), bool)
        fields[np.argsort(-self.field_squares, kind="stable")[:count]] = True
        return self.findings(self.strongest_pairs(count**2, fields))

    def breakdown(self) -> Breakdown:
        row = int(np.searchsorted(self.rows.numbers, self.row or 0))
        totals: dict[Names, float] = {}

        def add(entries: list[I64], values: F64) -> None:
            for at in np.flatnonzero(self.rows.row_of[entries[0]] == row):
                names = tuple(self.name(side[at]) for side in entries)
                if names not in totals:
                    totals[self.hold_line(names)] = 0
                totals[names] += float(values[at])

        for each in self.interactions():
            if self.by_pair:
                add([each.left, each.right], each.values)
        main, baselines = self.effects.centred_main()
        add([np.arange(len(main))], main if self.by_pair else main + self.effects.shared)
        parts = [Contribution(*item) for item in totals.items()]
        parts += self.tree_parts(row)
        predicted = self.model.settings.task.predictions(self.row_scores)
        score, prediction = (
            float(each[0, self.effects.output]) for each in (self.row_scores, predicted)
        )
        settings = self.model.settings
        if self.model.columns > settings.outputs and settings.task.is_classification:
            # The mean of the draws' probabilities is nearer to a half than their mean score says.
            explained = float(baselines[row]) + sum(totals.values())
            parts.append(Contribution((UNCERTAINTY,), score - explained))
        parts.sort(key=lambda part: -abs(part.contribution))
        return Breakdown(float(baselines[row]), parts, score, prediction)
