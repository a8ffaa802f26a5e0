"""Making several requests at once, as each waits far longer for a bucket than it works."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from dask_dimred.storage.urls import interruptible

_Result = TypeVar("_Result")

MOST_AT_ONCE = 64
_MOST_BYTES_AHEAD = 2**24

# A call, and about the bytes that it brings.
Request = tuple[Callable[[], _Result], int]


class _Allowance:
    """What one thread has under way, with all that those requests have started in their turn."""

    def __init__(self) -> None:
        self._lock, self._requests, self._bytes = threading.Lock(), 1, 0  # one is its own

    def take(self, nbytes: int) -> bool:
        """Reserve room if there is some. A request of any size may be the only one with bytes."""
        with self._lock:
            too_large = nbytes and self._bytes and self._bytes + nbytes > _MOST_BYTES_AHEAD
            if too_large or self._requests == MOST_AT_ONCE:
                return False
            self._requests, self._bytes = self._requests + 1, self._bytes + nbytes
            return True

    def give_back(self, nbytes: int) -> None:
        with self._lock:
            self._requests, self._bytes = self._requests - 1, self._bytes - nbytes


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.allowance = _Allowance()

    def adopt(self, allowance: _Allowance) -> None:
        self.allowance = allowance


_this_thread = _OfThread()


def overlapped(
    requests: Iterable[Request[_Result]], *, remote: bool
) -> Generator[_Result, None, None]:
    """Yield the results in order. If the files are `remote`, later requests are under way.

    A task's calls share one allowance, also where a request makes others. One that finds no room
    is made by the thread that asks, so that nothing waits for room that its own caller holds.
    """
    if not remote:
        yield from (call() for call, _ in requests)
        return
    allowance = _this_thread.allowance
    pending: deque[tuple[Future[_Result], int]] = deque()

    def oldest() -> _Result:
        result = pending[0][0].result()
        allowance.give_back(pending.popleft()[1])
        return result

    pool = ThreadPoolExecutor(MOST_AT_ONCE, "dimred-request", _this_thread.adopt, (allowance,))
    try:
        with pool, interruptible():
            for call, nbytes in requests:
                while not (taken := allowance.take(nbytes)) and pending:
                    yield oldest()
                if taken:
                    pending.append((pool.submit(call), nbytes))
                else:
                    yield call()
            while pending:
                yield oldest()
    finally:
        for _, nbytes in pending:
            allowance.give_back(nbytes)
