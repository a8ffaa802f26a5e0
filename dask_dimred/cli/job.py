"""What a command is asked to do. Flags and job files both make this record, and nothing changes it.

A field with an `Option` is declared here once, for its flag and for its key in a job file.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, get_args

from dask_dimred.cli import values
from dask_dimred.methods import KINDS_OF_MAPS, METHODS, Method

REDUCERS = [at for at, own in METHODS.items() if own.gives == "components" and own.needs != "pairs"]
(SEARCH,) = (name for name, method in METHODS.items() if method.gives == "graph")
LEARNERS = [name for name in REDUCERS if METHODS[name].needs == "labels"]
PREDICTORS = [name for name, method in METHODS.items() if method.gives == "predictions"]
# What can be done with a saved model: each is a command, and the only step of a job.
USES = ("transform", "predict")
SHARERS = [name for name, method in METHODS.items() if method.shares_search]
USUAL_NEIGHBORS = 15


def listed(names: Sequence[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}"


@dataclass(frozen=True)
class Option:
    """The flag `--some-name`, and the key `some_name` of a job file.

    Attributes
    ----------
    parse : function
        Gives the value for the flag's text.
    types : tuple of type
        Those that the key takes. With none there is only the flag, and with `bool` it is a switch.
    is_path : bool
        In a job file it is relative to the file.
    repeats : bool
        The flag may be given again, which adds to its list.
    """

    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    types: tuple[type, ...] = (str,)
    choices: tuple[str, ...] | None = None
    is_path: bool = False
    repeats: bool = False


def _switch(text: str) -> Option:
    return Option(text, types=(bool,))


@dataclass(frozen=True)
class Input:
    """Which stores to read, which part of them, and how to prepare it."""

    stores: Sequence[str] = ()
    key: Annotated[
        str | list[str] | None,
        Option("the array in INPUT, such as layers/counts; or several: sst,slp", types=(str, list)),
    ] = None
    sample_dims: Annotated[
        int | list[str | int] | None,
        Option(
            "names or positions, such as y,x (default: the first dimension)",
            "DIMS",
            values.dimensions,
            (str, int, list),
        ),
    ] = None
    level: Annotated[
        int | None,
        Option("of an OME-Zarr image (default: 0)", "N", int, (int,)),
    ] = None
    ids: Annotated[str | None, Option("the column that names the rows, for OUTPUT", "KEY")] = None
    missing_values: Annotated[
        Sequence[float] | None,
        Option(
            "stored values that mean missing, such as -1,-2; or 'none', to say that none does",
            "VALUES",
            values.numbers,
            (int, float, list),
            repeats=True,
        ),
    ] = None
    obs_mask: Annotated[str | None, Option("keep the rows where this column is true", "KEY")] = None
    time_range: Annotated[
        tuple[str | None, str | None] | None,
        Option(
            "such as 1991/2020; reduce fits on it and writes all times, the others keep only it",
            "START/STOP",
            values.time_range,
        ),
    ] = None
    join: Annotated[
        str,
        Option(
            "the features of several INPUTs: the same ones (default), the shared ones, or all",
            choices=("exact", "inner", "outer"),
        ),
    ] = "exact"
    absent_features: Annotated[
        str,
        Option(
            "what stands in for features that the model uses and new data lack (default: raise)",
            choices=("raise", "zero", "mean"),
        ),
    ] = "raise"
    own_climatology: Annotated[
        bool, _switch("new data subtract their own climatology, and not the model's")
    ] = False
    absent_chunks: Annotated[
        str | None,
        Option(
            "what to do if INPUT lacks chunks, which read as its fill value (default: warn)",
            choices=("warn", "raise", "ignore"),
        ),
    ] = None
    normalize_total: Annotated[
        float | str | None,
        Option("scale each row to this sum, or 'median'", "N", values.total, (int, float, str)),
    ] = None
    log1p: Annotated[bool, _switch("take log(1 + x)")] = False
    var_mask: Annotated[
        str | None,
        Option("keep the features where this is true, or a region: lat=-20/20,lon=120/280", "KEY"),
    ] = None
    highly_variable: Annotated[
        int | None,
        Option("keep this many genes, as scanpy chooses them", "N", values.count, (int,)),
    ] = None
    climatology: Annotated[str | None, Option("subtract it", choices=("monthly", "daily"))] = None
    missing: Annotated[
        str,
        Option(
            "what to do with cells that are missing in only some samples (default: raise)",
            choices=("raise", "drop", "fill"),
        ),
    ] = "raise"
    weights: Annotated[
        str | None, Option("an array in INPUT, or 'coslat' for sqrt(cos(latitude))", "KEY")
    ] = None
    variable_scale: Annotated[
        str | None,
        Option("give several variables an equal say", choices=("none", "total_variance")),
    ] = None
    normalize: Annotated[str | None, Option("give rows a length of 1", choices=("l2",))] = None
    labels: Annotated[
        str | None,
        Option("in INPUT, for a method that learns from them, or to colour a report", "KEY"),
    ] = None
    query: Annotated[str | None, Option("search for these rows instead", "STORE", types=())] = None
    query_key: Annotated[
        str | None, Option("the array in STORE (default: --key)", "KEY", types=())
    ] = None


# The options of `Input` that choose stored values, and those that then prepare them.
SELECTION = ("key", "sample_dims", "level", "ids", "missing_values", "obs_mask", "time_range")
PREPROCESSING = (
    *("normalize_total", "log1p", "var_mask", "highly_variable", "climatology", "missing"),
    *("weights", "variable_scale", "normalize"),
)
# Those that say how a fitted model is to take new data.
FOR_A_MODEL = ("absent_features", "own_climatology")


@dataclass(frozen=True)
class Output:
    """Where the results go, and what becomes of those that are there."""

    store: str | None = None
    in_place: Annotated[bool, _switch("write into an AnnData INPUT, and give no OUTPUT")] = False
    every_step: Annotated[bool, _switch("in place, store the result of each step")] = False
    key_added: Annotated[
        str | None, Option("in place, the name of the result, as in scanpy", "NAME")
    ] = None
    maps: Annotated[
        str | None,
        Option("what the maps in OUTPUT hold (default: components)", choices=KINDS_OF_MAPS),
    ] = None
    model: Annotated[
        str | None, Option("also save the fitted model here", "PATH", is_path=True)
    ] = None
    dtype: Annotated[
        str | None,
        Option("the type of the stored embedding", choices=("float16", "float32", "float64")),
    ] = None
    overwrite: Annotated[bool, _switch("compute anew, and replace results")] = False
    strict: Annotated[bool, _switch("fail at a quality warning, and publish nothing")] = False
    report: Annotated[
        str | None, Option("write an HTML page about the run", "FILE", is_path=True)
    ] = None
    append: Annotated[bool, _switch("compute only the rows that OUTPUT does not have yet")] = False

    @property
    def holds_results(self) -> bool:
        """Whether there is a place for the rows' results, and not only for a model."""
        return self.in_place or self.store is not None


