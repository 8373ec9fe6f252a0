"""Show frames full-screen in a terminal."""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pyctl.observe.top import WIDTH, Frame, lines


def is_available() -> bool:
    return sys.stdout.isatty() and not Console().is_dumb_terminal


def show(frames: Iterable[Frame]) -> None:
    """Until the frames end. The key q does what Ctrl-C does."""
    console = Console()
    waiting = Text("Watching... (q quits)")
    with _quit_key(), Live(waiting, console=console, screen=True, auto_refresh=False) as live:
        live.refresh()
        for frame in frames:
            page = Text(no_wrap=True, overflow="crop")
            for line, heading in lines(frame, ascii_only=console.options.ascii_only):
                page.append(f"{line:<{WIDTH}}" if heading else line, "reverse" if heading else "")
                page.append("\n")
            live.update(page, refresh=True)


@contextmanager
def _quit_key() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    terminal = sys.stdin.fileno()
    saved = termios.tcgetattr(terminal)
    try:
        tty.setcbreak(terminal)
        threading.Thread(target=_interrupt_on_q, args=[terminal], daemon=True).start()
        yield
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, saved)


def _interrupt_on_q(terminal: int) -> None:
    with suppress(OSError):  # the terminal has gone
        while os.read(terminal, 1) not in (b"q", b""):
            pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
