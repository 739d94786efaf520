"""The process around a command: Ctrl-C, closed streams, and the exit status after a failure.

It imports next to nothing, so that it is in charge before the slow imports start.
"""

import gc
import os
import signal
import sys
from typing import NoReturn

from opscope.cli import exit_status


def entry_point() -> NoReturn:
    """Run the process's command line, and exit."""
    received = _note_interrupts()
    _reopen_closed_streams()
    # A command makes many objects and little garbage, so frequent collections only cost time.
    gc.set_threshold(1_000_000)
    try:
        from opscope.cli.main import main

        exit_code = main()
    except (Exception, KeyboardInterrupt):
        if not received:
            sys.excepthook(*sys.exc_info())
        exit_code = exit_status.BAD_INPUT  # Python's own would be 1, which means a finding
    # An extension module that is interrupted while it loads raises ImportError instead.
    if received and exit_code != exit_status.OK:
        exit_code = exit_status.INTERRUPTED
    if "h5py" not in sys.modules:  # HDF5 crashes at exit over a failed file that was never collected
        gc.freeze()  # spares the collection at exit
    raise SystemExit(exit_code)


def _note_interrupts() -> list[int]:
    """Returns a list that gets an item at each Ctrl-C."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a shell's background job
        signal.signal(signal.SIGINT, interrupt)
    return received


def _reopen_closed_streams() -> None:
    """Each gets the null device, or the next file that is opened would get what a runtime prints."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w", encoding="utf-8"))  # noqa: SIM115
