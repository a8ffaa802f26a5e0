"""From a path, a URL or a store object to a store, and whether two of them overlap."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ZipStore

from dask_dimred.errors import InputError, MissingStoreError, OutputExistsError, warn
from dask_dimred.io.parquet.store import is_named_parquet, parquet_file, parquet_folder
from dask_dimred.storage import stores, urls
from dask_dimred.storage.array_files.store import SUFFIXES, FileStore
from dask_dimred.storage.input_file import InputFile
from dask_dimred.storage.unlisted import readable

Location: TypeAlias = str | os.PathLike[str] | Store
StorageOptions: TypeAlias = Mapping[str, Any] | None

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def _no_store(given: Any) -> str:
    kind = type(given).__name__
    if kind == "AnnData":
        return "An AnnData is no store. Give the path of its .h5ad file or Zarr store."
    if kind in ("DataArray", "Dataset"):
        return (
            f"A {kind} is no store. Give a path, a URL or a Zarr store. To open several as one, "
            "join their variables with xarray.merge, or their times with xarray.concat."
        )
    return f"{given!r:.60} is no store. Give a path, a URL or a Zarr store."


def _resolve(location: Location, options: StorageOptions, *, read_only: bool) -> Store | Path:
    """Give an absolute path for a local place, since workers have other working folders."""
    if isinstance(location, Store):
        if read_only and type(location) is ZipStore and location.read_only:
            return location.path.resolve()
        return stores.folder_of(location) or stores.patient(location)
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise InputError(_no_store(location))
    text = os.fspath(location).removeprefix("file://")
    if "://" not in text:
        return Path(text).expanduser().resolve()
    options = urls.options_for(text, options)
    try:
        store = FsspecStore.from_url(text, storage_options=options, read_only=read_only)
    except (ImportError, TypeError, ValueError) as error:
        protocol = text.partition("://")[0]
        raise InputError(f"Cannot open a {protocol}:// URL: {urls.public(error)}") from None
    return stores.patient(store)


def _named_as_file(location: Location, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    return not isinstance(location, Store) and urls.public(location).lower().endswith(suffixes)


def _file_at(location: Location, found: Store | Path, options: StorageOptions) -> InputFile | None:
    if isinstance(found, Path):
        return InputFile.on_disk(found) if found.is_file() else None
    named = _named_as_file(location) or (isinstance(location, str) and is_named_parquet(location))
    return InputFile.at_url(str(location), options) if named else None


def open_input(location: Location, options: StorageOptions = None) -> tuple[Store, str]:
    """Open a store for reading, and give the path of its root."""
    found = _resolve(location, options, read_only=True)
    if file := _file_at(location, found, options):
        inner = found if isinstance(found, Store) else LocalStore(found, read_only=True)
        if table := parquet_file(inner, file):
            return table, ""
        if shown := FileStore.of(file):
            return shown, ""
        if file.remote or not zipfile.is_zipfile(file.path):
            raise InputError(
                f"{file.address} is a file, and not a whole zip, nor Parquet, HDF5, netCDF or "
                ".npy. Give one of those, or the folder of a Zarr store."
            )
    if isinstance(found, Store) or found.is_dir():
        folder = readable(found) if isinstance(found, Store) else LocalStore(found, read_only=True)
        return parquet_folder(folder, location, options) or folder, ""
    if not file:
        raise MissingStoreError(f"There is no store at {found}. Check the path.")
    store = stores.anchored(ZipStore(found, mode="r"))
    # Zipping a folder, as people do, puts the store one level down.
    top = [name for name in stores.children(store, "") if name != "__MACOSX"]
    return store, top[0] if len(top) == 1 and stores.children(store, top[0]) else ""


def open_output(location: Location, options: StorageOptions = None) -> Store:
    """Name a store for writing. Nothing is created yet."""
    found = _resolve(location, options, read_only=False)
    if file := _file_at(location, found, options):
        if file.address.endswith(".h5ad"):
            raise OutputExistsError(
                f"{file.address} is a file, and stays: only Zarr is changed in place. Choose "
                "another output path, or make Zarr of it with AnnData's write_zarr."
            )
        raise OutputExistsError(
            f"{file.address} is a file, and stays: results are written as a folder. Give an output "
            "path that ends in .zarr."
        )
    if _named_as_file(location, SUFFIXES + _TEXT_SUFFIXES):
        warn(f"{urls.public(location)} will be a folder of Zarr. End its name in .zarr.")
    if isinstance(found, Path):
        zipped, store = found.suffix == ".zip", LocalStore(found)
    else:
        zipped, store = stores.is_zip(found), found  # type: ignore[assignment]
    if zipped:
        raise InputError("Workers cannot write one zip together. Write a folder, and zip it after.")
    if getattr(location, "read_only", False):
        raise InputError(f"The store {stores.address(store)} is read-only. Open it for writing.")
    return store


def _lies_within(inner: str, outer: str) -> bool:
    if f"{inner}/".startswith(f"{outer.rstrip('/')}/"):
        return True
    # Names differ for one folder on a disk that ignores case, or that is mounted twice.
    local = Path(outer).is_absolute() and Path(outer).exists()
    lineage = (Path(inner), *Path(inner).parents)
    return local and any(folder.exists() and folder.samefile(outer) for folder in lineage)


def check_apart(role: str, address: str, others: Iterable[tuple[str, str]]) -> None:
    """Refuse a place to write that is, holds or lies inside any of the (role, address) pairs."""
    for other_role, other in others:
        inside, around = _lies_within(address, other), _lies_within(other, address)
        if inside or around:
            relation = "is" if inside and around else "lies inside" if inside else "holds"
            raise InputError(
                f"The {role} {address} {relation} the {other_role} {other}. Choose a place that "
                "does not overlap it."
            )
