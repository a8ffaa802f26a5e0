"""Inputs that are named by a pattern, such as "sst/*.nc".

Only `*` is special. The globs of fsspec and pathlib also read `[` and `?`, which occur in names.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fsspec

from dask_dimred.errors import InputError, MissingStoreError
from dask_dimred.io.locations import StorageOptions
from dask_dimred.storage import outages, urls


def _names_in(filesystem: Any, folder: str) -> list[str]:
    try:
        found = filesystem.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    own = filesystem.info(folder)["name"].strip("/") if len(found) == 1 else None  # of a file
    return [posixpath.basename(at.rstrip("/")) for at in found if at.strip("/") != own]


def _matches(filesystem: Any, folder: str, parts: list[str]) -> Iterator[str]:
    """Yield what exists below `folder` and fits the parts of a path."""
    if not parts:
        yield folder
        return
    part, top = parts[0], folder if folder.endswith("/") else f"{folder}/"
    if filesystem.exists(top + part):
        names = [part]
    elif "*" not in part:
        names = []
    else:
        rule = re.compile(".*".join(map(re.escape, part.split("*"))), re.DOTALL)
        # As in a shell, so that the drafts of rsync and the "._" files of macOS are left out.
        shown = (at for at in _names_in(filesystem, folder) if at[:1] != "." or part[:1] == ".")
        names = list(filter(rule.fullmatch, shown))
    for name in names:
        yield from _matches(filesystem, top + name, parts[1:])


def _expanded(location: Any, options: StorageOptions) -> list[Any]:
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    if "*" not in text or text.startswith(("http://", "https://")):
        return [location]
    text = text.removeprefix("file://")
    if "://" not in text:
        text = Path(text).expanduser().absolute().as_posix()
    start = text.rindex("/", 0, text.index("*")) + 1
    folder, parts = text[:start], list(filter(None, text[start:].split("/")))
    with urls.reaching(urls.public(text)):
        filesystem = outages.patient(fsspec.url_to_fs(folder, **urls.options_for(text, options))[0])
        if filesystem.exists(text):
            return [location]
        if "**" in parts:
            raise InputError(
                f"{urls.public(text)} has **, and a pattern goes down one folder for each /. "
                "Write */ for each level."
            )
        if found := sorted(_matches(filesystem, folder, parts)):
            return found
    raise MissingStoreError(f"There is no store that matches {urls.public(text)}. Check the path.")


def expand_patterns(given: Any, options: StorageOptions = None) -> list[Any]:
    """List one input or several, with the sorted matches of each pattern in its place."""
    each = given if isinstance(given, list | tuple) else [given]
    return [match for location in each for match in _expanded(location, options)]
