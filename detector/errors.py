"""The one error type for users' mistakes."""

import difflib
from collections.abc import Iterable


class DetectorError(Exception):
    """Something that the user can put right. The command line prints it with no traceback."""


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence naming the option nearest to a mistyped word, or all of them if none is near."""
    options = sorted(options)
    nearest = difflib.get_close_matches(word, options, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(options)}."


def require_choice(key: str, value: str, options: Iterable[str]) -> None:
    options = list(options)
    if value not in options:
        raise DetectorError(f"{key} cannot be '{value}'. {suggest(str(value), options)}")
