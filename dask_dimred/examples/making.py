"""Putting an example in place, without touching anything that is there."""

import filecmp
import os
import tempfile
from pathlib import Path

from dask_dimred import methods, parameters
from dask_dimred.errors import InputError, OutputExistsError


def _holds(path: Path, made: Path) -> bool:
    """Tell whether a path has the same values. Results may have been added to it since."""
    if made.is_file():
        return path.is_file() and filecmp.cmp(made, path, shallow=False)
    chunks = (each for each in made.iterdir() if each.name not in ("zarr.json", ".zmetadata"))
    return all(_holds(path / each.name, each) for each in chunks)


def make_example(name: str, path: str | os.PathLike[str], *, seed: int = 0) -> Path:
    """Write a small data set to try the library on. Nothing is downloaded.

    Parameters
    ----------
    name : {"digits", "cells", "ocean", "vectors"}
        "digits" is a Zarr store of real handwritten digits. The others are simulated: "cells" is
        an AnnData store of sparse counts, "ocean" an xarray store of monthly sea temperatures, and
        "vectors" a Parquet file of embedding vectors with ids.
    path : str or path
        Where to write it, on a local disk. If this very example is there already, it is left as it
        is. Nothing is ever replaced.
    seed : int, default=0
        Another seed gives new samples of the same kind, such as more cells with the same genes.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> from dask_dimred import open_matrix
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     open_matrix(make_example("digits", f"{folder}/digits.zarr"), "images").shape
    (1797, 64)
    """
    parameters.check_choice("name", name, methods.EXAMPLES)
    whole = parameters.is_whole(seed) and seed >= 0
    parameters.require(whole, "seed", seed, "a whole number from 0")
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL. Write the example to a local path, and copy it there.")
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".dimred-", dir=path.parent) as folder:
        methods.load(f"examples.{name}.write")(made := Path(folder, path.name), seed)
        if not path.exists():
            made.rename(path)
        elif not _holds(path, made):
            raise OutputExistsError(
                f"{path} exists, and is not the example {name!r} with the seed {seed}. Choose "
                "another path, or remove it yourself."
            )
    return path
