"""Listing Parquet files, and reading runs of their rows as a stream of small batches."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from dask_dimred.cluster.workers import StoreSignature
from dask_dimred.errors import InputError, RunError, optional
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import outages, urls
from dask_dimred.storage.input_file import InputFile, stamp_of

# What pyarrow reads of a column at a time. Without it, it takes the column's whole row group.
BUFFER = 2**20


def arrow(module: str = "") -> Any:
    return optional(f"pyarrow.{module}".rstrip("."), "parquet", "Parquet")


def files_below(location: Any, options: Mapping[str, Any] | None) -> dict[str, InputFile]:
    """Give every file in a folder, at any depth, by its path there."""
    text, found = os.fspath(location).removeprefix("file://"), {}
    if "://" not in text:
        top = Path(text).expanduser().resolve()
        for folder, _, names in os.walk(top, followlinks=True):
            for path in (Path(folder, name) for name in names):
                with contextlib.suppress(FileNotFoundError):  # such as the note of a run
                    found[path.relative_to(top).as_posix()] = InputFile.on_disk(path)
        return found
    with contextlib.suppress(FileNotFoundError), urls.reaching(urls.public(text)):
        filesystem, root = fsspec.url_to_fs(text, **urls.options_for(text, options))
        filesystem, root = outages.patient(filesystem), f"{root.rstrip('/')}/"
        for at, info in filesystem.find(root, detail=True).items():
            if at.startswith(root) and not at.endswith("/"):
                address = urls.public(filesystem.unstrip_protocol(at))
                found[at.removeprefix(root)] = InputFile(address, at, stamp_of(info), filesystem)
    return found


@dataclass(frozen=True)
class FileSignature(StoreSignature):
    """A worker tells that it sees a Parquet input by the size and the version of one file."""

    file: InputFile

    def is_visible(self) -> bool:
        return self.file.current_stamp() == self.file.stamp


@dataclass(frozen=True)
class File:
    """One Parquet file, as it was listed. It is small, and travels in task graphs.

    Attributes
    ----------
    name : str
        Its path within the folder, or "" if the input is this file.
    edges : ndarray of int
        The row at which each row group starts, and the number of rows.
    """

    stored: InputFile
    name: str = field(compare=False)
    edges: Array = field(compare=False, default_factory=lambda: np.zeros(1, int))

    @property
    def label(self) -> str:
        return self.stored.address

    @property
    def n_rows(self) -> int:
        return int(self.edges[-1])

    @contextlib.contextmanager
    def _explained(self, where: str) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"Cannot read {self.label}: {error}. Check its permissions.") from None
        except (OSError, EOFError, arrow().ArrowException) as error:
            raise InputError(
                f"{self.label} is cut short, damaged or no Parquet file{where}: "
                f"{str(error).strip().rstrip('.')}. Restore it, or wait until it is written."
            ) from error

    @property
    def footer(self) -> Any:
        """pyarrow's `FileMetaData`. The last few are kept, as one may list many row groups."""
        return _footer(self)

    def batches(
        self, columns: Sequence[str], rows: slice, height: int
    ) -> Iterator[tuple[int, Any]]:
        """Yield a range of rows in batches of at most `height`, each after its first row's number.

        A row group can only be read from its start, so the rows before the range are decoded too.
        """
        starts, stops = self.edges[:-1], self.edges[1:]
        groups = np.flatnonzero((starts < rows.stop) & (rows.start < stops) & (starts < stops))
        at, footer = int(starts[groups[0]]), self.footer
        with self._explained(""), self.stored.opened() as source:
            how = {"metadata": footer, "buffer_size": BUFFER, "page_checksum_verification": True}
            reader = arrow("parquet").ParquetFile(source, pre_buffer=False, **how)
            stream = reader.iter_batches(height, groups.tolist(), columns, use_threads=False)
            while at < rows.stop:
                with self._explained(f", in the {height:,} rows from row {at:,}"):
                    if (batch := next(stream, None)) is None:
                        raise OSError("it has fewer rows than its footer says")
                first, stop = max(at, rows.start), min(at + len(batch), rows.stop)
                if first < stop:
                    yield first, batch.slice(first - at, stop - first)
                at += len(batch)


@lru_cache(maxsize=8)
def _footer(file: File) -> Any:
    with file._explained(""), file.stored.opened() as source:
        return arrow("parquet").read_metadata(source)


class Table:
    """Files one below the other."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self.starts = np.cumsum([0, *(file.n_rows for file in files)])
        self.n_rows = int(self.starts[-1])

    @property
    def edges(self) -> Array:
        """The row at which each row group starts, empty ones aside, and the number of rows."""
        pairs = zip(self.files, self.starts, strict=False)
        return np.unique(np.hstack([0, *(file.edges + start for file, start in pairs)]))

    def parts(self, rows: slice) -> Iterator[tuple[File, slice]]:
        """Yield the files that hold a range of rows, each with its own part of the range."""
        first = int(self.starts.searchsorted(rows.start, "right")) - 1
        for number in range(first, int(self.starts.searchsorted(rows.stop))):
            file, start = self.files[number], int(self.starts[number])
            yield file, slice(max(rows.start - start, 0), min(rows.stop - start, file.n_rows))
