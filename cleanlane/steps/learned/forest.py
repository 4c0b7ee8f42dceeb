"""A compiled evaluator of LightGBM's trees, which is faster than LightGBM and spares its slow import.

The evaluator reads only the models that `Trees` trains. They have one output, use NaN for a missing value, and have
feature 0 as their only categorical feature.

The method is QuickScorer (Lucchese and others, 2015). A *case* is one row of features. A tree's leaves are bits, from
left to right. Every split is tested, and one that sends a case right clears the bits of the leaves on its left. The
lowest bit that remains is the case's leaf. The comparisons are independent of each other, so the processor can apply
one to several cases at once.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous

# The bits of a split's `decision_type`.
_IS_CATEGORICAL = 1
_MISSING_GOES_LEFT = 2
_HAS_SEEN_MISSING = 8  # otherwise NaN counts as 0

_BITS_IN_A_WORD = 32  # of a set of categories
_CASES_AT_ONCE = 128  # so that their features stay in the processor's cache
# Leaf n is the bit 2ⁿ. For n up to 35, 2ⁿ % 37 is unique, so it serves as the leaf's index. A tree may have 36 leaves.
_LEAF_SLOTS = 37


@dataclass(frozen=True)
class Forest:
    """The decision trees of one boosted model, stored as flat arrays that list the splits of one tree after another."""

    ends: Ints  # for each tree, the place after its last split
    feature: Ints
    threshold: Floats  # a larger value goes right. It is NaN for a split by category
    missing_goes_right: Mask
    category_goes_right: Mask  # [split, category]. The last category stands for all that no split names
    left_leaves: Ints  # the bits of the leaves under each split's left side
    leaves: Floats  # [tree, slot]
    gives_chances: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the forest that a model in LightGBM's text format describes."""
        header, *sections = text.partition("end of trees")[0].split("\nTree=")
        trees = [dict(line.split("=") for line in section.splitlines() if "=" in line) for section in sections]
        words = max((len(words) for tree in trees for words in _category_sets(tree)), default=0)
        parts = [_arrays_of(tree, categories=words * _BITS_IN_A_WORD + 1) for tree in trees]
        return cls(
            ends=np.cumsum([len(part["feature"]) for part in parts]),
            gives_chances="objective=binary" in header,
            **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
        )

    def predict(self, features: Floats) -> Floats:
        """Return the trees' prediction for each row of a [case, feature] matrix. A classifier gives probabilities."""
        answers = np.zeros(len(features))
        block = np.empty((features.shape[1], _CASES_AT_ONCE))
        category, ruled_out = np.empty((2, _CASES_AT_ONCE), np.int64)
        splits = self.feature, self.threshold, self.missing_goes_right, self.category_goes_right, self.left_leaves
        _add_up_leaves(contiguous(features), self.ends, *splits, self.leaves, block, category, ruled_out, answers)
        return 1 / (1 + np.exp(-answers)) if self.gives_chances else answers


def _category_sets(tree: dict[str, str]) -> list[list[str]]:
    """Return the categories that go left at each of a tree's categorical splits, as the 32-bit words of a bit set."""
    words = tree.get("cat_threshold", "").split()
    bounds = list(map(int, tree.get("cat_boundaries", "").split()))
    return [words[start:stop] for start, stop in pairwise(bounds)]


def _arrays_of(tree: dict[str, str], categories: int) -> dict[str, Any]:
    """Return one tree's part of each array of a `Forest`, by field name, given the tree's entries in LightGBM text."""

    def numbers(name: str, dtype: type = np.int64) -> NDArray[Any]:
        return np.array(tree.get(name, "").split(), dtype=dtype)

    kind = numbers("decision_type")
    threshold = numbers("threshold", np.float64)
    is_categorical = (kind & _IS_CATEGORICAL) > 0
    category_goes_right = np.zeros((len(kind), categories), dtype=bool)
    sets = _category_sets(tree)
    for split in np.flatnonzero(is_categorical).tolist():
        words = np.array(sets[int(threshold[split])], dtype="<u4")
        category_goes_right[split] = np.unpackbits(words.view(np.uint8), count=categories, bitorder="little") == 0

    left, right, values = numbers("left_child").tolist(), numbers("right_child").tolist(), numbers("leaf_value", float)
    left_leaves = np.zeros(len(kind), np.int64)
    leaves = np.zeros((1, _LEAF_SLOTS))

    def number_leaves(node: int, bit: int) -> int:
        """Give each leaf under a node its own bit, from `bit` upward and left to right, and return the next free bit.

        A negative `node` is a leaf, since LightGBM writes leaf n as ~n.
        """
        if node < 0:
            leaves[0, bit % _LEAF_SLOTS] = values[~node]
            return 2 * bit
        first_on_the_right = number_leaves(left[node], bit)
        left_leaves[node] = first_on_the_right - bit
        return number_leaves(right[node], first_on_the_right)

    assert len(values) < _LEAF_SLOTS, "each leaf needs a slot"
    number_leaves(0 if len(kind) else ~0, bit=1)
    return {
        "feature": numbers("split_feature"),
        "threshold": np.where(is_categorical, np.nan, threshold),
        "missing_goes_right": np.where(kind & _HAS_SEEN_MISSING, (kind & _MISSING_GOES_LEFT) == 0, threshold < 0),
        "category_goes_right": category_goes_right,
        "left_leaves": left_leaves,
        "leaves": leaves,
    }


@compiled
def _add_up_leaves(
    features: Floats,
    ends: Ints,
    feature: Ints,
    threshold: Floats,
    missing_goes_right: Mask,
    category_goes_right: Mask,
    left_leaves: Ints,
    leaves: Floats,
    block: Floats,
    category: Ints,
    ruled_out: Ints,
    answers: Floats,
) -> None:
    """Add to each case's entry in `answers` the values of the leaves that the case reaches, one leaf in each tree.

    A case is one row of `features`. Three arrays are scratch space: `block` holds some cases' features as [feature,
    case], and `category` and `ruled_out` hold one number for each of those cases. Indexes are made unsigned, which
    spares the test for a negative one.
    """
    for start in range(0, len(features), _CASES_AT_ONCE):
        size = min(_CASES_AT_ONCE, len(features) - start)
        for case in range(size):
            category[case] = min(int(features[start + case, 0]), category_goes_right.shape[1] - 1)
            ruled_out[case] = 0
            for place in range(features.shape[1]):
                block[place, case] = features[start + case, place]
        own_answers = answers[start:]
        for tree in range(len(ends)):
            for split in range(ends[tree - 1] if tree else 0, ends[tree]):
                values, limit, bits = block[feature[split]], threshold[split], left_leaves[split]
                if math.isnan(limit):
                    goes_right = category_goes_right[split]
                    for case in range(size):
                        ruled_out[case] |= bits * goes_right[np.uint64(category[case])]
                elif missing_goes_right[split]:
                    for case in range(size):
                        ruled_out[case] |= 0 if values[case] <= limit else bits
                else:
                    for case in range(size):
                        ruled_out[case] |= bits if values[case] > limit else 0
            for case in range(size):
                lowest_left = np.uint64(~ruled_out[case] & (ruled_out[case] + 1))
                own_answers[case] += leaves[tree, lowest_left % np.uint64(_LEAF_SLOTS)]
                ruled_out[case] = 0
