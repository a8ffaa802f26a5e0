"""Making several requests at once, as each waits far longer for a bucket than it works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from dask_dimred.storage.urls import interruptible

_Result = TypeVar("_Result")

_MOST_AT_ONCE = 32
_MOST_BYTES_AHEAD = 2**24

# A call, and about the bytes that it brings.
Request = tuple[Callable[[], _Result], int]


def overlapped(requests: Iterable[Request[_Result]], *, remote: bool) -> Iterator[_Result]:
    """Yield the results in order. If the files are `remote`, later requests are under way."""
    if not remote:
        yield from (call() for call, _ in requests)
        return
    pending: deque[tuple[Future[_Result], int]] = deque()
    with ThreadPoolExecutor(_MOST_AT_ONCE, "dimred-request") as pool, interruptible():
        for call, nbytes in requests:
            while len(pending) == _MOST_AT_ONCE or (
                pending and nbytes + sum(size for _, size in pending) > _MOST_BYTES_AHEAD
            ):
                yield pending.popleft()[0].result()
            pending.append((pool.submit(call), nbytes))
        while pending:
            yield pending.popleft()[0].result()
