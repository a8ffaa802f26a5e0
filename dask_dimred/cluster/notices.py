"""Warnings about values that only a task meets, given in the process that asked for the work.

A worker sends them as events. Those share a stream with the news that a task has finished, so they
reach the client before the result does.
"""

import contextlib
import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import distributed

from dask_dimred.cluster.workers import active_client
from dask_dimred.errors import warn

# Other clients of the same scheduler have topics of their own.
_TOPIC = f"dimred-warnings-{uuid.uuid4().hex}"

_listening: weakref.WeakSet[distributed.Client] = weakref.WeakSet()
_waiting: dict[object, dict[str, None]] = {}
_counting = threading.Lock()


class Share(NamedTuple):
    """What one `part` of the data adds to a `tally`, which warns when it reaches 1."""

    tally: str
    part: str
    amount: float


@dataclass
class _Tally:
    parts: set[str] = field(default_factory=set)
    total: float = 0.0

    def is_full_with(self, share: Share) -> bool:
        """Count each part once, however often its task runs."""
        if self.total < 1 and share.part not in self.parts:
            self.parts.add(share.part)
            self.total += share.amount
        return self.total >= 1


@lru_cache(256)
def _tally(name: str) -> _Tally:
    return _Tally()


def _receive(message: str, share: Sequence[Any] | None) -> None:
    with _counting:
        if share and not _tally(share[0]).is_full_with(Share(*share)):
            return
    if not (computations := list(_waiting.values())):
        warn(message)
    for messages in computations:
        messages[message] = None


def listen() -> None:
    """Have the active client, if there is one, pass on what its workers report."""
    if (client := active_client()) and client not in _listening:
        _listening.add(client)
        client.subscribe_topic(_TOPIC, lambda event: _receive(*event[1]))


@contextlib.contextmanager
def gathered() -> Iterator[None]:
    """Give each warning of a computation once, in this thread, when it has finished."""
    token = object()
    messages = _waiting[token] = {}
    try:
        yield
    finally:
        del _waiting[token]
    for message in messages:
        warn(message)


@dataclass(frozen=True)
class Notice:
    """A warning that is worded beforehand, and that a task gives if it finds the cause."""

    message: str
    topic: str = _TOPIC

    def give(self, share: Share | None = None) -> None:
        """Warn, or with a `share` add to the evidence that other tasks have found."""
        try:
            worker = distributed.get_worker()
        except ValueError:
            _receive(self.message, share)
        else:
            worker.log_event(self.topic, [self.message, share and list(share)])
