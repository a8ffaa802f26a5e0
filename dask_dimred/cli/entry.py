"""Running a command, and turning its outcome into a message and an exit status."""

import contextlib
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from dask_dimred.cli.data_options import secrets_in
from dask_dimred.cli.options import parse
from dask_dimred.engine.remote import public
from dask_dimred.errors import InputError, RunError

logger = logging.getLogger("dask_dimred")


def _say(secrets: Sequence[str], kind: str, message: object) -> None:
    text = public(message)
    for secret in secrets:  # a service may quote them in its answer
        text = text.replace(secret, "***")
    print(f"dask-dimred: {kind}: {text}", file=sys.stderr)


@contextlib.contextmanager
def _console(say: Callable[[str, object], None]) -> Iterator[None]:
    """Send progress and warnings to stderr, and let SIGTERM clean up as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        handler = logging.StreamHandler(sys.stderr)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: say("warning", message)
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and give its exit status."""
    arguments = parse(argv)
    say = partial(_say, secrets_in(arguments))
    try:
        with _console(say):
            from dask_dimred.cli import commands, demo

            home = demo if arguments.command == "demo" else commands
            getattr(home, arguments.command)(arguments)
    except (InputError, RunError) as error:
        say("error", error)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        say("error", "Interrupted.")
        return 1
    except Exception as error:
        say("error", f"{type(error).__name__}: {error}")
        return 1
    return 0
