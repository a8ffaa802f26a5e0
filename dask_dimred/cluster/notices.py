"""Warnings about values that only a task meets, given in the process that asked for the work.

A worker sends them as events. Those share a stream with the news that a task has finished, so they
reach the client before the result does.
"""

import contextlib
import uuid
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import distributed

from dask_dimred.cluster.workers import active_client
from dask_dimred.errors import warn

# Other clients of the same scheduler have topics of their own.
_TOPIC = f"dimred-warnings-{uuid.uuid4().hex}"

_listening: weakref.WeakSet[distributed.Client] = weakref.WeakSet()
_waiting: dict[object, dict[str, None]] = {}


def _receive(message: str) -> None:
    if not (computations := list(_waiting.values())):
        warn(message)
    for messages in computations:
        messages[message] = None


def listen() -> None:
    """Have the active client, if there is one, pass on what its workers report."""
    if (client := active_client()) and client not in _listening:
        _listening.add(client)
        client.subscribe_topic(_TOPIC, lambda event: _receive(event[1]))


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

    def give(self) -> None:
        try:
            worker = distributed.get_worker()
        except ValueError:
            _receive(self.message)
        else:
            worker.log_event(self.topic, self.message)
