"""The settings under `dimred` in `dask.config`.

The defaults live here and are never written into the configuration, so that importing the
package changes nothing global.
"""

import math
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import dask
from dask.utils import format_bytes, parse_bytes, parse_timedelta
from distributed.system import MEMORY_LIMIT

from dask_dimred.errors import InputError


def _positive(name: str, value: Any, parse: Callable[[Any], Any], example: str) -> float:
    try:
        amount = float(parse(value))
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError):
        amount = math.nan
    if not 0 < amount < math.inf:
        raise InputError(
            f"The setting dimred.{name} is {value!r}. Give a positive amount such as {example!r}."
        )
    return amount


def _size(name: str, default: int) -> int:
    value = dask.config.get(f"dimred.{name}", None)
    return default if value is None else math.ceil(_positive(name, value, parse_bytes, "500MB"))


def size_text(nbytes: int) -> str:
    """Write an amount as a setting would give it."""
    return format_bytes(nbytes)


def _choice(name: str, *options: str) -> str:
    value = dask.config.get(f"dimred.{name}", options[0])
    value = "off" if value is False else value  # YAML reads a bare `off` as a boolean
    if value not in options:
        raise InputError(f"The setting dimred.{name} is {value!r}. Use one of {list(options)}.")
    return value


def block_size() -> int:
    """Give the bytes up to which small chunks are merged into one block."""
    return _size("block-size", 64 * 2**20)


def largest_block() -> int:
    """Give the bytes beyond which the size of a matrix never makes its blocks grow."""
    return _size("block-size", sys.maxsize)


def memory_limit(sharing: int = 1) -> int:
    """Give the working memory of a process with no limit of its own, one of `sharing`."""
    return _size("memory-limit", MEMORY_LIMIT // (2 * sharing))


def scratch() -> str:
    """Give the folder or URL that holds temporary files."""
    chosen = dask.config.get("dimred.scratch", None) or dask.config.get("temporary-directory", None)
    return str(chosen or tempfile.gettempdir())


def scratch_options() -> dict[str, Any]:
    """Give what fsspec needs to open the scratch URL."""
    options = dask.config.get("dimred.scratch-options", None) or {}
    if not isinstance(options, dict):
        raise InputError("The setting dimred.scratch-options must map names to values.")
    return options


def _seconds(name: str, default: str) -> float:
    return _positive(name, dask.config.get(f"dimred.{name}", default), parse_timedelta, default)


def worker_timeout() -> float:
    """Give the seconds to wait while a cluster has no worker."""
    return _seconds("worker-timeout", "10 minutes")


def scheduler_timeout() -> float:
    """Give the seconds for which the command bears with a silent scheduler."""
    return _seconds("scheduler-timeout", "2 minutes")


def storage_timeout() -> float:
    """Give the seconds for which a request is tried again while a bucket is away."""
    return _seconds("storage-timeout", "5 minutes")


def resume() -> str | None:
    """Give the name under which fits keep their stages, if they do."""
    name = dask.config.get("dimred.resume", None)
    if name is None or name is False or name == "":
        return None
    if name is True or not isinstance(
        name, str | int
    ):  # Dask reads a variable of digits as a number
        raise InputError(f"The setting dimred.resume is {name!r}. Give a name such as 'atlas'.")
    return str(name)


def progress() -> str:
    """Say how progress is shown."""
    return _choice("progress", "auto", "bar", "log", "off")


def absent_chunks() -> str:
    """Say what to do when an input lacks some of its chunks."""
    return _choice("absent-chunks", "warn", "raise", "ignore")
