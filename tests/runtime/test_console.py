import io
import sys

import pytest
from rich.text import Text

from detector.runtime.console import console, progress, render
from detector.text import printable

NAME = "a\x1b]0;title\x07\x1b[2J\x9b31m\udce9 [red]猫"


def test_control_codes_are_spelt_out():
    assert printable(NAME + "\r\n\t") == "a\\x1b]0;title\\x07\\x1b[2J\\x9b31m\\udce9 [red]猫\\r\n\t"


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_no_name_commands_the_terminal_or_fails_to_print(encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
    monkeypatch.setattr(console, "quiet", False)
    monkeypatch.setattr(console, "_force_terminal", True)
    monkeypatch.setattr(console, "is_interactive", True)
    monkeypatch.setenv("TERM", "xterm")
    console.print(NAME, style="yellow")
    console.print(Text(NAME))
    with progress(NAME, 2) as advance:
        advance(1)
    for shown in (written.getvalue().decode(encoding), render(NAME)):
        assert "a\\x1b]0;title" in shown
        assert not any(code in shown for code in ("\x1b]", "\x1b[2J", "\x9b", "\x07"))
