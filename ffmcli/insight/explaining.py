"""Ranks what contributes to a model's scores, or takes one score apart."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64, I64
from ffmcli.core.errors import DataError, ModelError, OptionError
from ffmcli.core.events import Listener
from ffmcli.core.model import Model, predictions
from ffmcli.core.options import Options
from ffmcli.formats.naming import Naming, class_names
from ffmcli.formats.sources import Data, Reader
from ffmcli.insight.effects import Effects, Interactions
from ffmcli.insight.sampling import UNGROUPED_COST, Sample
from ffmcli.insight.unpacked import Unpacked
from ffmcli.training.scoring import Scoring

Names = tuple[str, ...]


@dataclass(frozen=True)
class Named:
    names: Names  # of a field or feature, or of a pair

    @property
    def title(self) -> str:
        return " with ".join(self.names)


@dataclass(frozen=True)
class Finding(Named):
    strength: float  # the root mean square over all rows, with 0 for those that lack it
    mean: float  # this and the rest are over the rows that have it
    lowest: float
    highest: float
    rows: int


@dataclass(frozen=True)
class Part(Named):
    contribution: float


@dataclass(frozen=True)
class Breakdown:
    baseline: float
    parts: list[Part]  # the largest first
    score: float
    prediction: float


def output_of(model: Model, class_name: str | None) -> int:
    names = class_names(model)
    if class_name is not None and not names:
        raise OptionError("--class is for models with --task multiclass")
    if names and class_name not in names:
        raise OptionError(f"each class has its own score; give --class one of {', '.join(names)}")
    return names.index(class_name) if class_name in names else 0


class Explainer:
    """Good for one `ranking` or `breakdown`. `row` counts from 1."""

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
    ) -> None:
        self.model, self.listener, self.naming = model, listener, Naming(model)
        self.by_field, self.by_pair = by.startswith("field"), by.endswith("pair")
        has_fields, has_pairs = model.vocabulary.has_fields, model.settings.model != "linear"
        if self.by_field and not has_fields:
            raise ModelError(f"--by {by} needs fields, and this model's data had none")
        if self.by_pair and not has_pairs:
            raise ModelError(f"--by {by} needs pairs, and a linear model has none")
        output, self.row = output_of(model, class_name), None if row is None else row - 1
        source = Reader(options, listener, model).open(data)

        def blocks() -> Iterator[Unpacked]:
            first = 0
            for scored in Scoring(model, options, listener, reads_labels=False).run(source):
                if self.row is not None and 0 <= self.row - first < len(scored.rows):
                    self.row_scores = scored.scores[[self.row - first]]
                yield Unpacked.of(scored, model.vocabulary, first)
                first += len(scored.rows)

        sample = Sample(sample_size, has_pairs * (1 if has_fields else UNGROUPED_COST), self.row)
        self.rows = sample.draw(blocks(), source.name)
        if not len(self.rows.features):
            raise DataError(f"{source.name} has no feature that the model knows")
        if len(self.rows) < sample.seen:
            listener.note(f"using {len(self.rows):,} of {sample.seen:,} rows; --sample takes more")
        self.effects = Effects(model, output, self.rows)
        self.units = self.effects.groups if self.by_field else self.effects.terms
        if not has_fields:  # its groups are a guess, and a feature may be in several
            self.units = self.rows.features

    def name(self, entry: int) -> str:
        field = int(self.rows.fields[entry])
        if self.by_field:
            return self.naming.fields[field]
        return self.naming.feature(int(self.rows.features[entry]), field)

    def interactions(self) -> Iterator[Interactions]:
        groups = int(self.effects.groups.max()) + 1
        for each in self.effects.interactions():
            done = 1 - (1 - each.groups[0] / groups) ** 2
            self.listener.progress("explaining", int(done * len(self.rows)), len(self.rows))
            yield each

    def strongest(self, entries: list[I64], values: F64, top: int) -> list[Finding]:
        """Sum up contributions, each of which belongs to one entry or to a pair."""
        units = np.sort([self.units[side] for side in entries], axis=0).astype(np.uint64)
        keys = units[0] << np.uint64(32) | units[-1]
        order = np.argsort(keys, kind="stable")  # and so by row
        keys, rows = keys[order], self.rows.row_of[entries[0][order]]
        new_key = np.append(True, keys[1:] != keys[:-1])
        new_row = np.flatnonzero(new_key | np.append(True, rows[1:] != rows[:-1]))
        by_row = np.add.reduceat(values[order], new_row)
        starts = np.append(np.flatnonzero(new_key[new_row]), len(by_row))
        strengths = np.sqrt(np.add.reduceat(by_row**2, starts[:-1]) / len(self.rows))
        findings = []
        for at in np.argsort(-strengths, kind="stable")[:top]:
            own, example = by_row[starts[at] : starts[at + 1]], order[new_row[starts[at]]]
            names = tuple(self.name(side[example]) for side in entries)
            mean, lowest, highest = float(own.mean()), float(own.min()), float(own.max())
            findings.append(Finding(names, float(strengths[at]), mean, lowest, highest, len(own)))
        return findings

    def ranking(self, top: int) -> list[Finding]:
        findings: list[Finding] = []
        for each in self.interactions():
            if self.by_pair:
                findings += self.strongest([each.left, each.right], each.values, top)
        if self.by_pair:
            return heapq.nlargest(top, findings, key=lambda finding: finding.strength)
        shares = self.effects.centred_main()[0] + self.effects.shared
        return self.strongest([np.arange(len(shares))], shares, top)

    def breakdown(self) -> Breakdown:
        row = int(np.searchsorted(self.rows.numbers, self.row or 0))
        totals: dict[Names, float] = {}

        def add(entries: list[I64], values: F64) -> None:
            for at in np.flatnonzero(self.rows.row_of[entries[0]] == row):
                names = tuple(self.name(side[at]) for side in entries)
                totals[names] = totals.get(names, 0) + float(values[at])

        for each in self.interactions():
            if self.by_pair:
                add([each.left, each.right], each.values)
        main, baselines = self.effects.centred_main()
        add([np.arange(len(main))], main if self.by_pair else main + self.effects.shared)
        parts = sorted((Part(*item) for item in totals.items()), key=lambda p: -abs(p.contribution))
        predicted = predictions(self.row_scores, self.model.settings.task)
        score, prediction = (
            float(each[0, self.effects.output]) for each in (self.row_scores, predicted)
        )
        return Breakdown(float(baselines[row]), parts, score, prediction)
