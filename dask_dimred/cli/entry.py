"""Running a command, and turning its outcome into a message and an exit status."""

import contextlib
import importlib
import json
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dask_dimred.cli import start_up
from dask_dimred.cli.job import Job
from dask_dimred.cli.options import parse
from dask_dimred.cli.values import secrets_in
from dask_dimred.errors import InputError, QualityWarning, RunError, is_full_disk

if TYPE_CHECKING:
    from dask_dimred.cli.summary import Summary

logger = logging.getLogger("dask_dimred")

_INTERRUPTED = "Interrupted."


@contextlib.contextmanager
def _console() -> Iterator[logging.Handler]:
    """Send progress to stderr, and let SIGTERM clean up as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        handler = logging.StreamHandler(sys.stderr)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield handler


def _outcome(job: Job, summary: "Summary") -> tuple[int, object]:
    try:
        from dask_dimred.cli import commands, job_file, spelling

        if job.file is not None:
            job = job_file.read_job(job)
            summary.secrets = secrets_in(job.storage_options)
        summary.spell = spelling.Spelling(job)
        command = commands.plan if job.command == "plan" else commands.run
        if job.command == "demo":
            from dask_dimred.cli.demo import demo as command
        elif job.command == "example":
            from dask_dimred.cli.demo import example as command
        with warnings.catch_warnings():
            warnings.simplefilter("always", QualityWarning)  # the output's record must have them
            warnings.showwarning = summary.hear
            command(job, summary)
    except (InputError, RunError) as error:
        return 2 if isinstance(error, InputError) and not is_full_disk(error) else 1, error
    except KeyboardInterrupt:
        return 1, _INTERRUPTED
    except UnicodeEncodeError as error:
        return 2, f"The locale cannot spell {error.object!a}. Set PYTHONUTF8=1, and run again."
    except Exception as error:
        if is_full_disk(error):
            return 1, f"{error}. Make room in scratch storage and at the output, and run again."
        return 1, f"{type(error).__name__}: {error}"
    return 0, None


def _start_up(job: Job) -> None:
    """Import the commands, in ways that only a process of our own may be changed for."""
    with start_up.uncollected():
        if job.command not in ("plan", "example") and job.cluster.scheduler is None:
            start_up.prepare_workers()
        importlib.import_module("dask_dimred.cli.commands")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, or else the program's own, and give its exit status."""
    job = parse(argv)
    with _console() as handler:
        try:
            if argv is None:
                _start_up(job)
            from dask_dimred.cli.summary import Respelling, Summary
        except KeyboardInterrupt:
            print(f"dask-dimred: error: {_INTERRUPTED}", file=sys.stderr)
            return 1
        summary = Summary(job.command, secrets_in(job.storage_options))
        handler.setFormatter(Respelling(summary))
        with contextlib.redirect_stdout(sys.stderr):  # what `verbose` prints is progress too
            status, error = _outcome(job, summary)
        if argv is None:  # one more Ctrl-C would cut the clean-up short, and change the status
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    if job.json:
        print(json.dumps(summary.as_dict(status, error)), flush=True)
    elif not status or (job.command == "plan" and summary.lines):
        print(*summary.lines, sep="\n", flush=True)
    if status:
        summary.say("error", error)
    return status
