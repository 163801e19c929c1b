"""Catching the signals with which a terminal or a scheduler asks a job to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from detector.runtime.ranks import STOP_SIGNALS


@contextmanager
def stop_signals_go_to(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Python gives signals to the main thread alone, so in any other this does nothing."""
    with ExitStack() as restore:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            previous = signal.getsignal(number) or signal.SIG_DFL  # None means that it was set outside Python.
            if (number.name, previous) != ("SIGHUP", signal.SIG_IGN):  # As under nohup.
                signal.signal(number, handler)
                restore.callback(signal.signal, number, previous)
        yield
