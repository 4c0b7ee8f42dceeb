"""Evidence for keys, categories and text: words in common say much, and words of the same form a little."""

from cleanlane.evolution.evidence.likelihood import NO_EVIDENCE, STRONGEST, PairEvidence, is_numeric
from cleanlane.schema.fingerprints import FEWEST, Fingerprint

_FOR_SHARED_WORDS = 12  # if all are shared
_FOR_SHARED_FORMS = 3  # likewise
_WITH_NOTHING_SHARED = -2


def of_words(old: Fingerprint, new: Fingerprint) -> PairEvidence:
    """Linear in the share of words that the two have in common, and in the share of forms."""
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
