"""Names from users' files, made safe to show."""

import re

# Control codes, but for tab and newline; and surrogates, which stand for the bytes of a name that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out the characters that would command a terminal or that UTF-8 cannot hold, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(name: str) -> str:
    """Returns a name as printable text with no line breaks, for a table or a caption."""
    return printable(name).replace("\n", r"\n").replace("\t", r"\t")


def counted(number: int, noun: str, ending: str = "s") -> str:
    """As in `1 image` and `2 images`."""
    return f"{number} {noun}{ending * (number != 1)}"


def duration(seconds: float) -> str:
    """To the precision that a forecast has."""
    if seconds < 90:
        return counted(round(seconds), "second")
    return counted(round(seconds / 60), "minute") if seconds < 7200 else f"{seconds / 3600:.1f} hours"
