"""What storage must know of the process that it runs in, without knowing Dask.

`cluster/workers.py` replaces these answers with those of a worker or a client.
"""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from dask_dimred.errors import RunError


@dataclass
class Host:
    """`worker` names this process if it is one. `futures` gives the keys of those that it holds."""

    worker: Callable[[], str | None] = lambda: None
    futures: Callable[[], frozenset[object]] = frozenset

    @property
    def name(self) -> str:
        return self.worker() or f"This process on {socket.gethostname()}"


host = Host()


def cannot_see(who: str, what: str) -> RunError:
    return RunError(
        f"{who} cannot see {what}, or finds something else there. Use storage that every worker "
        "reaches by the same absolute path, and do not change it during a run."
    )
