"""Evaluating LightGBM's trees in a compiled loop. It is faster than LightGBM, and spares its slow import.

It reads only what `Trees` trains: one output, NaN for what is missing, and feature 0 as the only category.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled

# The bits of a split's `decision_type`.
_IS_CATEGORICAL = 1
_MISSING_GOES_LEFT = 2
_HAS_SEEN_MISSING = 8  # otherwise NaN counts as 0

_BITS_IN_A_WORD = 32  # of a set of categories
_CASES_AT_ONCE = 256  # so that their features stay in the processor's cache


class _Nodes(NamedTuple):
    """The splits of all trees. A link of 0 or more is a split, and a link of ~n is leaf n."""

    roots: Ints  # a link for each tree
    feature: Ints
    threshold: Floats  # a larger value goes right. It is infinite for a split by category
    missing_goes_right: Mask
    category_goes_right: Mask  # [split, category]. The last category stands for all that no split names
    children: Ints  # [split, side]: links, the left one first
    leaves: Floats


@dataclass(frozen=True)
class Forest:
    """The trees of one model."""

    nodes: _Nodes
    gives_chances: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """From LightGBM's text format."""
        header, *sections = text.partition("end of trees")[0].split("\nTree=")
        trees = [dict(line.split("=") for line in section.splitlines() if "=" in line) for section in sections]
        words = max((len(words) for tree in trees for words in _category_sets(tree)), default=0)
        parts = []
        splits = 0
        leaves = 0
        for tree in trees:
            parts.append(_nodes_of(tree, splits, leaves, categories=words * _BITS_IN_A_WORD + 1))
            splits += len(parts[-1].feature)
            leaves += len(parts[-1].leaves)
        return cls(_Nodes(*map(np.concatenate, zip(*parts, strict=True))), gives_chances="objective=binary" in header)

    def predict(self, features: Floats) -> Floats:
        """The answer for each row of [case, feature]."""
        features = np.ascontiguousarray(features, dtype=np.float64)
        last_category = self.nodes.category_goes_right.shape[1] - 1
        category = np.minimum(features[:, 0], last_category).astype(np.int64)
        answers = np.zeros(len(features))
        cases, links, ends = np.empty((3, _CASES_AT_ONCE), dtype=np.int64)
        _add_up_leaves(self.nodes, features, category, cases, links, ends, answers)
        if self.gives_chances:
            _to_chances(answers)
        return answers


def _category_sets(tree: dict[str, str]) -> list[list[str]]:
    """For each split by category, the words of the bit set of those that go left."""
    words = tree.get("cat_threshold", "").split()
    bounds = list(map(int, tree.get("cat_boundaries", "").split()))
    return [words[start:stop] for start, stop in pairwise(bounds)]


def _nodes_of(tree: dict[str, str], first_split: int, first_leaf: int, categories: int) -> _Nodes:
    def numbers(name: str, dtype: type = np.int64) -> NDArray[Any]:
        return np.array(tree.get(name, "").split(), dtype=dtype)

    kind = numbers("decision_type")
    threshold = numbers("threshold", np.float64)
    is_categorical = (kind & _IS_CATEGORICAL) > 0
    missing_goes_right = np.where(kind & _HAS_SEEN_MISSING, (kind & _MISSING_GOES_LEFT) == 0, threshold < 0)

    category_goes_right = np.zeros((len(kind), categories), dtype=bool)
    sets = _category_sets(tree)
    for split in np.flatnonzero(is_categorical).tolist():
        words = np.array(sets[int(threshold[split])], dtype="<u4")
        category_goes_right[split] = np.unpackbits(words.view(np.uint8), count=categories, bitorder="little") == 0

    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    return _Nodes(
        roots=np.array([first_split if len(kind) else ~first_leaf]),
        feature=numbers("split_feature"),
        threshold=np.where(is_categorical, np.inf, threshold),
        missing_goes_right=missing_goes_right,
        category_goes_right=category_goes_right,
        children=np.where(children >= 0, children + first_split, children - first_leaf),
        leaves=numbers("leaf_value", np.float64),
    )


@compiled
def _add_up_leaves(
    nodes: _Nodes, features: Floats, category: Ints, cases: Ints, links: Ints, ends: Ints, answers: Floats
) -> None:
    """A block of cases goes down a tree together, level by level. So there is no branch for a processor to mispredict.

    `cases` and `links` list those that are still on their way, and `ends` has each one's last link.
    Indexes are made unsigned, which spares the test for a negative one.
    """
    for start in range(0, len(features), _CASES_AT_ONCE):
        size = min(_CASES_AT_ONCE, len(features) - start)
        block = features[start:]
        own_category = category[start:]
        for root in nodes.roots:
            for place in range(size):
                cases[place] = place
                links[place] = root
                ends[place] = root
            on_their_way = size if root >= 0 else 0
            while on_their_way:
                kept = 0
                for place in range(on_their_way):
                    case = np.uint64(cases[place])
                    split = np.uint64(links[place])
                    value = block[case, np.uint64(nodes.feature[split])]
                    goes_right = value > nodes.threshold[split]
                    goes_right |= math.isnan(value) & nodes.missing_goes_right[split]
                    goes_right |= nodes.category_goes_right[split, np.uint64(own_category[case])]
                    link = nodes.children[split, np.uint64(goes_right)]
                    ends[case] = link
                    cases[np.uint64(kept)] = case
                    links[np.uint64(kept)] = link
                    kept += link >= 0
                on_their_way = kept
            for place in range(size):
                answers[start + place] += nodes.leaves[~ends[place]]


@compiled
def _to_chances(scores: Floats) -> None:
    for case in range(len(scores)):
        scores[case] = 1 / (1 + math.exp(-scores[case]))
