"""Reading a job file into a job."""

import itertools
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dask_dimred.cli.job import (
    OPTIONS,
    PREDICTORS,
    PREPROCESSING,
    REDUCERS,
    SEARCH,
    SHARERS,
    USES,
    Cluster,
    Input,
    Job,
    Output,
    Step,
)
from dask_dimred.cli.steps import parameters_of
from dask_dimred.engine.data.readers.markers import as_missing_values
from dask_dimred.errors import InputError, hint
from dask_dimred.methods import METHODS

VERSION = 1

_METHODS = [*REDUCERS, SEARCH, *(at for at, method in METHODS.items() if method.keeps_features)]
_METHODS += [*PREDICTORS, *USES]
# LLE's own parameter `method` has the name of the step's key, so its values name a step too.
_KINDS_OF_LLE = ("standard", "modified", "hessian", "ltsa")
_ONE_METHOD = 'For a variant of LLE, give its name in place of "lle", such as method = "ltsa".'
_MODEL_ONLY = [*PREDICTORS, SEARCH]
_WORDS = {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}
_WORDS |= {list: "a list", dict: "a table"}

# The types that each key takes, by table.
_KEYS: dict[str, dict[str, tuple[type, ...]]] = {
    table: {key: own.types for key, own in options.items() if own.types}
    | {"storage_options": (dict,)}
    for table, options in OPTIONS.items()
}
_KEYS["input"]["store"], _KEYS["output"]["store"] = (str, list), (str,)
_KEYS[""] = {"version": (int,), "seed": (int,), "step": (list,)} | dict.fromkeys(OPTIONS, (dict,))
# The URLs that each table's storage options are for.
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
        if (option := OPTIONS.get(table, {}).get(key)) and option.choices:
            _check_name(f"{name} is {value!r}", value, option.choices)


def _step(number: int, values: dict[str, Any]) -> Step:
    if "method" not in values:
        typed = [key for key in values if hint(key, ["method"])]
        slip = f"Did you mean method by {typed[0]}? " if typed else ""
        raise InputError(f'Step {number} has no method. {slip}Add a line such as method = "pca".')
    name = values.pop("method")
    _check_name(f"The method of step {number} is {name!r}", name, [*_METHODS, *_KINDS_OF_LLE])
    if name in _KINDS_OF_LLE:
        name, values["method"] = "lle", name
    if name in USES:
        raise InputError(f"Step {number} is {name}, which must be the only step. Use two jobs.")
    method = METHODS[name]
    known = parameters_of(method)
    for key, value in values.items():
        if name == "lle" and key not in known and value in _KINDS_OF_LLE:
            raise InputError(f"Step {number} ({name}) has no key {key}. {_ONE_METHOD}")
        if key in ("seed", "random_state"):
            raise InputError(f"Step {number} has {key}. Put seed at the top, for all steps.")
        _check_name(f"Step {number} ({name}) has no key {key}", key, known)
    if "n_components" in known and "n_components" not in values:
        raise InputError(f"Step {number} ({name}) needs n_components.")
    return Step(method, {key: None if own == "none" else own for key, own in values.items()})


def _steps(given: list[dict[str, Any]]) -> list[Step]:
    steps = [_step(number, values) for number, values in enumerate(given, 1)]
    for number, (step, following) in enumerate(itertools.pairwise(steps), 1):
        if step.method.gives == "predictions":
            raise InputError(
                f"Step {number} is {step.method.name}, which gives no rows. Make it the last."
            )
        if step.method.gives == "graph" and not following.method.shares_search:
            raise InputError(
                f"Step {number} is {step.method.name}, which gives no rows. Make it the last, or "
                f"let {' or '.join(SHARERS)} follow it."
            )
    return steps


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


def _remedy(fault: str, text: str) -> str:
    """Say how to mend the common faults of TOML."""
    if re.search("scape|hex value", fault):
        return f" {_QUOTES}"
    if not fault.startswith("Cannot overwrite a value"):
        return ""
    variant = f" {_ONE_METHOD}" if re.search("[\"']lle[\"']", text) else ""
    return f" Give each key once, and begin each step with the line [[step]].{variant}"


