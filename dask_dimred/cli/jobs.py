"""Reading a job file into the arguments that the flags would give."""

import re
import tomllib
from argparse import ArgumentTypeError, Namespace
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dask_dimred.cli.data_options import CHOICES, dimensions_of, time_range_of
from dask_dimred.cli.options import parse
from dask_dimred.cli.steps import CLASSES, parameters_of
from dask_dimred.engine.data.readers.markers import as_missing_values
from dask_dimred.errors import InputError, hint

VERSION = 1

_TEXT, _FLAG, _WHOLE, _TABLE = (str,), (bool,), (int,), (dict,)
_WORDS = {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}
_WORDS |= {list: "a list", dict: "a table"}

# The types that each key takes, by table.
_KEYS: dict[str, dict[str, tuple[type, ...]]] = {
    "": {"version": _WHOLE, "seed": _WHOLE, "step": (list,)}
    | dict.fromkeys(["input", "output", "cluster"], _TABLE),
    "input": {"store": (str, list), "sample_dims": (str, int, list), "level": _WHOLE}
    | {"missing_values": (int, float, list)}
    | {"normalize_total": (int, float, str), "log1p": _FLAG, "storage_options": _TABLE}
    | dict.fromkeys(["key", "labels", "obs_mask", "time_range", "var_mask", "weights"], _TEXT)
    | dict.fromkeys(["climatology", "missing", "absent_chunks"], _TEXT),
    "output": dict.fromkeys(["store", "model", "report"], _TEXT)
    | dict.fromkeys(["in_place", "overwrite", "strict"], _FLAG)
    | {"storage_options": _TABLE},
    "cluster": dict.fromkeys(["scheduler", "memory_limit", "scratch"], _TEXT)
    | {"workers": _WHOLE, "storage_options": _TABLE},
}
_ROLES = {"input": ["input"], "output": ["output", "model"], "cluster": ["scratch"]}
_QUOTES = "Write a path with / between its parts, or in 'single quotes'."


