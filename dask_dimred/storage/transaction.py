"""What every write of a result has in common: a claim, drafts, and a commit or nothing."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import TracebackType
from typing import Self

from zarr.abc.store import Store

from dask_dimred.errors import InputError, OutputExistsError, RunError, is_full_disk
from dask_dimred.storage import stores
from dask_dimred.storage.locks import Claim


@contextlib.contextmanager
def refusing(where: str, remedy: str) -> Iterator[None]:
    """Refuse a place that cannot be written. A full disk is a fault, which may pass."""
    try:
        yield
    except OutputExistsError:
        raise
    except OSError as error:
        kind = RunError if is_full_disk(error) else InputError
        raise kind(f"Cannot write {where}: {error}. {remedy}") from error


class Transaction(ABC):
    """A context in which changes to `path` in a store are drafted. They count if it succeeds."""

    def __init__(self, store: Store, path: str, overwrite: bool) -> None:
        self._store, self._claim, self.overwrite = store, Claim(store, path), overwrite
        self.address = stores.join_keys(stores.address(store), path)

    @abstractmethod
    def _begin(self, ending: contextlib.ExitStack) -> None:
        """Take the claim and clear up after a killed run. `ending` runs whatever the outcome."""

    @abstractmethod
    def _commit(self) -> None:
        """Put the drafts in place, or else leave all as it was."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as ending:
            self._begin(ending)
            self._ending = ending.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._ending:
            try:
                if error is None:
                    self._commit()
            except OutputExistsError:
                raise
            except OSError as failure:
                raise RunError(
                    f"Cannot write in {self.address}: {failure}. Check the free space and the "
                    "permissions there, and run again."
                ) from failure