def _load(file: Path) -> dict[str, Any]:
    try:
        job = tomllib.loads(text := file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from error
    except UnicodeDecodeError:
        raise InputError("It is not in UTF-8. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"It is no valid TOML: {error}.{_remedy(str(error), text)}") from None
    if type(version := job.get("version", 1)) is int and version not in range(1, VERSION + 1):
        raise InputError(f"version is {version}, and this release knows up to {VERSION}. Upgrade.")
    return job


def _options(table: str, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Give the values of those keys of a table that are also flags."""
    options = OPTIONS[table]
    return {
        key: _path(f"{table}.{key}", value, folder) if options[key].is_path else value
        for key, value in given.items()
        if key in options
    }


def _input(given: Mapping[str, Any], folder: Path) -> Input:
    if not (stores := given.get("store")) and stores != "":
        raise InputError(
            'input.store is missing. Add [input], and a line such as store = "x.zarr".'
        )
    found = _options("input", given, folder)
    found["missing_values"] = as_missing_values(found.get("missing_values"))
    for key in ("sample_dims", "time_range"):  # as text, these are spelled as for their flags
        if isinstance(found.get(key), str):
            try:
                found[key] = OPTIONS["input"][key].parse(found[key])
            except InputError as error:
                raise InputError(f"input.{key}: {error}.") from None
    stores = [stores] if isinstance(stores, str) else stores
    return Input([_path("input.store", each, folder) for each in stores], **found)


def _saved_model(step: Mapping[str, Any], tables: Mapping[str, Any], folder: Path) -> str:
    """Check a job whose one step applies a model, and give the place of that."""
    name = step["method"]
    for key in step:
        _check_name(f"Step 1 ({name}) has no key {key}", key, ["method", "model"])
    if "model" not in step:
        raise InputError(f'Step 1 ({name}) needs a line such as model = "model.zarr".')
    if own := [key for key in tables["input"] if key in PREPROCESSING]:
        raise InputError(f"A saved model applies its own preprocessing. Leave out input.{own[0]}.")
    if "model" in tables["output"]:
        raise InputError(f"{name} fits no model. Leave out output.model.")
    if "labels" in tables["input"] and (name != "transform" or "report" not in tables["output"]):
        raise InputError(f"The model of {name} has learnt already. Leave out input.labels.")
    return _path("The model of step 1", step["model"], folder)


def _output(given: Mapping[str, Any], folder: Path, last: Any) -> Output:
    """`last` is the method of the last step."""
    places = ("store" in given) + given.get("in_place", False)
    if places > 1 or not (places or (last in _MODEL_ONLY and "model" in given)):
        other = ", or only a model" * (last in _MODEL_ONLY)
        raise InputError(f"[output] needs either a store, or in_place = true{other}.")
    if given.get("append") and last == SEARCH:
        if places or "model" not in given:
            raise InputError(
                "output.append adds rows to the index at output.model. Give only that."
            )
    elif given.get("append") and last not in USES:
        raise InputError(
            "output.append is for a saved model, as a new fit changes every row. Give one step, "
            f"whose method is {' or '.join(USES)}."
        )
    if given.get("append") and (given.get("in_place") or given.get("overwrite")):
        raise InputError("output.append adds to a store. Leave out in_place and overwrite.")
    store = _path("output.store", given["store"], folder) if "store" in given else None
    return Output(store, **_options("output", given, folder))


def _job(command: str, given: dict[str, Any], folder: Path) -> Job:
    _check_table("", given)
    tables = {name: given.get(name, {}) for name in OPTIONS}
    for name, table in tables.items():
        _check_table(name, table)
    data = _input(tables["input"], folder)
    if not (steps := given.get("step")):
        raise InputError('There is no step. Add [[step]], and a line such as method = "pca".')
    last = steps[-1].get("method")
    use = last if len(steps) == 1 and last in USES else None
    if last == SEARCH and (index := steps[-1].pop("index", None)) is not None:
        if steps[1:]:
            raise InputError(
                "A saved index has its own earlier steps. Make neighbors the only one."
            )
        use, model, fitted = SEARCH, _path("The index of step 1", index, folder), _steps(steps)
    elif use:
        model, fitted = _saved_model(steps[0], tables, folder), []
    else:
        model, fitted = None, _steps(steps)
    output = _output(tables["output"], folder, last)
    if output.in_place and len(data.stores) > 1:
        raise InputError("output.in_place takes one input.store. Give an output.store instead.")
    cluster = Cluster(**_options("cluster", tables["cluster"], folder))
    if cluster.workers is not None and cluster.workers < 1:
        raise InputError(f"cluster.workers is {cluster.workers}. Give a whole number from 1.")
    return Job(
        command,
        data,
        fitted,
        model,
        output=output,
        cluster=cluster,
        use=use,
        seed=given.get("seed", 0),
        storage_options=[
            (role, key, value)
            for name, table in tables.items()
            for role in _ROLES[name]
            for key, value in table.get("storage_options", {}).items()
        ],
    )


def _given(flags: Output | Cluster) -> dict[str, Any]:
    return {name: value for name, value in asdict(flags).items() if value}


def read_job(flags: Job) -> Job:
    """Give the job in the file that a command line names. A flag overrides the same key there."""
    assert flags.file is not None
    path = Path(flags.file).expanduser().absolute()
    try:
        job = _job(flags.command, _load(path), path.parent)
    except InputError as error:
        raise InputError(f"{flags.file}: {error}") from None
    # A flag for one kind of cluster also puts aside the file's keys for the other kind.
    cluster = job.cluster
    if flags.cluster.scheduler:
        cluster = replace(cluster, workers=None, memory_limit=None)
    elif flags.cluster.workers or flags.cluster.memory_limit:
        cluster = replace(cluster, scheduler=None)
    output = replace(job.output, append=False) if flags.output.overwrite else job.output
    return replace(
        job,
        output=replace(output, **_given(flags.output)),
        cluster=replace(cluster, **_given(flags.cluster)),
        storage_options=[*job.storage_options, *flags.storage_options],
        json=flags.json,
        file=flags.file,
        overridden=[*_given(flags.output), *_given(flags.cluster)],
    )
