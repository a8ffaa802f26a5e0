"""Respelling a message for the user of the command: with flags, or with the keys of a job file.

The package words its messages for Python, and the command its own with flags. Only the finished
text is respelled, so it does not matter whether that comes from a worker or from an earlier run.

An argument is known by its name. One that is also a plain word, such as key, counts only as
`key`, as key='X', or where "key is" opens a sentence. Names from the user's data are safe in
quotes or within a path. A sentence such as "See empty_features_." is for Python alone.
"""

import ast
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dask_dimred.cli.job import OPTIONS, Job, flag_of
from dask_dimred.cli.steps import flags_of, parameters_of

_KEYS = {name: f"{table}.{name}" for table, options in OPTIONS.items() for name in options}
_OPTIONS = {name: option for options in OPTIONS.values() for name, option in options.items()}
_PLACES = {"INPUT": "input.store", "OUTPUT": "output.store"}

_VERBATIM = r"""
    (?<!\w)'[^']*' | (?<!\w)"[^"]*" | `dask-dimred[^`]*` | Did\ you\ mean\ [^?]*\? | --param\ \S+
"""
_VALUE = r"'[^']*' | \[[^][]*] | \([^()]*\) | True | False | None | -?\d+(\.\d+)?(e[-+]?\d+)?"
_ARGUMENT = r"""
    \w+(?==|`) | [a-z]\w*[_\d]\w* | (?:(?<![^`])|(?<=[.:]\ ))[a-z]+(?=\ is\ )
"""
_MENTION = rf"""
    (?P<attribute>\ See\ \w+_\.)
    | (?P<verb>\b[Pp]ass\ )? (?<![^\s(]) (?:
        (?P<flag>--[a-z0-9-]+)
        | (?P<place>INPUT|OUTPUT)
        | (?P<data>(?<!\bits\ )(?<!\bthe\ )(?<!\bno\ )X(?!\ -?\d) | y(?=\ (?:has|is|holds|m\w+)\ ))
        | (?P<the>[Tt]he\ setting\ )? dimred\.(?P<setting>[a-z-]+)
        | (?P<tick>`)? (?P<name>{_ARGUMENT}) (?:=(?P<value>{_VALUE}))? (?(tick)`)
    ) (?![\w/=[-]|[.:]\w)
"""
_NO_VALUE: Any = object()


def _paths_with_spaces(job: Job) -> Iterator[str]:
    """List the paths in which a word could pass for an argument."""
    output, given = job.output, job.input
    places = [*given.stores, given.query, output.store, output.model, output.report]
    for place in filter(None, [*places, job.model, job.file, job.cluster.scratch, "."]):
        path = Path(place)
        for each in (path, path.absolute(), Path(os.path.realpath(path))):
            # A URL, whose // a `Path` merges, is known by what follows its protocol.
            names = (str(own).partition(":/")[2] or str(own) for own in (each, *each.parents))
            yield from (name for name in names if " " in name)


def _after_flag(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        each = ["" if own is None else str(own) for own in value]
        return ("/" if name == "time_range" else ",").join(each) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _as_key(key: str, value: Any) -> str:
    if value is _NO_VALUE:
        return key
    if value is None or key == "input.time_range":
        value = _after_flag(key.removeprefix("input."), value)
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _as_flag(flag: str, name: str, value: Any) -> str:
    return flag if value is _NO_VALUE or value is True else f"{flag} {_after_flag(name, value)}"


class Spelling:
    """Call it with a message, to get that in the terms in which one job was given."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._joins = job.cluster.scheduler is not None and job.cluster.memory_limit is None
        known = {name for step in job.steps for name in parameters_of(step.method)}
        # The weights of a predictor have the name of those of the input.
        self._parameters = {at for at in known if not getattr(job.input, at, None)}
        paths = sorted(set(_paths_with_spaces(job)), key=len, reverse=True)
        verbatim = "|".join([*map(re.escape, paths), _VERBATIM])
        self._pattern = re.compile(f"(?P<verbatim>{verbatim})|{_MENTION}", re.VERBOSE)

    def __call__(self, message: str) -> str:
        return self._pattern.sub(self._respelled, message)

    def _option(self, name: str, value: Any = _NO_VALUE) -> str:
        # The workers of a cluster that is joined have the flag of `dask worker`.
        has_key = _OPTIONS[name].types and not (name == "memory_limit" and self._joins)
        spelled = self._job.spelled(_KEYS[name]) if has_key else flag_of(name)
        return _as_key(spelled, value) if "." in spelled else _as_flag(spelled, name, value)

    def _argument(self, name: str, value: Any) -> str | None:
        job, flags = self._job, flags_of(self._job.command)
        if name in self._parameters or (name == "random_state" and job.steps):
            if job.file:
                return _as_key("seed" if name == "random_state" else name, value)
            if name in flags:
                return _as_flag(flags[name], name, value)
            return f"--param {name}" + f"={_after_flag(name, value)}" * (value is not _NO_VALUE)
        if name == "storage_options" and not job.file:
            return "--storage-option"
        return self._option(name, value) if name in _OPTIONS else None

    def _mention(self, found: re.Match[str]) -> str | None:
        if flag := found["flag"]:
            name = flag.removeprefix("--").replace("-", "_")
            if not self._job.file or name not in _OPTIONS:
                return None
            switched = found["verb"] and _OPTIONS[name].types == (bool,)
            return self._option(name, True if switched else _NO_VALUE)
        if found["place"]:
            return _PLACES[found["place"]] if self._job.file else None
        if found["data"] == "y":
            return self._option("labels")
        if found["data"]:
            opens = found.string[: found.start("data")][-2:] in ("", ". ")
            return "The input" if opens else "the input"
        if setting := found["setting"]:
            name = setting.replace("-", "_")
            if name in ("scratch", "absent_chunks"):
                return self._option(name)
            return f"{found['the'] or ''}DASK_DIMRED__{name.upper()}"
        try:
            value = ast.literal_eval(found["value"]) if found["value"] else _NO_VALUE
        except (ValueError, SyntaxError):  # as a list that was cut short
            return None
        return self._argument(found["name"], value)

    def _respelled(self, found: re.Match[str]) -> str:
        if found["attribute"]:
            return ""
        if found["verbatim"] or (spelled := self._mention(found)) is None:
            return found[0]
        verb = found["verb"] or ""
        if verb and self._job.file and not (spelled.startswith("--") or found["data"]):
            verb = "Set " if verb.istitle() else "set "
        return verb + spelled
