"""Pictures of explanations."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ffmcli.explain.explaining import ExactFinding, Finding
from ffmcli.scoring.plots import panels
from ffmcli.util.errors import printable, shortened

MOST_SHOWN, LONGEST_LABEL = 60, 60
MOST_CELLS = MOST_SHOWN * (MOST_SHOWN + 1) // 2  # the field pairs of a full heat map


def label(name: str) -> str:
    return shortened(printable(name), LONGEST_LABEL)


def bars(values: Sequence[tuple[str, float]], title: str, path: str) -> None:
    values = values[:MOST_SHOWN]
    lengths = [value for _, value in values]
    with panels(path, 1, (7.5, 1 + 0.26 * len(values))) as (panel,):
        panel.barh(range(len(values)), lengths, color=["C3" if v < 0 else "C0" for v in lengths])
        panel.set_yticks(range(len(values)), [label(name) for name, _ in values])
        panel.set(xlabel=title, ylim=(len(values) - 0.4, -0.6), axisbelow=True)
        panel.axvline(0, color="black", linewidth=0.8)
        panel.grid(axis="x", alpha=0.3)


def heat_map(findings: Sequence[Finding], path: str) -> None:
    """The fields with the strongest pairs come first."""
    totals: Counter[str] = Counter()
    for finding in findings:
        totals.update(dict.fromkeys(finding.names, finding.strength**2))
    places = {name: at for at, (name, _) in enumerate(totals.most_common(MOST_SHOWN))}
    grid = np.full((max(len(places), 1),) * 2, np.nan)
    for finding in findings:
        if places.keys() >= set(finding.names):
            row, column = (places[name] for name in finding.names)
            grid[row, column] = grid[column, row] = finding.strength
    side = 3.5 + 0.16 * len(places)
    with panels(path, 1, (side + 1.2, side)) as (panel,):
        panel.figure.colorbar(panel.imshow(grid, vmin=0), label="strength of the interaction")
        panel.set_xticks(range(len(places)), map(label, places), rotation=90)
        panel.set_yticks(range(len(places)), map(label, places))


def draw_ranking(findings: Sequence[Finding], by: str, path: str) -> None:
    # A heat map has no place for triples, nor for a pair twice.
    if by == "field-pair" and not any(isinstance(each, ExactFinding) for each in findings):
        heat_map(findings, path)
    elif by.startswith("field"):
        bars([(each.title, each.strength) for each in findings], "strength", path)
    else:
        means = [(f"{each.title} ({each.rows:,})", each.mean) for each in findings]
        bars(means, "mean contribution to the score (rows in brackets)", path)
