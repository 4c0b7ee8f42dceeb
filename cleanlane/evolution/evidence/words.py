"""Scores the evidence that a new column of keys, categories or text is a renamed old column.

Values that both columns have are strong evidence. Values that merely have the same pattern of letters and digits are
weak evidence.
"""

from cleanlane.evolution.evidence.likelihood import NO_EVIDENCE, STRONGEST, PairEvidence, is_numeric
from cleanlane.schema.fingerprints import FEWEST, Fingerprint

_FOR_SHARED_WORDS = 12  # The evidence if all words are shared.
_FOR_SHARED_FORMS = 3  # The evidence if all forms are shared.
_WITH_NOTHING_SHARED = -2


def of_words(old: Fingerprint, new: Fingerprint) -> PairEvidence:
    """Return the evidence that the text or key column `new` is the column `old` under another name.

    The evidence grows linearly with the share of frequent values (words) that the two columns have in common, and with
    the share of common forms. A form is a value's pattern of letters and digits, such as "a-9" for "pier-17".
    """
    if not (old.words and new.words):
        return NO_EVIDENCE
    shared_forms = len({*old.forms} & {*new.forms}) / len(new.forms)
    has_decimals = is_numeric(new) and any("." in form for form in new.forms)
    if has_decimals and not shared_forms:
        return PairEvidence(-2 * STRONGEST)

    fewer, more = sorted((len(old.words), len(new.words)))
    shared_words = len({*old.words} & {*new.words}) / fewer
    if is_numeric(new):  # small numbers are in many columns, so it takes the same set of them
        shared_words *= fewer / more
    weight = _FOR_SHARED_WORDS * shared_words + _FOR_SHARED_FORMS * shared_forms + _WITH_NOTHING_SHARED
    return PairEvidence(weight, is_inconclusive=is_numeric(new) and new.cells < FEWEST)
