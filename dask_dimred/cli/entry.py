"""Running a command, and turning its outcome into a message and an exit status."""

import contextlib
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from dask_dimred.cli.options import build_parser
from dask_dimred.errors import InputError, RunError

logger = logging.getLogger("dask_dimred")


def _say(kind: str, message: object) -> None:
    print(f"dask-dimred: {kind}: {message}", file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", message)


@contextlib.contextmanager
def _console() -> Iterator[None]:
    """Send progress and warnings to stderr, and let SIGTERM clean up as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        handler = logging.StreamHandler(sys.stderr)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and give its exit status."""
    arguments = build_parser().parse_args(argv)
    try:
        with _console():
            from dask_dimred.cli import commands, demo

            home = demo if arguments.command == "demo" else commands
            getattr(home, arguments.command)(arguments)
    except (InputError, RunError) as error:
        _say("error", error)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _say("error", "Interrupted.")
        return 1
    except Exception as error:
        _say("error", f"{type(error).__name__}: {error}")
        return 1
    return 0
