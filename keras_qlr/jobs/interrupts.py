"""Ending a job with KeyboardInterrupt, wherever a Ctrl-C finds it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["interruptible"]


@contextmanager
def interruptible() -> Iterator[None]:
    """TensorFlow turns a Ctrl-C that arrives inside its own code into another error."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    # A program that ignores Ctrl-C, or handles it itself, goes on doing so.
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = False

    def note(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, note)
    try:
        yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
