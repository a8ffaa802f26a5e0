"""Waiting for a bucket that is away.

s3fs and gcsfs try a request a few times, and cannot be given a time. So their file systems are
subclassed here, and whatever is built on one, a Zarr store or a scratch folder, waits with it.

Only a service that has answered is waited for, so that a wrong address fails as fast as ever. One
that was given up counts as unknown again, so that clearing up does not wait at each request.
"""

import asyncio
import functools
import logging
import math
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fsspec.asyn import sync_wrapper

from dask_dimred import settings
from dask_dimred.errors import causes, is_full_disk
from dask_dimred.private_names import coroutine_name, coroutine_of
from dask_dimred.storage import urls

logger = logging.getLogger(__name__)

# The other methods, such as `cat_ranges` and `exists`, are made of these.
READS = ("cat_file", "get_file", "info", "ls", "find")
WRITES = ("pipe_file", "put_file", "cp_file", "rm", "rm_file")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# By name, because botocore, aiohttp, requests and google-auth are optional, and share no type.
_BROKEN_CONNECTIONS = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ResponseParserError", "ClientConnectionError", "ClientPayloadError", "TransportError"),
}

_fences: set["Fence"] = set()
# The paths of the write under way. It may begin with a read, as `rm` does with a listing.
_writing: ContextVar[tuple[str, ...]] = ContextVar("writing", default=())


@dataclass(eq=False)
class Fence:
    """A context in which, after an outage, `check` must pass before each write below `path`.

    Another run may have taken this one for dead meanwhile, and its place with it.
    """

    path: str
    check: Callable[[], None]
    in_doubt: bool = False

    def __enter__(self) -> None:
        _fences.add(self)

    def __exit__(self, *_: object) -> None:
        _fences.discard(self)


async def _pass_fences(path: str) -> None:
    for fence in list(_fences):
        if fence.in_doubt and f"{path}/".startswith(f"{fence.path}/"):
            # The check blocks, and may need the loop's own threads.
            thread = ThreadPoolExecutor(1)
            checked = asyncio.wrap_future(thread.submit(fence.check))
            thread.shutdown(wait=False)
            await checked


def may_pass(error: BaseException) -> bool:
    """Tell a broken connection or an overtaxed server from an answer that will stay the same."""
    for each in causes(error):
        answer = getattr(each, "response", None)
        of_boto = answer.get("ResponseMetadata", {}) if isinstance(answer, dict) else {}
        status = of_boto.get("HTTPStatusCode") or getattr(each, "code", None)
        kinds = {kind.__name__ for kind in type(each).__mro__}
        if status in _PASSING_STATUSES or kinds & _BROKEN_CONNECTIONS:
            return not is_full_disk(error)
    return False


class _Patient:
    """What is added to a file system. Workers get the client's `seconds` with its pickle."""

    base: type
    seconds: float | None
    storage_args: tuple[Any, ...]
    storage_options: dict[str, Any]

    @functools.cached_property
    def service(self) -> str:
        """The same for the blocking file system and the one that Zarr uses."""
        # botocore rewrites `config_kwargs` in place, and they name no other service.
        ignored = ("asynchronous", "config_kwargs")
        options = sorted(at for at in self.storage_options.items() if at[0] not in ignored)
        return repr((self.base, self.storage_args, options))

    @property
    def patience(self) -> float:
        return self.seconds or settings.storage_timeout()

    def __reduce__(self) -> tuple[Any, ...]:
        how = self.base, self.storage_args, self.storage_options
        return _rebuilt, (*how, self.patience, self.service in urls.answered)


def _hear(service: str, token: object = None) -> None:
    """Note an answer. That to a request with a `token` is no news, and undoes no giving up."""
    if not token:
        urls.answered.setdefault(service, object())


def _insisting(request: Callable[..., Any], *, writes: bool) -> Callable[..., Any]:
    @functools.wraps(request)
    async def insist(self: _Patient, *given: Any, **options: Any) -> Any:
        pause, deadline, outer = _FIRST_PAUSE, math.inf, _writing.get()
        token = urls.answered.get(self.service)
        paths = tuple(at for at in given[:2] if isinstance(at, str)) if writes else outer
        while True:
            for path in paths:
                await _pass_fences(path)
            _writing.set(paths)
            try:
                result = await request(self, *given, **options)
            except FileNotFoundError:
                _hear(self.service, token)
                raise
            except Exception as error:
                if not may_pass(error):
                    raise
                for fence in list(_fences):
                    fence.in_doubt = True
                token = token or urls.answered.get(self.service)
                if time.monotonic() >= deadline:
                    urls.answered.pop(self.service, None)
                if not token or urls.answered.get(self.service) is not token:
                    raise
                if deadline == math.inf:
                    deadline = time.monotonic() + self.patience
                    _report(self.patience, int(time.monotonic() // 60))
                    logger.debug("The cause: %s", urls.public(error))
                spread = random.SystemRandom().uniform(pause / 2, pause)  # workers come back apart
                await asyncio.sleep(min(spread, deadline - time.monotonic()))
                if urls.answered.get(self.service) is not token:
                    raise  # its run has ended, and the next may be writing there
            else:
                _hear(self.service, token)
                return result
            finally:
                _writing.set(outer)
            pause = min(2 * pause, _LONGEST_PAUSE)

    return insist


@functools.lru_cache(maxsize=1)
def _report(seconds: float, _minute: int) -> None:
    """Speak once a minute, however many requests fail."""
    logger.warning(
        "Object storage does not answer. Trying for up to %g s (dimred.storage-timeout).", seconds
    )


@functools.cache
def _subclass(base: type, seconds: float | None) -> Any:
    members: dict[str, Any] = {"base": base, "seconds": seconds}
    for name in (*READS, *WRITES):
        insist = _insisting(coroutine_of(base, name), writes=name in WRITES)
        members |= {coroutine_name(name): insist, name: sync_wrapper(insist)}
    return type(base.__name__, (_Patient, base), members)


def _rebuilt(base: type, given: Any, options: Any, seconds: float | None, answered: bool) -> Any:
    filesystem = _subclass(base, seconds)(*given, **options)
    if answered:
        _hear(filesystem.service)
    return filesystem


def patient(filesystem: Any) -> Any:
    """Give the file system of a bucket as one that waits out an outage. Any other stays."""
    if isinstance(filesystem, _Patient) or not urls.is_bucket(filesystem.protocol):
        return filesystem
    settings.storage_timeout()  # a wrong value is refused now, and not in the outage
    how = type(filesystem), filesystem.storage_args, filesystem.storage_options
    return _rebuilt(*how, seconds=None, answered=False)