@dataclass(frozen=True)
class Cluster:
    """A scheduler to join, or else the size of a local cluster."""

    scheduler: Annotated[str | None, Option("join the cluster at this address", "ADDRESS")] = None
    workers: Annotated[
        int | None, Option("local workers (default: one per core)", "N", values.count, (int,))
    ] = None
    memory_limit: Annotated[
        str | None, Option("for each local worker, such as 2GB (default: a share)", "SIZE")
    ] = None
    scratch: Annotated[
        str | None, Option("a folder or URL that all workers can reach", "PATH", is_path=True)
    ] = None


# The tables of a job file, each with the options of the field of `Job` that has its name.
OPTIONS: dict[str, dict[str, Option]] = {
    table: {
        own.name: each
        for own in fields(kind)
        for each in get_args(own.type)
        if isinstance(each, Option)
    }
    for table, kind in (("input", Input), ("output", Output), ("cluster", Cluster))
}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Step:
    """A method and its parameters. The `extras` are those of `--param`, yet to be checked."""

    method: Method
    parameters: Mapping[str, Any]
    extras: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One command.

    Attributes
    ----------
    steps : sequence of Step
        What to fit, unless the saved `model` is to be applied. If that is an index, the one step
        says what to ask of it.
    use : str or None
        Which of `USES` that model is put to, or `SEARCH`. None leaves it to the model.
    storage_options : sequence of (role, name, value)
        For fsspec. Those with no role are for all URLs.
    file : str or None
        The job file. Until that is read, the other fields have only the flags that override it.
    overridden : collection of str
        The keys of the file for which a flag was given.
    example : str or None
        The data set that the command `example` writes.
    """

    command: str
    input: Input = field(default_factory=Input)
    steps: Sequence[Step] = ()
    model: str | None = None
    output: Output = field(default_factory=Output)
    cluster: Cluster = field(default_factory=Cluster)
    use: str | None = None
    seed: int = 0
    storage_options: Sequence[tuple[str | None, str, Any]] = ()
    json: bool = False
    file: str | None = None
    example: str | None = None
    overridden: Collection[str] = ()

    @property
    def radius(self) -> float | None:
        """That of a last step which searches, and then writes pairs in place of neighbours."""
        searches = self.steps and self.steps[-1].method.name == SEARCH
        return self.steps[-1].parameters.get("radius") if searches else None

    def storage_options_for(self, role: str) -> dict[str, Any]:
        """Give the options for all URLs, and over them those for the URL in one role."""
        given = self.storage_options
        return {name: value for of in (None, role) for own, name, value in given if own == of}

    def spelled(self, key: str) -> str:
        """Name an option such as "input.labels" for a message, as the user would write it."""
        name = key.rpartition(".")[2]
        return key if self.file and name not in self.overridden else flag_of(name)
