"""Finding the regions in the names of connections, such as V1-MT or L_V1_R_V1."""

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from counterbold.data.kinds.matrices.forms import Form, edge_regions, positions

SEPARATORS = ("<->", "--", "__", "_to_", "_x_", "_vs_", "~", "|", ":", "-", "–", ",", "_", ".", " ")
FEWEST_REGIONS = 4
MOST_OTHER_COLUMNS = 30  # such as scores, beside the connections

Pair = tuple[str, str]


class NamedEdges(NamedTuple):
    """How the columns of a table make up a vector of one triangle."""

    regions: list[str]
    form: Form
    columns: list[int]  # the column of each of the vector's entries


@lru_cache(maxsize=8)  # a cohort's files share their header
def parse_edge_names(names: tuple[str, ...]) -> NamedEdges | None:
    """Return the regions and the order of their pairs, if the names hold each pair once."""
    if len(names) < math.comb(FEWEST_REGIONS, 2):
        return None
    for separator in SEPARATORS:
        n_without = sum(separator not in name for name in names)
        if n_without <= min(MOST_OTHER_COLUMNS, len(names) / 2):
            edges = _as_triangle(_split_names(names, separator))
            if edges and len(names) - len(edges.columns) <= MOST_OTHER_COLUMNS:
                return edges
    return None


def _split_names(names: tuple[str, ...], separator: str) -> dict[int, Pair]:
    """Cut each name where both halves recur most, since regions' names may hold the separator."""
    pattern = re.compile(re.escape(separator))
    cuts = {
        i: [(name[: at.start()].strip(), name[at.end() :].strip()) for at in pattern.finditer(name)]
        for i, name in enumerate(names)
        if separator in name
    }
    counts = Counter(chain.from_iterable(chain.from_iterable(cuts.values())))

    def recurrence(pair: Pair) -> tuple[int, int]:
        return min(counts[pair[0]], counts[pair[1]]), -abs(len(pair[0]) - len(pair[1]))

    pairs = {i: max(candidates, key=recurrence) for i, candidates in cuts.items()}
    return {i: pair for i, pair in pairs.items() if recurrence(pair)[0] >= FEWEST_REGIONS - 1}


def _as_triangle(pairs: dict[int, Pair]) -> NamedEdges | None:
    """Keep the columns' order if it is a triangle's; any other becomes nilearn's."""
    regions = list(dict.fromkeys(chain.from_iterable(pairs.values())))
    column_of = {frozenset(pair): column for column, pair in pairs.items()}
    has_diagonal = frozenset(regions[:1]) in column_of
    lower = Form("lower_vector", len(regions), has_diagonal)
    if len(regions) < FEWEST_REGIONS or not len(pairs) == len(column_of) == lower.shape[0]:
        return None
    swapped = [regions[1], regions[0], *regions[2:]]  # the first pair may be written either way
    candidates = [
        NamedEdges(order, form, _columns_in(form, order, column_of))
        for form in (lower, lower._replace(name="upper_vector"))
        for order in (regions, swapped)
    ]
    if -1 in candidates[0].columns:
        return None
    return next((edges for edges in candidates if edges.columns == list(pairs)), candidates[0])


def _columns_in(form: Form, regions: list[str], column_of: dict[frozenset[str], int]) -> list[int]:
    """List the column of each entry of a vector of that form, or -1 if there is none."""
    index = positions(form)
    edges = zip(*(side.tolist() for side in edge_regions(len(regions))), strict=True)
    columns = np.empty(form.shape, int)
    columns[index.edges] = [
        column_of.get(frozenset((regions[i], regions[j])), -1) for i, j in edges
    ]
    if form.has_diagonal:
        columns[index.diagonal] = [column_of.get(frozenset([name]), -1) for name in regions]
    return list(columns.tolist())
