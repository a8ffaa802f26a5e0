"""From a command line to a job. Nothing heavy is imported, so that help answers at once."""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from dask_dimred.cli import values
from dask_dimred.cli.job import (
    FOR_A_MODEL,
    OPTIONS,
    PREDICTORS,
    PREPROCESSING,
    REDUCERS,
    SEARCH,
    SELECTION,
    USES,
    USUAL_NEIGHBORS,
    Cluster,
    Input,
    Job,
    Output,
    Step,
    flag_of,
    listed,
)
from dask_dimred.errors import InputError
from dask_dimred.methods import EXAMPLES, METHODS
from dask_dimred.version import __version__

_OPTIONS = {name: option for table in OPTIONS.values() for name, option in table.items()}


def _typed(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Let argparse show our message. Its own would quote the text, which may be a secret."""

    @functools.wraps(parse)
    def parse_for_argparse(text: str) -> Any:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(error) from None

    return parse_for_argparse


def _add(parser: Any, *names: str) -> None:
    """Add the flags of some options that `Job` declares."""
    for name in names:
        option = _OPTIONS[name]
        how: dict[str, Any] = {"action": "store_true"}
        if option.types != (bool,):
            how = {"type": _typed(option.parse), "metavar": option.metavar}
            how |= {"choices": option.choices, "action": "extend" if option.repeats else "store"}
        parser.add_argument(flag_of(name), help=option.help, **how)


def _add_storage_option(parser: Any) -> None:
    parser.add_argument(
        "--storage-option",
        type=_typed(values.storage_option),
        action="append",
        metavar="[ROLE.]NAME=VALUE",
        help=f"for fsspec, such as anon=true; for all URLs, or one of {', '.join(values.ROLES)}",
    )


def _add_input(parser: argparse.ArgumentParser, *, fits: bool) -> None:
    group = parser.add_argument_group("input")
    _add(group, *SELECTION, "join", "absent_chunks", *(() if fits else FOR_A_MODEL))
    _add_storage_option(group)
    if fits:
        group = parser.add_argument_group("preprocessing", "In this order. A saved model keeps it.")
        _add(group, *PREPROCESSING)


def _add_stores(parser: argparse.ArgumentParser, *, fits: bool) -> None:
    parser.add_argument(
        "stores",
        nargs="+",
        metavar="STORE",
        help="one INPUT or several to join (Zarr, .h5ad, netCDF, .npy or Parquet; paths, URLs or "
        "patterns with *), then the OUTPUT to write",
    )
    _add(parser, "in_place", "key_added")
    _add_input(parser, fits=fits)


def _add_parameters(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--param",
        type=_typed(values.parameter),
        action="append",
        metavar="NAME=VALUE",
        help=f"a parameter of the estimator, such as {example}; may be repeated",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="seeds the method (default: 0)")


def _add_cluster(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cluster", "A local cluster starts unless one is joined.")
    _add(group, *OPTIONS["cluster"])


def _add_json(parser: Any) -> None:
    parser.add_argument("--json", action="store_true", help="print one summary as JSON")


def _add_outcome(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("outcome", "A result that is up to date is left as it is.")
    _add(group, "overwrite", "strict", "report")
    _add_json(group)


def _add_method(parser: argparse.ArgumentParser, *, planning: bool) -> None:
    methods = [*REDUCERS, SEARCH, *PREDICTORS] if planning else REDUCERS
    sharing = listed([name for name in REDUCERS if METHODS[name].takes_share], "and")
    parser.add_argument("--method", choices=methods, default="pca", help="(default: pca)")
    parser.add_argument(
        "--n-components",
        type=_typed(values.components),
        required=not planning,
        metavar="N",
        help=f"a count or, for {sharing}, a fraction of the variance such as 0.95; for pca, "
        "mle estimates it",
    )
    _add(parser, "labels")
    _add_parameters(parser, "whiten=true or n_neighbors=12")


def _add_search(parser: Any) -> None:
    parser.add_argument(
        "-k",
        "--n-neighbors",
        type=_typed(values.count),
        metavar="N",
        help=f"(default: {USUAL_NEIGHBORS})",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="manhattan, cosine, inner_product and others (default: Euclidean)",
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dask-dimred",
        description="Dimensionality reduction for Zarr data larger than memory.",
        epilog="Exit status: 0 done, 2 the input or the options are wrong, 1 the run failed.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        # An abbreviation that works today could clash with a flag that is added later.
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    reduce = command("reduce", "Fit a method to INPUT, and write its reduced rows to OUTPUT.")
    _add_stores(reduce, fits=True)
    _add_method(reduce, planning=False)
    _add(reduce, "model")

    transform = command("transform", "Reduce the rows of INPUT with a saved MODEL.")
    predict = command("predict", "Label the rows of INPUT with a saved MODEL, and say how surely.")
    for each in (transform, predict):
        each.add_argument("saved", metavar="MODEL", help="written by --model, a job or save_model")
        _add_stores(each, fits=False)
        _add(each, "append")

    neighbors = command("neighbors", "Write the nearest rows of INPUT, for each row, to OUTPUT.")
    _add_stores(neighbors, fits=True)
    neighbors.set_defaults(method=SEARCH)
    _add_search(neighbors)
    neighbors.add_argument(
        "--radius", type=float, metavar="R", help="write the pairs within this distance instead"
    )
    _add(neighbors, "query", "query_key", *FOR_A_MODEL)
    saved = neighbors.add_argument_group("a saved index")
    saved.add_argument(
        "--model", metavar="PATH", help="save it here; one INPUT then needs no OUTPUT"
    )
    saved.add_argument(
        "--index", dest="saved", metavar="MODEL", help="search it for the rows of INPUT"
    )
    saved.add_argument(
        "--append",
        action="store_true",
        help="add to --model each INPUT that it lacks; give no OUTPUT",
    )
    _add_parameters(neighbors, "target_recall=0.95")

    run = command("run", "Run the chain of methods in a job file. A flag overrides its key there.")
    run.add_argument("job", metavar="JOB.toml")
    _add_storage_option(run)
    _add(run, "every_step", "key_added")
    for each in (reduce, transform, run):
        _add(each, "dtype")
    for each in (reduce, transform, predict, neighbors, run):
        _add_outcome(each)
        _add_cluster(each)

    plan = command("plan", "Say what another command would do and need, without a pass.")
    plan.add_argument("stores", nargs="+", metavar="INPUT", help="or a job file, ending in .toml")
    _add_input(plan, fits=True)
    _add_method(plan, planning=True)
    _add_search(plan.add_argument_group("a search", f"For --method {SEARCH}."))
    for each in (reduce, transform, run, plan):
        _add(each, "maps")
    plan.add_argument(
        "--apply", metavar="MODEL", help="plan transform or predict with this model, and no fit"
    )
    _add(plan, *FOR_A_MODEL)
    _add_json(plan)
    _add_cluster(plan)

    demo = command("demo", "Reduce handwritten digits from Zarr to Zarr, and draw the result.")
    demo.add_argument(
        "store", metavar="FOLDER", nargs="?", default="dimred-demo", help="(default: dimred-demo)"
    )

    example = command("example", "Write a small data set to try the commands on.")
    example.add_argument("example", choices=EXAMPLES, metavar="NAME", help=", ".join(EXAMPLES))
    example.add_argument("store", metavar="PATH")
    example.add_argument(
        "--seed", type=int, metavar="N", help="another gives new samples (default: 0)"
    )
    return parser


def _warn_of_idle_flags(given: dict[str, Any]) -> None:
    """Name the flags of `plan` that a job file leaves with no effect."""
    used = {"command", "stores", "json", "storage_option", *OPTIONS["cluster"]}
    idle = [
        f"--{name.replace('_', '-')}"
        for name, value in given.items()
        if name not in used and value is not False and (name, value) != ("method", "pca")
    ]
    if idle:
        print(
            f"dask-dimred: warning: The plan is of the job file, and ignores "
            f"{listed(idle, 'and')}. Change the file instead.",
            file=sys.stderr,
        )


def _places(parser: argparse.ArgumentParser, given: dict[str, Any]) -> dict[str, Any]:
    """Tell the inputs from the output, or from a job file."""
    *inputs, last = given["stores"]
    if given["command"] == "neighbors" and not given["in_place"]:
        if given["append"] and ("model" not in given or given["overwrite"] or "saved" in given):
            parser.error("--append adds to the index at --model, with no --index or --overwrite")
        if given["append"] or ("model" in given and not inputs):
            return {}
    if given.get("append") and (given["in_place"] or given["overwrite"]):
        parser.error("--append adds to OUTPUT, and goes with neither --in-place nor --overwrite")
    if given["command"] == "plan":
        if inputs or not last.lower().endswith(".toml"):
            if given["method"] != SEARCH and given.keys() & {"n_neighbors", "metric"}:
                parser.error(
                    f"-k and --metric are for --method {SEARCH}; for another method, give such as "
                    "--param n_neighbors=15"
                )
            return {}
        _warn_of_idle_flags(given)
        return {"job": last}
    if not given["in_place"]:
        if not inputs:
            parser.error("OUTPUT is required, unless --in-place writes into an AnnData INPUT")
        return {"stores": inputs, "store": last}
    if inputs:
        parser.error("--in-place takes one INPUT and no OUTPUT")
    if given.get("query"):
        parser.error("--in-place writes the graph among the rows of INPUT, and takes no --query")
    return {}


def _job(given: dict[str, Any]) -> Job:
    def record(kind: Any) -> Any:
        return kind(**{at.name: given[at.name] for at in fields(kind) if at.name in given})

    steps = []
    if "method" in given and "apply" not in given:
        names = ["metric", "n_components", "n_neighbors", "radius"]
        flags = {at: given[at] for at in names if at in given}
        steps.append(Step(METHODS[given["method"]], flags, dict(given.get("param", ()))))
    return Job(
        given["command"],
        record(Input),
        steps,
        given.get("saved", given.get("apply")),
        record(Output),
        record(Cluster),
        use=given["command"] if given["command"] in USES or "saved" in given else None,
        seed=given.get("seed", 0),
        storage_options=given.get("storage_option", ()),
        json=given.get("json", False),
        file=given.get("job"),
        example=given.get("example"),
    )


def parse(argv: Sequence[str] | None) -> Job:
    """Read a command line, in which options may stand between the stores."""
    parser = build_parser()
    words = list(sys.argv[1:] if argv is None else argv)
    while "--missing-values" in words[:-1]:  # argparse would take -1,-2 for a flag
        at = words.index("--missing-values")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    arguments, rest = parser.parse_known_args(words)
    # Only their names are shown, as the value of a mistyped option may be a secret.
    unknown = [word.partition("=")[0] for word in rest if word.startswith("-")]
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if unknown or (rest and "stores" not in given):
        parser.error(f"unrecognized arguments: {' '.join(unknown or rest)}")
    if "stores" in given:
        given["stores"] += rest
        given |= _places(parser, given)
    return _job(given)
