"""The one rule by which class names from two sources are matched."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def clean_name(name: object) -> str:
    """A class name with no spaces around it, and with accents spelt one way."""
    return unicodedata.normalize("NFC", str(name).strip())


def match_names(names: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    """The position in `known` of each name that has a match there.

    Names that are equal after cleaning match. Failing that, case is ignored, so that COCO's `car` is KITTI's `Car`,
    unless either side has two names that differ only by case: it tells those apart, so they must not be merged.
    """
    cleaned = {name: clean_name(name) for name in names}
    exact = {clean_name(name): position for position, name in enumerate(known)}
    caseless = {name.casefold(): position for name, position in exact.items()}
    own, theirs = (Counter(map(str.casefold, side)) for side in ({*cleaned.values()}, exact))
    return {
        name: exact.get(clean, caseless[clean.casefold()])
        for name, clean in cleaned.items()
        if clean in exact or own[clean.casefold()] == theirs[clean.casefold()] == 1
    }