def _check_name(what: str, name: Any, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise InputError(f"{what}. {hint(str(name), known)}Choose from {', '.join(sorted(known))}.")


def _check_table(table: str, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        name = f"{table}.{key}".lstrip(".")
        homes = [f"under [{at}]" if at else "at the top" for at in _KEYS if key in _KEYS[at]]
        if homes and key not in _KEYS[table]:
            raise InputError(f"{name} is in the wrong place. Put {key} {' or '.join(homes)}.")
        _check_name(f"There is no key {name}", key, _KEYS[table])
        if name == "step" and not (type(value) is list and {*map(type, value)} <= {dict}):
            raise InputError("Begin each step with the line [[step]], in double brackets.")
        if type(value) not in _KEYS[table][key]:
            wanted = " or ".join(_WORDS[kind] for kind in _KEYS[table][key])
            shown = "" if key == "storage_options" else f", and is {value!r}"
            raise InputError(f"{name} must be {wanted}{shown}.")
        if key in CHOICES:
            _check_name(f"{name} is {value!r}", value, CHOICES[key])


def _step(number: int, values: dict[str, Any], *, is_last: bool) -> tuple[str, dict[str, Any]]:
    if "method" not in values:
        typed = [key for key in values if hint(key, ["method"])]
        slip = f"Did you mean method by {typed[0]}? " if typed else ""
        raise InputError(f'Step {number} has no method. {slip}Add a line such as method = "pca".')
    method = values.pop("method")
    _check_name(f"The method of step {number} is {method!r}", method, CLASSES)
    known = parameters_of(method)
    for key in values:
        if key in ("seed", "random_state"):
            raise InputError(f"Step {number} has {key}. Put seed at the top, for all steps.")
        _check_name(f"Step {number} ({method}) has no key {key}", key, known)
    if "n_components" in known and "n_components" not in values:
        raise InputError(f"Step {number} ({method}) needs n_components.")
    if method == "neighbors" and not is_last:
        raise InputError(f"Step {number} is neighbors, which gives no rows. Make it the last.")
    return method, {key: None if value == "none" else value for key, value in values.items()}


def _path(name: str, text: Any, folder: Path) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{name} has {text!r}. Give a path or a URL, in quotes.")
    if "://" in text:
        return text
    if not text.isprintable():
        raise InputError(f"{name} is {text!r}: a backslash has begun an escape. {_QUOTES}")
    path = Path(text.replace("\\", "/")).expanduser()
    if re.match(r"[A-Za-z]:[/\\]|\\\\", text) and not path.drive:
        raise InputError(f"{name} is {text}, a path on Windows. Give one relative to the job file.")
    return str(folder / path)


def _load(file: Path) -> dict[str, Any]:
    try:
        job = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from error
    except UnicodeDecodeError:
        raise InputError("It is not in UTF-8. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        escape = f" {_QUOTES}" if re.search("scape|hex value", str(error)) else ""
        raise InputError(f"It is no valid TOML: {error}.{escape}") from None
    if type(version := job.get("version", 1)) is int and version not in range(1, VERSION + 1):
        raise InputError(f"version is {version}, and this release knows up to {VERSION}. Upgrade.")
    return job


def _values(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    _check_table("", job)
    tables = {name: dict(job.get(name, {})) for name in _ROLES}
    found: dict[str, Any] = {"seed": job.get("seed"), "storage_option": []}
    for name, table in tables.items():
        _check_table(name, table)
        options = table.pop("storage_options", {}).items()
        found["storage_option"] += [(role, *each) for role in _ROLES[name] for each in options]
        for key in table.keys() & {"model", "report", "scratch"}:
            table[key] = _path(f"{name}.{key}", table[key], folder)
        found |= table
    inputs, output = tables["input"].get("store"), tables["output"].get("store")
    inputs = [inputs] if isinstance(inputs, str) else inputs
    if not inputs:
        raise InputError(
            'input.store is missing. Add [input], and a line such as store = "x.zarr".'
        )
    if (output is not None) == found.get("in_place", False):
        raise InputError("[output] needs either a store, or in_place = true.")
    if output is None and len(inputs) > 1:
        raise InputError("output.in_place takes one input.store. Give an output.store instead.")
    if not (steps := job.get("step")):
        raise InputError('There is no step. Add [[step]], and a line such as method = "pca".')
    if found.get("workers", 1) < 1:
        raise InputError(f"cluster.workers is {found['workers']}. Give a whole number from 1.")
    if isinstance(dims := found.get("sample_dims"), str):
        found["sample_dims"] = dimensions_of(dims)
    found["missing_values"] = as_missing_values(found.get("missing_values"))
    try:
        found["time_range"] = ("time_range" in found and time_range_of(found["time_range"])) or None
    except ArgumentTypeError as error:
        raise InputError(f"input.time_range: {error}.") from None
    return found | {
        "inputs": [_path("input.store", each, folder) for each in inputs],
        "output": None if output is None else _path("output.store", output, folder),
        "steps": [_step(at, own, is_last=at == len(steps)) for at, own in enumerate(steps, 1)],
    }


def read_job(file: str, flags: Namespace) -> Namespace:
    """Give the arguments of a job. Those of the `flags` that were given go before the file's."""
    path = Path(file).expanduser().absolute()
    try:
        values = _values(_load(path), path.parent)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if flags.scheduler or flags.workers or flags.memory_limit:
        replaced = ("workers", "memory_limit") if flags.scheduler else ("scheduler",)
        values |= dict.fromkeys(replaced)
    values["storage_option"] += flags.storage_option
    usual = vars(parse(["reduce", "INPUT", "OUTPUT", "--n-components", "1"]))
    given = {
        name: value
        for name in ("overwrite", "strict", "report", "json", *_KEYS["cluster"])
        if (value := getattr(flags, name, None))
    }
    return Namespace(**{**usual, **values, **given, "command": flags.command, "job": file})
