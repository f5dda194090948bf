"""Looks text up by its words, since ONNX can split text but can neither trim it nor fold its case.

Each word has a random code. A cell's hash is the sum of its codes, each times a number for its
place, so the spaces around and between the words do not count.
"""

from collections.abc import Mapping

import numpy as np

from ffmcli.export.onnx.graph import Graph
from ffmcli.model.terms.graph import Tensor
from ffmcli.native.cells import Match, normal_text
from ffmcli.util.formulas import ESCAPE, is_formula

SPACES = "\t", "\xa0", " "
CODES, MODULUS = 2**31, 2**44 - 17  # products fit in 64 bits, and sums are exact in a double
UNKNOWN_WORD = -1


def split(graph: Graph, cells: Tensor, separator: str) -> Tensor:
    """Add an axis of pieces, padded with empty ones. It is never of length 0."""
    ended = graph("StringConcat", cells, separator)
    return graph("StringSplit", ended, outputs=2, delimiter=separator)


def words_of(graph: Graph, cells: Tensor) -> Tensor:
    words = split(graph, cells, SPACES[0])
    for space in SPACES[1:]:
        words = split(graph, words, space)
        count = graph("ReduceProd", graph("Shape", words, start=-2))
        words = graph("Reshape", words, graph.side_by_side([graph("Shape", cells), count]))
    return words


def spellings_of(word: str, match: Match) -> tuple[str, set[str]]:
    """The word's normal form, and the spellings of it that the graph knows."""
    if match == Match.EXACT:
        return word, {word}
    normal = normal_text(word, match == Match.FOLDED)
    forms = {word, normal}
    if match == Match.FOLDED:
        cases = word.lower(), word.upper(), word.title(), word.capitalize()
        forms.update(form for form in cases if normal_text(form, True) == normal)
    return normal, forms


def look_up_text(
    graph: Graph, cells: Tensor, table: Mapping[str, int], default: int, match: Match
) -> Tensor:
    table = {ESCAPE + text: found for text, found in table.items() if is_formula(text)} | dict(
        table
    )
    split_texts = [
        [*filter(None, text.replace("\t", " ").replace("\xa0", " ").split(" "))] for text in table
    ]
    random, distinct = (
        np.random.default_rng(0),
        dict.fromkeys(w for each in split_texts for w in each),
    )
    unused = (random.choice(CODES - 1, len(distinct), replace=False) + 1).tolist()
    codes, by_normal_form = {"": 0}, {"": 0}
    for word, code in zip(distinct, unused, strict=True):
        normal, forms = spellings_of(word, match)
        codes |= dict.fromkeys(sorted(forms), by_normal_form.setdefault(normal, code))
    longest = max(map(len, split_texts), default=0)
    factors = [0, 1, *random.integers(2, CODES, longest).tolist()]
    hashes: dict[int, int] = {}
    twins = {}  # values that differ only in their spaces, which an exact match keeps apart
    for (text, found), words in zip(table.items(), split_texts, strict=True):
        own = filter(None, map(codes.__getitem__, words))
        total = sum(code * factor % MODULUS for code, factor in zip(own, factors[1:], strict=False))
        if hashes.setdefault(total, found) != found:
            twins[text] = found

    found_codes = graph.look_up(words_of(graph, cells), str, codes, UNKNOWN_WORD)
    places = graph("CumSum", graph.cast(graph("Greater", found_codes, 0), int), -1)
    weights = graph("Gather", factors, graph("Min", places, longest + 1))
    terms = graph("Mod", graph("Mul", graph("Max", found_codes, 0), weights), MODULUS)
    unknown_words = graph.sum(graph.cast(graph("Less", found_codes, 0), int), -1)
    cell_hashes = graph("Where", graph("Greater", unknown_words, 0), -1, graph.sum(terms, -1))
    result = graph.look_up(cell_hashes, int, hashes, default)
    if not twins:
        return result
    as_spelled = graph.look_up(cells, str, twins, -2)
    return graph("Where", graph("Equal", as_spelled, -2), result, as_spelled)
